"""Scores of 512 codes at a time, by adding up the planes where a query has a one.

    score = 2 * overlap + bias,    distance = bits + 1 + (the query's ones) - score

A carry-save adder takes two instructions a plane, needs no popcount, and never reads the other
half of the planes. Queries in a team also share sums: the planes are sorted into sets by which
members want them, and each set is added up once (the mailman algorithm of Liberty and Zucker).

Scores are planes too, lowest bit first. Places in arrays are counted in bytes.
"""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import part
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import (
    U32x8,
    U64x8,
    Vector,
    bit_count,
    load,
    lowest_bit,
    prefetch,
    splat,
    store,
)
from everlearn.kernels.simd_extras import full_adder
from everlearn.sdm.layout import TILE_BYTES, Planes
from everlearn.sdm.packed import Packed

Work = NDArray[np.uint8]

ROUND = 16
"""Planes are added this many at a time."""
_MOST_AT_ONCE = 15 * ROUND
"""The sum of this many planes fits in eight registers."""

_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: not byte >> bit & 1) for byte in range(256)], np.uint32
)


@part
def list_planes(
    team: Packed, members: int, stride: int, zeros: int, work: Work, listing: int, spare: int
) -> int:
    """List the planes that just these members of a team want, and count them.

    Planes are `stride` tiles apart, and number `zeros` pads the list to whole rounds.
    """
    width = team.shape[1]
    for member in range(len(team)):
        unwanted = (members >> member & 1) - 1
        for byte in range(width):
            wanted = load(np.uint8, team, member * width + byte) ^ unwanted
            work[u64(spare + byte)] = work[u64(spare + byte)] & wanted if member else wanted
    count, first = 0, splat(U32x8, 0)
    for byte in range(width):
        wanted = work[u64(spare + byte)]
        store(work, listing + 4 * count, load(U32x8, _SET_BITS, 8 * wanted) * stride + first)
        count, first = count + bit_count(wanted), first + 8 * stride
    for padding in range(0, ROUND, 8):
        store(work, listing + 4 * (count + padding), splat(U32x8, zeros * stride))
    return count


@part
def copy_planes(planes: Planes, at: int, step: int, count: int, work: Work, to: int) -> None:
    """Gather one tile of `count` planes, which are `step` bytes apart, into `work`."""
    for plane in range(count):
        store(work, to + plane * TILE_BYTES, load(U64x8, planes, at + plane * step))


@part
def _listed(planes: Planes, tile: int, work: Work, at: int) -> Vector:
    return load(U64x8, planes, tile + load(np.uint32, work, at) * TILE_BYTES)


@part
def _add_four(planes: Planes, tile: int, work: Work, at: int, ones: Vector, twos: Vector) -> Vector:
    first, second = _listed(planes, tile, work, at), _listed(planes, tile, work, at + 4)
    ones, earlier = full_adder(ones, first, second)
    third, fourth = _listed(planes, tile, work, at + 8), _listed(planes, tile, work, at + 12)
    ones, later = full_adder(ones, third, fourth)
    twos, carry = full_adder(twos, earlier, later)
    return ones, twos, carry


@part
def _add_round(planes: Planes, tile: int, work: Work, at: int, low: Vector) -> Vector:
    """Add 16 planes to a four-plane sum by Harley and Seal's tree, giving it and its carry."""
    ones, twos, fours, eights = low
    ones, twos, first = _add_four(planes, tile, work, at, ones, twos)
    ones, twos, second = _add_four(planes, tile, work, at + 16, ones, twos)
    fours, earlier = full_adder(fours, first, second)
    ones, twos, first = _add_four(planes, tile, work, at + 32, ones, twos)
    ones, twos, second = _add_four(planes, tile, work, at + 48, ones, twos)
    fours, later = full_adder(fours, first, second)
    eights, carry = full_adder(eights, earlier, later)
    return (ones, twos, fours, eights), carry


@part
def _fetch_round(planes: Planes, tile: int, work: Work, at: int) -> None:
    for plane in range(ROUND):
        prefetch(planes, tile + load(np.uint32, work, at + 4 * plane) * TILE_BYTES)


@part
def _add_level(work: Work, at: int, addend: Vector, carry: Vector) -> Vector:
    total, carry = full_adder(carry, load(U64x8, work, at), addend)
    store(work, at, total)
    return carry


@part
def add_for_team(
    work: Work,
    tile: int,
    listing: int,
    count: int,
    members: int,
    levels: int,
    scores: int,
    gap: int,
) -> None:
    """Add listed planes of a tile in `work` to some members' scores, which lie `gap` apart."""
    zero = splat(U64x8, 0)
    for first in range(0, count, _MOST_AT_ONCE):
        low, high0, high1, high2, high3 = (zero, zero, zero, zero), zero, zero, zero, zero
        for done in range(first, min(count, first + _MOST_AT_ONCE), ROUND):
            low, carry = _add_round(work, tile, work, listing + 4 * done, low)
            high0, carry = high0 ^ carry, high0 & carry
            high1, carry = high1 ^ carry, high1 & carry
            high2, high3 = high2 ^ carry, high3 | (high2 & carry)
        sums, left = (*low, high0, high1, high2, high3), members
        while left:
            at, carry = scores + lowest_bit(left) * gap, zero
            left &= left - 1
            for level in range(8):
                carry = _add_level(work, at + (level + 1) * TILE_BYTES, sums[level], carry)
            for level in range(9, levels):
                carry = _add_level(work, at + level * TILE_BYTES, zero, carry)


@part
def add_for_one(
    planes: Planes,
    start: int,
    tiles: int,
    work: Work,
    listing: int,
    count: int,
    levels: int,
    scores: int,
    gap: int,
) -> None:
    """Add listed planes to one query's scores, using as much room again `gap` further on.

    A lone query waits for memory, so each round fetches the next one's planes, and the last
    fetches for the tiles that follow. Each round's carry waits for a second one of its weight, so
    that few levels are touched.
    """
    rounds, step = (count + ROUND - 1) // ROUND, levels * TILE_BYTES
    for done in range(rounds):
        carried, last = 5 + lowest_bit(~done), done + 1 == rounds
        coming = listing if last else listing + 4 * ROUND * (done + 1)
        for tile in range(tiles):
            at = scores + tile * step
            ones, twos = load(U64x8, work, at + 64), load(U64x8, work, at + 128)
            low = ones, twos, load(U64x8, work, at + 192), load(U64x8, work, at + 256)
            place = start + tile * TILE_BYTES
            _fetch_round(planes, place + last * tiles * TILE_BYTES, work, coming)
            low, carry = _add_round(planes, place, work, listing + 4 * ROUND * done, low)
            for level in range(4):
                store(work, at + (level + 1) * TILE_BYTES, low[level])
            for level in range(5, carried):
                waiting = load(U64x8, work, at + gap + level * TILE_BYTES)
                carry = _add_level(work, at + level * TILE_BYTES, waiting, carry)
            store(work, at + gap + carried * TILE_BYTES, carry)
    for tile in range(tiles):
        carry = splat(U64x8, 0)
        for level in range(5, levels):
            at = scores + tile * step + level * TILE_BYTES
            waiting = load(U64x8, work, at + gap) & -(rounds >> (level - 5) & 1)
            carry = _add_level(work, at, waiting, carry)
