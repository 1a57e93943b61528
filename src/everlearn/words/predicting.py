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
    F32x16,
    I32x16,
    convert,
    load,
    lowest_bit,
    matrix_at,
    maximum,
    prefetch,
    reinterpret,
    store,
)
from everlearn.words.counting import MULTIPLIER
from everlearn.words.probing import (
    AHEAD,
    COUNT,
    HIGH,
    LANES,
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
    matches,
    overflow_bit,
    state_of,
)
from everlearn.words.tokens import SEPARATOR, Bytes, Hashes, Offsets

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
    """Room for a block. Arrays with two rows hold the last order's values and this one's."""

    keys: Hashes
    scales: Floats
    """What to multiply a follower's discounted count by. It is 0 for a token with no followers."""
    backoffs: Floats
    counts: Floats
    probabilities: Floats
    wanted: Offsets
    found: Offsets
    slots: Offsets
    unknown: Offsets
    costs: Numbers

    @classmethod
    def allocate(cls, count: int) -> "Work":
        """Room for `count` tokens."""
        size = count + 2 * AHEAD + LANES
        return cls(
            np.zeros((2, size), np.uint64),
            np.zeros((2, size), np.float32),
            np.zeros((2, size), np.float32),
            np.zeros(size, np.float32),
            np.ones(size, np.float32),
            np.zeros(size, np.int64),
            np.zeros(size, np.int64),
            np.zeros(size, np.int64),
            np.zeros(size, np.int64),
            np.zeros(size, np.int32),
        )


@kernel
def predict(layout: Layout, words: Hashes, classes: Bytes, count: int, work: Work) -> int:
    """Write each token's cost, and list the unknown tokens. Returns how many those are.

    No context reaches across a token of the class SEPARATOR, or before the first token.
    """
    hits = unknown = 0
    for order in range(len(layout.tables)):
        now, last = order & 1, ~order & 1
        keys, wanted, scales = work.keys[now], work.wanted, work.scales[last]
        asked = 0
        if order == 0:
            asked = count
            for at in range(count):
                keys[at], wanted[at] = words[at], at
        else:
            # An n-gram can only exist if its context and its last n - 1 words both do.
            shorter = work.keys[last]
            for index in range(hits):
                at = u64(work.found[index])
                before = max(at, u64(1)) - u64(1)
                keys[at] = shorter[before] * u64(MULTIPLIER) + words[at]
                wanted[u64(asked)] = at
                asked += (scales[before] > 0) & (classes[at] != SEPARATOR) & (at > 0)
        hits = _look_up(layout, order, keys, asked, work)
        _read_rows(layout, order, keys, hits, count, work)
        counts, probabilities, backoffs = work.counts, work.probabilities, work.backoffs[last]
        if order == 0:
            for at in range(count):
                is_new = counts[at] == 0
                probabilities[at] = (
                    f32(layout.unknown) if is_new else counts[at] * f32(layout.scale)
                )
            for at in range(count):
                work.unknown[u64(unknown)] = at
                unknown += counts[at] == 0
        else:
            for at in range(count - 1):
                shared = backoffs[at] * probabilities[at + 1]
                probabilities[at + 1] = counts[at + 1] * scales[at] + shared
    _write_costs(work.probabilities, count, work.costs)
    return unknown


@part
def _look_up(layout: Layout, order: int, keys: Hashes, asked: int, work: Work) -> int:
    """List the wanted tokens whose tag is in the table, with their slots."""
    tags_address, address, groups, width = layout.tables[order]
    tags = matrix_at(np.int32, tags_address, PARTITIONS * groups, LANES)
    row_bytes, wanted, hits = width * (2 if layout.compacted else 4), work.wanted, 0
    wanted[asked : asked + AHEAD] = 0
    for index in range(min(AHEAD, asked)):
        prefetch(tags, home_of(keys[u64(wanted[index])], groups) * LANES)
    for index in range(asked):
        prefetch(tags, home_of(keys[u64(wanted[index + AHEAD])], groups) * LANES)
        key = keys[u64(wanted[index])]
        group = home_of(key, groups)
        state = state_of(tags, group)
        found = matches(tags, group, key, state)
        slot, is_hit = group * SLOTS + lowest_bit(found), i64(found != 0)
        if state & overflow_bit(key) & (is_hit - 1):
            slot = find(tags, tags[:0], groups, key)
            is_hit = i64(slot != MISSING)
        start = slot * row_bytes & -is_hit
        prefetch(address, start)
        prefetch(address, start + row_bytes - 1)
        work.found[u64(hits)], work.slots[u64(hits)] = wanted[index], slot
        hits += is_hit
    return hits


@part
def _read_rows(layout: Layout, order: int, keys: Hashes, hits: int, count: int, work: Work) -> None:
    """Write each token's discounted count, and the scale and backoff for the token after it."""
    tags_address, address, groups, width = layout.tables[order]
    counts, scales, backoffs = work.counts, work.scales[order & 1], work.backoffs[order & 1]
    counts[:count], scales[:count], backoffs[:count] = 0, 0, 1
    is_context = order + 1 < len(layout.tables)
    if layout.compacted:
        compacted = matrix_at(np.uint16, address, PARTITIONS * groups * SLOTS, width)
        for index in range(hits):
            at, row = u64(work.found[index]), compacted[u64(work.slots[index])]
            counts[at] = _widened(row[0])
            if is_context:
                scales[at], backoffs[at] = 1, _widened(row[1])
        return
    tags = matrix_at(np.int32, tags_address, PARTITIONS * groups, LANES)
    rows = matrix_at(np.int32, address, PARTITIONS * groups * SLOTS, width)
    own, next_order = layout.discounts[order], layout.discounts[order + is_context]
    for index in range(hits):
        at, slot = u64(work.found[index]), work.slots[index]
        if rows[u64(slot), HIGH] != high_of(keys[at]):  # Another key has the same tag.
            slot = find(tags, rows, groups, keys[at])
            if slot == MISSING:
                continue
        counts[at] = discounted(rows[u64(slot), COUNT], own)
        if is_context:
            scales[at], backoffs[at] = context_weights(rows[u64(slot)], next_order)


@part
def discounted(count: int, discounts: Floats) -> float:
    """A count less its discount."""
    return f32(count) - discounts[min(u64(count), u64(3))]


@part
def context_weights(row: Numbers, discounts: Floats) -> tuple[float, float]:
    """A context's scale and backoff, given its followers' discounts: 0 and 1 if it has none."""
    is_empty = np.int32(row[TOTAL] <= 0)
    spare = discounts[1] * f32(row[ONES]) + discounts[2] * f32(row[TWOS])
    spare += discounts[3] * f32(row[MORE]) + f32(is_empty)
    if len(row) > PRUNED:
        spare += f32(row[PRUNED])
    scale = f32(1) / f32(max(row[TOTAL], 1))
    return scale - f32(is_empty), spare * scale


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
