"""The caller's ids: checking them, and finding the position of each."""

from collections.abc import Collection

import numpy as np
from numpy.typing import ArrayLike

from everlearn.core.errors import EverlearnError
from everlearn.kernels.arrays import with_rows
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.sdm.layout import Positions
from everlearn.sdm.search import Integers

Ids = ArrayLike | Collection[int]

LARGEST_ID = 2**63 - 1
_NONE = -1
_RUN_BITS = 8
_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # The multiplier of Fibonacci hashing.


def as_ids(ids: Ids, name: str = "ids", may_be_empty: bool = False) -> Integers:
    """One id or any collection of them, checked, as an array."""
    try:
        is_listed = isinstance(ids, Collection) and not isinstance(ids, np.ndarray | str | bytes)
        array = np.atleast_1d(list(ids) if is_listed else ids)  # type: ignore[arg-type]
    except (ValueError, TypeError) as error:
        raise EverlearnError(f"{name} must be one integer or a list of them") from error
    if not array.size:
        if may_be_empty:
            return np.zeros(0, np.int64)
        raise EverlearnError(f"{name} is empty")
    too_large = array.dtype == np.uint64 and array.max() > LARGEST_ID
    if array.ndim != 1 or array.dtype.kind not in "iu" or too_large:
        raise EverlearnError(f"{name} must be integers that fit in int64, not {ids!r:.60}")
    return array.astype(np.int64)


def distinct_ids(ids: Ids) -> Integers:
    """As `as_ids`, and none may be repeated."""
    array = as_ids(ids)
    ordered = np.sort(array)
    if len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        raise EverlearnError(f"id {repeated[0]} is given twice")
    return array


class IdTable:
    """The id at each position, and a chained hash table that leads back from id to position.

    A dictionary of a million ids would take 100 MB, and far longer to consult than a search takes.
    """

    def __init__(self) -> None:
        self.ids: Integers = np.zeros(1, np.int64)
        self._count = 0
        self._heads, self._links = np.full(1, _NONE), np.zeros(1, np.int64)

    @property
    def nbytes(self) -> int:
        """The bytes that it takes, with room to grow."""
        return self.ids.nbytes + self._heads.nbytes + self._links.nbytes

    def find(self, ids: Integers) -> Positions:
        """The position of each id, or -1."""
        positions = np.empty(len(ids), np.int64)
        _find(self._heads, self._links, self.ids, ids, positions)
        return positions

    def append(self, ids: Integers) -> None:
        """Give the next positions to ids that have none."""
        start, stop = self._count, self._count + len(ids)
        self.ids, self._links = with_rows(self.ids, stop), with_rows(self._links, stop)
        self.ids[start:stop], self._count = ids, stop
        if stop > len(self._heads):
            self._heads, start = np.full(1 << stop.bit_length(), _NONE), 0
        _link(self._heads, self._links, self.ids, np.arange(start, stop))

    def remove(self, positions: Positions, sources: Positions, holes: Positions) -> None:
        """Drop the ids at `positions`, and move those at `sources` into `holes`."""
        _unlink(self._heads, self._links, self.ids, np.concatenate([positions, sources]))
        self.ids[holes] = self.ids[sources]
        self._count -= len(positions)
        _link(self._heads, self._links, self.ids, holes)


@part
def _bucket(key: int, buckets: int) -> int:
    """Runs of consecutive ids get consecutive buckets, which spares most cache misses."""
    run = u64(key >> _RUN_BITS) * u64(_GOLDEN_RATIO)
    return (key + i64(run >> u64(32))) & (buckets - 1)


@kernel
def _find(
    heads: Positions, links: Positions, ids: Integers, wanted: Integers, found: Positions
) -> None:
    for at in range(len(wanted)):
        position = heads[_bucket(wanted[at], len(heads))]
        while position != _NONE and ids[position] != wanted[at]:
            position = links[position]
        found[at] = position


@kernel
def _link(heads: Positions, links: Positions, ids: Integers, positions: Positions) -> None:
    for position in positions:
        bucket = _bucket(ids[position], len(heads))
        links[position], heads[bucket] = heads[bucket], position


@kernel
def _unlink(heads: Positions, links: Positions, ids: Integers, positions: Positions) -> None:
    for position in positions:
        bucket = _bucket(ids[position], len(heads))
        before = heads[bucket]
        if before == position:
            heads[bucket] = links[position]
            continue
        while links[before] != position:
            before = links[before]
        links[before] = links[position]
