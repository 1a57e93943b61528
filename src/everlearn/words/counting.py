"""The kernel that changes counts. Learning, unlearning and merging all go through it.

Changes commute, so threads may take the partitions in any grouping and the work in any order.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.arrays import aligned_zeros
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.kernels.simd import I32x4, U8x64, bitmask, load, lowest_bit, prefetch, store
from everlearn.words.probing import (
    COUNT,
    HIGH,
    LANES,
    LINK,
    MISSING,
    PARTITIONS,
    PRUNED,
    SLOTS,
    TOTAL,
    Numbers,
    find,
    high_of,
    home_of,
    insert,
    matches,
    partition_of,
    state_of,
)
from everlearn.words.tokens import Bytes, Hashes, Offsets, list_bits

Amounts = NDArray[np.signedinteger[Any]]

# A table's statistics. Entries 1 to MANY hold how many rows have at least that count, then come
# the sum of the counts and the slots in use.
MANY, SUM, USED, STATISTICS = 5, 6, 7, 8

_OFTEN = 4
"""Taking 1 from a count of this or more leaves its discount the same."""
_CHUNK = 512
_ROOM = 2 * _CHUNK + 24
_KINDS = np.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0]], np.int32)
"""What a follower of count 0, 1, 2 or more adds to a row from TOTAL on; and last, TOTAL alone."""

MULTIPLIER = 0xD1342543DE82EF95
"""An n-gram's key is its context's key times this, plus its last word's hash. It is odd, so the
context's key can be had back."""


class Changes(NamedTuple):
    """Changes to the n-grams of one order. Each array has an entry for each change."""

    keys: Hashes
    links: Numbers
    amounts: Amounts
    olds: Amounts
    """Receives the count before the change, or _OFTEN if it was more."""
    passed: Amounts
    """Receives the change to the n-gram one word shorter: 1 if this one is new, -1 if it went."""
    follower_amounts: Amounts
    """The change that was made to a longer n-gram, whose context this one is."""
    follower_olds: Amounts


class Batch(NamedTuple):
    """Runs of tokens, end to end, and the changes that they make to each order."""

    keys: Hashes
    """At [k, t], the key of the k + 1 tokens that end at t."""
    links: Numbers
    amounts: Amounts
    """At [k + 1, t], the change to that n-gram's count. Row 0 shows words that came or went."""
    olds: Amounts
    """At [k, t], that n-gram's count before the change."""

    @classmethod
    def allocate(cls, order: int, count: int) -> "Batch":
        """Room for `count` tokens. Every thread reads all of it, so its numbers are small."""
        return cls(
            aligned_zeros((order, count + 1), np.uint64),
            aligned_zeros(count + 1, np.int32),
            aligned_zeros((order + 2, count + 1), np.int8),
            aligned_zeros((order + 1, count + 1), np.int8),
        )

    def changes(self, number: int) -> Changes:
        """The changes to n-grams of `number` + 1 tokens, once those to longer ones are made."""
        own = self.amounts[number + 1], self.olds[number], self.amounts[number]
        followers = self.amounts[number + 2, 1:], self.olds[number + 1, 1:]
        return Changes(self.keys[number], self.links, *own, *followers)


@kernel
def fill(batch: Batch, start: int, words: Hashes, amount: int, silent: Unsigned) -> None:
    """Put a run of tokens in a batch, to be counted by `amount`.

    The first n - 1 tokens, and any whose hash is `silent`, serve only as context.
    """
    order, stop = len(batch.keys), start + len(words)
    keys, links = batch.keys[0, start:stop], batch.links[start:stop]
    top = batch.amounts[order, start:stop]
    for at in range(len(words)):
        keys[at], links[at] = words[at], high_of(words[at])
        top[at] = amount if words[at] != silent else 0
    top[: order - 1] = 0
    for length in range(1, order):
        shorter, longer = batch.keys[length - 1, start:stop], batch.keys[length, start:stop]
        for at in range(len(words) - 1):
            longer[at + 1] = shorter[at] * u64(MULTIPLIER) + words[at + 1]
    for length in range(order):
        batch.amounts[length, start:stop][:] = 0
    batch.amounts[:, stop] = 0


class Room(NamedTuple):
    """One thread's working memory. Each array has an entry for each change that it has chosen."""

    chosen: Offsets
    groups: Offsets
    slots: Offsets
    olds: Numbers
    news: Numbers
    flags: Bytes

    @classmethod
    def allocate(cls) -> "Room":
        """Room for one chunk."""
        chosen, groups, slots = np.zeros((3, _ROOM), np.int64)
        olds, news = np.zeros((2, _ROOM), np.int32)
        return cls(chosen, groups, slots, olds, news, np.zeros(_ROOM, np.uint8))


@kernel
def apply(
    tags: Numbers,
    rows: Numbers,
    changes: Changes,
    ranges: Offsets,
    first: int,
    last: int,
    room: Room,
    statistics: Offsets,
) -> bool:
    """Make those changes within `ranges` that fall in the partitions from `first` up to `last`.

    Their effect is added to `statistics`. Returns False if a partition is full, and `ranges` then
    holds what is left to do. The steps are short loops of their own: in one long loop, each load
    waited for the stores before it, and a change took twice as long.
    """
    for span in ranges:
        while span[0] < span[1]:
            stop, count = span[0], 0
            while count < _CHUNK and stop < span[1]:
                start, stop = stop, min(stop + _CHUNK, span[1])
                count = _choose(changes, start, stop, first, last, room, count)
            done = _claim(tags, rows, changes.keys, count, room, statistics)
            done = _count(tags, rows, changes, done, room, statistics)
            if rows.shape[1] > TOTAL:
                _count_followers(rows, changes, done, room)
            _tally(done, room, statistics)
            if done < count:
                span[0] = room.chosen[done]
                return False
            span[0] = stop
    return True


