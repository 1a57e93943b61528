"""A caller's texts as lists of bytes, with no Python code run for each text."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from everlearn.core.reading import as_bytes, as_texts

_BATCH_BYTES = 2 << 20
_FIRST_BATCH = 4


def batches(items: Iterable[Any]) -> Iterator[list[bytes]]:
    """Lists of a few megabytes each, judged by the length of the texts so far."""
    as_texts(items)  # This refuses what is no collection.
    remaining, count = iter(items), _FIRST_BATCH
    while batch := list(islice(remaining, count)):
        yield (texts := _encoded(batch))
        count = min(4 * count, 1 + count * _BATCH_BYTES // (sum(map(len, texts)) + count))


def _encoded(batch: list[Any]) -> list[bytes]:
    try:
        return list(map(str.encode, batch))
    except (TypeError, UnicodeEncodeError):
        return batch if set(map(type, batch)) == {bytes} else list(map(as_bytes, batch))
