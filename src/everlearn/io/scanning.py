"""The kernels behind `Texts`. They read and write whole vectors, and so need PADDING."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import U8x32, bitmask, load, lowest_bit, store

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

STRIDE = 32
PADDING = bytes(2 * STRIDE)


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
def gather(sources: Offsets, sizes: Offsets, out: Bytes) -> None:
    """Copy pieces end to end, a column at a time. `sources` holds their addresses."""
    end = 0
    for column in range(sources.shape[1]):
        for row in range(sources.shape[0]):
            end = copy(sources[row, column], 0, sizes[row, column], out, end)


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
