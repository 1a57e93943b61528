"""The long-term tables: who owns them, when they grow, and who gives way at the size cap."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import aligned, aligned_zeros
from everlearn.stream import lines
from everlearn.stream.binding import DENSE_ROWS
from everlearn.stream.contexts import Context, Store
from everlearn.stream.state import MAX_REGIMES

Table = NDArray[np.uint8]
TableId = tuple[int, int]
"""A table's regime and context. Shared tables are filed under regime 0."""

_FIRST_LINES = 1 << 9
_FULL_AT = {Store.WIDE: 0.5, Store.NARROW: 0.6}
"""The share of cells in use at which a table doubles. Beyond it, single lines overflow."""
_SHARED_CLAIM = 3.0
"""At the cap, a shared table may be this many times the size of one regime's."""
_MARGIN = 3
"""How much more oversized a table must be to lose space. At 2, two would trade it to and fro."""
_SLICES = 16
"""Keys choose lines by their top bits, so a slice of one table maps to the same of another."""
_LEAST_THREADED_LINES = 1 << 13


class Tables:
    """One table for each shared context, and one for each private context of each regime.

    Kernels reach tables by address, so only `_install` may replace one.
    """

    def __init__(self, contexts: tuple[Context, ...]) -> None:
        self.contexts = contexts
        shape = MAX_REGIMES, len(contexts)
        self.starts = np.zeros(shape, np.int64)
        self.shifts = np.zeros(shape, np.uint64)
        self.room = np.ones(shape, np.int64)
        self._sizes = np.zeros(shape, np.int64)
        self._tables: dict[TableId, Table] = {}
        self._hashed = np.array([context.store >= Store.WIDE for context in contexts])
        self._shared = np.array([context.shared for context in contexts])
        for which in self._ids(0, shared=True):
            self._reset(which)

    @property
    def nbytes(self) -> int:
        """The size of all tables, empty cells included."""
        return int(self._sizes.sum())

    def clear(self, regime: int) -> None:
        """Give a regime new, empty tables."""
        for which in self._ids(regime):
            self._reset(which)

    def review(self, budget: int, claims: NDArray[np.float64]) -> None:
        """Double each table that has filled, if there is space or it can fairly be taken.

        `claims` says how much space each regime deserves, relative to the others.
        """
        for regime, index in np.argwhere(self.room <= 0).tolist():
            which = regime, index
            if self._spare_cells(which) <= 0 and self._make_space(which, budget, claims):
                self._resize(which, 2 * len(self._tables[which]))
            self._schedule(which)

    def fit(self, budget: int, claims: NDArray[np.float64]) -> None:
        """Halve the most oversized tables until all fit the budget."""
        while self.nbytes > budget:
            self._halve(self._most_oversized(self._relative_sizes(claims)))

    def absorb(
        self, regime: int, other: "Tables", theirs: int, threads: int, shared: bool = False
    ) -> None:
        """Add the private tables of one of `other`'s regimes, or else its shared tables."""
        for which in self._ids(regime, shared):
            source, target = other._tables[theirs, which[1]], self._tables[which]
            if not self._hashed[which[1]]:
                summed = target.astype(np.float32) + source
                shrink = np.maximum(summed.max(axis=1, keepdims=True) / lines.MAX_COUNT, 1)
                target[:] = np.minimum(np.ceil(summed / shrink), lines.MAX_COUNT)
                continue
            if len(target) < len(source):
                self._resize(which, len(source), threads)
            # Two models have many cells in common, and two regimes of one model few.
            common = 0 if other is self else _common_cells(source, self._tables[which])
            if self._spare_cells(which) < lines.occupied(source) - common:
                self._resize(which, 2 * len(self._tables[which]), threads)
            _rehash(source, self._tables[which], threads)
            self._schedule(which)

    def arrays(self, regimes: int) -> dict[str, NDArray[Any]]:
        """What a model file stores of it, by name."""
        named = {_name(which): table for which, table in self._tables.items()}
        return named | {"tables.room": self.room[:regimes]}

    def restore(self, snapshot: Snapshot, regimes: int) -> None:
        """Take its state from a model file. Raises ValueError if that makes no sense."""
        private = [which for regime in range(regimes) for which in self._ids(regime)]
        for which in [*self._ids(0, shared=True), *private]:
            least, width = self._first_shape(which[1])
            table = snapshot.array(
                _name(which), np.uint8, None if self._hashed[which[1]] else least, width
            )
            if self._hashed[which[1]] and (len(table) < least or len(table).bit_count() != 1):
                raise ValueError(f"{_name(which)} has {len(table)} lines")
            self._install(which, aligned(table))
        self.room[:regimes] = snapshot.array("tables.room", np.int64, regimes, len(self.contexts))
        due = map(tuple, np.argwhere(self.room <= 0).tolist())
        if not all(which in self._tables and self._hashed[which[1]] for which in due):
            raise ValueError("a table that cannot grow is due for review")

    def _ids(self, regime: int, shared: bool = False) -> Iterator[TableId]:
        for index, context in enumerate(self.contexts):
            if context.store != Store.BUFFER and context.shared == shared:
                yield regime, index

    def _first_shape(self, index: int) -> tuple[int, int]:
        if self._hashed[index]:
            return _FIRST_LINES, lines.LINE_BYTES
        return 256 ** self.contexts[index].order * DENSE_ROWS, 16

    def _reset(self, which: TableId) -> None:
        self._install(which, aligned_zeros(self._first_shape(which[1]), np.uint8))
        if self._hashed[which[1]]:
            self._schedule(which)

    def _install(self, which: TableId, table: Table) -> None:
        self.starts[which], self.shifts[which] = table.ctypes.data, 64 - _bits(table)
        self._tables[which], self._sizes[which] = table, table.nbytes

    def _resize(self, which: TableId, length: int, threads: int = 1) -> None:
        table = aligned_zeros((length, lines.LINE_BYTES), np.uint8)
        _rehash(self._tables[which], table, threads)
        self._install(which, table)

    def _halve(self, which: TableId) -> None:
        self._resize(which, len(self._tables[which]) // 2)

    def _spare_cells(self, which: TableId) -> int:
        table = self._tables[which]
        allowed = int(len(table) * lines.CELLS * _FULL_AT[self.contexts[which[1]].store])
        return allowed - lines.occupied(table)

    def _schedule(self, which: TableId) -> None:
        """Review a table again when it could be full, but not so soon that counting dominates."""
        self.room[which] = max(self._spare_cells(which), len(self._tables[which]) // 2, 1024)

    def _relative_sizes(self, claims: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each table's size, relative to what it deserves."""
        return self._sizes[: len(claims)] / np.where(self._shared, _SHARED_CLAIM, claims[:, None])

    def _most_oversized(self, relative_sizes: NDArray[np.float64]) -> TableId:
        can_halve = self._hashed & (
            self._sizes[: len(relative_sizes)] > _FIRST_LINES * lines.LINE_BYTES
        )
        return divmod(int(np.argmax(relative_sizes * can_halve)), len(self.contexts))

    def _make_space(self, which: TableId, budget: int, claims: NDArray[np.float64]) -> bool:
        while self.nbytes + self._sizes[which] > budget:
            relative_sizes = self._relative_sizes(claims)
            victim = self._most_oversized(relative_sizes)
            if (
                relative_sizes[victim] < _MARGIN * relative_sizes[which]
                or len(self._tables[victim]) <= _FIRST_LINES
            ):
                return False
            self._halve(victim)
        return True


def _name(which: TableId) -> str:
    return "tables.{}.{}".format(*which)


def _bits(table: Table) -> int:
    return len(table).bit_length() - 1


def _rehash(source: Table, target: Table, threads: int = 1) -> None:
    if threads == 1 or min(len(source), len(target)) < _LEAST_THREADED_LINES:
        lines.rehash(source, _bits(source), target, _bits(target))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(_rehash, np.split(source, _SLICES), np.split(target, _SLICES)))


def _common_cells(source: Table, target: Table) -> int:
    """About how many cells of `source` would need no room in `target`, judged by one slice."""
    ours, theirs = (table[: len(table) // _SLICES] for table in (target, source))
    trial = aligned_zeros((2 * len(ours), lines.LINE_BYTES), np.uint8)
    for table in (ours, theirs):
        _rehash(table, trial)
    return _SLICES * (lines.occupied(ours) + lines.occupied(theirs) - lines.occupied(trial))
