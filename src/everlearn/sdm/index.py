"""`HammingIndex`: exact search among packed codes, under the caller's ids."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.core.threads import Threaded
from everlearn.kernels.arrays import with_rows
from everlearn.sdm.cosines import Vectors, as_vectors, cosines, stored_as, stored_type
from everlearn.sdm.ids import LARGEST_ID, Ids, IdTable, as_ids, distinct_ids
from everlearn.sdm.layout import Positions
from everlearn.sdm.packed import MOST_BITS, Packed, as_packed, byte_width
from everlearn.sdm.search import Distances, Integers
from everlearn.sdm.store import UNFILTERED, CodeStore, Hits

_FIRST_GUESS, _WIDENING = 256, 32
_HITS_AT_ONCE = 1 << 22
_CANDIDATES_A_HIT, _FEWEST_CANDIDATES = 10, 100
"""Enough for the exact cosine order of sentence embeddings: see docs/benchmarks-sdm.md."""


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
        self._codes, self._ids = CodeStore(self._bits), IdTable()
        self._vectors: Vectors | None = None
        self._next_id = 0

    @property
    def bits(self) -> int:
        """The length of a code."""
        return self._bits

    @property
    def ids(self) -> Integers:
        """The id of every code."""
        with self._lock.reading():
            return self._ids.ids[: len(self)].copy()

    @property
    def size(self) -> int:
        """The bytes that the codes, their ids and their vectors take, with room to grow."""
        vectors = 0 if self._vectors is None else self._vectors.nbytes
        return self._codes.nbytes + self._ids.nbytes + vectors

    def __len__(self) -> int:
        return self._codes.count

    def __contains__(self, wanted: object) -> bool:
        if not isinstance(wanted, int | np.integer) or not ~LARGEST_ID <= int(wanted) <= LARGEST_ID:
            return False
        with self._lock.reading():
            return bool(self._ids.find(np.array([wanted], np.int64))[0] >= 0)

    def add(
        self, codes: ArrayLike, ids: Ids | None = None, vectors: ArrayLike | None = None
    ) -> Integers:
        """Store one code or rows of them, and return their ids.

        `ids` are 64-bit integers that are not in the index. None counts on from the highest so far.
        `vectors` are what the codes were made from, for `search_reranked`: give them for every
        code or for none. The first ones set the type that is kept: int8, float16 or else float32.
        """
        return self._store(codes, ids, vectors, replacing=False)

    def upsert(self, codes: ArrayLike, ids: Ids, vectors: ArrayLike | None = None) -> None:
        """As `add`, but an id that is in the index has its code and vector replaced."""
        self._store(codes, as_ids(ids), vectors, replacing=True)

    def remove(self, ids: Ids) -> None:
        """Erase the codes and vectors with these ids, all of which must be in the index."""
        given = distinct_ids(ids)
        with self._lock.writing():
            positions = self._find(given)
            sources, holes = self._codes.remove(positions)
            self._ids.remove(positions, sources, holes)
            if self._vectors is not None:
                self._vectors[holes] = self._vectors[sources]
                self._vectors[len(self) : len(self) + len(given)] = 0

    def get(self, ids: Ids) -> Packed:
        """The code with an id, or a row for each of several."""
        given = as_ids(ids)
        with self._lock.reading():
            codes = self._codes.take(self._find(given))
        return codes[0] if np.isscalar(ids) else codes

    def get_vectors(self, ids: Ids) -> Vectors:
        """The vector that is kept with an id, or a row for each of several."""
        given = as_ids(ids)
        with self._lock.reading():
            vectors = self._vectors_of(given)
        return vectors[0] if np.isscalar(ids) else vectors

    def search(self, queries: ArrayLike, k: int, among: Ids | None = None) -> Hits:
        """The distances and ids of each query's k nearest codes, nearest first.

        Both have a row for each query, and fewer than k columns if there are fewer codes.
        Of codes at equal distance, the one that `ids` lists first comes first.
        `among` lists the only ids to consider; those that are not in the index are ignored.
        """
        rows = as_packed("queries", queries, self._bits)
        if type(k) is not int or k < 1:
            k = whole_number("k", k, 1)
        with self._lock.reading():
            return self._nearest(rows, k, among)

    def search_reranked(
        self,
        queries: ArrayLike,
        vectors: ArrayLike,
        k: int,
        among: Ids | None = None,
        *,
        candidates: int | None = None,
        fetch: Callable[[Integers], ArrayLike] | None = None,
    ) -> tuple[NDArray[np.float32], Integers]:
        """The cosines and ids of each query's k most similar vectors, most similar first.

        Args:
            queries: the codes of the query vectors.
            vectors: the query vectors themselves.
            k: how many to return, as in `search`.
            among: the only ids to consider.
            candidates: how many of the nearest codes to compare. None means 10 k, or 100.
            fetch: gives the vector of each of an array of ids, if the index does not keep them.
        """
        rows, asked = as_packed("queries", queries, self._bits), as_vectors("vectors", vectors)
        _check_count(rows, asked, "vectors")
        k = whole_number("k", k, 1)
        if candidates is None:
            candidates = max(_CANDIDATES_A_HIT * k, _FEWEST_CANDIDATES)
        with self._lock.reading():
            ids = self._nearest(rows, whole_number("candidates", candidates, k), among)[1]
            if fetch is None:
                return _reranked(ids, asked, k, self._vectors_of)
        # The caller's function may take a lock of its own, or use this index.
        return _reranked(ids, asked, k, lambda some: as_vectors("what fetch gave", fetch(some)))

    def search_radius(
        self, queries: ArrayLike, radius: int, limit: int | None = None, among: Ids | None = None
    ) -> tuple[list[Distances], list[Integers]]:
        """The distances and ids of the codes at most `radius` from each query, nearest first.

        Both are lists, with an array for each query. `limit` keeps only so many of the nearest.
        """
        rows = as_packed("queries", queries, self._bits)
        radii = np.array([min(whole_number("radius", radius, 0), self._bits)])
        limit = None if limit is None else whole_number("limit", limit, 1)
        hits: dict[int, Hits] = {}
        with self._lock.reading():
            allowed, count = self._allowed(among)
            most = min(count, limit or count)
            waiting, k = np.arange(len(rows)), min(most, _FIRST_GUESS)
            while len(waiting):  # A query that fills its row is asked again, with a longer one.
                for some in np.array_split(waiting, 1 + (len(waiting) - 1) * k // _HITS_AT_ONCE):
                    distances, ids = self._codes.nearest(
                        rows[some], k, radii, self._ids.ids, self._threads, allowed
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

    def _store(
        self, codes: ArrayLike, ids: Ids | None, vectors: ArrayLike | None, replacing: bool
    ) -> Integers:
        rows = as_packed("codes", codes, self._bits)
        given = None if ids is None else distinct_ids(ids)
        originals = None if vectors is None else as_vectors("vectors", vectors)
        _check_count(rows, given, "ids")
        _check_count(rows, originals, "vectors")
        with self._lock.writing():
            if given is None:
                if self._next_id + len(rows) - 1 > LARGEST_ID:
                    raise EverlearnError("no higher ids are left; pass ids of your own")
                given = np.arange(len(rows)) + self._next_id
            positions = self._ids.find(given)
            old, new = positions >= 0, positions < 0
            if old.any() and not replacing:
                raise EverlearnError(
                    f"id {given[old][0]} is already in the index; upsert replaces it"
                )
            positions[new] = len(self) + np.arange(np.count_nonzero(new))
            self._store_vectors(positions, originals)
            if old.any():
                self._codes.replace(positions[old], rows[old])
                rows = rows[new]
            self._codes.append(rows)
            self._ids.append(given[new])
            self._next_id = max(self._next_id, int(given.max()) + 1)
        return given

    def _store_vectors(self, positions: Positions, vectors: Vectors | None) -> None:
        kept = self._vectors
        if not len(self):
            kept = None if vectors is None else np.zeros(vectors[:0].shape, stored_type(vectors))
        if kept is not None and vectors is not None:
            if vectors.shape[1] != kept.shape[1]:
                raise EverlearnError(
                    f"vectors must be rows of {kept.shape[1]} numbers, not {vectors.shape[1]}"
                )
            kept = with_rows(kept, int(positions.max()) + 1)
            kept[positions] = stored_as(vectors, kept.dtype)
        elif kept is not vectors:
            raise EverlearnError("give vectors with every code in the index, or with none")
        self._vectors = kept

    def _nearest(self, queries: Packed, k: int, among: Ids | None) -> Hits:
        codes, (allowed, count) = self._codes, self._allowed(among)
        if k > count:
            k = count
        return codes.nearest(queries, k, codes.any_distance, self._ids.ids, self._threads, allowed)

    def _allowed(self, among: Ids | None) -> tuple[Packed, int]:
        """A plane that marks the codes to search, and their number."""
        if among is None:
            return UNFILTERED, self._codes.count
        positions = self._ids.find(as_ids(among, "among", may_be_empty=True))
        plane = self._codes.plane_of(positions[positions >= 0])
        return plane, int(np.bitwise_count(plane.view(np.uint64)).sum())

    def _find(self, ids: Integers) -> Positions:
        positions = self._ids.find(ids)
        if (positions < 0).any():
            raise EverlearnError(f"id {ids[positions < 0][0]} is not in the index")
        return positions

    def _vectors_of(self, ids: Integers) -> Vectors:
        if self._vectors is None:
            raise EverlearnError("this index keeps no vectors; add them with the codes")
        return self._vectors[self._find(ids)]

    def _snapshot(self) -> Snapshot:
        settings, ids = {"bits": self.bits, "next_id": self._next_id}, self._ids.ids[: len(self)]
        snapshot = Snapshot(settings, {"codes": self._codes.take(), "ids": ids})
        if self._vectors is not None:
            snapshot.settings["vectors"] = True
            snapshot.arrays["vectors"] = self._vectors[: len(self)]
        return snapshot

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        index = cls(snapshot.settings["bits"])
        codes = snapshot.array("codes", np.uint8, None, byte_width(index.bits))
        ids = snapshot.array("ids", np.int64, len(codes))
        if len(codes):
            index.add(codes, ids)
        if snapshot.settings.get("vectors"):
            kept = stored_type(snapshot.arrays["vectors"])
            index._vectors = snapshot.array("vectors", kept, len(codes), None)
        index._next_id = whole_number("next_id", snapshot.settings["next_id"], index._next_id)
        return index


def _check_count(codes: Packed, others: Integers | Vectors | None, name: str) -> None:
    if others is not None and len(others) != len(codes):
        raise EverlearnError(f"got {len(codes):,} codes but {len(others):,} {name}")


def _reranked(
    ids: Integers, vectors: Vectors, k: int, fetch: Callable[[Integers], Vectors]
) -> tuple[NDArray[np.float32], Integers]:
    scores = np.zeros(ids.shape, np.float32)
    for row in range(len(ids) if ids.size else 0):
        originals = fetch(ids[row].copy())
        if len(originals) != ids.shape[1]:
            raise EverlearnError(f"fetch gave {len(originals):,} vectors for {ids.shape[1]:,} ids")
        scores[row] = cosines(originals, vectors[row])
    order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)
