"""From counts to label scores: naive Bayes, with each unit weighted by how telling it is.

A unit adds `weight * log(1 + count / smoothing)` to each label that it has come with. Its weight
and smoothing depend on its own counts only, so nothing is ever solved or refitted. The constants
minimise log loss over validation splits of 21 tasks: intents, sentiment, topics and sources, with
2 to 150 labels and 1 to 20,000 examples of each.
"""

import math

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.counts import ONE, Amounts, Counts, Table, seek
from everlearn.classify.text_code import FAMILY_SHIFT, LETTERS4, OWNER, Cells
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, f32, u64

Scores = NDArray[np.float32]

ORDINARY_SIZE = 200
"""Cells in a text of a dozen words."""

_FAMILY_WEIGHTS = np.array([0.1014, 0.0989, 0.0548, 0.0366, 0.0582, 0.0568, 0.0131])
_BALANCE = 0.564
"""The power of a label's mass by which its counts are divided."""
_WEIGHT_BY_COUNT, _WEIGHT_BY_PURITY = 0.128, 0.204
_SMOOTHING, _SMOOTHING_BY_COUNT = -0.636, 0.126
_SMOOTHING_BY_PURITY, _SMOOTHING_BY_LABELS = -1.491, -1.125
_COST_BY_MASS, _COST_BY_SQUARES, _COST_BY_TOTAL = 0.258, 0.395, -0.672
_SHARPNESS_BY_TOTAL, _SHARPNESS_BY_SIZE = -0.072, -0.242
_PRIOR = 0.12

_FAMILIAR_SHARE = 0.25
"""A text is wholly familiar once this share of its words and long pieces has been seen."""


def weigh(
    counts: Counts, totals: Amounts, cells: Cells, sizes: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For an encoded batch: each text's logits, and how familiar it is, from 0 to 1."""
    mass, squares = np.maximum(counts.sums[1:], 1)
    share, log_totals = mass / mass.sum(), np.log(totals)
    log_mass = np.log(mass)
    log_mass -= share @ log_mass
    smoothing = _SMOOTHING - _SMOOTHING_BY_LABELS * math.log(share @ share)
    scores, seen = np.zeros((len(sizes), len(mass)), np.float32), np.zeros((3, len(sizes)))
    labels, evidence = np.empty(len(mass), np.uint32), np.empty((2, len(mass)), np.float32)
    scales = np.exp(-_BALANCE * log_mass) / ONE
    _gather(cells, counts.settled, counts.recent, scales, smoothing, labels, evidence, scores, seen)
    weight, known, asked = seen
    # What a label pays for each unit, since a large or repetitive one would match more by chance.
    cost = _COST_BY_MASS * log_mass + _COST_BY_SQUARES * np.log(squares)
    cost += _COST_BY_TOTAL * log_totals
    # Units of one text overlap, so their evidence does not grow as fast as their number.
    sharpness = ((sizes + 10) / ORDINARY_SIZE) ** _SHARPNESS_BY_SIZE
    sharpness *= (totals.sum() / 1000) ** _SHARPNESS_BY_TOTAL
    logits = (scores - np.outer(weight, cost)) * sharpness[:, None] + _PRIOR * log_totals
    return logits, np.minimum(known / np.maximum(asked, 1) / _FAMILIAR_SHARE, 1)


@part
def _read(
    settled: Table,
    recent: Table,
    i: int,
    j: int,
    unit: Unsigned,
    scales: Amounts,
    labels: NDArray[np.uint32],
    counts: Scores,
) -> int:
    """List a unit's labels and balanced counts, which start at `i` and `j`, and say how many."""
    size = 0
    while True:
        first = settled.cells[u64(i)] - unit if i < len(settled.cells) else OWNER
        second = recent.cells[u64(j)] - unit if j < len(recent.cells) else OWNER
        label, amount = min(first, second), 0.0
        if label >= OWNER:
            return size
        if first == label:
            amount, i = settled.amounts[u64(i)], i + 1
        if second == label:
            amount, j = amount + recent.amounts[u64(j)], j + 1
        labels[u64(size)], counts[u64(size)] = label, amount * scales[label]
        size += amount > 0


@kernel
def _gather(
    cells: Cells,
    settled: Table,
    recent: Table,
    scales: Amounts,
    smoothing: float,
    labels: NDArray[np.uint32],
    evidence: Scores,
    scores: Scores,
    seen: NDArray[np.float64],
) -> None:
    """Work out each unit's evidence once, and add it to every text that has the unit."""
    listed, spread = evidence[0], evidence[1]
    i = j = size = 0
    unit, weight, dense = OWNER, 0.0, False
    stride = 1 << int(math.log2(4 + len(settled.cells) / len(cells)))  # from one unit to the next
    for cell in cells:
        if cell & ~OWNER != unit:
            unit, weight = cell & ~OWNER, 0.0
            i, j = seek(settled.cells, i, unit, stride), seek(recent.cells, j, unit, 1)
            size = _read(settled, recent, i, j, unit, scales, labels, listed)
            if size:
                weight = _to_evidence(listed[:size], unit >> FAMILY_SHIFT, smoothing)
            # Adding a whole row takes vector instructions, and is quicker than picking from it.
            dense = size > 4 + len(scales) // 16
            if dense:
                spread[:] = 0
                for at in range(size):
                    spread[labels[at]] = listed[at]
        text = cell & OWNER
        row, telling = scores[text], unit >> FAMILY_SHIFT <= LETTERS4
        seen[0, text] += weight
        if telling:
            seen[1, text] += size > 0
            seen[2, text] += 1
        if dense:
            for at in range(len(row)):
                row[at] += spread[at]
        else:
            for at in range(size):
                row[labels[at]] += listed[at]


@part
def _to_evidence(counts: Scores, family: Unsigned, smoothing: float) -> float:
    """Replace a unit's counts with its evidence for their labels, and return its weight."""
    total = squares = 0.0
    for count in counts:
        total += count
        squares += float(count) ** 2
    log_total, log_purity = math.log(total), math.log(squares / total**2)
    weight = math.exp(_WEIGHT_BY_COUNT * log_total + _WEIGHT_BY_PURITY * log_purity)
    weight *= _FAMILY_WEIGHTS[family]
    smoothing += _SMOOTHING_BY_COUNT * log_total + _SMOOTHING_BY_PURITY * log_purity
    gain = math.exp(-smoothing)
    for at, count in enumerate(counts):
        counts[at] = weight * math.log(f32(1 + count * gain))
    return weight
