"""A read-only form of a model: each row holds its probability and backoff, in 16 bits each."""

import copy

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel
from everlearn.kernels.simd import F32x4, F32x16, load, store
from everlearn.words.ngrams import Ngrams
from everlearn.words.parents import levels
from everlearn.words.predicting import Floats, discounted, total_and_spare
from everlearn.words.probing import COUNT, LANES, TOTAL, Numbers
from everlearn.words.table import Team
from everlearn.words.tokens import Offsets


def compacted(ngrams: Ngrams, team: Team) -> Ngrams:
    """A copy with every n-gram, in about a third of the space."""
    result, totals = copy.copy(ngrams), np.ones(0, np.float32)
    result.tables = []
    result.changed()
    for number, (table, level) in enumerate(zip(ngrams.tables, levels(ngrams), strict=True)):
        values, count = np.zeros((3, len(level.slots) + LANES), np.float32), len(level.slots)
        next_order = ngrams.discounts[min(number + 1, ngrams.order - 1)]
        _weigh(table.rows, level.slots, ngrams.discounts[number], next_order, values)
        shares = values[0, :count] / (np.maximum(totals[level.contexts], 1) if number else 1)
        totals, spares = values[1:, :count]
        rows = np.zeros((len(table.rows), min(ngrams.order - number, 2)), np.uint16)
        rows[level.slots, 0] = _narrowed(shares)
        if number + 1 < ngrams.order:
            rows[:, 1] = _narrowed(np.ones(1, np.float32))
            backoffs = np.divide(spares, totals, out=np.ones_like(spares), where=totals > 0)
            rows[level.slots, 1] = _narrowed(backoffs)
        result.tables.append(table.stored(team, rows))
    return result


@kernel
def _weigh(rows: Numbers, slots: Offsets, own: Floats, next_order: Floats, values: Floats) -> None:
    """Write the discounted counts, the totals and the spare counts of some rows."""
    for index in range(len(slots)):
        row = rows[slots[index]]
        values[0, index] = row[COUNT]
        if len(row) > TOTAL:
            values[1, index], values[2, index] = total_and_spare(row, load(F32x4, next_order, 0))
    for index in range(0, len(slots), LANES):
        store(values, index, discounted(load(F32x16, values, index), own))


def _narrowed(values: NDArray[np.floating]) -> NDArray[np.uint16]:
    """The nearest bfloat16, which is within 0.4%."""
    return ((values.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