@part
def _choose(
    changes: Changes, start: int, stop: int, first: int, last: int, room: Room, count: int
) -> int:
    keys, own = changes.keys[start:stop], changes.amounts[start:stop]
    followers, flags = changes.follower_amounts[start:stop], room.flags
    for at in range(stop - start):
        is_mine = u64(partition_of(keys[at]) - first) < u64(last - first)
        flags[at] = is_mine & ((own[at] != 0) | (followers[at] != 0))
    for at in range(start, stop, 64):
        count = list_bits(bitmask(load(U8x64, flags, at - start) > 0), at, stop, room.chosen, count)
    return count


@part
def _claim(
    tags: Numbers, rows: Numbers, keys: Hashes, count: int, room: Room, statistics: Offsets
) -> int:
    """Find a slot with each key's tag, or take one. Returns how many keys got theirs."""
    groups, width, added = len(tags) // PARTITIONS, rows.shape[1], 0
    for index in range(count):
        room.groups[index] = home_of(keys[u64(room.chosen[index])], groups)
    for index in range(count):
        prefetch(tags, room.groups[index] * LANES)
    for index in range(count):
        key, group = keys[u64(room.chosen[index])], room.groups[index]
        state = state_of(tags, group)
        lane = lowest_bit(matches(tags, group, key, state) | 1 << (state & 15))
        slot, is_new = group * SLOTS + lane, i64(lane == state & 15)
        if lane < SLOTS:
            # A branch on `is_new` would be a coin toss, so an old key writes to a spare line.
            spare = i64(room.news.ctypes.data)
            line = spare + (i64(tags.ctypes.data) + group * 4 * LANES - spare & -is_new)
            store(line, 4 * lane, np.int32(key))
            store(line, 4 * SLOTS, np.int32(state + 1))
        else:
            slot = find(tags, rows[:0], groups, key)
            is_new = i64(slot == MISSING)
            if is_new:
                slot = insert(tags, groups, key)
                if slot == MISSING:
                    count = index
                    break
        room.slots[index], room.olds[index] = slot, is_new - 1
        added += is_new
    for index in range(count):
        prefetch(rows, room.slots[index] * width)
        prefetch(rows, room.slots[index] * width + width - 1)
    statistics[USED] += added
    return count


@part
def _count(
    tags: Numbers, rows: Numbers, changes: Changes, count: int, room: Room, statistics: Offsets
) -> int:
    """Change each n-gram's own count. Returns how many changes were made."""
    for index in range(count):
        at, slot = u64(room.chosen[index]), room.slots[index]
        key = changes.keys[at]
        # `_claim` left a mask in `olds`, which is 0 for a new row, as that row is.
        if rows[u64(slot), HIGH] != high_of(key) & room.olds[index]:  # Another key has this tag.
            slot = find(tags, rows, len(tags) // PARTITIONS, key)
            if slot == MISSING:
                slot = insert(tags, len(tags) // PARTITIONS, key)
                if slot == MISSING:
                    return index
                statistics[USED] += 1
            room.slots[index] = slot
        row, amount = rows[u64(slot)], i64(changes.amounts[at])
        old = max(i64(row[COUNT]), 0)
        new = max(old + amount, 0)
        row[HIGH], row[LINK], row[COUNT] = high_of(key), changes.links[at], new
        changes.olds[at] = min(old, _OFTEN)
        changes.passed[at] = i64((amount > 0) & (old == 0)) - i64((amount < 0) & (new == 0))
        room.olds[index], room.news[index] = old, new
    return count


@part
def _count_followers(rows: Numbers, changes: Changes, count: int, room: Room) -> None:
    """Change what each n-gram knows of those that follow it."""
    for index in range(count):
        at, row = u64(room.chosen[index]), rows[u64(room.slots[index])]
        amount, old = i64(changes.follower_amounts[at]), i64(changes.follower_olds[at])
        new = max(old + amount, 0)
        moved = load(I32x4, _KINDS, 4 * min(new, 3)) - load(I32x4, _KINDS, 4 * min(old, 3))
        moved = moved + load(I32x4, _KINDS, 16) * (new - old)
        store(row, TOTAL, load(I32x4, row, TOTAL) + moved)
        if len(row) > PRUNED:
            # What could not be taken from the follower's count was pruned earlier.
            taken = min(new - old - amount, row[PRUNED])
            row[PRUNED] -= taken
            row[TOTAL] -= taken


@part
def _tally(count: int, room: Room, statistics: Offsets) -> None:
    olds, news = room.olds[:count], room.news[:count]
    for least in range(1, MANY + 1):
        change = np.int32(0)
        for index in range(count):
            change = np.int32(change + (news[index] >= least) - (olds[index] >= least))
        statistics[least] += change
    total = 0
    for index in range(count):
        total += news[index] - olds[index]
    statistics[SUM] += total
