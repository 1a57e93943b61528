"""The arrays that kernels work on: what a model has learned, and one thread's scratch space.

Kernels take text a block at a time. A block is laid out as slots, each a byte to be predicted under
one regime, and slots are taken a tile at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.arrays import aligned_zeros
from everlearn.stream.contexts import Store

Text = NDArray[np.uint8]

MAX_CONTEXTS, MAX_BUFFER_CONTEXTS, MAX_REGIMES = 16, 4, 256
MAX_AGE = 255

BLOCK = 256
"""Bytes whose addresses are worked out together, ahead of their use."""
TILE = 8
"""Slots whose counts are fetched together. With two nibbles each, they fill a vector's lanes."""
AHEAD = 16
"""How many slots before its use a line is prefetched."""

BULK_DOUBT = 0.125
"""The share of a preset's doubt that applies when not adapting. On validation text, this is 9%
faster than all of it, and costs 0.003 bits a byte on pages and 0.01 on 256-byte passages."""

BUFFER_BITS = 12
BUFFER_ROW_BYTES = 32

# The fields of a history: the last eight bytes, the eight before them, and hashes of two words.
NEAR, FAR, WORD, LAST_WORD = range(4)
HISTORY_FIELDS = 4

# The roles of a slot.
RIVAL = 0  # a second opinion, to be blended with the slot after it
TAKEN = 1  # the byte that came next
SUPPOSED = 2  # a byte that might come next; the passage does not move on


class Network(NamedTuple):
    """A model as kernels see it. `Tables`, `Router` and `Readout` own the arrays."""

    contexts: NDArray[Any]
    doubt: float  # the preset's
    table_starts: NDArray[np.int64]  # [regime, context] address; regime 0 holds shared tables
    table_shifts: NDArray[np.uint64]  # [regime, context] 64 - log2(lines)
    table_room: NDArray[np.int64]  # [regime, context] new cells until the next review
    router_counts: NDArray[np.uint16]  # [cell, regime]
    router_scales: NDArray[np.float32]  # [regime] 1 / total count, or 0 for no regime
    weights: NDArray[np.float32]  # [regime, synapse]
    protection: NDArray[np.float32]  # [regime, synapse]

    def adapting(self, adapt: bool) -> "Network":
        """The network itself, or else one without the contexts that count the current passage.

        That one is for scoring in bulk, so it also asks a second regime only in a near tie.
        """
        if adapt:
            return self
        learned = self.contexts[self.contexts["store"] != Store.BUFFER.value]
        return self._replace(contexts=learned, doubt=self.doubt * BULK_DOUBT)


class Workspace(NamedTuple):
    """Passing activity. None of it outlives a passage, and none of it is saved."""

    # Carried from block to block.
    history: NDArray[np.uint64]  # [field]
    belief: NDArray[np.int32]  # [regime] recent log likelihood
    buffer: NDArray[np.uint8]  # [buffer context, row, byte]
    passage: NDArray[np.int64]  # [1] a serial number; buffer rows with an older one are empty
    # For one block.
    symbols: NDArray[np.uint8]  # [slot]
    regimes: NDArray[np.uint8]  # [slot]
    trust: NDArray[np.float32]  # [slot] its share in the byte's probability
    roles: NDArray[np.uint8]  # [slot]
    ages: NDArray[np.uint8]  # [slot] bytes since the passage began
    trail: NDArray[np.uint64]  # [field, slot] the history before each slot
    keys: NDArray[np.uint64]  # [half, slot] of one context
    places: NDArray[np.int64]  # [context, half, slot] address of a line or row
    tags: NDArray[np.uint16]  # [context, half, slot]
    contested: NDArray[np.uint8]  # [context, slot] whether a write found other successors
    queue: NDArray[np.int64]  # a list of slots or cells, for whichever step is running
    probabilities: NDArray[np.float32]  # [position]
    # For one tile. A row is one half of one slot.
    counts: NDArray[np.uint8]  # [context, row, nibble]
    bins: NDArray[np.uint8]  # [context, row, cell] the nibble that each cell of a line counts
    totals: NDArray[np.int32]  # [context, row] the sum of the counts
    varieties: NDArray[np.int32]  # [context, row] how many are not zero, but at least 1
    blending: NDArray[np.float32]  # [context, term, row]
    synapses: NDArray[np.int32]  # [context, row] where the weights start
    odds: NDArray[np.float32]  # [row, nibble]
    scales: NDArray[np.float32]  # [row] 1 / total odds


_idle: list[Workspace] = []


@contextmanager
def workspace() -> Iterator[Workspace]:
    """Lend a workspace. They are reused because making one costs more than scoring a line."""
    try:
        work = _idle.pop()
    except IndexError:
        work = _new_workspace()
    try:
        yield work
    finally:
        _idle.append(work)


def _new_workspace() -> Workspace:
    slots, rows = 2 * BLOCK + AHEAD + TILE, 2 * TILE
    return Workspace(
        history=aligned_zeros(HISTORY_FIELDS, np.uint64),
        belief=aligned_zeros(MAX_REGIMES, np.int32),
        buffer=aligned_zeros((MAX_BUFFER_CONTEXTS, 1 << BUFFER_BITS, BUFFER_ROW_BYTES), np.uint8),
        passage=aligned_zeros(1, np.int64),
        symbols=aligned_zeros(slots, np.uint8),
        regimes=aligned_zeros(slots, np.uint8),
        trust=aligned_zeros(slots, np.float32),
        roles=aligned_zeros(slots, np.uint8),
        ages=aligned_zeros(slots, np.uint8),
        trail=aligned_zeros((HISTORY_FIELDS, slots), np.uint64),
        keys=aligned_zeros((2, slots), np.uint64),
        places=aligned_zeros((MAX_CONTEXTS, 2, slots), np.int64),
        tags=aligned_zeros((MAX_CONTEXTS, 2, slots), np.uint16),
        contested=aligned_zeros((MAX_CONTEXTS, slots), np.uint8),
        queue=aligned_zeros(slots, np.int64),
        probabilities=aligned_zeros(slots, np.float32),
        counts=aligned_zeros((MAX_CONTEXTS, rows, 16), np.uint8),
        bins=aligned_zeros((MAX_CONTEXTS, rows, 16), np.uint8),
        totals=aligned_zeros((MAX_CONTEXTS, rows), np.int32),
        varieties=aligned_zeros((MAX_CONTEXTS, rows), np.int32),
        blending=aligned_zeros((MAX_CONTEXTS, 3, rows), np.float32),
        synapses=aligned_zeros((MAX_CONTEXTS, rows), np.int32),
        odds=aligned_zeros((rows, 16), np.float32),
        scales=aligned_zeros(rows, np.float32),
    )
