"""Hashed lines: the long-term memory's unit, one cache line of 16 competing cells.

    bytes 0-31: 16 tags      bytes 32-47: 16 symbols      bytes 48-63: 16 counts

A cell says how often one symbol followed one context. The top bits of the context's key choose the
line and the next ones are the tag, so a context takes as many cells as it has successors and
costs one cache miss.

A tag ends with a 1 bit, followed by zeros. When a table doubles, each tag gives its top bit to the
line number and the end marker moves up, so tables grow without the text that filled them. A tag
gets its full length back whenever its cell is written.
"""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.kernels.simd import (
    U8x16,
    U8x32,
    U16x16,
    Vector,
    add_saturating,
    bit_count,
    bitmask,
    lane_numbers,
    load,
    lowest_bit,
    smallest,
    splat,
    store,
    where,
)
from everlearn.kernels.simd_extras import swap_lanes

Cells = tuple[Vector, Vector]
"""The symbols or bins of some cells, and their counts."""

LINE_BYTES, CELLS = 64, 16
SYMBOLS, COUNTS = 32, 48
MAX_COUNT = 255
HIGH_NIBBLE = 0xF0

LEAST_SINGLETONS = 8
"""A singleton is a cell with a count of 1, which alone may be evicted. With fewer than this, a full
line halves a count now and then, or it would never change."""
# In sixteenths. Set by trial; `python -m benchmarks endurance` shows their effect at the cap.
AGING_ODDS, ADMISSION_ODDS = 2, 6

# Counts above 16 rise at random, ever more rarely (Morris), so one byte spans about 7,000
# sightings. With exact counts, a frequent context would be halved so often that it knew only the
# latest source.
_SIGHTINGS_PER_STEP = (1 + np.maximum(np.arange(MAX_COUNT + 1) - 16, 0) / 64) ** 3
STEP_ODDS = (0xFFFF / _SIGHTINGS_PER_STEP).astype(np.int32)
_SIGHTINGS = _SIGHTINGS_PER_STEP.cumsum() - _SIGHTINGS_PER_STEP
_SUMS = (
    np.interp(np.add.outer(_SIGHTINGS, _SIGHTINGS), _SIGHTINGS, range(256)).round().astype(np.uint8)
)
"""The count that stands for the sightings of two counts together."""


@part
def tag_of(key: Unsigned, shift: Unsigned) -> int:
    """The full-length tag of a key, in a table whose line number is `key >> shift`."""
    return i64(key >> (shift - u64(16))) & 0xFFFF | 1


@part
def _owned_by(line: int, tag: int) -> Vector:
    tags = load(U16x16, line, 0)
    above_marker = (splat(U16x16, 0) - tags) ^ tags
    return ((tags ^ tag) & above_marker) == 0


@part
def read(line: int, tag: int) -> Cells:
    """A line's symbols, and its counts with those of other contexts set to zero."""
    return load(U8x16, line, SYMBOLS), where(_owned_by(line, tag), load(U8x16, line, COUNTS), 0)


@part
def tally(bins: Vector, counts: Vector) -> Vector:
    """Sum each of two lines' counts into 16 bins. A cell whose bin is above 15 is left out.

    A scatter would be slow. Instead every bin meets every cell: the cells take four places within
    their quad of lanes, and the bins four places among the quads. That needs only nine shuffles,
    and none crosses the middle of the vector, which AVX2 does slowly.
    """
    cells = (
        (bins, counts),
        (swap_lanes(bins, 1), swap_lanes(counts, 1)),
        (swap_lanes(bins, 2), swap_lanes(counts, 2)),
        (swap_lanes(bins, 3), swap_lanes(counts, 3)),
    )
    near = add_saturating(_quad_sums(cells, 0), swap_lanes(_quad_sums(cells, 4), 4))
    far = add_saturating(_quad_sums(cells, 8), swap_lanes(_quad_sums(cells, 12), 4))
    return add_saturating(near, swap_lanes(far, 8))


@part
def _quad_sums(cells: tuple[Cells, ...], distance: int) -> Vector:
    """In lane i, what the four cells of its quad add to bin i ^ `distance`."""
    wanted, sums = (lane_numbers(U8x32) & 15) ^ distance, splat(U8x32, 0)
    for bins, counts in cells:
        sums = add_saturating(sums, where(bins == wanted, counts, 0))
    return sums


@part
def halved(counts: Vector) -> Vector:
    """Half of each count, rounded up so that nothing once seen becomes unseen."""
    return counts - (counts >> 1)


