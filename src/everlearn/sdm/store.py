"""`CodeStore`: codes at positions 0, 1, 2 and so on, and the search over them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from everlearn.core.errors import EverlearnError
from everlearn.kernels.arrays import aligned_zeros
from everlearn.sdm import layout
from everlearn.sdm.layout import TILE, TILE_BYTES, Planes, Positions
from everlearn.sdm.packed import Packed, byte_width
from everlearn.sdm.search import Distances, Integers, nearest, nearest_again, plan

Hits = tuple[Distances, Integers]
Result = TypeVar("Result")

UNNAMED = np.zeros(0, np.int64)
UNFILTERED = np.zeros(0, np.uint8)

_MOST_BYTES = TILE_BYTES << 32  # The kernel numbers tiles in 32 bits.
_GROWTH = 1.5
_QUERY_BYTES_A_TASK = 64 << 10
_LEAST_SHARED_BYTES = 32 << 20
"""Less than this is scanned sooner than threads start."""


def in_tasks(
    work: Callable[[slice], Result], count: int, at_once: int, scanned: int, threads: int
) -> list[Result]:
    """Call `work` on even slices of `count` queries, which scan `scanned` bytes between them.

    Even one thread works in tasks, since an interrupt is only noticed between them.
    """
    threads = min(threads, count, 1 + scanned // _LEAST_SHARED_BYTES)
    each = -(-count // (-(-count // (at_once * threads)) * threads))
    tasks = [slice(start, start + each) for start in range(0, count, each)]
    if threads == 1:
        return [work(task) for task in tasks]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, tasks))


class CodeStore:
    """The part that an index and a memory share. Its callers check input and hold locks."""

    def __init__(self, bits: int) -> None:
        self.width, self.count = byte_width(bits), 0
        self.any_distance = np.array([8 * self.width])
        rows = 8 * self.width + layout.level_count(self.width) + 1
        self.planes: Planes = aligned_zeros((rows, TILE_BYTES), np.uint8)
        self._resize(0)

    @property
    def nbytes(self) -> int:
        """The memory taken, with room to grow."""
        return self.planes.nbytes

    def append(self, codes: Packed) -> None:
        """Add codes after the last."""
        positions = np.arange(self.count, self.count + len(codes))
        self._reserve(self.count + len(codes))
        self._put(positions, codes)
        self._resize(self.count + len(codes))

    def replace(self, positions: Positions, codes: Packed) -> None:
        """Overwrite the codes at some positions."""
        self._put(positions, codes)

    def plane_of(self, positions: Positions) -> Packed:
        """A plane that marks these positions, for `nearest` to search among."""
        marks = np.zeros(8 * self.planes.shape[1], bool)
        marks[positions] = True
        return np.packbits(marks, bitorder="little")

    def take(self, positions: Positions | None = None) -> Packed:
        """The codes at some positions, or at all."""
        positions = np.arange(self.count) if positions is None else positions
        codes = np.empty((len(positions), self.width), np.uint8)
        layout.take(self.planes, positions, codes, np.empty(layout.WORD, np.uint8))
        return codes

    def remove(self, positions: Positions) -> tuple[Positions, Positions]:
        """Erase distinct positions. The last codes fill the holes: return from where, and to."""
        count = self.count - len(positions)
        tail, staying = np.arange(count, self.count), np.ones(len(positions), bool)
        staying[positions[positions >= count] - count] = False
        sources, holes = tail[staying], np.sort(positions[positions < count])
        self._put(holes, self.take(sources))
        self._put(tail, np.zeros((len(tail), self.width), np.uint8), live=False)
        self._resize(count)
        return sources, holes

    def nearest(
        self,
        queries: Packed,
        k: int,
        radii: Integers,
        names: Integers = UNNAMED,
        threads: int = 1,
        allowed: Packed = UNFILTERED,
    ) -> Hits:
        """Each query's k nearest codes within its radius, as `search.nearest` reports them."""
        shape = len(queries), k
        distances, keys = np.empty(shape, np.int32), np.empty(shape, np.int64)
        if shape[0] == 1:
            team, span, size = self._plan_for_one  # A small search takes less time than planning.
            work = np.empty(size, np.uint8)
            given = queries, radii, names, allowed
            nearest(self.planes, self.count, *given, team, span, work, distances, keys)
            return distances, keys

        def search(some: slice) -> None:
            team, span, size = plan(len(self.planes), self.width, self.count, len(keys[some]))
            given = queries[some], radii[some] if len(radii) > 1 else radii, names, allowed
            work = np.empty(size, np.uint8)
            nearest(self.planes, self.count, *given, team, span, work, distances[some], keys[some])

        at_once = max(1, _QUERY_BYTES_A_TASK // self.width)
        in_tasks(search, len(queries), at_once, queries.size * self.count, threads)
        return distances, keys

    def _put(self, positions: Positions, codes: Packed, live: bool = True) -> None:
        layout.put(self.planes, positions, codes, live, np.empty(4 * layout.WORD, np.uint8))

    def _resize(self, count: int) -> None:
        self.count = count
        self._plan_for_one = plan(len(self.planes), self.width, count, 1)

    def _reserve(self, count: int) -> None:
        rows, stride = self.planes.shape
        if count <= 8 * stride:
            return
        # An odd number of tiles to a row spreads a tile's planes over the cache's sets.
        tiles = max(-(-count // TILE), int(_GROWTH * stride / TILE_BYTES)) | 1
        if rows * tiles * TILE_BYTES > _MOST_BYTES:
            raise EverlearnError(f"cannot hold {count:,} codes: the limit is 256 GiB")
        grown = aligned_zeros((rows, tiles * TILE_BYTES), np.uint8)
        grown[:, :stride] = self.planes
        self.planes = grown


class Follower:
    """Searches a store for a query that changes little from call to call, at little cost.

    The store must not change meanwhile, and each call overwrites the hits of the last.
    """

    def __init__(self, store: CodeStore, k: int) -> None:
        self._store, self._started = store, False
        _, self._span, size = plan(len(store.planes), store.width, store.count, 1, one_span=True)
        self._work, self._pair = np.empty(size, np.uint8), np.empty((2, store.width), np.uint8)
        self._hits = np.empty((1, k), np.int32), np.empty((1, k), np.int64)

    def nearest(self, query: Packed, radii: Integers) -> Hits:
        """One query's hits, reusing the work done for the query before."""
        planes, count = self._store.planes, self._store.count
        if self._started:
            self._pair[0] = query
            nearest_again(planes, count, self._pair, radii, self._work, *self._hits)
        else:
            self._pair[1], self._started = query, True
            given = query, radii, UNNAMED, UNFILTERED
            nearest(planes, count, *given, 1, self._span, self._work, *self._hits)
        return self._hits
