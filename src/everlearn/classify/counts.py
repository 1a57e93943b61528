"""How often each unit of the text code has come with each label.

Amounts are whole numbers, so sums are exact: their order cannot matter, and subtraction restores
what was there. They are held as floats, which beyond 2**53 lose that exactness but cannot wrap.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.inputs import NEVER_LEARNED, InputError
from everlearn.classify.text_code import FAMILIES, FAMILY_SHIFT, OWNER, STEM, Cells
from everlearn.core.model_file import Snapshot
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
_FAINTEST = ONE / 1024
"""A cell that came once goes after about ten half-lives."""
_HORIZON_STEP = 1 << (int(FAMILY_SHIFT) - 8)


class Table(NamedTuple):
    """Distinct cells in order, each owned by a label, and the amount of each, which is never 0."""

    cells: Cells
    amounts: Amounts

    @property
    def labels(self) -> NDArray[np.int64]:
        """The label of each cell."""
        return (self.cells & OWNER).view(np.int64)

    @classmethod
    def summed(cls, cells: Cells, amounts: Amounts) -> "Table":
        """From cells in any order, adding up those that repeat."""
        order = cells.argsort(kind="stable")  # This kind exploits what order there is.
        cells = cells[order]
        starts = np.flatnonzero(np.diff(cells, prepend=~np.uint64(0)))
        return cls(cells[starts], np.add.reduceat(amounts[order], starts))

    def starts(self) -> NDArray[np.int64]:
        """The first cell of each unit."""
        return first_cells(self.cells)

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
        return Table.summed(cells, self.amounts[kept])


EMPTY = Table(np.zeros(0, np.uint64), np.zeros(0))


def first_cells(cells: Cells) -> NDArray[np.int64]:
    """Where each unit starts among sorted cells."""
    first = np.ones(len(cells), bool)
    first[1:] = (cells[1:] ^ cells[:-1]) > OWNER
    return np.flatnonzero(first)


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
    _settled_sizes: list[Amounts] = field(default_factory=list, init=False, compare=False)
    """Once worked out, they last as long as the large table does."""

    def __len__(self) -> int:
        return len(self.settled.cells) + len(self.recent.cells)

    @classmethod
    def restored(cls, snapshot: Snapshot, name: str, labels: int) -> "Counts":
        """From what `stored` gave, checked before a kernel can index with it."""
        cells = snapshot.array(f"{name}.cells", np.uint64, None)
        amounts = snapshot.array(f"{name}.amounts", np.float64, len(cells))
        horizon = int(snapshot.array(f"{name}.horizon", np.uint64, 1)[0])
        # Arrays that are read-only, as from a process pool, would need kernels of their own.
        table = Table(np.require(cells, requirements="W"), np.require(amounts, requirements="W"))
        if horizon > WHOLE_CODE or not _is_sound(*table, np.uint64(horizon), labels):
            raise ValueError("its counts are out of order or out of range")
        worth = snapshot.settings.get(f"{name}.worth", 1.0)
        if not _LEAST_WORTH < worth <= 1:
            raise ValueError("its counts have faded out of range")
        return cls(table, EMPTY, horizon, worth)

    def stored(self, name: str) -> Snapshot:
        """The cells, their amounts and the horizon."""
        cells, amounts = self.settled.plus(self.recent)
        arrays = {
            "cells": cells,
            "amounts": amounts,
            "horizon": np.array([self.horizon], np.uint64),
        }
        settings = {} if self.worth == 1 else {f"{name}.worth": self.worth}
        return Snapshot(settings, {f"{name}.{key}": array for key, array in arrays.items()})

    def table(self) -> Table:
        """All cells, at their present worth."""
        return self._valued(self.settled.plus(self.recent))

    def words(self) -> Table:
        """The cells of whole words, which are the last to be given up."""
        end = STEM << int(FAMILY_SHIFT)
        return self._valued(self.settled.below(end).plus(self.recent.below(end)))

    def at(self, units: Cells) -> Table:
        """The cells of these units, which are distinct and in order."""
        found = self.settled.at(units)
        return self._valued(found.plus(self.recent.at(units)) if len(self.recent.cells) else found)

    def sizes(self, labels: int) -> Amounts:
        """(2, labels): the sum of each label's counts, and of their squares, over all units."""
        if not self._settled_sizes:
            self._settled_sizes.append(_sizes(self.settled, labels))
        cells, added = self.recent
        before = self.settled.amounts_at(cells)
        sizes = _sizes(Table(cells, before + added), labels) - _sizes(Table(cells, before), labels)
        settled = self._settled_sizes[0][:, :labels]
        sizes[:, : settled.shape[1]] += settled
        return np.maximum(sizes, 1) * [[self.worth / ONE], [self.worth**2 / ONE]]

    def plus(self, change: Table, more_follow: bool = False) -> "Counts":
        """The counts after a change, whose amounts all have one sign."""
        if self.worth != 1:
            change = Table(change.cells, np.ceil(change.amounts / self.worth))
        cells, amounts = change = change.below(self.horizon)
        if (amounts[:1] < 0).any():
            before = self.settled.amounts_at(cells) + self.recent.amounts_at(cells)
            if (before + amounts < 0).any():
                raise InputError(NEVER_LEARNED)
        settled, recent = self.settled, self.recent.plus(change)
        # This size balances copying the small table each time against copying the large one.
        next_change = len(cells) if more_follow else _CELLS_OF_ONE_TEXT
        if len(recent.cells) > math.isqrt(2 * next_change * len(settled.cells)):
            settled, recent = settled.plus(recent), EMPTY
        return self._handing_on(replace(self, settled=settled, recent=recent))

    def faded(self, share: float, faintest: float = _FAINTEST) -> "Counts":
        """With every amount multiplied by `share`. Now and then, cells below `faintest` go."""
        faded = replace(self, worth=self.worth * share)
        if faded.worth > _LEAST_WORTH:
            return self._handing_on(faded)
        cells, amounts = faded.table()
        kept = amounts >= faintest
        return Counts(Table(cells[kept], np.round(amounts[kept])), EMPTY, self.horizon)

    def relabelled(self, targets: NDArray[np.int64]) -> "Counts":
        """With each label replaced by its target, or dropped if that is negative."""
        table = self.settled.plus(self.recent).relabelled(targets)
        return replace(self, settled=table, recent=EMPTY)

    def beside(self, other: "Counts", first: int) -> "Counts":
        """With the cells of `other` too, whose labels are numbered from `first`."""
        (cells, amounts), horizon = other.table(), min(self.horizon, other.horizon)
        cells, amounts = self.table().plus(Table(cells + np.uint64(first), amounts)).below(horizon)
        return Counts(Table(cells, np.ceil(amounts)), EMPTY, horizon)

    def within(self, max_bytes: int) -> "Counts":
        """With the horizon as high as `max_bytes` allows."""
        most = max_bytes // BYTES_A_CELL
        if len(self) <= most:
            return self
        table, horizon = self.settled.plus(self.recent), self.horizon
        if len(table.cells) > most:
            horizon = int(table.cells[most]) // _HORIZON_STEP * _HORIZON_STEP
        return Counts(table.below(horizon), EMPTY, horizon, self.worth)

    def _handing_on(self, successor: "Counts") -> "Counts":
        if successor.settled is self.settled:
            successor._settled_sizes.extend(self._settled_sizes[:1])
        return successor

    def _valued(self, table: Table) -> Table:
        return table if self.worth == 1 else Table(table.cells, table.amounts * self.worth)


def _sizes(table: Table, labels: int) -> Amounts:
    sizes = np.zeros((2, labels))
    _add_sizes(*table, sizes)
    return sizes


@kernel
def _add_sizes(cells: Cells, amounts: Amounts, sizes: Amounts) -> None:
    """Squares are scaled down to whole numbers, so that their sum is exact too."""
    for at, cell in enumerate(cells):
        amount, label = amounts[at], cell & OWNER
        if label < u64(sizes.shape[1]):  # A label that was unlearned may still have cells.
            sizes[0, label] += amount
            sizes[1, label] += np.ceil(amount * amount / ONE)


@kernel
def _is_sound(cells: Cells, amounts: Amounts, horizon: np.uint64, labels: int) -> bool:
    sound = True
    for at in range(len(cells)):
        following = cells[u64(at + 1)] if at + 1 < len(cells) else horizon
        sound &= (cells[at] < following) & ((cells[at] & OWNER) < u64(labels))
        sound &= (amounts[at] >= 1) & (amounts[at] < 1e30)
    return sound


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
