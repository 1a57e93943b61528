"""Reading and writing the saturating one-byte counters of activated locations.

Rows of counters are padded to blocks of 64, and patterns reach these kernels as 64-bit words.
A read sums the counters by weight. Its margin is the sum that one write aims to leave.
"""

import math

import numpy as np
from numpy.typing import NDArray

from everlearn.core.bit_vectors import as_mask
from everlearn.core.jit import kernel, part
from everlearn.core.scalars import f32, i64, u64
from everlearn.core.simd import (
    F32x64,
    I8x64,
    I16x64,
    I32x64,
    Vector,
    add_saturating_signed,
    bit_count,
    bitmask,
    convert,
    lane,
    load,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    store,
    total,
    where,
)
from everlearn.sdm.search import Distances, Integers

Counters = NDArray[np.int8]
Words = NDArray[np.int64]
Reals = NDArray[np.float32]
Work = NDArray[np.uint8]

BLOCK = 64
PLAIN, LINEAR, EXPONENTIAL = range(3)
KANERVA, ERROR_CORRECTING, PROTECTED = range(3)
WEIGHTING, DECAY, RULE, LIMIT, CUE_WEIGHT = range(5)
"""Places in the array of settings that the kernels take."""
CONFIDENCE, ACTIVATED, PASSES = range(3)
"""Columns of a read's report."""

_HEAVIEST = 15
_GROUP = 16  # So many of the heaviest weight times a full counter still fit in 16 bits.
_EDGE = 2  # The farthest location's linear weight, in bits of distance.
_PROTECTION = 20.0
_CUE_SHARE = 0.35
_CLEAR = 0.3
"""A read is final if no sum is nearer to zero than this share of the mean."""


def work_bytes(words: int, hits: int) -> int:
    """Room for 32-bit and 16-bit sums, and for each hit's row and weight."""
    return 64 + 6 * BLOCK * words + 16 * (hits + 8)


@part
def _weigh(
    distances: Distances,
    positions: Integers,
    row_bytes: int,
    settings: Reals,
    work: Work,
    hits: int,
) -> tuple[int, float, float]:
    """List each hit's row and weight. Returns their number, the weights' norm, and the margin."""
    count, near, far = 0, distances[0], distances[0]
    while count < len(distances) and distances[u64(count)] >= 0:
        near, far = min(near, distances[u64(count)]), max(far, distances[u64(count)])
        count += 1
    slope, summed, squared = f32(_HEAVIEST / (far - near + _EDGE)), 0, 0
    for hit in range(count):
        weight, distance = 1, distances[u64(hit)]
        if settings[WEIGHTING] == LINEAR:
            weight = max(1, i64(slope * f32(far - distance + _EDGE) + f32(0.5)))
        elif settings[WEIGHTING] == EXPONENTIAL:
            weight = i64(_HEAVIEST * math.exp(settings[DECAY] * (near - distance)) + 0.5)
        store(work, hits + 16 * hit, positions[u64(hit)] * row_bytes)
        store(work, hits + 16 * hit + 8, weight)
        summed, squared = summed + weight, squared + weight * weight
    for hit in range(count, count + 8):
        store(work, hits + 16 * hit, 0)
        store(work, hits + 16 * hit + 8, 0)
    norm = math.sqrt(squared)
    if settings[RULE] == KANERVA:
        return count, norm, float(min(squared, summed * i64(settings[LIMIT])))
    # Spread over very many locations, a write must be larger so as not to round to nothing.
    return count, norm, max(norm * settings[LIMIT] / 4, 2.0 * summed)


@part
def _weighted(counters: Counters, work: Work, hit: int, block: int) -> Vector:
    prefetch(counters, load(np.int64, work, hit + 64) + block)
    row = load(I8x64, counters, load(np.int64, work, hit) + block)
    return convert(I16x64, row) * load(np.int16, work, hit + 8)


@part
def _sum(counters: Counters, work: Work, hits: int, count: int, sums: int) -> None:
    """Sum the listed rows by weight, into 32-bit `sums`."""
    width = counters.shape[1]
    short = sums + 4 * width
    for block in range(0, width, BLOCK):
        store(work, sums + 4 * block, splat(I32x64, 0))
        store(work, short + 2 * block, splat(I16x64, 0))
    for first in range(0, count, _GROUP):
        for hit in range(hits + 16 * first, hits + 16 * min(count, first + _GROUP), 64):
            for block in range(0, width, BLOCK):
                summed = load(I16x64, work, short + 2 * block)
                for each in range(4):
                    summed = summed + _weighted(counters, work, hit + 16 * each, block)
                store(work, short + 2 * block, summed)
        for block in range(0, width, BLOCK):
            summed = convert(I32x64, load(I16x64, work, short + 2 * block))
            store(work, sums + 4 * block, load(I32x64, work, sums + 4 * block) + summed)
            store(work, short + 2 * block, splat(I16x64, 0))


@part
def _sums_at(work: Work, sums: int, word: int) -> Vector:
    return convert(F32x64, load(I32x64, work, sums + 4 * BLOCK * word))


