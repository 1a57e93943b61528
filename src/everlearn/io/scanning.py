"""The kernels behind `Texts`. They read and write whole vectors, and so need PADDING."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import U8x32, U8x64, bit_count, bitmask, load, lowest_bit, store

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

STRIDE = 32
PADDING = bytes(64)


@kernel
def count_line_ends(data: Bytes) -> int:
    """How many of LF, CRLF and CR there are. This kernel alone needs no padding."""
    whole, count, after_return = len(data) - len(data) % 64, 0, 0
    for at in range(0, whole, 64):
        block = load(U8x64, data, at)
        returns = bitmask(block == 13)
        count += bit_count(returns | bitmask(block == 10) & ~(returns << 1 | after_return))
        after_return = returns >> 63 & 1
    for at in range(whole, len(data)):
        count += data[at] == 13 or (data[at] == 10 and not after_return)
        after_return = i64(data[at] == 13)
    return count


@kernel
def find_all(data: Bytes, byte: int, places: Offsets) -> int:
    """Write where a byte other than 0 occurs, as far as there is room. Returns how often."""
    count = 0
    for at in range(0, len(data) - 64, 64):
        bits = bitmask(load(U8x64, data, at) == byte)
        while bits:
            if count < len(places):
                places[u64(count)] = at + lowest_bit(bits)
            count, bits = count + 1, bits & bits - 1
    return count


@kernel
def strip(data: Bytes, starts: Offsets, ends: Offsets) -> None:
    """Move the ends of each span past what `bytes.strip` would take off."""
    for number in range(len(starts)):
        start, end = starts[number], ends[number]
        while start < end and _is_space(data[u64(start)]):
            start += 1
        while start < end and _is_space(data[u64(end - 1)]):
            end -= 1
        starts[number], ends[number] = start, end


@kernel
def unindent(data: Bytes, starts: Offsets, ends: Offsets, out: Bytes) -> None:
    """Copy the spans without each LF and the white space after it. `ends` become the copies'."""
    end = 0
    for number in range(len(starts)):
        at, stop = starts[number], ends[number]
        while at < stop:
            breaks = bitmask(load(U8x32, data, at) == 10) | 1 << min(stop - at, STRIDE)
            length = lowest_bit(breaks)
            at, end = at + length, copy(data, at, at + length, out, end)
            while length < STRIDE and at < stop and _is_space(data[u64(at)]):
                at += 1
        ends[number] = end


@kernel
def search(
    data: Bytes, starts: Offsets, ends: Offsets, wanted: Bytes, found: NDArray[np.bool_]
) -> None:
    """Mark the spans that hold `wanted`. Three of its bytes pick out the places worth comparing."""
    last, middle = len(wanted) - 1, len(wanted) // 2
    for number in range(len(starts)):
        stop = ends[number] - last
        for at in range(starts[number], stop, STRIDE):
            bits = (
                within(bitmask(load(U8x32, data, at) == wanted[0]), stop - at)
                & bitmask(load(U8x32, data, at + middle) == wanted[middle])
                & bitmask(load(U8x32, data, at + last) == wanted[last])
            )
            while bits:
                found[number] |= starts_with(data, at + lowest_bit(bits), wanted)
                bits &= bits - 1


@kernel
def gather(parts: Offsets, count: int, out: Bytes) -> None:
    """Write `count` rows, each with a piece of every part.

    A part is the addresses of its data, its starts and its ends. One that is the same in every row
    is its address, 0 and its length.
    """
    end = 0
    for row in range(count):
        for at in range(len(parts)):
            start, stop = parts[at, 1], parts[at, 2]
            if start:
                start, stop = load(np.int64, start, 8 * row), load(np.int64, stop, 8 * row)
            end = copy(parts[at, 0], start, stop, out, end)


@part
def copy(source: Bytes, start: int, stop: int, out: Bytes, end: int) -> int:
    """Append a span at `end`, and return the new end. Up to STRIDE bytes past that are spoilt."""
    store(out, end, load(U8x32, source, start))
    at = STRIDE
    while at < stop - start:
        store(out, end + at, load(U8x32, source, start + at))
        at += STRIDE
    return end + stop - start


@part
def within(bits: int, size: int) -> int:
    """The lowest `size` bits."""
    return bits & (1 << size) - 1 if size < 64 else bits


@part
def starts_with(data: Bytes, at: int, wanted: Bytes) -> bool:
    """Whether `wanted` is there. The data must be long enough."""
    same = 0
    while same < len(wanted) and data[u64(at + same)] == wanted[u64(same)]:
        same += 1
    return same == len(wanted)


@part
def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= i64(byte) <= 13
