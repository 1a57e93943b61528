"""The router: which regime does the passage so far belong to?

Each regime counts hashed 4-grams. The regime under which the last few hundred bytes were likeliest
supplies the private tables and the readout for the next byte. While a second regime comes close,
both predict, and their predictions are blended.

The constants were tuned for bits per byte on `everlearn bench domains --validation`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import aligned_zeros
from everlearn.kernels.hashing import bind
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import Unsigned, f32, i64, u64
from everlearn.kernels.simd import (
    F32x16,
    I32x16,
    U16x16,
    Vector,
    bitmask,
    convert,
    lane,
    lane_numbers,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    reinterpret,
    splat,
    store,
    where,
)
from everlearn.kernels.vector_math import OCTAVE, raw_exp, rough_log2
from everlearn.stream.state import (
    AHEAD,
    MAX_AGE,
    MAX_REGIMES,
    NEAR,
    RIVAL,
    TAKEN,
    Network,
    Text,
    Workspace,
)

CELL_BITS = 17
CELLS = 1 << CELL_BITS
BYTES_PER_REGIME = 2 * CELLS

UNSEEN = 0.12 / CELLS
"""The probability of a 4-gram that a regime has never met."""
BELIEF_UNIT = 1 << 13
"""Beliefs are fixed-point numbers, with this many steps to a bit."""
MEMORY_BITS = 8
"""Old evidence fades over about 2 ** this many bytes."""
TEMPERING = 0.2
"""Overlapping 4-grams say the same thing several times, so their evidence is scaled down."""
FULL_PRIOR_BYTES, SMALL_REGIME_PENALTY = 120_000, 3.0
"""A smaller regime predicts less well, and starts this many bits behind for each halving."""
SETTLED, STRIDE = 32, 2
"""From this age on, only every second 4-gram is read."""
OPENING_EVERY = 16
"""One position in this many also counts its shorter n-grams, which open a passage."""

_LANES = 16
_MAX_COUNT, _HALVE_AT = 0xFFFF, 1 << 23
_UNSEEN_BITS = int(np.float32(UNSEEN).view(np.int32))
_NO_REGIME = -(1 << 30)


@part
def _cell(recent: Unsigned, length: int) -> int:
    return i64(bind(recent & ~(~u64(0) << u64(8 * length)), u64(0)) >> u64(64 - CELL_BITS))


@part
def start_beliefs(network: Network, work: Workspace) -> None:
    """What to believe before a passage's first byte."""
    for first in range(0, network.router_counts.shape[1], _LANES):
        smallness = maximum(load(F32x16, network.router_scales, first) * FULL_PRIOR_BYTES, 1.0)
        store(
            work.belief,
            first,
            convert(I32x16, rough_log2(smallness) * (-SMALL_REGIME_PENALTY * BELIEF_UNIT)),
        )


@part
def route(network: Network, work: Workspace, text: Text, age: int) -> int:
    """Lay a block out as slots, one or two for each byte, and return how many there are."""
    counts, rows, recent = network.router_counts, work.queue, work.history[NEAR]
    looks = 0
    for at in range(len(text)):
        rows[u64(looks)] = _cell(recent, 4) * counts.shape[1]
        looks += at == 0 or _span(age + at) > 0
        recent = recent << u64(8) | u64(text[at])
    for look in range(min(looks, AHEAD)):
        prefetch(counts.ctypes.data, 2 * rows[look])
    doubt, slot = np.int32(network.doubt / TEMPERING * BELIEF_UNIT), u64(0)
    look = winner = rival = 0
    trust = f32(1)
    for at in range(len(text)):
        if at == 0 or _span(age + at):
            best, next_best = _update_beliefs(network, work, look, _span(age + at))
            top = largest(best)
            winner, others = lane(top, 0), where(best == top, next_best, best)
            look, trust = look + 1, f32(1)
            if bitmask(others > top - doubt):
                rival = lane(largest(others), 0)
                lead = (winner - rival) * (TEMPERING * OCTAVE / BELIEF_UNIT)
                trust /= f32(1) + lane(raw_exp(splat(F32x16, -lead)), 0)
        if trust < 1:
            fill(work, slot, text[at], ~rival, f32(1) - trust, RIVAL, age + at)
            slot += u64(1)
        fill(work, slot, text[at], ~winner, trust, TAKEN, age + at)
        slot += u64(1)
    return i64(slot)


@part
def _span(age: int) -> int:
    """How many bytes the 4-gram before this one speaks for. Once settled, only some are read."""
    return i64(age > 0) if age < SETTLED else STRIDE * (age & (STRIDE - 1) == 0)


