"""Reading and writing the two tiers of memory, at the places that binding found."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.hashing import scramble
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.kernels.simd import (
    U8x16,
    U8x32,
    Vector,
    bitmask,
    lane_numbers,
    load,
    prefetch,
    splat,
    store,
    where,
)
from everlearn.stream import lines
from everlearn.stream.contexts import Store
from everlearn.stream.state import AHEAD, TAKEN, TILE, Network, Workspace

_STAMP = 16  # Where a buffer row, after its counts, says which passage and context own it.


@part
def warm(network: Network, work: Workspace, slots: int) -> None:
    """Start fetching the lines of a block's first slots. Reading those fetches the later ones.

    The last tile is filled up with valid addresses, so that `recall` can read lines by whole tiles.
    """
    for index in range(len(network.contexts)):
        for half in range(1 + (network.contexts[index].store == Store.WIDE)):
            places = work.places[index, half]
            for slot in range(min(slots, AHEAD)):
                prefetch(places[slot], 0)
            for slot in range(slots, slots + -slots % TILE):
                places[slot] = places[0]


@part
def recall(network: Network, work: Workspace, first: int, size: int) -> None:
    """Fetch a tile's counts: of each high nibble, and of each low one after the true high one.

    Lines are all read before any is tallied. Their cache and TLB misses then overlap, and a line
    that knows nothing of its context can be left out without a branch.
    """
    first &= -TILE  # It is a multiple already. Knowing that, the compiler unrolls with constants.
    queued = u64(0)
    for index in range(len(network.contexts)):
        kind, places = network.contexts[index].store, work.places[index]
        slots = range(u64(first), u64(first + size))
        # One loop for each kind, so that no loop has a branch in it.
        if kind == Store.DENSE:
            for slot in slots:
                high, low = load(U8x16, places[0, slot], 0), load(U8x16, places[1, slot], 0)
                _deliver(work.counts, index, slot, high, low)
        elif kind == Store.BUFFER:
            for slot in slots:
                high = _visit_buffer(work, index, 0, slot)
                _deliver(work.counts, index, slot, high, _visit_buffer(work, index, 1, slot))
        elif kind == Store.WIDE:
            for step in range(TILE):
                slot = u64(first + step)
                highs, lows = _read(work, index, 0, slot), _read(work, index, 1, slot)
                queued = _enqueue(work, index, slot, highs, lows, queued)
        else:
            for step in range(TILE):
                slot = u64(first + step)
                cells = _read(work, index, 0, slot)
                queued = _enqueue(work, index, slot, cells, cells, queued)
    for turn in range(queued):
        start = work.queue[turn]
        bins, counts = load(U8x32, work.bins, start), load(U8x32, work.counts, start)
        store(work.counts, start, lines.tally(bins, counts))


@part
def _read(work: Workspace, index: int, half: int, slot: Unsigned) -> lines.Cells:
    prefetch(work.places[index, half, slot + u64(AHEAD)], 0)
    return lines.read(work.places[index, half, slot], work.tags[index, half, slot])


@part
def _deliver(rows: NDArray[np.uint8], index: int, slot: Unsigned, high: Vector, low: Vector) -> int:
    """Store a slot's two rows for one context, and return where they start."""
    start = (index * TILE + i64(slot % u64(TILE))) * 32
    store(rows, start, high)
    store(rows, start + 16, low)
    return start


@part
def _enqueue(
    work: Workspace,
    index: int,
    slot: Unsigned,
    highs: lines.Cells,
    lows: lines.Cells,
    queued: Unsigned,
) -> Unsigned:
    """Queue a context's cells to be tallied, unless it has none. Return the queue's new length."""
    (high_symbols, high_counts), (low_symbols, low_counts) = highs, lows
    # A symbol with any other high nibble than the true one gets a bin above 15.
    low_bins = low_symbols ^ (splat(U8x16, work.symbols[slot]) & lines.HIGH_NIBBLE)
    _deliver(work.bins, index, slot, high_symbols >> 4, low_bins)
    work.queue[queued] = _deliver(work.counts, index, slot, high_counts, low_counts)
    return queued + u64(bitmask((high_counts | low_counts) > 0) != 0)


@part
def _visit_buffer(work: Workspace, index: int, half: int, slot: Unsigned) -> Vector:
    """A buffer row as it was before this slot, which then adds its own nibble."""
    place, stamp = (
        work.places[index, half, slot],
        work.passage[0] << 16 | work.tags[index, half, slot],
    )
    row = load(U8x16, place, 0) & -i64(load(np.int64, place, _STAMP) == stamp)
    if work.roles[slot] == TAKEN:
        store(place, 0, _counted(row, work.symbols[slot], half))
        store(place, _STAMP, stamp)
    return row


@part
def _counted(row: Vector, symbol: int, half: int) -> Vector:
    """A row with one more count for a symbol's nibble, halved first if that would overflow."""
    chosen = lane_numbers(U8x16) == (i64(symbol) >> 4 * (1 - half)) & 15
    if bitmask(chosen & (row == lines.MAX_COUNT)):
        row = lines.halved(row)
    return where(chosen, row + 1, row)


@part
def memorise(network: Network, work: Workspace, slots: int, regime: int, clock: int) -> bool:
    """Write a block to the long-term tables. Return whether one of them is due for review."""
    due = False
    for index in range(len(network.contexts)):
        context = network.contexts[index]
        if context.store == Store.DENSE:
            for slot in range(slots):
                for half in range(2):
                    place = work.places[index, half, slot]
                    store(place, 0, _counted(load(U8x16, place, 0), work.symbols[slot], half))
        elif context.store != Store.BUFFER:
            queued = _promote(work, index, context.parent, slots)
            wide, owner = context.store == Store.WIDE, regime * context.private
            for half in range(1 + wide):
                mask = lines.HIGH_NIBBLE if wide and half == 0 else 0xFF
                network.table_room[owner, index] -= _write_lines(
                    work, index, half, mask, queued, clock
                )
            due |= network.table_room[owner, index] <= 0
    return due


@part
def _promote(work: Workspace, index: int, parent: int, slots: int) -> int:
    """Queue the slots to write. A context that always had one successor needs no longer one."""
    queued = 0
    for slot in range(slots):
        work.queue[u64(queued)] = slot
        queued += parent < 0 or work.contested[parent, slot] != 0
        work.contested[index, slot] = False
    return queued


@part
def _write_lines(work: Workspace, index: int, half: int, mask: int, queued: int, clock: int) -> int:
    """Write the queued slots, and return how many wanted a new cell."""
    places, queue, added = work.places[index, half], work.queue, 0
    for turn in range(-AHEAD, queued):
        if turn + AHEAD < queued:
            prefetch(places[u64(queue[u64(turn + AHEAD)])], 0)
        if turn >= 0:
            slot = u64(queue[u64(turn)])
            # Seeded by the position in the stream, so that a resumed model draws the same bits.
            random_bits = i64(scramble(scramble(u64(clock) + slot)) >> u64(48))
            tag, symbol = work.tags[index, half, slot], work.symbols[slot] & mask
            contested, is_new = lines.write(places[slot], tag, symbol, random_bits)
            work.contested[index, slot] |= contested
            added += is_new
    return added
