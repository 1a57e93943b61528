"""Adding one model's counts to another's, with the result of having learned both texts."""

import numpy as np

from everlearn.words.counting import Changes
from everlearn.words.ngrams import Ngrams
from everlearn.words.parents import levels
from everlearn.words.probing import COUNT, MISSING, PRUNED, TOTAL, Numbers
from everlearn.words.table import Table, Team
from everlearn.words.tokens import Hashes

_RANGE = 1 << 16


def merge(own: Ngrams, other: Ngrams, team: Team) -> Hashes:
    """Add `other` to `own`, and return the tokens that are new to it."""
    if other.is_pruned:
        own.allow_pruning(other.discounts, team)
    own.changed()
    own.pruned_words += other.pruned_words
    theirs = list(levels(other))
    shared = np.zeros(len(theirs[-1].keys), np.int32)
    for number in reversed(range(own.order)):
        level, table, rows = theirs.pop(), own.tables[number], other.tables[number].rows
        # A longer n-gram that both models hold has been counted here by both.
        amounts = np.maximum(rows[level.slots, COUNT] - shared, 0)
        nothing = np.zeros_like(amounts)
        olds = _apply(table, level.keys, level.words, amounts, nothing, nothing, team)
        if rows.shape[1] > PRUNED:
            slots = table.find(level.keys)
            pruned = rows[level.slots[slots != MISSING], PRUNED]
            table.rows[slots[slots != MISSING], TOTAL] += pruned
            table.rows[slots[slots != MISSING], PRUNED] += pruned
        if number:
            keys, words = theirs[-1].keys[level.contexts], theirs[-1].words[level.contexts]
            _apply(own.tables[number - 1], keys, words, nothing, amounts, olds, team)
            in_both = (olds > 0) | (shared > 0)  # With nothing to add, no old count was read.
            suffixes = level.suffixes[in_both & (level.suffixes != MISSING)]
            shared = np.bincount(suffixes, minlength=len(theirs[-1].keys)).astype(np.int32)
    return level.keys[(amounts > 0) & (olds == 0)]


def _apply(
    table: Table,
    keys: Hashes,
    words: Hashes,
    amounts: Numbers,
    follower_amounts: Numbers,
    follower_olds: Numbers,
    team: Team,
) -> Numbers:
    """Make changes to a table, and return what `Changes.olds` receives."""
    olds, passed = np.zeros_like(amounts), np.empty_like(amounts)
    starts = np.arange(0, len(keys), _RANGE)
    ranges = np.stack([starts, np.minimum(starts + _RANGE, len(keys))], axis=1)
    links = (words >> np.uint64(32)).astype(np.int32)
    changes = Changes(keys, links, amounts, olds, passed, follower_amounts, follower_olds)
    table.apply(changes, ranges, team, int(np.count_nonzero(amounts)))
    return olds
