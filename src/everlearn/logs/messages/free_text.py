"""Finding where a log has free text, such as a search or a comment, which is new in every line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from everlearn.logs.reading.trie import Path

Item = TypeVar("Item")

LEAST_LINES = 120
"""More than the unlike lines that one program prints on starting, in the Loghub samples."""
_SHARE_OF_A_FRAME = 0.1
"""A word that this share of the lines have in one place is no part of the free text."""


def frames(
    items: Sequence[Item], path_of: Callable[[Item], Path], head: int = 0, tail: int = 0
) -> Iterator[tuple[int, int, Sequence[Item]]]:
    """Large groups of items that share their first `head` and last `tail` words, and no others."""
    least = _SHARE_OF_A_FRAME * len(items)
    for place, longer in ((head, (head + 1, tail)), (-1 - tail, (head, tail + 1))):
        if len(items) < LEAST_LINES:
            return
        groups: dict[int | None, list[Item]] = defaultdict(list)
        for item in items:
            path = path_of(item)
            groups[path[place] if len(path) > head + tail else None].append(item)
        groups.pop(None, None)
        items = [item for group in groups.values() if len(group) < least for item in group]
        for group in groups.values():
            if len(group) >= least:
                yield from frames(group, path_of, *longer)
    if len(items) >= LEAST_LINES:
        yield head, tail, items
