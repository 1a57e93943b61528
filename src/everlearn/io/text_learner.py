"""What the word and stream models have in common: learning files, and merging."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Self

from everlearn.core.errors import EverlearnError
from everlearn.core.learner import Learner
from everlearn.core.reading import Dialect, Progress
from everlearn.io.documents import Documents, find_documents
from everlearn.io.finding import Paths


class TextLearner(Learner):
    """A learner of text. A subclass learns one input and absorbs one model, and gets the rest.

    A `str` is learned and scored in its plain form, as a file is. Bytes are taken as they are.
    """

    @abstractmethod
    def learn_in_steps(
        self, documents: Documents, *, again: bool = False, progress: Progress | None = None
    ) -> Iterator[int]:
        """Learn one input, yielding how many bytes of its text are done after each step."""

    def expect(self, inputs: list[Documents]) -> None:
        """Hear which inputs are about to be learned. That changes only how quickly it learns."""

    @abstractmethod
    def absorb(self, other: Self) -> None:
        """Merge another model into this one, which spares the copy that `merge` makes."""

    def learn_files(
        self,
        paths: Paths,
        *,
        field: str | None = None,
        format: str | None = None,
        again: bool = False,
        progress: Progress | None = None,
        **dialect: Any,
    ) -> None:
        """Learn files, folders, globs or URLs, in bounded memory. Each file is a source.

        Args:
            paths: one path or several. "-" is standard input.
            field: which field of records to learn; by default "text".
            format: the files' format, if their names do not say.
            again: learn a file even if its text was learned before. Otherwise it is skipped, with
                a logged warning, and of a file that has grown only the new end is learned.
            progress: called with each further number of stored bytes that has been dealt with.
            dialect: `encoding`, `quoting`, `header` or `sheet`, as the command's options are.
        """
        self.expect(inputs := find_documents(paths, field, format, Dialect(**dialect)))
        for documents in inputs:
            for _ in self.learn_in_steps(documents, again=again, progress=progress):
                pass

    @classmethod
    def merge(cls, models: Iterable[Self]) -> Self:
        """A new model that has learned what all of `models` have.

        They must share a preset, and word models an order. They are left unchanged, and the
        largest `max_size` applies. A source that two of them hold counts twice.
        """
        merged = None
        for model in models if isinstance(models, Iterable) else ():
            if not isinstance(model, cls):
                raise EverlearnError(f"only {cls.__name__}s merge, not {type(model).__name__}")
            if merged is None:
                merged = copy.copy(model)
            else:
                merged.absorb(model)
        if merged is None:
            raise EverlearnError("merge needs a collection of at least one model")
        return merged