@part
def _size(values: Vector) -> Vector:
    return maximum(values, values * -1.0)


@part
def _signs(word: int) -> Vector:
    return where(as_mask(F32x64, word), splat(F32x64, 1.0), -1.0)


@kernel
def write(
    counters: Counters,
    usage: Reals,
    distances: Distances,
    positions: Integers,
    data: Words,
    valid: Words,
    settings: Reals,
    work: Work,
) -> None:
    """Write each row of `data` in turn to its hits. `valid` marks the bits that are not padding.

    Kanerva's rule adds weight * bit. The error-correcting rule adds just enough for each bit's sum
    to reach the margin. The protected rule gives more of that to the locations used least so far.
    """
    width, limit, rule = counters.shape[1], i64(settings[LIMIT]), settings[RULE]
    sums = -i64(work.ctypes.data) % 64
    steps, hits = sums + 4 * width, sums + 6 * width
    for row in range(len(data)):
        count, norm, margin = _weigh(distances[row], positions[row], width, settings, work, hits)
        if not count:
            continue
        if rule != KANERVA:
            _sum(counters, work, hits, count, sums)
        most, echo = f32(0), f32(0)
        for hit in range(count):
            weight, location = f32(load(np.int64, work, hits + 16 * hit + 8)), positions[row, hit]
            share = weight
            if rule == PROTECTED:
                share /= f32(1) + f32(_PROTECTION) * usage[u64(location)]
                usage[u64(location)] += weight * weight * f32(1 / norm**2)
            store(work, hits + 16 * hit + 12, share)
            most, echo = max(most, share), echo + weight * share
        for word in range(len(valid)):  # The step of the location with the largest share
            signs, size = _signs(data[row, word]), splat(F32x64, most)
            if rule != KANERVA:
                lacking = maximum(splat(F32x64, margin) - signs * _sums_at(work, sums, word), 0.0)
                size = minimum(lacking * (most / echo) + 0.5, 127.0)
            step = where(as_mask(F32x64, valid[word]), size * signs, 0.0)
            store(work, steps + 2 * BLOCK * word, convert(I16x64, convert(I32x64, step)))
        for hit in range(hits, hits + 16 * count, 16):
            at = load(np.int64, work, hit)
            gain = splat(I16x64, i64(load(np.float32, work, hit + 12) * (f32(256) / most) + 0.5))
            for block in range(0, width, BLOCK):
                change = convert(I8x64, (load(I16x64, work, steps + 2 * block) * gain + 128) >> 8)
                changed = add_saturating_signed(load(I8x64, counters, at + block), change)
                store(counters, at + block, maximum(minimum(changed, limit), -limit))


@kernel
def read(
    counters: Counters,
    distances: Distances,
    positions: Integers,
    valid: Words,
    settings: Reals,
    work: Work,
    cues: Words,
    waiting: Integers,
    queries: Words,
    patterns: Words,
    report: Reals,
) -> int:
    """Make one pass of the reads numbered in `waiting`, given the hits of their `queries`.

    Results go to `patterns` and `report`. Where the sums are weak, `cues` gets a say. Reads that
    another pass could change move to the front of `waiting` and `queries`, and are counted.
    With no `cues`, the counters hold data rather than addresses, and one pass is all.
    """
    width, left, bits = counters.shape[1], 0, 0
    for word in valid:
        bits += bit_count(word)
    sums = -i64(work.ctypes.data) % 64
    hits = sums + 6 * width
    for row in range(len(distances)):
        count, _, margin = _weigh(distances[row], positions[row], width, settings, work, hits)
        _sum(counters, work, hits, count, sums)
        level = sizes = capped = splat(F32x64, 0.0)
        for word in range(len(valid)):  # Padding is never written, and so adds nothing.
            summed = _sums_at(work, sums, word)
            level, sizes = level + summed, sizes + _size(summed)
            capped = capped + minimum(_size(summed), margin)
        mean, number = lane(total(sizes), 0) / bits, waiting[row]
        say, changed = min(settings[CUE_WEIGHT] * margin, _CUE_SHARE * mean), 0
        # Sparse patterns agree on most zeros, which would drown the ones of a noisy cue's pattern.
        lean = lane(total(level), 0) / (2 * bits) if settings[RULE] != KANERVA else 0.0
        least = splat(F32x64, mean)
        for word in range(len(valid)):
            summed = _sums_at(work, sums, word)
            if len(cues):
                summed = summed - lean
                least = where(as_mask(F32x64, valid[word]), minimum(least, _size(summed)), least)
                summed = summed + _signs(cues[number, word]) * say
            patterns[number, word] = result = bitmask(summed > 0.0) & valid[word]
            if len(cues):
                changed |= result ^ queries[row, word]
                queries[left, word] = result
        report[number, CONFIDENCE] = lane(total(capped), 0) / (bits * margin) if count else 0
        report[number, ACTIVATED] = count
        report[number, PASSES] += 1
        if changed and lane(smallest(least), 0) < _CLEAR * mean:
            waiting[left] = number
            left += 1
    return left
