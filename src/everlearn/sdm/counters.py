"""Reading and writing the saturating one-byte counters of activated locations.

Rows of counters are padded to blocks of 64, and patterns reach these kernels as 64-bit words.
A read sums the counters by weight. Its margin is the sum that one write aims to leave.
"""

import math

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import f32, i64, u64
from everlearn.kernels.simd import (
    F32x64,
    I8x64,
    I16x64,
    I32x64,
    Vector,
    add_saturating_signed,
    as_mask,
    bit_count,
    bitmask,
    convert,
    lane,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    store,
    total,
    where,
)
from everlearn.kernels.simd_extras import weighted_pair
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
_AT_ONCE = 8
_ROOM = 255  # Full counters with weights that add up to this still fit in 16 bits.
_EDGE = 2  # The farthest location's linear weight, in bits of distance.
_PROTECTION = 20.0
_CUE_SHARE = 0.35
_CLEAR = 0.3
"""A read is final if no sum is nearer to zero than this share of the mean."""


def work_bytes(words: int, hits: int) -> int:
    """Room for 32-bit and 16-bit sums, a row of changes for each gain, and a list of the hits."""
    return 64 + (6 + _HEAVIEST) * BLOCK * words + 16 * (hits + 2 * _AT_ONCE)


@part
def _weigh(
    distances: Distances,
    positions: Integers,
    row_bytes: int,
    settings: Reals,
    work: Work,
    hits: int,
) -> tuple[int, float, float]:
    """List the hits, and return their number, the weights' norm, and the margin.

    A hit takes 16 bytes: its row's place in 8, its weight in 4, and its gain in a write in 4.
    """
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
        store(work, hits + 16 * hit + 8, np.int32(weight))
        store(work, hits + 16 * hit + 12, np.int32(weight))
        summed, squared = summed + weight, squared + weight * weight
    for hit in range(count, count + 2 * _AT_ONCE):
        store(work, hits + 16 * hit, 0)
        store(work, hits + 16 * hit + 8, 0)
    norm = math.sqrt(squared)
    if settings[RULE] == KANERVA:
        return count, norm, float(min(squared, summed * i64(settings[LIMIT])))
    # Spread over very many locations, a write must be larger so as not to round to nothing.
    return count, norm, max(norm * settings[LIMIT] / 4, 2.0 * summed)


@part
def _pair(work: Work, hit: int) -> tuple[int, int, int]:
    """Where two listed rows are, and both of their weights."""
    weights = load(np.int32, work, hit + 8) | load(np.int32, work, hit + 24) << 8
    return load(np.int64, work, hit), load(np.int64, work, hit + 16), weights


@part
def _add_pair(counters: Counters, pair: tuple[int, int, int], block: int) -> Vector:
    first, second = load(I8x64, counters, pair[0] + block), load(I8x64, counters, pair[1] + block)
    return weighted_pair(first, second, pair[2])


@part
def _sum(counters: Counters, work: Work, hits: int, count: int, sums: int) -> None:
    """Sum the listed rows by weight into 32-bit `sums`, by way of 16-bit ones."""
    width, end = counters.shape[1], hits + 16 * count
    short, room = sums + 4 * width, _ROOM
    for block in range(0, width, BLOCK):
        store(work, sums + 4 * block, splat(I32x64, 0))
        store(work, short + 2 * block, splat(I16x64, 0))
    for hit in range(hits, end, 16 * _AT_ONCE):
        a, b = _pair(work, hit), _pair(work, hit + 32)
        c, d = _pair(work, hit + 64), _pair(work, hit + 96)
        for block in range(0, width, BLOCK):
            summed = _add_pair(counters, a, block) + _add_pair(counters, b, block)
            summed = summed + _add_pair(counters, c, block) + _add_pair(counters, d, block)
            store(work, short + 2 * block, load(I16x64, work, short + 2 * block) + summed)
            for each in range(_AT_ONCE):
                prefetch(counters, load(np.int64, work, hit + 16 * (_AT_ONCE + each)) + block)
        weights = a[2] + b[2] + c[2] + d[2]
        room -= (weights & 0xFF) + (weights >> 8)
        if room < _AT_ONCE * _HEAVIEST or hit + 16 * _AT_ONCE >= end:
            for block in range(0, width, BLOCK):
                summed = convert(I32x64, load(I16x64, work, short + 2 * block))
                store(work, sums + 4 * block, load(I32x64, work, sums + 4 * block) + summed)
                store(work, short + 2 * block, splat(I16x64, 0))
            room = _ROOM


@part
def _sums_at(work: Work, sums: int, word: int) -> Vector:
    return convert(F32x64, load(I32x64, work, sums + 4 * BLOCK * word))


@part
def _size(values: Vector) -> Vector:
    return maximum(values, values * -1.0)


@part
def _signs(word: int) -> Vector:
    return where(as_mask(F32x64, word), splat(F32x64, 1.0), -1.0)


@part
def _protect(
    usage: Reals, positions: Integers, work: Work, hits: int, count: int, norm: float
) -> None:
    """Lower the gain of each hit by how much its location has been used, and count this use."""
    most, unit = f32(0), f32(1 / norm**2)
    for hit in range(count):
        weight, location = f32(load(np.int32, work, hits + 16 * hit + 8)), u64(positions[u64(hit)])
        share = weight / (f32(1) + f32(_PROTECTION) * usage[location])
        usage[location] += weight * weight * unit
        store(work, hits + 16 * hit + 12, share)
        most = max(most, share)
    for hit in range(hits, hits + 16 * count, 16):
        gain = load(np.float32, work, hit + 12) * (f32(_HEAVIEST) / most) + f32(0.5)
        store(work, hit + 12, np.int32(gain))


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
    changes, hits = sums + 5 * width, sums + (6 + _HEAVIEST) * width
    for row in range(len(data)):
        count, norm, margin = _weigh(distances[row], positions[row], width, settings, work, hits)
        if not count:
            continue
        if rule != KANERVA:
            _sum(counters, work, hits, count, sums)
        if rule == PROTECTED:
            _protect(usage, positions[row], work, hits, count, norm)
        gains, echo, most = 0, 0, 0
        for hit in range(hits, hits + 16 * count, 16):
            weight, gain = load(np.int32, work, hit + 8), load(np.int32, work, hit + 12)
            gains, echo, most = gains | 1 << gain, echo + weight * gain, max(most, gain)
        for word in range(len(valid)):  # Hits with the same gain share a row of changes.
            signs, size = _signs(data[row, word]), splat(F32x64, 1.0)
            if rule != KANERVA:
                lacking = splat(F32x64, margin) - signs * _sums_at(work, sums, word)
                size = minimum(maximum(lacking, 0.0) * (1 / echo), 127 / most)
            step = where(as_mask(F32x64, valid[word]), size * signs * 256.0, 0.0)
            fine, left = convert(I16x64, convert(I32x64, step)), gains & ~1
            while left:
                gain = lowest_bit(left)
                left &= left - 1
                change = convert(I8x64, (fine * gain + 128) >> 8)
                store(work, changes + gain * width + BLOCK * word, change)
        for hit in range(hits, hits + 16 * count, 16):
            at, gain = load(np.int64, work, hit), load(np.int32, work, hit + 12)
            for block in range(0, width if gain else 0, BLOCK):
                change = load(I8x64, work, changes + gain * width + block)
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
