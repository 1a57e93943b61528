"""A small copy of a scorer: its most useful units, with shorter hashes and rounded counts."""

import numpy as np

from everlearn.classify.counts import Counts, Table
from everlearn.classify.evidence import Profile
from everlearn.classify.scorer import Scorer
from everlearn.classify.storing import together
from everlearn.classify.text_code import FAMILY_SHIFT, WORD
from everlearn.classify.word_weights import WordWeights
from everlearn.core.model_file import Snapshot

_DROPPED_BITS = np.uint64(32)
_MASK = ~np.uint64((1 << 32) - 1)
_BYTES_A_WORD, _BYTES_A_WORD_BESIDE_RIDGE = 340, 40
"""Room for counts, by the vocabulary. On splits of Banking77's and R8's training texts, these were
the least that cost under a quarter of a point."""
_STEPS_AN_OCTAVE = 4
"""A count is one byte, of its logarithm."""
_BY_LABEL, _NUMBERS = ("totals", "mass", "squares"), ("length", "ease", "reliability", "novelty")


def compacted(scorer: Scorer) -> Scorer:
    """Every whole word is kept, and then the units that move scores most for their bytes."""
    table, profile = scorer.counts.table(), scorer.profile
    starts, evidence, _ = profile.weighed(table)
    sizes, is_word = (
        np.diff(starts, append=len(evidence)),
        table.cells[starts] >> FAMILY_SHIFT == WORD,
    )
    width = np.min_scalar_type(len(profile.totals)).itemsize
    costs, once = 4 + width + sizes * (1 + width), profile.once
    # How often the unit should come again: a count, less most of the text that first had it.
    counts = np.add.reduceat(table.amounts, starts)
    recurrence = np.maximum(counts - 0.7 * once, 0.1 * counts)
    worth = recurrence * np.maximum.reduceat(evidence, starts) / costs
    order = np.argsort(-np.where(is_word, np.inf, worth), kind="stable")
    room = is_word.sum() * (_BYTES_A_WORD_BESIDE_RIDGE if scorer.weights else _BYTES_A_WORD)
    kept = is_word.copy()
    kept[order[costs[order].cumsum() <= room]] = True
    kept = np.repeat(kept, sizes)
    cells = table.cells[kept] & _MASK | table.labels[kept].view(np.uint64)
    pruned = Scorer(Counts(Table.summed(cells, table.amounts[kept])), profile, scorer.weights)
    return restored(stored(pruned), len(profile.totals))  # So it answers as its file will.


def stored(scorer: Scorer) -> Snapshot:
    """Of a scorer that `compacted` gave."""
    table, profile = scorer.counts.table(), scorer.profile
    starts, narrow = table.starts(), np.min_scalar_type(len(profile.totals))
    steps = np.round(np.log2(table.amounts) * _STEPS_AN_OCTAVE)
    arrays = {
        "units": (table.cells[starts] >> _DROPPED_BITS).astype(np.uint32),
        "sizes": np.diff(starts, append=len(steps)).astype(narrow),
        "labels": table.labels.astype(narrow),
        "counts": steps.clip(0, 255).astype(np.uint8),
        **{name: getattr(profile, name) for name in _BY_LABEL},
    }
    own = Snapshot({name: float(getattr(profile, name)) for name in _NUMBERS}, arrays)
    return together(own, scorer.weights and scorer.weights.stored(np.float16))


def restored(snapshot: Snapshot, labels: int) -> Scorer:
    """Raises ValueError if the arrays do not fit."""
    narrow, units = np.min_scalar_type(labels).type, snapshot.array("units", np.uint32, None)
    sizes = snapshot.array("sizes", narrow, len(units))
    owners = snapshot.array("labels", narrow, int(sizes.sum()))
    steps = snapshot.array("counts", np.uint8, len(owners))
    cells = np.repeat(units.astype(np.uint64) << _DROPPED_BITS, sizes) | owners
    totals, mass, squares = (snapshot.array(name, np.float64, labels) for name in _BY_LABEL)
    length, *shares = (float(snapshot.settings[name]) for name in _NUMBERS)
    in_range = min(*totals, *mass, *squares, length) > 0 and all(0 <= each <= 2 for each in shares)
    if not (in_range and (cells[1:] > cells[:-1]).all() and (owners < labels).all()):
        raise ValueError("its counts are out of order or out of range")
    amounts = (2 ** (np.arange(256) / _STEPS_AN_OCTAVE))[steps]
    profile = Profile(totals, mass, squares, length, *shares)
    weights = WordWeights.restored(snapshot, labels, np.float16)
    return Scorer(Counts(Table(cells, amounts)), profile, weights, _MASK)
