"""Kernels that give the cost of each token under interpolated Kneser-Ney.

    p(w | c) = (count(c w) - discount) / total(c) + backoff(c) * p(w | c less its first word)

A block of tokens goes through one order at a time, in short loops with few branches, so that many
cache misses are under way at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import f32, i64, u64
from everlearn.kernels.simd import (
    F32x4,
    F32x8,
    F32x16,
    I32x4,
    I32x16,
    U8x64,
    Vector,
    bitmask,
    convert,
    lane,
    load,
    lowest_bit,
    matrix_at,
    maximum,
    prefetch,
    reinterpret,
    splat,
    store,
    total,
    where,
)
from everlearn.words.counting import MULTIPLIER
from everlearn.words.probing import (
    COUNT,
    HIGH,
    LANES,
    MISSING,
    PARTITIONS,
    PRUNED,
    SLOTS,
    TOTAL,
    Numbers,
    find,
    high_of,
    home_of,
    matches,
    next_group,
    overflow_bit,
    state_of,
)
from everlearn.words.tokens import SEPARATOR, Bytes, Hashes, Offsets, list_bits

Floats = NDArray[np.float32]

UNIT = 1 << 16
"""Costs are whole numbers of 1/UNIT bits, so their sum does not depend on its order."""

_LEAST_PROBABILITY = 1e-30


class Layout(NamedTuple):
    """Where a model's tables are. Whoever passes it to a kernel must keep them alive."""

    tables: Offsets
    """For each order: the addresses of the tags and the rows, the groups, and a row's width."""
    discounts: Floats
    """For each order: of a count of 0, 1, 2, and 3 or more."""
    scale: float
    """1 over the total of the words' counts."""
    unknown: float
    """The probability of a token that is not in the vocabulary."""
    compacted: bool


class Work(NamedTuple):
    """Room for a block. Arrays with two rows hold one order's values and the last order's."""

    keys: Hashes
    totals: Floats
    """At t, the counts of all that has followed token t's context. It is 0 if nothing has."""
    spares: Floats
    """At t, the part of that total that is left to the shorter context."""
    counts: Floats
    probabilities: Floats
    costs: Numbers
    groups: Numbers
    lanes: Numbers
    unknown: Offsets
    wanted: Offsets
    found: Offsets
    slots: Offsets

    @classmethod
    def allocate(cls, count: int) -> "Work":
        """Room for `count` tokens."""
        size = count + 208  # Whole vectors are read, and rows should not share cache sets.
        return cls(
            np.zeros((2, size), np.uint64),
            *np.zeros((2, 2, size), np.float32),
            *np.ones((2, size), np.float32),
            *np.zeros((3, size), np.int32),
            *np.zeros((4, size), np.int64),
        )


@kernel
def predict(layout: Layout, words: Hashes, classes: Bytes, count: int, work: Work) -> int:
    """Write each token's cost, and list the unknown tokens. Returns how many those are.

    No context reaches across a token of the class SEPARATOR, or before the first token.
    """
    counts, probabilities, unknown = work.counts, work.probabilities, 0
    for order in range(len(layout.tables)):
        keys, totals, spares = work.keys[order & 1], work.totals[order & 1], work.spares[order & 1]
        if order == 0:
            wanted = count
            for at in range(count):
                keys[at], work.wanted[at] = words[at], at
        else:
            wanted = _choose(totals, classes, count, work)
            shorter = work.keys[~order & 1]
            for at in range(count - 1):
                keys[at + 1] = shorter[at] * u64(MULTIPLIER) + words[at + 1]
        found = _look_up(layout, order, keys, wanted, count, work)
        _read_rows(layout, order, keys, found, count, work)
        if order == 0:
            for at in range(0, count, LANES):
                seen = load(F32x16, counts, at)
                known = discounted(seen, layout.discounts[0]) * layout.scale
                store(probabilities, at, where(seen > 0, known, layout.unknown))
            for at in range(0, count, 64):
                unknown = list_bits(~_positive(counts, at), at, count, work.unknown, unknown)
        else:
            for at in range(0, count, LANES):
                shared, whole = load(F32x16, probabilities, at), load(F32x16, totals, at)
                own = discounted(load(F32x16, counts, at), layout.discounts[order])
                mixed = (own + load(F32x16, spares, at) * shared) / whole
                store(probabilities, at, where(whole > 0, mixed, shared))
    _write_costs(probabilities, count, work.costs)
    return unknown


@part
def _choose(totals: Floats, classes: Bytes, count: int, work: Work) -> int:
    """List the n-grams that can exist: their context does, and so do their last n - 1 tokens."""
    wanted = 0
    for at in range(0, count, 64):
        has_suffix = _positive(work.counts, at) | _positive(totals, at + 1)
        separators = bitmask(load(U8x64, classes, at) == SEPARATOR)
        chosen = _positive(totals, at) & has_suffix & ~separators
        wanted = list_bits(chosen, at, count, work.wanted, wanted)
    return wanted


@part
def _positive(values: Floats, at: int) -> int:
    bits = 0
    for step in range(0, 64, 8):
        bits |= bitmask(load(F32x8, values, at + step) > 0) << step
    return bits


