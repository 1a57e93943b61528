"""Giving up a model's rarest n-grams. Their counts go to the backoff of their contexts."""

import numpy as np
from numpy.typing import NDArray

from everlearn.words.ngrams import Ngrams
from everlearn.words.parents import Level, levels
from everlearn.words.probing import COUNT, MISSING, MORE, ONES, PRUNED, TOTAL, TWOS
from everlearn.words.table import Team
from everlearn.words.tokens import Hashes

_SAMPLE = 200_000


def prune(ngrams: Ngrams, share: float, word_bytes: float, halve: bool, team: Team) -> Hashes:
    """Keep the commonest n-grams that fit in `share` of the present size.

    Args:
        ngrams: the model to change.
        share: from 0 to 1.
        word_bytes: what each token of the vocabulary takes outside these tables.
        halve: also halve the remaining counts, which would otherwise overflow.
        team: threads to rebuild the tables with.

    Returns:
        The tokens that left the vocabulary.
    """
    ngrams.allow_pruning(ngrams.discounts, team)
    ngrams.changed()
    found = list(levels(ngrams))
    counts = [table.rows[at.slots, COUNT] for table, at in zip(ngrams.tables, found, strict=True)]
    priorities = _priorities(found, counts, salt=sum(map(len, counts)))
    sizes = [table.slot_bytes for table in ngrams.tables]
    least = _threshold(priorities, [sizes[0] + word_bytes, *sizes[1:]], share)
    # Longest first, so that the rows of a level's contexts are still where `found` says.
    for number in reversed(range(ngrams.order)):
        level, table, kept = found[number], ngrams.tables[number], priorities[number] >= least
        rows = table.rows[level.slots[kept]]
        if halve:
            rows[:, COUNT] -= rows[:, COUNT] // 2
        if number:
            below = found[number - 1].slots
            contexts = ngrams.tables[number - 1].rows[below]
            contexts[:, PRUNED] += _sums(level.contexts[~kept], counts[number][~kept], len(below))
            if halve:
                contexts[:, PRUNED] -= contexts[:, PRUNED] // 2
            _recount(contexts, level.contexts[kept], rows[:, COUNT])
            ngrams.tables[number - 1].rows[below] = contexts
        table.rows[:, COUNT:] = 0
        table.rows[level.slots[kept]] = rows
        table.recount(rows[:, COUNT])
        table.rebuild(table.rows.shape[1], team)
    ngrams.pruned_words = (ngrams.pruned_words + int(counts[0][~kept].sum())) // (2 if halve else 1)
    return level.keys[~kept & (counts[0] > 0)]


def _priorities(
    found: list[Level], counts: list[NDArray[np.int32]], salt: int
) -> list[NDArray[np.float64]]:
    """Lower counts go first, then longer n-grams, then by lot. A parent outlasts its children."""
    priorities = []
    for number, (level, count) in enumerate(zip(found, counts, strict=True)):
        # The salt draws new lots each time, so that no n-gram is always the first to go.
        lots = level.keys * np.uint64((2 * salt + 1) * 0x9E3779B97F4A7C15 % (1 << 64))
        priorities.append(count + ((lots >> np.uint64(40)) / (1 << 24) - number) / len(found))
    for number in reversed(range(1, len(found))):
        level, own = found[number], priorities[number]
        own[level.suffixes == MISSING] = -np.inf
        np.maximum.at(priorities[number - 1], level.contexts, own)
        np.maximum.at(priorities[number - 1], level.suffixes, own)
    return priorities


def _threshold(priorities: list[NDArray[np.float64]], sizes: list[float], share: float) -> float:
    """The priority from which on n-grams take `share` of the bytes."""
    if share >= 1 or not (total := sum(map(len, priorities))):
        return -1.0
    # The lots make every so many a fair sample, though not the same one for every layout, so the
    # priorities are sorted first.
    samples = [np.sort(each)[:: 1 + total // _SAMPLE] for each in priorities]
    weights = np.repeat(sizes, list(map(len, samples)))
    least = np.quantile(np.concatenate(samples), 1 - share, weights=weights, method="inverted_cdf")
    return float(np.nextafter(least, np.inf))


def _recount(
    contexts: NDArray[np.int32], owners: NDArray[np.int64], counts: NDArray[np.int32]
) -> None:
    """Work out contexts' columns from the counts of their followers."""
    contexts[:, TOTAL] = contexts[:, PRUNED] + _sums(owners, counts, len(contexts))
    for column, chosen in ((ONES, counts == 1), (TWOS, counts == 2), (MORE, counts > 2)):
        contexts[:, column] = np.bincount(owners[chosen], minlength=len(contexts))


def _sums(owners: NDArray[np.int64], counts: NDArray[np.int32], size: int) -> NDArray[np.int32]:
    return np.bincount(owners, counts, size).astype(np.int32)
