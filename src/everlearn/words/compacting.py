"""A read-only form of a model: each row holds its probability and backoff, in 16 bits each."""

import copy

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel
from everlearn.words.ngrams import Ngrams
from everlearn.words.parents import levels
from everlearn.words.predicting import Floats, context_weights, discounted
from everlearn.words.probing import COUNT, TOTAL, Numbers
from everlearn.words.table import Team
from everlearn.words.tokens import Offsets


def compacted(ngrams: Ngrams, team: Team) -> Ngrams:
    """A copy with every n-gram, in about a third of the space."""
    result, scales = copy.copy(ngrams), np.ones(0, np.float32)
    result.tables = []
    result.changed()
    for number, (table, level) in enumerate(zip(ngrams.tables, levels(ngrams), strict=True)):
        values = np.zeros((len(level.slots), 3), np.float32)
        next_order = ngrams.discounts[min(number + 1, ngrams.order - 1)]
        _weigh(table.rows, level.slots, ngrams.discounts[number], next_order, values)
        if number:
            values[:, 0] *= scales[level.contexts]
        scales = values[:, 2]
        rows = np.zeros((len(table.rows), min(ngrams.order - number, 2)), np.uint16)
        rows[:, 1:] = _narrowed(np.ones(1, np.float32))
        rows[level.slots] = _narrowed(values[:, : rows.shape[1]])
        result.tables.append(table.stored(team, rows))
    return result


@kernel
def _weigh(rows: Numbers, slots: Offsets, own: Floats, next_order: Floats, values: Floats) -> None:
    """Write each row's discounted count, backoff and scale."""
    for index in range(len(slots)):
        row = rows[slots[index]]
        values[index, 0] = discounted(row[COUNT], own)
        if len(row) > TOTAL:
            values[index, 2], values[index, 1] = context_weights(row, next_order)


def _narrowed(values: Floats) -> NDArray[np.uint16]:
    """The nearest bfloat16, which is within 0.4%."""
    return ((values.view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
