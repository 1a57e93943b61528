"""From bytes to addresses: each context is bound into one key, and the key names its place."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.hashing import bind, scramble
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.stream import lines
from everlearn.stream.contexts import Store
from everlearn.stream.state import (
    BUFFER_BITS,
    BUFFER_ROW_BYTES,
    FAR,
    LAST_WORD,
    NEAR,
    TAKEN,
    WORD,
    Network,
    Workspace,
)

DENSE_ROWS = 17
"""Rows of a dense context: one for the high nibble, and one for the low after each high."""

SALT = u64(1)
"""Zero scrambles to zero, so without this a blank context would share a key with its low half."""


# What each byte adds to the hash of a word: letters with their case folded, or 0 to end the word.
_LETTERS = np.array(
    [bytes([byte]).lower()[0] * (bytes([byte]).isalpha() or byte >= 0x80) for byte in range(256)],
    np.uint8,
)


@part
def follow(work: Workspace, history: NDArray[np.uint64], slots: int) -> None:
    """Take in the symbols of a block, noting the history before each."""
    trail = work.trail
    near, far, word = history[NEAR], history[FAR], history[WORD]
    last_word = history[LAST_WORD]
    for slot in range(slots):
        trail[NEAR, slot], trail[FAR, slot], trail[LAST_WORD, slot] = near, far, last_word
        trail[WORD, slot] = word if word else near & u64(0xFF)
        if work.roles[slot] == TAKEN:
            byte = work.symbols[slot]
            far, near = far << u64(8) | near >> u64(56), near << u64(8) | u64(byte)
            # Masks, because a branch at every word's end would be mispredicted.
            inside = u64(0) - u64(_LETTERS[byte] != 0)
            last_word ^= (last_word ^ word) & (u64(0) - u64(word != 0)) & ~inside
            word = scramble(word + u64(_LETTERS[byte])) & inside
    history[NEAR], history[FAR], history[WORD], history[LAST_WORD] = near, far, word, last_word


@part
def locate(network: Network, work: Workspace, slots: int, with_buffer: bool) -> None:
    """Find the line or row of every context for every slot of the block."""
    regimes = work.regimes
    # Addresses are found by vector as if every slot had the last one's regime, and then put right.
    usual, exceptions = regimes[slots - 1], 0
    for slot in range(slots):
        work.queue[u64(exceptions)] = slot
        exceptions += regimes[slot] != usual
    buffer = i64(work.buffer.ctypes.data)
    for index in range(len(network.contexts)):
        context = network.contexts[index]
        starts, shifts = network.table_starts[:, index], network.table_shifts[:, index]
        if context.store == Store.DENSE:
            mask, private = context.near_mask, context.private
            for slot in range(slots):
                row = i64(work.trail[NEAR, slot] & mask) * DENSE_ROWS
                place = work.places[index, 0, slot] = starts[regimes[slot] * private] + row * 16
                work.places[index, 1, slot] = place + 16 + (work.symbols[slot] & lines.HIGH_NIBBLE)
        elif context.store != Store.BUFFER:
            _bind_keys(network, work, index, slots)
            owner, size = usual * context.private, lines.LINE_BYTES
            for half in range(1 + (context.store == Store.WIDE)):
                _place(work, index, half, slots, starts[owner], shifts[owner], size)
                for turn in range(exceptions * context.private):
                    slot = work.queue[turn]
                    regime = regimes[slot]
                    _place_one(work, index, half, slot, starts[regime], shifts[regime], size)
        elif with_buffer:
            _bind_keys(network, work, index, slots)
            for half in range(2):
                _place(work, index, half, slots, buffer, u64(64 - BUFFER_BITS), BUFFER_ROW_BYTES)
            buffer += BUFFER_ROW_BYTES << BUFFER_BITS


@part
def _bind_keys(network: Network, work: Workspace, index: int, slots: int) -> None:
    context, trail, keys = network.contexts[index], work.trail, work.keys
    # A word context reads two words in the same way that a byte context reads two sets of bytes.
    near, far = trail[WORD if context.words else NEAR], trail[LAST_WORD if context.words else FAR]
    near_mask, far_mask = context.near_mask, context.far_mask
    if far_mask:
        for slot in range(slots):
            keys[0, slot] = bind(bind(far[slot] & far_mask, SALT), near[slot] & near_mask)
    else:  # The same, with half of the multiplications done at compile time.
        for slot in range(slots):
            keys[0, slot] = bind(bind(u64(0), SALT), near[slot] & near_mask)
    if context.store != Store.NARROW:
        for slot in range(slots):
            keys[1, slot] = bind(keys[0, slot], u64(work.symbols[slot] >> 4))


@part
def _place(
    work: Workspace, index: int, half: int, slots: int, start: int, shift: Unsigned, size: int
) -> None:
    for slot in range(slots):
        _place_one(work, index, half, slot, start, shift, size)


@part
def _place_one(
    work: Workspace, index: int, half: int, slot: int, start: int, shift: Unsigned, size: int
) -> None:
    key = work.keys[half, slot]
    work.places[index, half, slot] = start + i64(key >> shift) * size
    work.tags[index, half, slot] = lines.tag_of(key, shift)
