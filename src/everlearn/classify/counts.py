"""How often each unit of the text code has come with each label.

Amounts are whole numbers, so sums are exact: their order cannot matter, and subtraction restores
what was there. They are held as floats, which beyond 2**53 lose that exactness but cannot wrap.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.text_code import FAMILIES, FAMILY_SHIFT, OWNER, STEM, Cells
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, u64

Amounts = NDArray[np.float64]

ONE = float(1 << 16)
"""The amount that one text of ordinary length adds to each of its cells."""
BYTES_A_CELL = 16
WHOLE_CODE = FAMILIES << int(FAMILY_SHIFT)

_CELLS_OF_ONE_TEXT = 200
_LEAST_WORTH = 1 / 4
"""So a fading table is rewritten once in two half-lives."""
_HORIZON_STEP = 1 << (int(FAMILY_SHIFT) - 8)


class Table(NamedTuple):
    """Distinct cells in order, each owned by a label, and the amount of each, which is never 0."""

    cells: Cells
    amounts: Amounts

    @property
    def labels(self) -> NDArray[np.int64]:
        """The label of each cell."""
        return (self.cells & OWNER).view(np.int64)

    def starts(self) -> NDArray[np.int64]:
        """The first cell of each unit."""
        first = np.ones(len(self.cells), bool)
        first[1:] = (self.cells[1:] ^ self.cells[:-1]) > OWNER
        return np.flatnonzero(first)

    def at(self, units: Cells) -> "Table":
        """The cells of these units, which are distinct and in order."""
        starts = self.cells.searchsorted(units)
        sizes = self.cells.searchsorted(units | OWNER) - starts
        places = np.arange(sizes.sum()) + np.repeat(starts + sizes - sizes.cumsum(), sizes)
        return Table(self.cells[places], self.amounts[places])

    def below(self, horizon: int) -> "Table":
        """The cells of the units below `horizon`."""
        end = self.cells.searchsorted(np.uint64(horizon))
        return Table(self.cells[:end], self.amounts[:end])

    def amounts_at(self, cells: Cells) -> Amounts:
        """The amount of each of `cells`, which are in order, or 0."""
        amounts = np.zeros(len(cells))
        _look_up(*self, cells, amounts)
        return amounts

    def plus(self, other: "Table") -> "Table":
        """The sum of two tables."""
        if not len(self.cells) or not len(other.cells):
            return self if len(self.cells) else other
        size = len(self.cells) + len(other.cells)
        cells, amounts = np.empty(size, np.uint64), np.empty(size)
        size = _add(*self, *other, cells, amounts)
        return Table(cells[:size], amounts[:size])

    def relabelled(self, targets: NDArray[np.int64]) -> "Table":
        """With each label replaced by its target, or dropped if that is negative."""
        labels = targets[self.labels]
        kept = labels >= 0
        cells = (self.cells[kept] & ~OWNER) | labels[kept].view(np.uint64)
        order = cells.argsort(kind="stable")  # Nearly sorted already, which this kind exploits.
        cells = cells[order]
        starts = np.flatnonzero(np.diff(cells, prepend=~np.uint64(0)))
        return Table(cells[starts], np.add.reduceat(self.amounts[kept][order], starts))


EMPTY = Table(np.zeros(0, np.uint64), np.zeros(0))


def tally(cells: Cells, labels: NDArray[np.int64], amounts: Amounts) -> Table:
    """The table of an encoded batch, whose texts come in order of label. It reuses `cells`."""
    sums = np.empty(len(cells))
    size = _tally(cells, labels, amounts, sums)
    return Table(cells[:size].copy(), sums[:size].copy())


@dataclass(frozen=True)
class Counts:
    """The sum of two tables. Changes go to the small one, so that one text costs little.

    A full memory lowers its `horizon`, and ignores units from there up. Where that ends depends
    only on which cells were ever added, and not on their order.
    """

    settled: Table = EMPTY
    recent: Table = EMPTY
    horizon: int = WHOLE_CODE
    worth: float = 1.0
    """What each amount must be multiplied by. Fading lowers this, and not the whole table."""

    def __len__(self) -> int:
        return len(self.settled.cells) + len(self.recent.cells)

    def table(self) -> Table:
        """All cells."""
        return self.settled.plus(self.recent)

    def words(self) -> Table:
        """The cells of whole words, which are the last to be given up."""
        end = STEM << int(FAMILY_SHIFT)
        return self.settled.below(end).plus(self.recent.below(end))

    def at(self, units: Cells) -> Table:
        """The cells of these units, which are distinct and in order."""
        return self.settled.at(units).plus(self.recent.at(units))

    def plus(self, change: Table, more_follow: bool = False) -> "Counts | None":
        """The counts after a change, or None if any would be negative."""
        cells, amounts = change = change.below(self.horizon)
        if (amounts[:1] < 0).any():
            before = self.settled.amounts_at(cells) + self.recent.amounts_at(cells)
            if (before + amounts < 0).any():
                return None
        settled, recent = self.settled, self.recent.plus(change)
        # This size balances copying the small table each time against copying the large one.
        next_change = len(cells) if more_follow else _CELLS_OF_ONE_TEXT
        if len(recent.cells) > math.isqrt(2 * next_change * len(settled.cells)):
            settled, recent = settled.plus(recent), EMPTY
        return replace(self, settled=settled, recent=recent)

    def faded(self, factor: float, least_weight: float) -> "Counts":
        """With every amount multiplied by `factor`. Now and then, the faintest cells go."""
        faded = replace(self, worth=self.worth * factor)
        return faded if faded.worth > _LEAST_WORTH else faded.rebased(least_weight * ONE)

    def rebased(self, least: float = 1.0) -> "Counts":
        """The same with a worth of 1, and without amounts below `least`."""
        if self.worth == 1:
            return self
        cells, amounts = self.table()
        amounts = np.round(amounts * self.worth)
        kept = amounts >= max(least, 1)
        return Counts(Table(cells[kept], amounts[kept]), EMPTY, self.horizon)

    def within(self, max_bytes: int) -> "Counts":
        """With the horizon as high as `max_bytes` allows."""
        most = max_bytes // BYTES_A_CELL
        if len(self) <= most:
            return self
        table, horizon = self.table(), self.horizon
        if len(table.cells) > most:
            horizon = int(table.cells[most]) // _HORIZON_STEP * _HORIZON_STEP
        return Counts(table.below(horizon), EMPTY, horizon, self.worth)


@part
def _seek(cells: Cells, at: int, unit: Unsigned, step: int) -> int:
    """The first cell from `at` on that is not below `unit`. `step` is a power of two."""
    while at + step <= len(cells) and cells[u64(at + step - 1)] < unit:
        at, step = at + step, 2 * step
    while step > 1:
        step >>= 1
        at += step * (cells[u64(min(at + step, len(cells)) - 1)] < unit)
    return min(at, len(cells))


@kernel
def _look_up(cells: Cells, amounts: Amounts, wanted: Cells, found: Amounts) -> None:
    place, stride = 0, 1 << int(math.log2(1 + len(cells) / (1 + len(wanted))))
    for at, cell in enumerate(wanted):
        place = _seek(cells, place, cell, stride)
        if place < len(cells) and cells[u64(place)] == cell:
            found[at] = amounts[u64(place)]


@kernel
def _tally(cells: Cells, labels: NDArray[np.int64], amounts: Amounts, sums: Amounts) -> int:
    size, last, total = 0, ~u64(0), 0.0
    for cell in cells:
        text = cell & OWNER
        labelled = (cell & ~OWNER) | u64(labels[text])
        fresh = labelled != last
        size += fresh
        total = amounts[text] + (0.0 if fresh else total)
        cells[u64(size - 1)] = last = labelled
        sums[u64(size - 1)] = total
    return size


@kernel
def _add(
    left: Cells,
    left_amounts: Amounts,
    right: Cells,
    right_amounts: Amounts,
    cells: Cells,
    amounts: Amounts,
) -> int:
    i = j = size = 0
    while i < len(left) or j < len(right):
        first = left[u64(i)] if i < len(left) else ~u64(0)
        second = right[u64(j)] if j < len(right) else ~u64(0)
        amount = 0.0
        if first <= second:
            amount, i = left_amounts[u64(i)], i + 1
        if second <= first:
            amount, j = amount + right_amounts[u64(j)], j + 1
        cells[u64(size)], amounts[u64(size)] = min(first, second), amount
        size += amount != 0
    return size
