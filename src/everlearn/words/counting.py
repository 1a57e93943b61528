"""The kernel that changes counts. Learning, unlearning and merging all go through it.

Changes commute, so threads may take the partitions in any grouping and the work in any order.
"""

from typing import NamedTuple

import numpy as np

from everlearn.kernels.arrays import aligned_zeros
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.kernels.simd import lowest_bit, prefetch
from everlearn.words.probing import (
    AHEAD,
    COUNT,
    HIGH,
    LANES,
    LINK,
    MISSING,
    MORE,
    ONES,
    PARTITIONS,
    PRUNED,
    SLOTS,
    TOTAL,
    TWOS,
    Numbers,
    find,
    high_of,
    home_of,
    insert,
    is_live,
    matches,
    partition_of,
    state_of,
)
from everlearn.words.tokens import Hashes, Offsets

# The columns of a partition's statistics. Columns 1 to 5 hold how many rows have that count, the
# last of them that count or more. Column 0 means nothing.
MANY, SUM, LIVE, USED, STATISTICS = 5, 6, 7, 8, 16

CHUNK = 4096
MULTIPLIER = 0xD1342543DE82EF95
"""An n-gram's key is its context's key times this, plus its last word's hash. It is odd, so the
context's key can be had back."""


class Changes(NamedTuple):
    """Changes to the n-grams of one order. Each array has an entry for each change."""

    keys: Hashes
    words: Hashes
    """The hash of the n-gram's last word."""
    amounts: Numbers
    olds: Numbers
    """Receives the count before the change."""
    passed: Numbers
    """Receives the change to the n-gram one word shorter: 1 if this one is new, -1 if it went."""
    follower_amounts: Numbers
    """The change that was made to a longer n-gram, whose context this one is."""
    follower_olds: Numbers


class Batch(NamedTuple):
    """Runs of tokens, end to end, and the changes that they make to each order."""

    keys: Hashes
    """At [k, t], the key of the k + 1 tokens that end at t."""
    amounts: Numbers
    """At [k + 1, t], the change to that n-gram's count. Row 0 shows words that came or went."""
    olds: Numbers
    """At [k, t], that n-gram's count before the change."""

    @classmethod
    def allocate(cls, order: int, count: int) -> "Batch":
        """Room for `count` tokens."""
        return cls(
            aligned_zeros((order, count + 1), np.uint64),
            aligned_zeros((order + 1, count + 1), np.int32),
            aligned_zeros((order, count + 1), np.int32),
        )

    def changes(self, order: int) -> Changes:
        """The changes to n-grams of `order` + 1 tokens, once those to longer ones are made."""
        longer = min(order + 1, len(self.keys) - 1)
        followers = self.amounts[longer + 1, 1:], self.olds[longer, 1:]
        if longer == order:  # The longest n-grams are nothing's context.
            followers = self.amounts[0], self.olds[0]
        own = self.amounts[order + 1], self.olds[order], self.amounts[order]
        return Changes(self.keys[order], self.keys[0], *own, *followers)


@kernel
def fill(batch: Batch, start: int, words: Hashes, amount: int, silent: Unsigned) -> None:
    """Put a run of tokens in a batch, to be counted by `amount`.

    The first n - 1 tokens, and any whose hash is `silent`, serve only as context.
    """
    order, stop = len(batch.keys), start + len(words)
    keys, top = batch.keys[0, start:stop], batch.amounts[order, start:stop]
    for at in range(len(words)):
        keys[at], top[at] = words[at], amount if words[at] != silent else 0
    top[: order - 1] = 0
    for length in range(1, order):
        shorter, longer = batch.keys[length - 1, start:stop], batch.keys[length, start:stop]
        for at in range(len(words) - 1):
            longer[at + 1] = shorter[at] * u64(MULTIPLIER) + words[at + 1]
    for length in range(order):
        batch.amounts[length, start:stop][:] = 0
    batch.amounts[:, stop] = 0


