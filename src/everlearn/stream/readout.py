"""The readout: from counts to probabilities, as two 16-way softmaxes a byte.

Contexts are taken from short to long, each refining a running estimate as in Witten-Bell smoothing.
A context gives three inputs for each nibble: how far it moved the estimate, the log of its count,
and whether it has seen the nibble at all. The logits are a weighted sum of those inputs. Which
weights apply depends on the regime, on how much the context has seen, and on how many contexts
came up empty.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import with_rows
from everlearn.kernels.jit import part
from everlearn.kernels.rules import protected_delta
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import (
    F32x4,
    F32x16,
    I32x16,
    U8x16,
    U8x64,
    U16x32,
    Vector,
    convert,
    lane_numbers,
    lanes_from,
    load,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    splat,
    store,
    where,
)
from everlearn.kernels.vector_math import (
    OCTAVE,
    add_lane_quads,
    one_hot,
    raw_exp,
    raw_log_ratio,
    rough_log2,
)
from everlearn.stream.contexts import Store
from everlearn.stream.state import Network, Workspace

GATES, AMOUNTS, VARIETIES = 8, 8, 4
MOVED, COUNTED, PRESENT, INPUTS = 0, 1, 2, 4  # The fourth is padding, for vector loads.
_STATES = AMOUNTS * VARIETIES

ESCAPE = 3.0
"""The weight that the estimate so far keeps, for each distinct nibble that a context has seen."""
FLOOR = 1e-3
"""Below about this estimate, a context gets no more credit for moving it."""
OPENING = 2
"""A passage's first bytes get a gate of their own, since their contexts are mostly blank."""
RATES = np.array([0.005, 0.01, 0.04, 0], np.float32)
WELL_PREDICTED = 0.99
"""Above this probability, the error is too small to be worth a weight update."""

_INITIAL = np.array([0.4, 0.1, 0.3, 0], np.float32)
_INHERITED_PROTECTION = 100.0
_LARGEST_LOGIT = 60 * OCTAVE


@part
def _measure_rows(counts: NDArray[np.uint8], start: int) -> tuple[Vector, Vector]:
    """For 16 rows of counts: the sum of each, and how many of its counts are not zero."""
    a, b = load(U8x64, counts, start), load(U8x64, counts, start + 64)
    c, d = load(U8x64, counts, start + 128), load(U8x64, counts, start + 192)
    sums = add_lane_quads(_pairs(a), _pairs(b), _pairs(c), _pairs(d))
    flags = add_lane_quads(_flags(a), _flags(b), _flags(c), _flags(d))
    # Each lane now holds two 16-bit or four 8-bit partial sums, which one multiplication adds up.
    return (sums * 0x00010001) >> 16, (flags * 0x01010101) >> 24


@part
def _pairs(counts: Vector) -> Vector:
    halves = reinterpret(U16x32, counts)
    return reinterpret(I32x16, (halves & 0xFF) + (halves >> 8))


@part
def _flags(counts: Vector) -> Vector:
    return reinterpret(I32x16, minimum(counts, 1))


@part
def summarise(network: Network, work: Workspace, first: int) -> None:
    """For each row of the tile, find how it blends into the estimate and which weights it uses."""
    contexts = len(network.contexts)
    empty = splat(I32x16, 0)
    for index in range(contexts):
        total, variety = _measure_rows(work.counts, index * 256)
        if network.contexts[index].store != Store.BUFFER:
            empty = where(total == 0, empty + 1, empty)

        seen = convert(F32x16, total)
        escape = maximum(convert(F32x16, variety), 1.0) * ESCAPE
        share = splat(F32x16, 1.0) / (seen + escape)
        store(work.blending, index * 48, escape * share)
        store(work.blending, index * 48 + 16, share)
        store(work.blending, index * 48 + 32, seen * share * FLOOR)

        amount = convert(I32x16, rough_log2(maximum(seen, 1.0)) * 1.1 + 0.3)
        # One successor, two, three or four, or more.
        spread = minimum(maximum(variety - 1, 0), minimum((variety + 1) >> 1, VARIETIES - 1))
        state = minimum(amount, AMOUNTS - 1) * VARIETIES + spread
        store(work.synapses, index * 16, state + index * _STATES)
    opening = convert(I32x16, lanes_from(U8x16, load(U8x16, work.ages, first), 0, 2)) < OPENING
    gate = where(opening, splat(I32x16, GATES - 1), minimum(empty, GATES - 2))
    start = (gate * 2 + (lane_numbers(I32x16) & 1)) * (contexts * _STATES)
    for index in range(contexts):
        store(work.synapses, index * 16, (start + load(I32x16, work.synapses, index * 16)) * INPUTS)


@part
def _inputs(work: Workspace, index: int, row: int, estimate: Vector) -> tuple[Vector, ...]:
    """A context's three inputs, the first two in raw float bits, and the estimate after it.

    Estimates are carried with `FLOOR` added, which saves an addition for each context.
    """
    counts = convert(F32x16, convert(I32x16, load(U8x16, work.counts, (index * 16 + row) * 16)))
    kept = load(np.float32, work.blending, index * 48 + row)
    share = load(np.float32, work.blending, index * 48 + 16 + row)
    refined = multiply_add(
        counts,
        share,
        multiply_add(estimate, kept, load(np.float32, work.blending, index * 48 + 32 + row)),
    )
    moved = raw_log_ratio(refined, estimate)
    counted = raw_log_ratio(counts + 1.0, splat(F32x16, 1.0))
    return moved, counted, minimum(counts, 1.0), refined


