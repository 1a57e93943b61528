"""A caller's texts in batches of bytes, with no Python code run for each text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from everlearn.core.reading import as_bytes, collection
from everlearn.io.plain import given_texts
from everlearn.io.texts import Texts

_BATCH_BYTES = 2 << 20
_FIRST_BATCH = 4


def batches(items: Iterable[Any], plain: bool = True) -> Iterator[Sequence[bytes]]:
    """Batches of a few megabytes each, judged by the length of the texts so far."""
    if isinstance(items, Texts):
        yield items
        return
    remaining, count = collection(items), _FIRST_BATCH
    while batch := list(islice(remaining, count)):
        yield (texts := given_texts(batch) if plain else list(map(as_bytes, batch)))
        count = min(4 * count, 1 + count * _BATCH_BYTES // (sum(map(len, texts)) + count))
