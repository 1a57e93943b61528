"""A reply as it is being written."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from everlearn.llm.conversation import Heard
from everlearn.llm.facts.book import Fact

if TYPE_CHECKING:
    from everlearn.llm.model.generation import Generation


class Reply:
    """Iterate once, for pieces of text. The user's turn was stored before this was made."""

    def __init__(
        self,
        heard: Heard,
        written: Sequence[Fact],
        generation: "Generation | None" = None,
        stated: Sequence[Fact] = (),
        keep: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.recalled, self.notes, self.forgotten = heard.recalled, heard.notes, heard.forgotten
        self.offer = heard.offer
        """What a yes in the next turn would erase."""
        self.written = list(written)
        """The facts that this turn wrote."""
        self.stated = list(stated)
        """The facts whose neurons give the reply."""
        self.text = ""
        self.notice = heard.notice
        """What the memory adds after the model's text."""
        self._generation, self._keep = generation, keep

    def __iter__(self) -> Iterator[str]:
        for piece in self._generation or ():
            if piece := piece if self.text else piece.lstrip():
                self.text += piece
                yield piece
        self._keep(self.text)
        if self.notice:
            self.text += self.notice
            yield self.notice

    @property
    def finish_reason(self) -> str:
        """Why the model ended: "stop" or "length"."""
        return self._generation.finish_reason if self._generation else "stop"

    @property
    def usage(self) -> tuple[int, int]:
        """The tokens of the prompt, memories included, and of the reply."""
        generation = self._generation
        return (len(generation.prompt), len(generation.tokens)) if generation else (0, 0)
