"""The n-grams of one order: a hash table that grows, and that threads fill together."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import aligned_zeros
from everlearn.words import counting, probing
from everlearn.words.counting import LIVE, MANY, STATISTICS, SUM, USED, Changes
from everlearn.words.probing import COUNT, LANES, PARTITIONS, SLOTS, Numbers
from everlearn.words.tokens import Hashes, Offsets

Result = TypeVar("Result")

_STORED_LOAD = 0.875
"""Look-ups still take about 1.1 groups at this load. Insertions need more room to be quick."""
_MOST_LOAD, _GROWN_LOAD = 0.8, 0.7


class Team:
    """Threads that share one job, of which the caller's own is the first."""

    def __init__(self, size: int = 1) -> None:
        self.size = min(size, PARTITIONS)
        self._pool = ThreadPoolExecutor(self.size - 1) if self.size > 1 else None

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool:
            self._pool.shutdown()

    def share(self, work: Callable[[range], Result], count: int) -> list[Result]:
        """Give each thread its run of the numbers below `count`, and wait for all."""
        size = min(self.size, count) or 1
        runs = [range(count * n // size, count * (n + 1) // size) for n in range(size)]
        others = [self._pool.submit(work, run) for run in runs[1:]] if self._pool else []
        return [work(runs[0]), *(future.result() for future in others)]


ALONE = Team()


class Table:
    """See `probing` for the layout. A compacted table has other rows, and no statistics."""

    def __init__(self, tags: Numbers, rows: NDArray[Any], statistics: Offsets) -> None:
        self.tags, self.rows, self.statistics = tags, rows, statistics
        self._novelty = 0.5  # New rows for each change, lately

    @classmethod
    def empty(cls, width: int, groups: int = 1, dtype: type = np.int32) -> "Table":
        """A table with `groups` groups in each partition."""
        return cls(
            aligned_zeros((PARTITIONS * groups, LANES), np.int32),
            aligned_zeros((PARTITIONS * groups * SLOTS, width), dtype),
            aligned_zeros((PARTITIONS, STATISTICS), np.int64),
        )

    @property
    def groups(self) -> int:
        """The groups in each partition."""
        return len(self.tags) // PARTITIONS

    @property
    def slot_bytes(self) -> float:
        """The bytes that an entry takes in a stored table."""
        return (self.rows[0].nbytes + 4 * LANES / SLOTS) / _STORED_LOAD

    @property
    def nbytes(self) -> int:
        """The bytes that it takes when stored."""
        group_bytes = self.tags[0].nbytes + SLOTS * self.rows[0].nbytes
        return PARTITIONS * self._groups_for(0, _STORED_LOAD) * group_bytes + self.statistics.nbytes

    @property
    def total(self) -> int:
        """The sum of the counts."""
        return int(self.statistics[:, SUM].sum())

    def __len__(self) -> int:
        return int(self.statistics[:, LIVE].sum())

    def apply(self, changes: Changes, ranges: Offsets, team: Team, to_come: float = 0) -> None:
        """Make the changes within `ranges`. About `to_come` times as many will follow."""
        count, before = int((ranges[:, 1] - ranges[:, 0]).sum()), self._used()
        expected = count * self._novelty
        if before + expected > _MOST_LOAD * len(self.rows):
            # New n-grams grow rarer, roughly by this power (Heaps' law, fitted on Wikipedia).
            foreseen = expected * (1 + to_come) ** 0.85
            self._grow(
                min(foreseen, 15 * (before + expected)) if to_come else before + expected, team
            )
        left: dict[int, Offsets] = {}

        def work(share: range) -> bool:
            # Threads start far apart, so that they seldom write to one cache line of the results.
            turn = len(ranges) * share.start // PARTITIONS
            mine = left.setdefault(share.start, np.concatenate([ranges[turn:], ranges[:turn]]))
            chosen = np.empty(counting.CHUNK + 2 * probing.AHEAD, np.int64)
            table = self.tags, self.rows, self.statistics
            return counting.apply(*table, changes, mine, share.start, share.stop, chosen)

        while not all(team.share(work, PARTITIONS)):
            self._grow(len(self.rows), team)
        self._novelty = max(self._used() - before, 0) / max(count, 1)

    def find(self, keys: Hashes) -> Offsets:
        """The slot of each key, or MISSING."""
        slots = np.empty(len(keys), np.int64)
        probing.find_all(self.tags, self.rows, keys, slots)
        return slots

    def entries(self, partitions: range = range(PARTITIONS)) -> tuple[Hashes, Offsets]:
        """The key and the slot of each live row."""
        first, last = partitions.start * self.groups, partitions.stop * self.groups
        room = int((self.tags[first:last, SLOTS] & 15).sum()) + 1
        keys, slots = np.empty(room, np.uint64), np.empty(room, np.int64)
        count = probing.list_live(self.tags, self.rows, first, last, keys, slots)
        return keys[:count], slots[:count]

    def stored(self, team: Team, rows: NDArray[Any] | None = None) -> "Table":
        """A copy as small as is practical, whose bytes depend on its n-grams and not their history.

        Args:
            team: threads to copy with.
            rows: other rows to store, by slot.
        """
        rows = self.rows if rows is None else rows
        table = Table.empty(rows.shape[1], self._groups_for(0, _STORED_LOAD), rows.dtype.type)
        return self._copy_into(table, rows, team, in_order=True)

    def rebuild(self, width: int, team: Team) -> None:
        """Drop the dead rows, and make the others `width` wide."""
        self._move(Table.empty(width, self._groups_for(0, _GROWN_LOAD)), team)

    def recount(self) -> None:
        """Bring the statistics up to date after rows were changed directly."""
        for number, totals in enumerate(self.statistics):
            counts = self.rows[self.entries(range(number, number + 1))[1], COUNT]
            totals[: MANY + 1] = np.bincount(counts.clip(0, MANY), minlength=MANY + 1)
            totals[SUM], totals[LIVE] = counts.sum(), len(counts)

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        """Its arrays, named for a snapshot."""
        parts = {"tags": self.tags, "rows": self.rows, "statistics": self.statistics}
        return {f"{name}.{key}": array for key, array in parts.items()}

    @classmethod
    def restore(cls, snapshot: Snapshot, name: str, width: int, dtype: type) -> "Table":
        """The table that `arrays` described."""
        tags = snapshot.array(f"{name}.tags", np.int32, None, LANES)
        rows = snapshot.array(f"{name}.rows", dtype, len(tags) * SLOTS, width)
        statistics = snapshot.array(f"{name}.statistics", np.int64, PARTITIONS, STATISTICS)
        if not len(tags) or len(tags) % PARTITIONS:
            raise ValueError(f"{name} has the wrong number of groups")
        if statistics.min() < 0 or statistics[:, [LIVE, USED]].max() > len(rows) // PARTITIONS:
            raise ValueError(f"{name} has impossible statistics")
        return cls(tags, rows, statistics)

    def _used(self) -> int:
        return int(self.statistics[:, USED].sum())

    def _groups_for(self, more: float, load: float) -> int:
        fullest = int(self.statistics[:, LIVE].max()) + more / PARTITIONS
        return max(1, math.ceil(fullest / (SLOTS * load)))

    def _grow(self, more: float, team: Team) -> None:
        groups = self._groups_for(max(more, len(self) / 4), _GROWN_LOAD)
        self._move(Table.empty(self.rows.shape[1], groups), team)

    def _move(self, table: "Table", team: Team) -> None:
        self._copy_into(table, self.rows, team, in_order=False)
        self.tags, self.rows, self.statistics = table.tags, table.rows, table.statistics

    def _copy_into(self, table: "Table", rows: NDArray[Any], team: Team, in_order: bool) -> "Table":
        def work(share: Iterable[int]) -> None:
            for number in share:
                keys, slots = self.entries(range(number, number + 1))
                if in_order and len(keys):
                    unsorted, bins = (keys, slots), np.empty(2 * len(keys) + 1, np.int32)
                    keys, slots = np.empty_like(keys), np.empty_like(slots)
                    probing.sort_partition(*unsorted, bins, keys, slots)
                probing.copy_rows(keys, slots, rows, table.tags, table.rows)

        team.share(work, PARTITIONS)
        table.statistics[:, 1:USED] = self.statistics[:, 1:USED]
        table.statistics[:, USED] = self.statistics[:, LIVE]
        return table
