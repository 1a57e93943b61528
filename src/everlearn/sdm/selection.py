"""Picking the best codes from planes of scores, and keeping each query's best so far."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import (
    U64x8,
    bit_counts,
    bitmask,
    lane,
    load,
    lowest_bit,
    splat,
    store,
    total,
)
from everlearn.kernels.simd_extras import full_adder
from everlearn.sdm.layout import TILE_BYTES
from everlearn.sdm.scoring import Work

Keys = NDArray[np.int64]
"""A hit is distance << PLACE_BITS | position, so that ties go to the earlier position."""

PLACE_BITS = 40
PERFECT, BOUND, FOUND, HEAPED, RECORD_BYTES = 0, 8, 16, 24, 32
"""A query's record: its score at distance 0, its radius, and the number and order of its hits."""


@part
def _sift(keys: Keys, size: int, at: int, key: int) -> None:
    """Sink `key` from place `at` of a max-heap."""
    child = 2 * at + 1
    while child < size:
        left = load(np.int64, keys, child)
        right = load(np.int64, keys, min(child + 1, size - 1))
        if max(left, right) <= key:
            break
        store(keys, at, max(left, right))
        at = child + (right > left)
        child = 2 * at + 1
    store(keys, at, key)


@part
def _heapify(keys: Keys, size: int) -> None:
    for at in range(size // 2 - 1, -1, -1):
        _sift(keys, size, at, load(np.int64, keys, at))


@part
def _mark(work: Work, scores: int, tiles: int, levels: int, least: int, marks: int) -> int:
    """Mark the codes that score at least `least`, and count them."""
    counts = splat(U64x8, 0)
    for tile in range(tiles):
        carry = splat(U64x8, -1)
        for level in range(levels):  # The carry out of score + ~least + 1
            plane = load(U64x8, work, scores + (tile * levels + level) * TILE_BYTES)
            _, carry = full_adder(plane, carry, splat(U64x8, (least >> level & 1) - 1))
        store(work, marks + tile * TILE_BYTES, carry)
        counts = counts + bit_counts(carry)
    return i64(lane(total(counts), 0))


@part
def _keep_best(work: Work, scores: int, tiles: int, levels: int, k: int, marks: int) -> None:
    """Unmark all but the k best, by a radix select from the scores' highest bit down."""
    end = tiles * TILE_BYTES
    tied = marks + end
    for at in range(0, end, TILE_BYTES):
        store(work, tied + at, load(U64x8, work, marks + at))
    for level in range(levels - 1, -1, -1):
        plane, counts = scores + level * TILE_BYTES, splat(U64x8, 0)
        for at in range(0, end, TILE_BYTES):
            high = load(U64x8, work, tied + at) & load(U64x8, work, plane + at * levels)
            counts = counts + bit_counts(high)
        higher = i64(lane(total(counts), 0))
        enough = splat(U64x8, -i64(higher >= k))
        k -= higher if higher < k else 0
        for at in range(0, end if higher else 0, TILE_BYTES):
            before = load(U64x8, work, tied + at)
            low = before & (load(U64x8, work, plane + at * levels) ^ -1)
            store(work, marks + at, load(U64x8, work, marks + at) ^ (low & enough))
            store(work, tied + at, low ^ (before & enough))
    for tile in range(0, end, TILE_BYTES):  # The first k of those still tied stay.
        words = bitmask(load(U64x8, work, tied + tile) > 0)
        while words:
            at = tile + 8 * lowest_bit(words)
            words &= words - 1
            spare = load(np.int64, work, tied + at)
            while spare and k:
                spare, k = spare & (spare - 1), k - 1
            store(work, marks + at, load(np.int64, work, marks + at) ^ spare)


@part
def collect(
    work: Work,
    record: int,
    scores: int,
    tiles: int,
    levels: int,
    marks: int,
    first: int,
    keys: Keys,
) -> None:
    """Add the hits among some tiles, whose positions start at `first`, to a query's best."""
    k, perfect = len(keys), load(np.int64, work, record + PERFECT)
    found, heaped = load(np.int64, work, record + FOUND), load(np.int64, work, record + HEAPED)
    bound = load(np.int64, work, record + BOUND)
    if found and not heaped:  # Hits become a heap only once a second span needs them to.
        _heapify(keys, found)
        heaped = 1
    if found == k:
        bound = (keys[0] >> PLACE_BITS) - 1
    marked = _mark(work, scores, tiles, levels, max(1, perfect - bound), marks)
    if marked > k:
        _keep_best(work, scores, tiles, levels, k, marks)
    words, listed = marks + tiles * TILE_BYTES, 0
    for at in range(0, tiles * TILE_BYTES if marked else 0, 8):  # No branch here is left to chance.
        store(work, words + 8 * listed, at)
        listed += load(np.int64, work, marks + at) != 0
    for _ in range(min(marked, k)):
        at = load(np.int64, work, words)
        hits = load(np.int64, work, marks + at)
        bit, score = lowest_bit(hits), 0
        store(work, marks + at, hits & (hits - 1))
        words += 8 * (hits & (hits - 1) == 0)
        lowest = scores + (at & -TILE_BYTES) * levels + (at & (TILE_BYTES - 1))
        for plane in range(lowest + (levels - 1) * TILE_BYTES, lowest - 1, -TILE_BYTES):
            score = 2 * score + (load(np.int64, work, plane) >> bit & 1)
        key = (perfect - score) << PLACE_BITS | first + 8 * at + bit
        if found < k:
            _append(keys, found, key, heaped)
            found += 1
        elif key < keys[0]:
            _sift(keys, k, 0, key)
    store(work, record + FOUND, found)
    store(work, record + HEAPED, heaped)


@part
def _append(keys: Keys, at: int, key: int, heaped: int) -> None:
    while heaped and at and keys[u64((at - 1) >> 1)] < key:
        keys[u64(at)] = keys[u64((at - 1) >> 1)]
        at = (at - 1) >> 1
    keys[u64(at)] = key


@part
def sort(keys: Keys, size: int) -> None:
    """Heapsort the first `size` keys in place."""
    _heapify(keys, size)
    for left in range(size - 1, 0, -1):
        last, keys[u64(left)] = keys[u64(left)], keys[0]
        _sift(keys, left, 0, last)
