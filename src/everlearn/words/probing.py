"""Kernels for the hash table that holds the n-grams of one order.

A 64-bit key picks a partition, which one thread owns, and a group within it. A group is one cache
line: the low halves of 15 keys (their tags), and a word that holds how many of them are in use and
which keys have overflowed into the next group. So one vector comparison finds a key, even in a
table that is nine tenths full. The rest of each entry is a row in a second array.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.kernels.simd import I32x8, bitmask, load, lowest_bit, prefetch
from everlearn.words.tokens import Hashes, Offsets

Numbers = NDArray[np.int32]

PARTITIONS, SLOTS, LANES = 64, 15, 16
MISSING = -1
AHEAD = 48
"""How many look-ups early a cache line is asked for. Memory takes about as long to answer."""

# The columns of a row. The highest order has the first three, and only a pruned model the last.
HIGH = 0  # The high half of the key
LINK = 1  # The high half of the last word's hash, which leads back to the n-gram's parents
COUNT = 2
TOTAL = 3  # As a context: the counts of what followed, pruned or not
ONES, TWOS, MORE = 4, 5, 6  # How many n-grams followed it once, twice and more often
PRUNED = 7  # The part of TOTAL that was pruned


@part
def partition_of(key: Unsigned) -> int:
    """Which of the partitions holds a key."""
    return i64(key >> u64(58))


@part
def home_of(key: Unsigned, groups: int) -> int:
    """A key's first group, in a table with `groups` in each partition. It rises with the key."""
    return i64((key >> u64(32)) * u64(np.uint32(PARTITIONS * groups)) >> u64(32))


@part
def next_group(group: int, key: Unsigned, groups: int) -> int:
    """The group after this one, within the key's partition."""
    first = partition_of(key) * groups
    return group + 1 if group + 1 < first + groups else first


@part
def high_of(key: Unsigned) -> int:
    """The high half of a key, as rows hold it."""
    return np.int32(key >> u64(32))  # type: ignore[return-value]


@part
def state_of(tags: Any, group: int) -> int:
    """A group's last word: its number of entries in four bits, and above them its overflow."""
    return i64(load(np.int32, tags, group * LANES + SLOTS))


@part
def overflow_bit(key: Unsigned) -> int:
    """The bit that a key sets in the state of each full group that it passes."""
    return 16 << i64(key & u64(15))


@part
def matches(tags: Any, group: int, key: Unsigned, state: int) -> int:
    """A bit for each entry of a group that has the key's tag."""
    low = bitmask(load(I32x8, tags, group * LANES) == np.int32(key))
    high = bitmask(load(I32x8, tags, group * LANES + 8) == np.int32(key))
    return (low | high << 8) & ((1 << (state & 15)) - 1)


@part
def find(tags: Numbers, rows: Any, groups: int, key: Unsigned) -> int:
    """A key's slot, or MISSING. Without rows, as in a compacted table, the tag alone decides."""
    group = home_of(key, groups)
    for _ in range(groups):
        state = state_of(tags, group)
        found = matches(tags, group, key, state)
        while found:
            slot = group * SLOTS + lowest_bit(found)
            if not len(rows) or rows[u64(slot), HIGH] == high_of(key):
                return slot
            found &= found - 1
        if not state & overflow_bit(key):
            break
        group = next_group(group, key, groups)
    return MISSING


@part
def insert(tags: Numbers, groups: int, key: Unsigned) -> int:
    """Take a slot for a key that has none. MISSING means that its partition is full."""
    group = home_of(key, groups)
    for _ in range(groups):
        state = state_of(tags, group)
        used = state & 15
        if used < SLOTS:
            tags[u64(group), u64(used)] = np.int32(key)
            tags[u64(group), SLOTS] = state + 1
            return group * SLOTS + used
        tags[u64(group), SLOTS] = state | overflow_bit(key)
        group = next_group(group, key, groups)
    return MISSING


@part
def is_live(rows: Numbers, slot: int) -> bool:
    """Whether a row still counts anything. Dead ones stay until the table is rebuilt."""
    last = TOTAL if rows.shape[1] > TOTAL else COUNT
    return rows[u64(slot), COUNT] | rows[u64(slot), u64(last)] != 0


@kernel
def find_all(tags: Numbers, rows: Numbers, keys: Hashes, slots: Offsets) -> None:
    """Write the slot of each key that has a live row, and MISSING for the others."""
    groups = len(tags) // PARTITIONS
    for index in range(len(keys)):
        prefetch(tags, home_of(keys[min(index + 2 * AHEAD, len(keys) - 1)], groups) * LANES)
        near = find(tags, rows[:0], groups, keys[min(index + AHEAD, len(keys) - 1)])
        prefetch(rows, near * rows.shape[1])
        slot = find(tags, rows, groups, keys[index])
        slots[index] = slot if slot != MISSING and is_live(rows, slot) else MISSING


@kernel
def list_live(
    tags: Numbers, rows: Numbers, first: int, last: int, keys: Hashes, slots: Offsets
) -> int:
    """Write the key and slot of each live row in a range of groups, and return their number."""
    count = u64(0)
    for group in range(first, last):
        for lane in range(state_of(tags, group) & 15):
            slot = group * SLOTS + lane
            high, low = np.uint32(rows[u64(slot), HIGH]), np.uint32(tags[u64(group), lane])
            keys[count], slots[count] = u64(high) << u64(32) | u64(low), slot
            count += u64(is_live(rows, slot))
    return i64(count)


@kernel
def sort_partition(
    keys: Hashes, slots: Offsets, bins: Numbers, out: Hashes, order: Offsets
) -> None:
    """Sort one partition's keys into `out`, and their slots into `order`.

    Keys are uniform and nearly in order, so a counting sort leaves an insertion sort little to do.
    """
    size, shift = len(bins) - 1, len(bins) - 1
    shift *= partition_of(keys[0])
    bins[:] = 0
    for key in keys:
        bins[u64(min(max(home_of(key, size) - shift, 0), size - 1) + 1)] += 1
    for index in range(size):
        bins[index + 1] += bins[index]
    for index in range(len(keys)):
        chosen = u64(min(max(home_of(keys[index], size) - shift, 0), size - 1))
        out[u64(bins[chosen])], order[u64(bins[chosen])] = keys[index], slots[index]
        bins[chosen] += 1
    for index in range(1, len(keys)):
        if out[index] < out[index - 1]:
            key, slot, at = out[index], order[index], index
            while at and key < out[u64(at - 1)]:
                out[u64(at)], order[u64(at)] = out[u64(at - 1)], order[u64(at - 1)]
                at -= 1
            out[u64(at)], order[u64(at)] = key, slot


@kernel
def copy_rows(keys: Hashes, slots: Offsets, old: Any, tags: Numbers, rows: Any) -> bool:
    """Insert keys into a new table, each with the row at its slot in `old`, if all of them fit."""
    groups, width = len(tags) // PARTITIONS, min(old.shape[1], rows.shape[1])
    for index in range(len(keys)):
        slot = insert(tags, groups, keys[index])
        if slot == MISSING:
            return False
        for column in range(width):
            rows[u64(slot), column] = old[u64(slots[index]), column]
    return True