@part
def _update_beliefs(network: Network, work: Workspace, look: int, span: int) -> tuple[Vector, ...]:
    """Weigh one 4-gram. Return each lane's best and second-best belief.

    Their low bytes hold the complement of the regime's number, so the largest names the winner.
    """
    counts, rows = network.router_counts, work.queue
    best = next_best = splat(I32x16, _NO_REGIME)
    for first in range(0, counts.shape[1], _LANES):
        prefetch(counts.ctypes.data, 2 * (rows[u64(look + AHEAD)] + first))
        seen = convert(F32x16, load(U16x16, counts, rows[u64(look)] + first))
        scales = load(F32x16, network.router_scales, first)
        # A float's bit pattern is a logarithm already.
        gain = (reinterpret(I32x16, multiply_add(seen, scales, UNSEEN)) - _UNSEEN_BITS) >> 10
        old = load(I32x16, work.belief, first)
        new = old + (gain - (old >> MEMORY_BITS)) * span
        store(work.belief, first, new)
        ranked = where(scales > 0.0, (new | 0xFF) - (lane_numbers(I32x16) + first), _NO_REGIME)
        best, next_best = maximum(best, ranked), maximum(next_best, minimum(best, ranked))
    return best, next_best


@part
def fill(
    work: Workspace, slot: Unsigned, symbol: int, regime: int, trust: float, role: int, age: int
) -> None:
    """Set one slot: a byte to predict, the regime that predicts it, and its share in the blend."""
    work.symbols[slot], work.regimes[slot], work.trust[slot] = symbol, regime, trust
    work.roles[slot], work.ages[slot] = role, min(age, MAX_AGE)


@part
def observe(network: Network, work: Workspace, count: int, regime: int) -> None:
    """Count a block's 4-grams for its regime."""
    counts, recent = network.router_counts, work.trail[NEAR]
    for at in range(count):
        prefetch(counts.ctypes.data, 2 * (_cell(recent[at + AHEAD], 4) * counts.shape[1] + regime))
        _count(counts, _cell(recent[at], 4), regime)
    # A passage opens with shorter n-grams, so a sample of those is counted as well.
    for at in range(OPENING_EVERY - 1, count, OPENING_EVERY):
        for length in range(1, 4):
            _count(counts, _cell(recent[at], length), regime)


@part
def _count(counts: NDArray[np.uint16], cell: int, regime: int) -> None:
    seen = counts[u64(cell), u64(regime)]
    counts[u64(cell), u64(regime)] = seen + (seen < _MAX_COUNT)


class Router:
    """Owns the counts, with the regimes of one cell side by side for vector loads."""

    def __init__(self) -> None:
        self.counts = aligned_zeros((CELLS, _LANES), np.uint16)
        self.scales = np.zeros(MAX_REGIMES, np.float32)
        self._totals = np.zeros(MAX_REGIMES, np.int64)
        self.observed(0, 0)

    def make_room(self, regimes: int) -> None:
        """Grow the counts to hold this many regimes, which may move them."""
        if regimes > self.counts.shape[1]:
            wider = aligned_zeros((CELLS, -(-regimes // _LANES) * _LANES), np.uint16)
            wider[:, : self.counts.shape[1]] = self.counts
            self.counts = wider

    def observed(self, regime: int, count: int) -> None:
        """Account for bytes that were just counted."""
        total = int(self._totals[regime]) + count
        while total >= _HALVE_AT:
            self.counts[:, regime] >>= 1
            total >>= 1
        self._totals[regime] = total
        # A regime with no text is never chosen, except the first, so that one always can be.
        self.scales[regime] = 1 / total if total else float(regime == 0)

    def absorb(self, regime: int, other: "Router", theirs: int) -> None:
        """Add one of `other`'s regimes to one of ours."""
        summed = self.counts[:, regime].astype(np.int32) + other.counts[:, theirs]
        self.counts[:, regime] = np.minimum(summed, _MAX_COUNT)
        self.observed(regime, int(other._totals[theirs]))

    def clear(self, regime: int) -> None:
        """Forget a regime, so that no text is routed to it."""
        self.counts[:, regime] = self._totals[regime] = 0
        self.observed(regime, 0)

    def arrays(self, regimes: int) -> dict[str, NDArray[Any]]:
        """What a model file stores of it, by name."""
        return {"router.counts": self.counts[:, :regimes], "router.totals": self._totals[:regimes]}

    def restore(self, snapshot: Snapshot, regimes: int) -> None:
        """Take its state from a model file. Raises ValueError if that makes no sense."""
        self.make_room(regimes)
        self.counts[:, :regimes] = snapshot.array("router.counts", np.uint16, CELLS, regimes)
        for regime, total in enumerate(snapshot.array("router.totals", np.int64, regimes).tolist()):
            if not 0 <= total < _HALVE_AT:
                raise ValueError(f"its router has counted {total} bytes")
            self.observed(regime, total)