@part
def _add_context(
    work: Workspace, weights: NDArray[np.float32], index: int, row: int, sums: tuple[Vector, ...]
) -> tuple[Vector, ...]:
    estimate, by_moved, by_counted, by_present = sums
    moved, counted, present, estimate = _inputs(work, index, row, estimate)
    synapse = load(np.uint32, work.synapses, index * 16 + row)
    return (
        estimate,
        multiply_add(moved, load(np.float32, weights, synapse + MOVED), by_moved),
        multiply_add(counted, load(np.float32, weights, synapse + COUNTED), by_counted),
        multiply_add(present, load(np.float32, weights, synapse + PRESENT), by_present),
    )


@part
def _odds(sums: tuple[Vector, ...]) -> Vector:
    _, by_moved, by_counted, by_present = sums
    logits = multiply_add(by_present, OCTAVE, by_moved + by_counted)
    return raw_exp(minimum(maximum(logits, -_LARGEST_LOGIT), _LARGEST_LOGIT))


@part
def predict(network: Network, work: Workspace, step: int, regime: int) -> None:
    """Find the odds of both nibbles for one slot of the tile."""
    weights, zero = network.weights[u64(regime)], splat(F32x16, 0.0)
    high = low = (splat(F32x16, 1 / 16 + FLOOR), zero, zero, zero)
    for index in range(len(network.contexts)):
        high = _add_context(work, weights, index, 2 * step, high)
        low = _add_context(work, weights, index, 2 * step + 1, low)
    store(work.odds, step * 32, _odds(high))
    store(work.odds, step * 32 + 16, _odds(low))


@part
def _fold_rows(odds: NDArray[np.float32], start: int) -> Vector:
    a, b = load(F32x16, odds, start), load(F32x16, odds, start + 16)
    return add_lane_quads(a, b, load(F32x16, odds, start + 32), load(F32x16, odds, start + 48))


@part
def normalise(work: Workspace) -> None:
    """Sum all 16 rows of odds at once, which takes fewer shuffles than one at a time."""
    odds = work.odds
    sums = add_lane_quads(
        _fold_rows(odds, 0), _fold_rows(odds, 64), _fold_rows(odds, 128), _fold_rows(odds, 192)
    )
    store(work.scales, 0, splat(F32x16, 1.0) / sums)


@part
def _chance(work: Workspace, row: int, nibble: int) -> float:
    return work.odds[u64(row), u64(nibble)] * work.scales[u64(row)]


@part
def probability(work: Workspace, step: int, symbol: int) -> float:
    """The probability of the symbol in one slot of the tile."""
    return _chance(work, 2 * step, symbol >> 4) * _chance(work, 2 * step + 1, symbol & 15)


@part
def correct(network: Network, work: Workspace, step: int, regime: int, symbol: int) -> None:
    """The one-hop delta rule: each weight moves by the error times its own input."""
    weights, protection = network.weights[u64(regime)], network.protection[u64(regime)]
    for row in range(2 * step, 2 * step + 2):
        nibble = symbol & 15 if row & 1 else symbol >> 4
        if _chance(work, row, nibble) > WELL_PREDICTED:
            continue
        error = one_hot(nibble) - load(F32x16, work.odds, row * 16) * work.scales[row]
        raw_error, estimate = error * (1 / OCTAVE), splat(F32x16, 1 / 16 + FLOOR)
        for index in range(len(network.contexts)):
            moved, counted, present, estimate = _inputs(work, index, row, estimate)
            sums = add_lane_quads(
                moved * raw_error, counted * raw_error, present * error, splat(F32x16, 0.0)
            )
            delta = lanes_from(F32x4, add_lane_quads(sums, sums, sums, sums), 0, 1)
            synapse = load(np.uint32, work.synapses, index * 16 + row)
            protected_delta(weights, protection, synapse, delta, load(F32x4, RATES, 0))


class Readout:
    """Owns each regime's weights, and the protection that each weight has earned."""

    def __init__(self, contexts: int) -> None:
        self.weights = np.tile(_INITIAL, (1, GATES * 2 * contexts * _STATES))
        self.protection = np.zeros_like(self.weights)

    @property
    def bytes_per_regime(self) -> int:
        return self.weights[0].nbytes + self.protection[0].nbytes

    def make_room(self, regimes: int) -> None:
        self.weights = with_rows(self.weights, regimes)
        self.protection = with_rows(self.protection, regimes)

    def inherit(self, regime: int, parent: int, kinship: float) -> None:
        """Start a regime from a parent's weights, as far as they are akin, and free to change."""
        initial = np.resize(_INITIAL, self.weights.shape[1])
        self.weights[regime] = initial + kinship * (self.weights[parent] - initial)
        self.protection[regime] = kinship * np.minimum(
            self.protection[parent], _INHERITED_PROTECTION
        )

    def absorb(self, regime: int, other: "Readout", theirs: int) -> None:
        """Average in one of `other`'s regimes, trusting each weight by its protection."""
        ours, others = self.protection[regime], other.protection[theirs]
        share = (others + 1e-3) / (ours + others + 2e-3)
        self.weights[regime] += share * (other.weights[theirs] - self.weights[regime])
        np.maximum(ours, others, out=ours)

    def arrays(self, regimes: int) -> dict[str, NDArray[Any]]:
        return {
            "readout.weights": self.weights[:regimes],
            "readout.protection": self.protection[:regimes],
        }

    def restore(self, snapshot: Snapshot, regimes: int) -> None:
        shape = regimes, self.weights.shape[1]
        self.weights = snapshot.array("readout.weights", np.float32, *shape)
        self.protection = snapshot.array("readout.protection", np.float32, *shape)
