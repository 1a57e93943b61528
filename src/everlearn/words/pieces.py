"""Cutting a long text into pieces that threads can take apart, with the same result as whole."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from everlearn.words.tokens import LONGEST, token_edges

SIZE = 256 << 10
"""Large enough that Python's work for a piece is little beside the kernels'."""

_UNSETTLED = 2 * LONGEST
"""Tokens this near the end of some bytes may change when more arrive."""
_SEARCHED = 512
_CHARACTER = 4


class Piece(NamedTuple):
    """Whole tokens. The first `lead` of them, in `lead_bytes`, repeat the last piece's end."""

    text: bytes
    lead: int = 0
    lead_bytes: int = 0

    @property
    def new_text(self) -> memoryview:
        """The text that no earlier piece held."""
        return memoryview(self.text)[self.lead_bytes :]


def pieces(
    blocks: Iterable[bytes], context: int, size: int = SIZE, resuming: Piece | None = None
) -> Iterator[Piece]:
    """Pieces of at most `size` bytes, which overlap by `context` tokens.

    Args:
        blocks: the text. Where it is cut into blocks makes no difference.
        context: how many earlier tokens each token needs.
        size: at least 4,096.
        resuming: the last piece of a text that `blocks` continues. Its text is given again.
    """
    waiting, lead, lead_bytes = resuming or Piece(b"")
    for block in blocks:
        text, start = waiting + block, 0
        while len(text) - start > size:
            edges = _last_edges(text, start, start + size, context + 1)
            yield Piece(text[start : edges[-1]], lead, lead_bytes)
            start, lead, lead_bytes = edges[0], context, edges[-1] - edges[0]
        waiting = text[start:]
    if waiting:
        yield Piece(waiting, lead, lead_bytes)


def _last_edges(text: bytes, start: int, stop: int, count: int) -> list[int]:
    """The last token starts before `stop` that are settled. A token starts at `start`."""
    # Begun anywhere, the tokeniser falls into step at the first cut that it is not forced to make.
    for first in (stop - _SEARCHED, start):
        edges = token_edges(text[first:stop]).tolist()
        settled = edges[: bisect(edges, stop - first - _UNSETTLED)]
        before = pairwise(settled[: max(len(settled) - count + 1, 0)])
        if any(b > _CHARACTER and b - a <= LONGEST - _CHARACTER for a, b in before):
            break
    return [first + edge for edge in settled[-count:]]
