"""The one Hamming kernel: for each query, the k nearest codes within its radius."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import U64x8, load, prefetch, store
from everlearn.sdm.layout import TILE, TILE_BYTES, Planes
from everlearn.sdm.packed import Packed
from everlearn.sdm.scoring import ROUND, Work, add_for_one, add_for_team, copy_planes, list_planes
from everlearn.sdm.selection import (
    BOUND,
    FOUND,
    HEAPED,
    PERFECT,
    PLACE_BITS,
    RECORD_BYTES,
    Keys,
    collect,
    sort,
)

Distances = NDArray[np.int32]
Integers = NDArray[np.int64]

_FEWEST_FOR_TEAMS = 4
_STREAMED_TILES = 8
"""A lone query's scores for this many stay in the first-level cache."""
_CACHED_BYTES = 600_000
"""Teams work on a copy of this much, which stays in the second-level cache."""
_MOST_CACHED_TILES = 32
_ROWS_AHEAD = 4


def plan(
    rows: int, width: int, count: int, queries: int, one_span: bool = False
) -> tuple[int, int, int]:
    """The size of a team (1 for none), the tiles in a span, and the bytes of work that takes."""
    tiles, levels = max(1, -(-count // TILE)), rows - 1 - 8 * width
    if queries < _FEWEST_FOR_TEAMS:
        span = tiles if one_span or tiles <= 2 * _STREAMED_TILES else _STREAMED_TILES
        team, planes = 1, 2 * levels
    else:
        team = 2 if width < 64 else 3 if width < 256 else 4
        span = min(max(1, _CACHED_BYTES // (rows * TILE_BYTES)), _MOST_CACHED_TILES)
        span, planes = tiles if tiles <= 2 * span else span, team * levels + rows
    listings = -(-queries // team) * (32 * width + ((8 + 4 * ROUND) << team))
    return team, span, 256 + width + RECORD_BYTES * queries + listings + (planes + 2) * span * 64


@part
def _places(work: Work, span: int, levels: int) -> tuple[int, int, int]:
    """Where in `work` the marks and the scores start, and how far apart two queries' scores are."""
    marks = -i64(work.ctypes.data) % TILE_BYTES
    return marks, marks + 2 * span * TILE_BYTES, span * levels * TILE_BYTES


@part
def _open_record(work: Work, record: int, perfect: int, radius: int) -> None:
    store(work, record + PERFECT, perfect)
    store(work, record + BOUND, max(-1, radius))
    store(work, record + FOUND, 0)
    store(work, record + HEAPED, 0)


@part
def _prepare(
    queries: Packed, radii: Integers, team: int, stride: int, zeros: int, work: Work, records: int
) -> int:
    """Start each query's record, and list each team's sets of planes. Say where the lists are."""
    bits, spare = 8 * queries.shape[1], records + RECORD_BYTES * len(queries)
    listing = listings = spare + (queries.shape[1] + 7) // 8 * 8
    for query in range(len(queries)):
        _open_record(
            work, records + RECORD_BYTES * query, bits + 1, radii[min(query, len(radii) - 1)]
        )
    for lead in range(0, len(queries), team):
        present = queries[lead : lead + team]
        for members in range(1, 1 << len(present)):
            count = list_planes(present, members, stride, zeros, work, listing + 8, spare)
            store(work, listing, count)
            listing = _next_listing(work, listing)
            for member in range(len(present)):
                at = records + RECORD_BYTES * (lead + member) + PERFECT
                store(work, at, load(np.int64, work, at) + count * (members >> member & 1))
    return listings


@part
def _next_listing(work: Work, listing: int) -> int:
    """A listing is a count in 8 bytes, and then whole rounds of 4-byte places."""
    return listing + 8 + 4 * ROUND * ((load(np.int64, work, listing) + ROUND - 1) // ROUND)


@part
def _cache(planes: Planes, first: int, tiles: int, work: Work, copy: int) -> None:
    """Copy tiles so that each is contiguous. In place, each plane would be on another page."""
    rows, stride = planes.shape
    for row in range(rows):
        ahead = min(row + _ROWS_AHEAD, rows - 1) * stride
        for tile in range(tiles):
            at = (first + tile) * TILE_BYTES
            prefetch(planes, ahead + at)
            plane = load(U64x8, planes, row * stride + at)
            store(work, copy + (tile * rows + row) * TILE_BYTES, plane)


@part
def _rule_out(
    work: Work, scores: int, tiles: int, levels: int, allowed: Packed, first: int
) -> None:
    """Give each code that is not allowed the score of an empty place, which nothing matches."""
    for tile in range(tiles):
        kept = load(U64x8, allowed, (first + tile) * TILE_BYTES)
        for level in range(levels):
            at = scores + (tile * levels + level) * TILE_BYTES
            store(work, at, load(U64x8, work, at) & kept)


@kernel
def nearest(
    planes: Planes,
    count: int,
    queries: Packed,
    radii: Integers,
    names: Integers,
    allowed: Packed,
    team: int,
    span: int,
    work: Work,
    distances: Distances,
    keys: Keys,
) -> None:
    """Fill each query's row of `distances` and `keys` with its hits among the first `count` codes.

    With `names`, hits are nearest first and `keys` gets their names. With none, they are in no
    order and `keys` gets their positions. Distances past the last hit are -1. One radius may
    serve all queries. `allowed` is a plane that marks the only codes to consider, or is empty.
    `plan` gives `team`, `span` and the size of `work`.
    """
    rows, stride = planes.shape
    bits, all_tiles = 8 * queries.shape[1], (count + TILE - 1) // TILE
    levels, tile_bytes = rows - 1 - bits, rows * TILE_BYTES
    step = levels * TILE_BYTES
    marks, scores, gap = _places(work, span, levels)
    copy = scores + max(team, 2) * gap
    records = copy + span * tile_bytes * (team > 1)
    apart = 1 if team > 1 else stride // TILE_BYTES
    listings = _prepare(queries, radii, team, apart, rows - 1, work, records)

    for first in range(0, all_tiles, span):
        tiles, listing = min(span, all_tiles - first), listings
        if team > 1:
            _cache(planes, first, tiles, work, copy)
        for lead in range(0, len(queries), team):
            present, sets = min(team, len(queries) - lead), listing
            for tile in range(tiles):
                at, mine = copy + tile * tile_bytes, scores + tile * step
                if team == 1:
                    biases = bits * stride + (first + tile) * TILE_BYTES
                    copy_planes(planes, biases, stride, levels, work, mine)
                    continue
                for member in range(present):
                    biases = at + bits * TILE_BYTES
                    copy_planes(work, biases, TILE_BYTES, levels, work, mine + member * gap)
                listing = sets
                for members in range(1, 1 << present):
                    listed = load(np.int64, work, listing)
                    add_for_team(work, at, listing + 8, listed, members, levels, mine, gap)
                    listing = _next_listing(work, listing)
            if team == 1:
                at, listed = first * TILE_BYTES, load(np.int64, work, listing)
                add_for_one(planes, at, tiles, work, listing + 8, listed, levels, scores, gap)
                listing = _next_listing(work, listing)
            for query in range(lead, lead + present):
                record, mine = records + RECORD_BYTES * query, scores + (query - lead) * gap
                if len(allowed):
                    _rule_out(work, mine, tiles, levels, allowed, first)
                collect(work, record, mine, tiles, levels, marks, first * TILE, keys[query])

    for query in range(len(queries)):
        found = load(np.int64, work, records + RECORD_BYTES * query + FOUND)
        _report(found, names, distances[query], keys[query])


@kernel
def nearest_again(
    planes: Planes,
    count: int,
    pair: Packed,
    radii: Integers,
    work: Work,
    distances: Distances,
    keys: Keys,
) -> None:
    """`nearest` for the query `pair[0]`, if `work` holds the scores of `pair[1]` in one span.

    Only the planes where they differ are read. Afterwards `pair[1]` is `pair[0]`.
    """
    (rows, stride), width = planes.shape, pair.shape[1]
    levels, tiles, apart = rows - 1 - 8 * width, (count + TILE - 1) // TILE, stride // TILE_BYTES
    marks, scores, gap = _places(work, tiles, levels)
    record = scores + 2 * gap
    perfect, spare = load(np.int64, work, record + PERFECT), record + RECORD_BYTES
    listing = spare + (width + 7) // 8 * 8
    for members in range(1, 3):  # The ones gained, and then those lost: a - b is ~(~a + b).
        listed = list_planes(pair, members, apart, rows - 1, work, listing, spare)
        perfect += listed if members == 1 else -listed
        if listed:
            _invert(work, scores, gap * (members - 1))
            add_for_one(planes, 0, tiles, work, listing, listed, levels, scores, gap)
            _invert(work, scores, gap * (members - 1))
    for byte in range(width):
        pair[1, u64(byte)] = pair[0, u64(byte)]
    _open_record(work, record, perfect, radii[0])
    collect(work, record, scores, tiles, levels, marks, 0, keys[0])
    _report(load(np.int64, work, record + FOUND), radii[:0], distances[0], keys[0])


@part
def _invert(work: Work, start: int, size: int) -> None:
    for at in range(start, start + size, TILE_BYTES):
        store(work, at, load(U64x8, work, at) ^ -1)


@part
def _report(found: int, names: Integers, distances: Distances, keys: Keys) -> None:
    if len(names):
        sort(keys, found)
    for hit in range(found):
        position = keys[u64(hit)] & ((1 << PLACE_BITS) - 1)
        distances[u64(hit)] = keys[u64(hit)] >> PLACE_BITS
        keys[u64(hit)] = names[u64(position)] if len(names) else position
    for hit in range(found, len(keys)):
        distances[u64(hit)] = -1
