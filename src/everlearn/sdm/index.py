"""`HammingIndex`: exact search among packed codes, under the caller's ids."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.core.threads import Threaded
from everlearn.kernels.arrays import with_rows
from everlearn.sdm.layout import Positions
from everlearn.sdm.packed import MOST_BITS, Packed, as_packed, byte_width
from everlearn.sdm.search import Distances, Integers
from everlearn.sdm.store import CodeStore, Hits

_LARGEST_ID = 2**63 - 1
_FIRST_GUESS, _WIDENING = 256, 32
_HITS_AT_ONCE = 1 << 22


class HammingIndex(Learner, Threaded):
    """Finds the stored codes nearest to a query, exactly, by scanning them all.

    Codes are rows of packed bits, as `numpy.packbits` or an `Encoder` gives them. Time is linear
    in the number of codes and in the query's ones. Any number of threads may search at once;
    adding and removing wait for them, and they for it.

    >>> index = HammingIndex(bits=16)
    >>> _ = index.add(np.array([[0, 0], [0, 7], [255, 255]], np.uint8), ids=[10, 20, 30])
    >>> distances, ids = index.search(np.array([[0, 3]], np.uint8), k=2)
    >>> distances.tolist(), ids.tolist()
    ([[1, 2]], [[20, 10]])

    Args:
        bits: the length of a code, which need not be a multiple of 8.
        threads: how many threads share a large batch of queries. None means one for each processor.
    """

    kind = "hamming-index"

    def __init__(self, bits: int = 1024, threads: int | None = None) -> None:
        super().__init__()
        self._bits = whole_number("bits", bits, 1, MOST_BITS)
        self.threads = threads
        self._codes, self._ids = CodeStore(self._bits), np.zeros(1, np.int64)
        self._next_id = 0
        # Made when first needed: ids that only ever rise need no looking up.
        self._positions: dict[int, int] | None = None

    @property
    def bits(self) -> int:
        return self._bits

    @property
    def ids(self) -> Integers:
        """The id of every code."""
        with self._lock.reading():
            return self._ids[: len(self)].copy()

    @property
    def size(self) -> int:
        """The bytes that the codes and their ids take, with room to grow."""
        return self._codes.nbytes + self._ids.nbytes

    def __len__(self) -> int:
        return self._codes.count

    def __contains__(self, wanted: object) -> bool:
        with self._lock.reading():
            return wanted in self._lookup()

    def add(self, codes: ArrayLike, ids: ArrayLike | None = None) -> Integers:
        """Store one code or rows of them, and return their ids.

        `ids` are 64-bit integers that are not in the index. None counts on from the highest so far.
        """
        rows = as_packed("codes", codes, self._bits)
        given = None if ids is None else _distinct(_as_ids(ids))
        if given is not None and len(given) != len(rows):
            raise EverlearnError(f"got {len(rows):,} codes but {len(given):,} ids")
        with self._lock.writing():
            if given is None:
                if self._next_id + len(rows) - 1 > _LARGEST_ID:
                    raise EverlearnError("no higher ids are left; pass ids of your own")
                given = np.arange(len(rows)) + self._next_id
            elif len(self) and int(given.min()) < self._next_id:
                for taken in filter(self._lookup().__contains__, given.tolist()):
                    raise EverlearnError(f"id {taken} is already in the index; remove it first")
            start, stop = len(self), len(self) + len(rows)
            self._ids = with_rows(self._ids, stop)
            self._ids[start:stop] = given
            self._codes.append(rows)
            self._next_id = max(self._next_id, int(given.max()) + 1)
            if self._positions is not None:
                self._positions.update(zip(given.tolist(), range(start, stop), strict=True))
        return given

    def remove(self, ids: ArrayLike) -> None:
        """Erase the codes with these ids, all of which must be in the index."""
        given = _distinct(_as_ids(ids))
        with self._lock.writing():
            sources, holes = self._codes.remove(self._find(given))
            self._ids[holes] = moved = self._ids[sources]
            positions = self._lookup()
            for gone in given.tolist():
                del positions[gone]
            positions.update(zip(moved.tolist(), holes.tolist(), strict=True))

    def get(self, ids: ArrayLike) -> Packed:
        """The code with an id, or a row for each of several."""
        given = _as_ids(ids)
        with self._lock.reading():
            codes = self._codes.take(self._find(given))
        return codes[0] if np.isscalar(ids) else codes

    def search(self, queries: ArrayLike, k: int) -> Hits:
        """The distances and ids of each query's k nearest codes, nearest first.

        Both have a row for each query, and fewer than k columns if the index holds fewer codes.
        Of codes at equal distance, the one that `ids` lists first comes first.
        """
        rows, codes = as_packed("queries", queries, self._bits), self._codes
        if type(k) is not int or k < 1:
            k = whole_number("k", k, 1)
        with self._lock.reading():
            if k > codes.count:
                k = codes.count
            return codes.nearest(rows, k, codes.any_distance, self._ids, self._threads)

    def search_radius(
        self, queries: ArrayLike, radius: int, limit: int | None = None
    ) -> tuple[list[Distances], list[Integers]]:
        """The distances and ids of the codes at most `radius` from each query, nearest first.

        Both are lists, with an array for each query. `limit` keeps only so many of the nearest.
        """
        rows = as_packed("queries", queries, self._bits)
        radii = np.array([min(whole_number("radius", radius, 0), self._bits)])
        limit = None if limit is None else whole_number("limit", limit, 1)
        hits: dict[int, Hits] = {}
        with self._lock.reading():
            most = min(len(self), limit or len(self))
            waiting, k = np.arange(len(rows)), min(most, _FIRST_GUESS)
            while len(waiting):  # A query that fills its row is asked again, with a longer one.
                for some in np.array_split(waiting, 1 + (len(waiting) - 1) * k // _HITS_AT_ONCE):
                    distances, ids = self._codes.nearest(
                        rows[some], k, radii, self._ids, self._threads
                    )
                    for row, found in enumerate((distances >= 0).sum(axis=1).tolist()):
                        if found < k or k == most:
                            hits[some[row]] = distances[row, :found].copy(), ids[row, :found].copy()
                waiting = np.array([query for query in waiting if query not in hits])
                k = min(most, k * _WIDENING)
        ordered = [hits[query] for query in range(len(rows))]
        return [each[0] for each in ordered], [each[1] for each in ordered]

    def describe(self) -> list[Fact]:
        """The width and number of its codes."""
        return [Fact("bits", self.bits), Fact("codes", len(self))]

    def __repr__(self) -> str:
        return f"<HammingIndex: {len(self):,} codes of {self.bits:,} bits>"

    def _lookup(self) -> dict[int, int]:
        if self._positions is None:
            ids = self._ids[: len(self)].tolist()
            self._positions = dict(zip(ids, range(len(ids)), strict=True))
        return self._positions

    def _find(self, ids: Integers) -> Positions:
        positions = self._lookup()
        try:
            return np.array([positions[each] for each in ids.tolist()], np.int64)
        except KeyError as missing:
            raise EverlearnError(f"id {missing} is not in the index") from None

    def _snapshot(self) -> Snapshot:
        settings = {"bits": self.bits, "next_id": self._next_id}
        return Snapshot(settings, {"codes": self._codes.take(), "ids": self._ids[: len(self)]})

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        index = cls(snapshot.settings["bits"])
        codes = snapshot.array("codes", np.uint8, None, byte_width(index.bits))
        ids = snapshot.array("ids", np.int64, len(codes))
        if len(codes):
            index.add(codes, ids)
        index._next_id = whole_number("next_id", snapshot.settings["next_id"], index._next_id)
        return index


def _as_ids(ids: ArrayLike) -> Integers:
    try:
        array = np.atleast_1d(list(ids) if isinstance(ids, set | frozenset) else ids)
    except (ValueError, TypeError) as error:
        raise EverlearnError("ids must be one integer or a list of them") from error
    if not array.size:
        raise EverlearnError("ids is empty")
    too_large = array.dtype == np.uint64 and array.max() > _LARGEST_ID
    if array.ndim != 1 or array.dtype.kind not in "iu" or too_large:
        raise EverlearnError(f"ids must be integers that fit in int64, not {ids!r:.60}")
    return array.astype(np.int64)


def _distinct(ids: Integers) -> Integers:
    if len(ids) > 1:
        ordered = np.sort(ids)
        for repeated in ordered[1:][ordered[1:] == ordered[:-1]]:
            raise EverlearnError(f"id {repeated} is given twice")
    return ids