@kernel
def apply(
    tags: Numbers,
    rows: Numbers,
    statistics: Offsets,
    changes: Changes,
    ranges: Offsets,
    first: int,
    last: int,
    chosen: Offsets,
) -> bool:
    """Make those changes within `ranges` that fall in the partitions from `first` up to `last`.

    Returns False if a partition is full. `ranges` then holds what is left to do.
    """
    groups, keys = len(tags) // PARTITIONS, changes.keys
    for span in ranges:
        while span[0] < span[1]:
            stop, count = min(span[0] + CHUNK, span[1]), 0
            for at in range(u64(span[0]), u64(stop)):
                chosen[u64(count)] = at
                is_mine = u64(partition_of(keys[at]) - first) < u64(last - first)
                count += is_mine & (changes.amounts[at] | changes.follower_amounts[at] != 0)
            chosen[count : count + 2 * AHEAD] = span[0]
            for index in range(-2 * AHEAD, count):
                far = keys[u64(chosen[u64(index + 2 * AHEAD)])]
                prefetch(tags, home_of(far, groups) * LANES)
                if index >= -AHEAD:
                    _prefetch_row(tags, rows, groups, keys[u64(chosen[u64(index + AHEAD)])])
                if index >= 0:
                    at = u64(chosen[u64(index)])
                    totals = statistics[u64(partition_of(keys[at]))]
                    slot = _claim(tags, rows, groups, keys[at], totals)
                    if slot == MISSING:
                        span[0] = at
                        return False
                    _change(rows, slot, changes, at, totals)
            span[0] = stop
    return True


@part
def _prefetch_row(tags: Numbers, rows: Numbers, groups: int, key: Unsigned) -> None:
    group = home_of(key, groups)
    state = state_of(tags, group)
    slot = group * SLOTS + lowest_bit(matches(tags, group, key, state) | 1 << (state & 15))
    prefetch(rows, slot * rows.shape[1])
    prefetch(rows, (slot + 1) * rows.shape[1] - 1)


@part
def _claim(tags: Numbers, rows: Numbers, groups: int, key: Unsigned, totals: Offsets) -> int:
    """A key's slot, old or new. The usual cases share one path, as a branch would be a coin toss."""
    group = home_of(key, groups)
    state = state_of(tags, group)
    lane = lowest_bit(matches(tags, group, key, state) | 1 << (state & 15))
    slot, is_new = group * SLOTS + lane, i64(lane == state & 15)
    # An unused row is all zeros.
    if lane < SLOTS and rows[u64(slot), HIGH] == high_of(key) & (is_new - 1):
        tags[u64(group), u64(lane)] = np.int32(key)
        tags[u64(group), SLOTS] = state + is_new
        totals[USED] += is_new
        return slot
    slot = find(tags, rows, groups, key)
    if slot == MISSING:
        slot = insert(tags, groups, key)
        totals[USED] += 1
    return slot


@part
def _change(rows: Numbers, slot: int, changes: Changes, at: Unsigned, totals: Offsets) -> None:
    row, amount, was_live = rows[u64(slot)], i64(changes.amounts[at]), is_live(rows, slot)
    old = i64(row[COUNT])
    new = max(old + amount, 0)
    row[HIGH], row[LINK], row[COUNT] = high_of(changes.keys[at]), high_of(changes.words[at]), new
    changes.olds[at] = old
    changes.passed[at] = i64((amount > 0) & (old == 0)) - i64((amount < 0) & (new == 0))
    totals[min(u64(old), u64(MANY))] -= 1
    totals[min(u64(new), u64(MANY))] += 1
    totals[SUM] += new - old
    if len(row) > TOTAL:
        amount = i64(changes.follower_amounts[at])
        old = i64(changes.follower_olds[at])
        new = max(old + amount, 0)
        row[TOTAL] += new - old
        row[ONES] += i64(new == 1) - i64(old == 1)
        row[TWOS] += i64(new == 2) - i64(old == 2)
        row[MORE] += i64(new > 2) - i64(old > 2)
        if len(row) > PRUNED:
            # What could not be taken from the follower's count was pruned earlier.
            taken = min(new - old - amount, row[PRUNED])
            row[PRUNED] -= taken
            row[TOTAL] -= taken
    totals[LIVE] += i64(is_live(rows, slot)) - i64(was_live)