@part
def _look_up(layout: Layout, order: int, keys: Hashes, wanted: int, count: int, work: Work) -> int:
    """Keep on the list the n-grams whose tag is in the table, and start fetching their rows."""
    tags_address, address, groups, width = layout.tables[order]
    tags = matrix_at(np.int32, tags_address, PARTITIONS * groups, LANES)
    for at in range(count):
        work.groups[at] = home_of(keys[at], groups)
    found = u64(0)
    for _ in range(groups):
        # Prefetches get loops of their own. One that misses the TLB holds up what follows it, so
        # the closer together they are, the more misses overlap.
        for index in range(wanted):
            prefetch(tags, work.groups[u64(work.wanted[index])] * LANES)
        for index in range(wanted):
            at = u64(work.wanted[index])
            key, group = keys[at], i64(work.groups[at])
            state = state_of(tags, group)
            work.lanes[index] = matches(tags, group, key, state) | (state & overflow_bit(key)) << 11
        left = 0
        for index in range(wanted):
            at, lane_found = u64(work.wanted[index]), lowest_bit(work.lanes[index])
            work.found[found], work.slots[found] = at, work.groups[at] * SLOTS + lane_found
            found += u64(lane_found < SLOTS)
            work.wanted[u64(left)] = at
            left += u64(lane_found - SLOTS) < u64(32)  # It is not here, and may have overflowed.
        for at in work.wanted[:left]:
            work.groups[at] = next_group(work.groups[at], keys[at], groups)
        wanted = left
        if not wanted:
            break
    row_bytes = width * (2 if layout.compacted else 4)
    for index in range(found):
        prefetch(address, work.slots[index] * row_bytes)
        prefetch(address, work.slots[index] * row_bytes + row_bytes - 1)
    return i64(found)


@part
def _read_rows(
    layout: Layout, order: int, keys: Hashes, found: int, count: int, work: Work
) -> None:
    """Write each n-gram's count, and what it offers as the next token's context."""
    tags_address, address, groups, width = layout.tables[order]
    counts, totals, spares = work.counts, work.totals[~order & 1], work.spares[~order & 1]
    counts[:count], totals[: count + 1] = 0, 0
    if layout.compacted:
        compacted = matrix_at(np.uint16, address, PARTITIONS * groups * SLOTS, width)
        for index in range(found):
            at, row = u64(work.found[index]), compacted[u64(work.slots[index])]
            counts[at] = _widened(row[0])
            totals[at + u64(1)], spares[at + u64(1)] = 1, _widened(row[u64(width - 1)])
        return
    tags = matrix_at(np.int32, tags_address, PARTITIONS * groups, LANES)
    rows = matrix_at(np.int32, address, PARTITIONS * groups * SLOTS, width)
    discounts = load(F32x4, layout.discounts[min(order + 1, len(layout.tables) - 1)], 0)
    for index in range(found):
        at, slot = u64(work.found[index]), work.slots[index]
        if rows[u64(slot), HIGH] != high_of(keys[at]):  # Another key has the same tag.
            slot = find(tags, rows, groups, keys[at])
            if slot == MISSING:
                continue
        counts[at] = rows[u64(slot), COUNT]
        if width > TOTAL:
            totals[at + u64(1)], spares[at + u64(1)] = total_and_spare(rows[u64(slot)], discounts)


@part
def discounted(counts: Vector, discounts: Floats) -> Vector:
    """Counts, each less its discount."""
    discount = where(counts > 1, splat(F32x16, discounts[2]), discounts[1])
    return maximum(counts - where(counts > 2, splat(F32x16, discounts[3]), discount), 0)


@part
def total_and_spare(row: Numbers, discounts: Vector) -> tuple[float, float]:
    """A context's total, and how much of it the discounts and pruning have set free."""
    columns = convert(F32x4, load(I32x4, row, TOTAL))
    spare = lane(total(columns * discounts), 0)
    if len(row) > PRUNED:
        spare += f32(row[PRUNED])
    return lane(columns, 0), spare


@part
def _widened(half: int) -> float:
    """A bfloat16 as a float32."""
    return reinterpret(np.float32, np.uint32(half << 16))


@part
def _write_costs(probabilities: Floats, count: int, costs: Numbers) -> None:
    """-log2, to a millionth of a bit, by the series of atanh about 1."""
    for at in range(0, count, LANES):
        bits = reinterpret(I32x16, maximum(load(F32x16, probabilities, at), _LEAST_PROBABILITY))
        exponent = (bits - 0x3F3504F3) >> 23  # The pattern of the square root of a half
        mantissa = reinterpret(F32x16, bits - (exponent << 23))
        ratio = (mantissa - 1) / (mantissa + 1)
        square = ratio * ratio
        series = ((square * (1 / 7) + 1 / 5) * square + 1 / 3) * square + 1
        fraction = convert(I32x16, series * ratio * (-2 * UNIT / np.log(2)) + (UNIT + 0.5))
        store(costs, at, fraction - (exponent + 1) * UNIT)
