"""Codes stored as bit planes, and the kernels that put them there and take them out.

A plane holds one bit position of many codes, so a vector instruction handles 512 codes: a tile.
The rows of an array of planes are, in order:

- one plane for each bit of the code;
- the code's bias, 1 + its number of zeros, lowest bit first, in `levels` planes;
- a plane of zeros, for padding.

A place that holds no code has the bias 0, which no search matches.
"""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import U8x64, as_mask, bit_count, bitmask, load, splat, store, where
from everlearn.sdm.packed import Packed

Planes = NDArray[np.uint8]
Positions = NDArray[np.int64]

TILE_BYTES = 64
TILE = 8 * TILE_BYTES
WORD = 64
_FEWEST_LEVELS = 9  # The adder writes this many.


def level_count(width: int) -> int:
    """How many planes a score takes, for codes of `width` bytes."""
    return max((16 * width + 1).bit_length(), _FEWEST_LEVELS)


@part
def _run_from(positions: Positions, first: int) -> int:
    """Where the consecutive positions end that share a word with the one at `first`."""
    stop, most = first + 1, min(len(positions), first + WORD - positions[first] % WORD)
    while stop < most and positions[stop] == positions[stop - 1] + 1:
        stop += 1
    return stop


@kernel
def put(planes: Planes, positions: Positions, codes: Packed, live: bool, column: Packed) -> None:
    """Store each code at its position, or empty the positions. `column` is 256 spare bytes."""
    width, stride = codes.shape[1], planes.shape[1]
    first = 0
    while first < len(positions):
        stop = _run_from(positions, first)
        shift, at = positions[first] % WORD, positions[first] // WORD * 8
        keep = ~(i64(~u64(0) >> u64(WORD - (stop - first))) << shift)
        for code in range(first, stop):
            bias = 8 * width + 1
            for byte in range(width):
                bias -= bit_count(codes[code, u64(byte)])
            for byte in range(3):
                column[WORD * (byte + 1) + shift + code - first] = bias >> 8 * byte
        for row in range(0, len(planes) - 1, 8):
            byte = row // 8
            if byte < width:
                for code in range(stop - first):
                    column[u64(shift + code)] = codes[u64(first + code), u64(byte)]
            values = load(U8x64, column, WORD * max(0, byte - width + 1))
            for bit in range(min(8, len(planes) - 1 - row)):
                word = bitmask((values & (1 << bit)) > 0) & ~keep if live else 0
                store(planes, at, load(np.int64, planes, at) & keep | word)
                at += stride
        first = stop


@kernel
def take(planes: Planes, positions: Positions, codes: Packed, column: Packed) -> None:
    """Copy the code at each position into `codes`."""
    first = 0
    while first < len(positions):
        stop = _run_from(positions, first)
        shift, at = positions[first] % WORD, positions[first] // WORD * 8
        for byte in range(codes.shape[1]):
            values = splat(U8x64, 0)
            for bit in range(8):
                held = as_mask(U8x64, load(np.int64, planes, at))
                values = values | where(held, splat(U8x64, 1 << bit), 0)
                at += planes.shape[1]
            store(column, 0, values)
            for code in range(stop - first):
                codes[u64(first + code), u64(byte)] = column[u64(shift + code)]
        first = stop