@part
def _lowest_count(counts: Vector, random_bits: int) -> int:
    """The cell with the lowest count. Ties go to the first at or after a random cell."""
    weakest = bitmask(counts == smallest(counts))
    first = random_bits & (CELLS - 1)
    return (first + lowest_bit((weakest | weakest << CELLS) >> first)) & (CELLS - 1)


@part
def _put(line: int, cell: int, tag: int, symbol: int, count: int) -> None:
    store(line, 2 * cell, np.uint16(tag))
    store(line, SYMBOLS + cell, np.uint8(symbol))
    store(line, COUNTS + cell, np.uint8(count))


@part
def write(line: int, tag: int, symbol: int, random_bits: int) -> tuple[bool, bool]:
    """Count a symbol, given 16 random bits.

    Return whether the context has had other successors, and whether this one is new to it.
    """
    counts, owned = load(U8x16, line, COUNTS), _owned_by(line, tag)
    empty = bitmask(counts == 0)
    known = bitmask(owned) & ~empty
    match = known & bitmask(load(U8x16, line, SYMBOLS) == symbol)
    if match | empty:
        cell = lowest_bit(match | empty << CELLS) & (CELLS - 1)
        count = i64(load(np.uint8, line, COUNTS + cell))
        step = i64(random_bits <= STEP_ODDS[u64(count)])
        if count + step > MAX_COUNT:
            store(line, COUNTS, where(owned, halved(counts), counts))
            count -= count >> 1
        _put(line, cell, tag, symbol, count + step)
    else:
        _evict_or_drop(line, counts, tag, symbol, random_bits)
    return known != match, match == 0


@part
def _evict_or_drop(line: int, counts: Vector, tag: int, symbol: int, random_bits: int) -> None:
    """Handle a full line. A cell seen once may be evicted; one seen more often may not."""
    singletons = bit_count(bitmask(counts == 1))
    if singletons < LEAST_SINGLETONS and random_bits >> 12 < AGING_ODDS:
        aging = lane_numbers(U8x16) == (random_bits >> 4) & (CELLS - 1)
        store(line, COUNTS, where(aging, halved(counts), counts))
    if (random_bits >> 8) & 15 < singletons * ADMISSION_ODDS:
        _put(line, _lowest_count(counts, random_bits), tag, symbol, 1)


@kernel
def rehash(
    source: NDArray[np.uint8], bits: int, target: NDArray[np.uint8], target_bits: int
) -> None:
    """Add a table of 2 ** bits lines to one of any size. Where cells compete, counts decide."""
    for number in range(len(source)):
        origin = i64(source.ctypes.data) + number * LINE_BYTES
        used = bitmask(load(U8x16, origin, COUNTS) > 0)
        while used:
            cell = lowest_bit(used)
            used &= used - 1
            key = u64(number << 16 | load(np.uint16, origin, 2 * cell)) << u64(48 - bits)
            rest = key << u64(target_bits)
            if rest == 0:
                continue  # The tag has run out of bits to choose a line with.
            tag = i64(rest >> u64(48) | u64(rest << u64(16) != 0))
            line = i64(target.ctypes.data) + i64(key >> u64(64 - target_bits)) * LINE_BYTES
            symbol, count = (
                load(np.uint8, origin, SYMBOLS + cell),
                load(np.uint8, origin, COUNTS + cell),
            )
            _add_cell(line, tag, symbol, count, number)


@part
def _add_cell(line: int, tag: int, symbol: int, count: int, random_bits: int) -> None:
    tags, symbols = load(U16x16, line, 0), load(U8x16, line, SYMBOLS)
    counts = load(U8x16, line, COUNTS)
    same = bitmask((tags == tag) & (symbols == symbol))
    cell = lowest_bit(same) if same else _lowest_count(counts, random_bits)
    present = load(np.uint8, line, COUNTS + cell)
    if same or present < count:
        # Whole vectors are stored, since the next cell's loads would wait for narrower stores.
        chosen, summed = lane_numbers(U8x16) == cell, _SUMS[present, count] if same else count
        store(line, 0, where(chosen, splat(U16x16, tag), tags))
        store(line, SYMBOLS, where(chosen, splat(U8x16, symbol), symbols))
        store(line, COUNTS, where(chosen, splat(U8x16, summed), counts))


@kernel
def occupied(table: NDArray[np.uint8]) -> int:
    """How many of a table's cells are in use."""
    cells = 0
    for number in range(len(table)):
        cells += bit_count(bitmask(load(U8x16, table, number * LINE_BYTES + COUNTS) > 0))
    return cells
