"""The n-grams of one order: a hash table that grows, and that threads fill together."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import aligned_zeros
from everlearn.words import counting, probing
from everlearn.words.counting import MANY, STATISTICS, SUM, USED, Changes
from everlearn.words.probing import LANES, PARTITIONS, SLOTS, Numbers
from everlearn.words.tokens import Hashes, Offsets

Result = TypeVar("Result")

_STORED_LOAD = 0.9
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


class Table:
    """See `probing` for the layout. A compacted table has other rows."""

    def __init__(self, tags: Numbers, rows: NDArray[Any], statistics: Offsets) -> None:
        self.tags, self.rows, self.statistics = tags, rows, statistics
        self._novelty: float | None = None  # New rows for each token, lately

    @classmethod
    def empty(cls, width: int, groups: int = 1, dtype: type = np.int32) -> "Table":
        """A table with `groups` groups in each partition."""
        return cls(
            aligned_zeros((PARTITIONS * groups, LANES), np.int32),
            aligned_zeros((PARTITIONS * groups * SLOTS, width), dtype),
            np.zeros(STATISTICS, np.int64),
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
        return PARTITIONS * _groups_for(len(self), _STORED_LOAD) * group_bytes

    @property
    def total(self) -> int:
        """The sum of the counts."""
        return int(self.statistics[SUM])

    @property
    def frequencies(self) -> list[int]:
        """How many n-grams have each count from 1 to 4, and then how many have more."""
        at_least = [*self.statistics[1 : MANY + 1].tolist(), 0]
        return [these - rest for these, rest in pairwise(at_least)]

    def __len__(self) -> int:
        return int(self.statistics[1])

    def apply(
        self, changes: Changes, ranges: Offsets, team: Team, most_new: int, to_come: float = 0
    ) -> int:
        """Make the changes within `ranges`, and return how many rows they added.

        Args:
            changes: what to change.
            ranges: rows of a start and a stop.
            team: threads to share the work.
            most_new: roughly the most rows that they can add.
            to_come: about how many times as many changes will follow.
        """
        expected = most_new * (1 if self._novelty is None else self._novelty)
        if (used := self.statistics[USED]) + expected > _MOST_LOAD * len(self.rows):
            if to_come and self._novelty is not None:
                # New n-grams grow rarer, roughly by this power (Heaps' law, fitted on Wikipedia).
                self._grow(min(expected * (1 + to_come) ** 0.9, 10 * (used + expected)), team)
            else:
                self._grow(max(expected, used), team)
        left: dict[int, Offsets] = {}

        def work(share: range) -> tuple[bool, Offsets]:
            # Threads start far apart, so that they seldom write to one cache line of the results.
            turn = len(ranges) * share.start // PARTITIONS
            mine = left.setdefault(share.start, np.concatenate([ranges[turn:], ranges[:turn]]))
            effect, table = np.zeros(STATISTICS, np.int64), (self.tags, self.rows)
            partitions, room = (share.start, share.stop), counting.Room.allocate()
            return counting.apply(*table, changes, mine, *partitions, room, effect), effect

        added = 0
        while True:
            results = team.share(work, PARTITIONS)
            for _, effect in results:
                self.statistics += effect
                added += int(effect[USED])
            if all(is_done for is_done, _ in results):
                break
            self._grow(len(self.rows), team)
        self._novelty = min(added / max(most_new, 1), 1)
        return added

    def find(self, keys: Hashes) -> Offsets:
        """The slot of each key, or MISSING."""
        slots = np.empty(len(keys), np.int64)
        probing.find_all(self.tags, self.rows, keys, slots)
        return slots

    def entries(self, partitions: range = range(PARTITIONS)) -> tuple[Hashes, Offsets]:
        """The key and the slot of each live row."""
        first, last = partitions.start * self.groups, partitions.stop * self.groups
        keys, slots = np.empty((2, (last - first) * SLOTS), np.int64)
        count = probing.list_live(self.tags, self.rows, first, last, keys.view(np.uint64), slots)
        return keys[:count].view(np.uint64), slots[:count]

    def stored(self, team: Team, rows: NDArray[Any] | None = None) -> "Table":
        """A copy as small as is practical, whose bytes depend on its n-grams and not their history.

        Args:
            team: threads to copy with.
            rows: other rows to store, by slot.
        """
        rows = self.rows if rows is None else rows
        return self._copy(rows, rows.shape[1], _groups_for(len(self), _STORED_LOAD), team, True)

    def rebuild(self, width: int, team: Team, more: float = 0) -> None:
        """Drop the dead rows, make the others `width` wide, and leave room for `more`."""
        groups = _groups_for(len(self) + more, _GROWN_LOAD)
        table = self._copy(self.rows, width, groups, team, False)
        self.tags, self.rows, self.statistics = table.tags, table.rows, table.statistics

    def recount(self, counts: Numbers) -> None:
        """Bring the statistics up to date with these counts, after rows were changed directly."""
        self.statistics[1 : MANY + 1] = [np.count_nonzero(counts > n) for n in range(MANY)]
        self.statistics[SUM] = counts.sum()

    def arrays(self, name: str) -> dict[str, NDArray[Any]]:
        """Its arrays, named for a snapshot."""
        parts = {"tags": self.tags, "rows": self.rows, "statistics": self.statistics}
        return {f"{name}.{key}": array for key, array in parts.items()}

    @classmethod
    def restore(cls, snapshot: Snapshot, name: str, width: int, dtype: type) -> "Table":
        """The table that `arrays` described."""
        tags = snapshot.array(f"{name}.tags", np.int32, None, LANES)
        rows = snapshot.array(f"{name}.rows", dtype, len(tags) * SLOTS, width)
        table = cls(tags, rows, snapshot.array(f"{name}.statistics", np.int64, STATISTICS))
        if not len(tags) or len(tags) % PARTITIONS:
            raise ValueError(f"{name} has the wrong number of groups")
        is_possible = len(table) <= table.statistics[USED] <= len(rows)
        if not is_possible or min(table.frequencies) < 0 or table.total < len(table):
            raise ValueError(f"{name} has impossible statistics")
        return table

    def _grow(self, more: float, team: Team) -> None:
        self.rebuild(self.rows.shape[1], team, max(more, len(self) / 4))

    def _copy(
        self, rows: NDArray[Any], width: int, groups: int, team: Team, in_order: bool
    ) -> "Table":
        table = Table.empty(width, groups, rows.dtype.type)

        def work(share: range) -> int | None:
            copied = 0
            for number in share:
                keys, slots = self.entries(range(number, number + 1))
                if in_order and len(keys):
                    unsorted, bins = (keys, slots), np.empty(2 * len(keys) + 1, np.int32)
                    keys, slots = np.empty_like(keys), np.empty_like(slots)
                    probing.sort_partition(*unsorted, bins, keys, slots)
                if not probing.copy_rows(keys, slots, rows, table.tags, table.rows):
                    return None
                copied += len(keys)
            return copied

        if None in (copied := team.share(work, PARTITIONS)):
            return self._copy(rows, width, groups + 1 + groups // 8, team, in_order)
        table.statistics[:USED] = self.statistics[:USED]
        table.statistics[USED] = sum(filter(None, copied))
        return table


def _groups_for(count: float, load: float) -> int:
    """The groups for each partition. Even a partition five deviations above the mean fits."""
    mean = count / PARTITIONS
    return max(1, math.ceil(max(mean / load, mean + 5 * math.sqrt(mean)) / SLOTS))
