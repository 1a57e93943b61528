"""A hash table from units to their evidence, and the sums over it that prediction needs.

An entry is a run of 32-bit words: a number of labels, the unit's `EXTRAS` numbers, and then pairs
of a label and its evidence. A unit with many labels has a whole row in place of the pairs, which
vector instructions add more quickly. A slot holds 32 bits of a unit, and where its entry starts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.text_code import OWNER, Cells
from everlearn.kernels.arrays import aligned_zeros
from everlearn.kernels.hashing import scramble
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, u64
from everlearn.kernels.simd import F32x4, F32x8, load, prefetch, store

Floats = NDArray[np.float32]
Indices = NDArray[np.int32]

EXTRAS = 3
"""Numbers that each unit has beside its labels' evidence. They come first in a row."""

_HEAD = 1 + EXTRAS
_SPARSEST = 12
"""A unit has a whole row if it has at least one label in this many."""
_HALF, _LOW = u64(32), u64((1 << 32) - 1)
_WORDS_A_LINE = 16
_AHEAD = 32
"""Look-ups in flight, enough to hide a read from main memory."""


class Lexicon(NamedTuple):
    """The entry at 0 is empty, and stands for every unit that is absent."""

    slots: Cells
    entries: NDArray[np.uint32]
    labels: int

    @classmethod
    def of(
        cls, cells: Cells, starts: NDArray[np.int64], evidence: Floats, extras: Floats, labels: int
    ) -> "Lexicon":
        """From sorted cells with their evidence, and each unit's first cell and `extras`."""
        slots = aligned_zeros(1 << (5 * len(starts) // 2 + 1).bit_length(), np.uint64)
        # Pages that are never written cost nothing.
        entries = aligned_zeros(_HEAD * (len(starts) + 1) + _SPARSEST * len(cells), np.uint32)
        _fill(cells, starts, evidence, extras, labels, slots, entries, entries.view(np.float32))
        return cls(slots, entries, labels)

    def rows(self, count: int) -> Floats:
        """Zeros to add to."""
        return np.zeros((count, EXTRAS + self.labels), np.float32)

    def add(
        self, units: Cells, items: Indices, owners: Indices, weights: Floats, rows: Floats
    ) -> None:
        """Add each unit's entry, times the weight of its item, to the row that owns the item."""
        found, values = np.empty(len(units), np.uint32), self.entries.view(np.float32)
        _find(self.slots, units, found)
        _add_entries(self.entries, values, found, items, owners, weights, rows)


@part
def _home(unit: Unsigned, slots: Cells) -> Unsigned:
    return (scramble(unit) >> _HALF) & u64(len(slots) - 1)


@part
def _check(unit: Unsigned) -> Unsigned:
    return (unit >> u64(24)) & _LOW


@kernel
def _fill(
    cells: Cells,
    starts: NDArray[np.int64],
    evidence: Floats,
    extras: Floats,
    labels: int,
    slots: Cells,
    entries: NDArray[np.uint32],
    values: Floats,
) -> None:
    at, last = _HEAD, len(starts) - 1
    for number, start in enumerate(starts):
        prefetch(slots, _home(cells[starts[min(number + _AHEAD, last)]] & ~OWNER, slots))
        unit, stop = cells[start] & ~OWNER, starts[number + 1] if number < last else len(cells)
        slot = _home(unit, slots)
        while slots[slot]:
            slot = (slot + u64(1)) & u64(len(slots) - 1)
        slots[slot] = (_check(unit) << _HALF) | u64(at)
        whole = _SPARSEST * (stop - start) >= labels
        entries[at] = labels if whole else stop - start
        for extra in range(EXTRAS):
            values[at + 1 + extra] = extras[extra, number]
        at += _HEAD
        for cell in range(start, stop):
            label = cells[cell] & OWNER
            if whole:
                values[u64(at) + label] = evidence[cell]
            else:
                entries[at], values[at + 1] = label, evidence[cell]
                at += 2
        at += labels if whole else 0


@kernel
def _find(slots: Cells, units: Cells, found: NDArray[np.uint32]) -> None:
    for at, unit in enumerate(units):
        prefetch(slots, _home(units[u64(min(at + _AHEAD, len(units) - 1))], slots))
        slot = _home(unit, slots)
        while slots[slot] and slots[slot] >> _HALF != _check(unit):
            slot = (slot + u64(1)) & u64(len(slots) - 1)
        found[at] = slots[slot] & _LOW


@part
def _add_row(source: Floats, first: Unsigned, weight: float, row: Floats) -> None:
    """By hand, since the compiler's loop spends longer on its checks than on a short row."""
    at, end = u64(0), u64(len(row))
    while at + u64(8) <= end:
        store(row, at, load(F32x8, row, at) + load(F32x8, source, first + at) * weight)
        at += u64(8)
    if at + u64(4) <= end:
        store(row, at, load(F32x4, row, at) + load(F32x4, source, first + at) * weight)
        at += u64(4)
    while at < end:
        row[at] += weight * source[first + at]
        at += u64(1)


@kernel
def _add_entries(
    entries: NDArray[np.uint32],
    values: Floats,
    found: NDArray[np.uint32],
    items: Indices,
    owners: Indices,
    weights: Floats,
    rows: Floats,
) -> None:
    labels = rows.shape[1] - EXTRAS
    for at, start in enumerate(found):
        coming = found[u64(min(at + _AHEAD, len(found) - 1))]
        prefetch(entries, coming)
        prefetch(entries, coming + _WORDS_A_LINE - 1)
        item, size, first = u64(items[at]), entries[start], u64(start) + u64(1)
        row, weight = rows[u64(owners[item])], weights[item]
        if size == labels:
            _add_row(values, first, weight, row)
            continue
        for column in range(EXTRAS):
            row[u64(column)] += weight * values[first + u64(column)]
        for pair in range(size):
            place = first + u64(EXTRAS + 2 * pair)
            row[u64(EXTRAS) + u64(entries[place])] += weight * values[place + u64(1)]


@kernel
def add_rows(
    source: Floats, chosen: Indices, owners: Indices, weights: Floats, rows: Floats
) -> None:
    """Add each chosen row of `source`, times its weight, to its owner's row."""
    for at, weight in enumerate(weights):
        _add_row(source[u64(chosen[at])], u64(0), weight, rows[u64(owners[at])])
