"""From counts to evidence: naive Bayes, with each unit weighted by how telling it is.

A unit adds `weight * log(1 + count / smoothing)` to each label that it has come with. Its weight
and smoothing depend on its own counts only, so nothing is ever solved or refitted. The constants
minimise log loss over validation splits of 21 tasks: intents, sentiment, topics and sources, with
2 to 150 labels and 1 to 20,000 examples of each.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.counts import ONE, Amounts, Table
from everlearn.classify.lexicon import EXTRAS, Floats, Lexicon
from everlearn.classify.text_code import FAMILY_SHIFT, LETTERS4, OWNER, WORD, Cells
from everlearn.kernels.jit import kernel
from everlearn.kernels.scalars import f32, u64

WEIGHT, KNOWN_WORDS, KNOWN_PIECES = range(EXTRAS)
"""A unit's extras. A piece is a word, a stem or a run of four letters."""

ORDINARY_SIZE = 200
"""Cells in a text of a dozen words."""

_FAMILY_WEIGHTS = np.array([0.1014, 0.0989, 0.0548, 0.0366, 0.0582, 0.0568, 0.0131])
_BALANCE = 0.564
"""The power of a label's mass by which its counts are divided."""
_WEIGHT_BY_COUNT, _WEIGHT_BY_PURITY = 0.128, 0.204
_SMOOTHING, _SMOOTHING_BY_COUNT = -0.636, 0.126
_SMOOTHING_BY_PURITY, _SMOOTHING_BY_LABELS = -1.491, -1.125
_PRIOR_USES, _MOST_RELIABLE = 5, 2.0
"""Between 2 and 10 imagined uses of a word in all labels, calibration is as good."""


class Profile(NamedTuple):
    """What the counts of whole words say about the task."""

    totals: Amounts
    mass: Amounts
    """The sum of each label's counts."""
    squares: Amounts
    """The sum of their squares."""
    length: float
    """About how many distinct words a text has."""
    ease: float
    """How much better than chance one word names its text's label, were that text left out."""
    reliability: float
    """That gain, over what the word's own counts promise. It is near 0 for random labels."""
    novelty: float
    """The share of words that a text left out would find unknown: Good and Turing's estimate."""

    @classmethod
    def of(cls, words: Table, totals: Amounts, values: tuple[Table, Amounts] | None) -> "Profile":
        """From the cells of whole words, and the weight learned for each label.

        Sums of `values` and of their squares say exactly what leaving a text out would do. Without
        them, all texts are taken to be of one length.
        """
        counts, labels = words.amounts / ONE, words.labels
        mass = np.maximum(np.bincount(labels, counts, len(totals)), 1 / ONE)
        squares = np.maximum(np.bincount(labels, counts**2, len(totals)), 1 / ONE**2)
        # A text of n words adds about sqrt(12 / n) to each, so its mass is sqrt(12 n).
        length = max((mass.sum() / totals.sum()) ** 2 / 12, 1)
        sums, squared = values or (Table(words.cells, counts), counts * math.sqrt(12 / length))
        shares = np.bincount(sums.labels, sums.amounts, len(totals)) + 1 / ONE
        whole, shares = shares.sum(), shares / shares.sum()
        gain, promised, novel = _left_out(*sums, squared, shares)
        ease = min(max(gain / whole / max(1 - shares @ shares, 0.01), 0), 1)
        reliability = min(max(gain / (promised + 1e-9), 0), _MOST_RELIABLE)
        return cls(totals, mass, squares, length, ease, reliability, novel / whole)

    @property
    def once(self) -> float:
        """About the amount that one text adds to a cell."""
        return ONE * math.sqrt(12 / self.length)

    def weighed(self, table: Table) -> tuple[NDArray[np.int64], Floats, Floats]:
        """Each unit's first cell, each cell's evidence, and each unit's extras."""
        shares, log_mass = self.mass / self.mass.sum(), np.log(self.mass)
        scales = np.exp(-_BALANCE * (log_mass - shares @ log_mass)) / ONE
        smoothing = _SMOOTHING - _SMOOTHING_BY_LABELS * math.log(shares @ shares)
        starts, evidence = table.starts(), np.empty(len(table.cells), np.float32)
        extras = np.empty((EXTRAS, len(starts)), np.float32)
        _weigh(*table, starts, scales, smoothing, evidence, extras)
        return starts, evidence, extras

    def lexicon(self, table: Table) -> Lexicon:
        """The evidence of the units in this part of the counts."""
        return Lexicon.of(table.cells, *self.weighed(table), len(self.totals))


@kernel
def _left_out(
    cells: Cells, sums: Amounts, squares: Amounts, shares: Amounts
) -> tuple[float, float, float]:
    """Over all uses of words: the gain on chance, the gain promised, and the uses with no other."""
    gain = promised = novel = agreement = 0.0
    for share in shares:
        agreement += share * share
    start = 0
    while start < len(cells):
        unit, stop = cells[start] & ~OWNER, start
        total = own = agreeing = by_chance = 0.0
        while stop < len(cells) and cells[u64(stop)] & ~OWNER == unit:
            amount = sums[u64(stop)]
            total, agreeing = total + amount, agreeing + amount * amount
            own += min(squares[u64(stop)], amount * amount)
            by_chance += amount * shares[cells[u64(stop)] & OWNER]
            stop += 1
        once, start = own / total + 1e-12, stop
        others = max(total - once, 0.0)
        believed = 1 / (others + _PRIOR_USES * once)
        gain += (agreeing - own - by_chance * others) * believed
        promised += (agreeing / total - 2 * by_chance + total * agreement) * (
            others * believed
        ) ** 2
        novel += total * max(1 - others / once, 0.0)
    return gain, promised, novel


@kernel
def _weigh(
    cells: Cells,
    amounts: Amounts,
    starts: NDArray[np.int64],
    scales: Amounts,
    smoothing: float,
    evidence: Floats,
    extras: Floats,
) -> None:
    for unit, start in enumerate(starts):
        stop = starts[unit + 1] if unit + 1 < len(starts) else len(cells)
        total = squares = 0.0
        for at in range(start, stop):
            count = amounts[u64(at)] * scales[cells[u64(at)] & OWNER]
            total += count
            squares += count * count
        family = cells[start] >> FAMILY_SHIFT
        log_total, log_purity = math.log(total), math.log(squares / total**2)
        weight = math.exp(_WEIGHT_BY_COUNT * log_total + _WEIGHT_BY_PURITY * log_purity)
        weight *= _FAMILY_WEIGHTS[family]
        own = _SMOOTHING_BY_COUNT * log_total + _SMOOTHING_BY_PURITY * log_purity
        gain = math.exp(-smoothing - own)
        for at in range(start, stop):
            count = amounts[u64(at)] * scales[cells[u64(at)] & OWNER]
            evidence[u64(at)] = weight * math.log(f32(1 + count * gain))
        extras[WEIGHT, unit] = weight
        extras[KNOWN_WORDS, unit], extras[KNOWN_PIECES, unit] = family == WORD, family <= LETTERS4
