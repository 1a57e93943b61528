"""The readout: from counts to probabilities, as two 16-way softmaxes a byte.

Contexts are taken from short to long, each refining a running estimate as in Witten-Bell smoothing.
A context gives three inputs for each nibble: how far it moved the estimate, the log of its count,
and whether it has seen the nibble at all. The logits are a weighted sum of those inputs. Which
weights apply depends on the regime, on how much the context has seen, and on how many contexts
came up empty.

The constants were tuned for bits per byte on `everlearn bench domains --validation`.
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
    F32x8,
    F32x16,
    I32x16,
    U8x16,
    U8x64,
    Vector,
    add_neighbours,
    convert,
    lane_numbers,
    lanes_from,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
    where,
)
from everlearn.kernels.simd_extras import byte_distances, joined
from everlearn.kernels.vector_math import OCTAVE, add_lane_quads, one_hot, raw_exp, raw_log_ratio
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
"""The learning rate of each input."""
WELL_PREDICTED = 0.99
"""Above this probability, the error is too small to be worth a weight update."""

_INITIAL = np.array([0.4, 0.1, 0.3, 0], np.float32)
_INHERITED_PROTECTION = 100.0
"""The most protection that a new regime's weight starts with, so that it can still adapt."""
_LARGEST_LOGIT = 60 * OCTAVE


@part
def _measure_rows(counts: NDArray[np.uint8], start: int) -> tuple[Vector, Vector]:
    """For 16 rows of counts: the sum of each, and how many of its counts are not zero."""
    first = joined(_distances(counts, start), _distances(counts, start + 64))
    second = joined(_distances(counts, start + 128), _distances(counts, start + 192))
    sums = add_neighbours(convert(I32x16, first), convert(I32x16, second))
    total, from_ones = sums & 0xFFFF, sums >> 16
    # Measuring from 1 and not from 0 takes one off each count, but adds one for each zero.
    return total, (total + 16 - from_ones) >> 1


@part
def _distances(counts: NDArray[np.uint8], start: int) -> Vector:
    """For each half of four rows: its distance from all zeros, and 16 bits up, from all ones."""
    rows = load(U8x64, counts, start)
    return byte_distances(rows, splat(U8x64, 0)) | byte_distances(rows, splat(U8x64, 1)) << 16


@part
def summarise(network: Network, work: Workspace, first: int) -> None:
    """For each row of the tile, find how it blends into the estimate and which weights it uses."""
    empty = splat(I32x16, 0)
    for index in range(len(network.contexts)):
        total, variety = _measure_rows(work.counts, index * 256)
        store(work.totals, index * 16, total)
        store(work.varieties, index * 16, maximum(variety, 1))
        if network.contexts[index].store != Store.BUFFER:
            empty = where(total == 0, empty + 1, empty)
    opening = convert(I32x16, lanes_from(U8x16, load(U8x16, work.ages, first), 0, 2)) < OPENING
    gate = where(opening, splat(I32x16, GATES - 1), minimum(empty, GATES - 2))
    # The buffer's contexts keep their place among the weights even when they are not in use.
    synapse = (gate * 2 + (lane_numbers(I32x16) & 1)) * (network.weights.shape[1] // (GATES * 2))

    for index in range(len(network.contexts)):
        seen = convert(F32x16, load(I32x16, work.totals, index * 16))
        variety = load(I32x16, work.varieties, index * 16)
        escape = convert(F32x16, variety) * ESCAPE
        share = splat(F32x16, 1.0) / (seen + escape)
        store(work.blending, index * 48, escape * share)
        store(work.blending, index * 48 + 16, share)
        store(work.blending, index * 48 + 32, seen * share * FLOOR)

        log_seen = raw_log_ratio(maximum(seen, 1.0), splat(F32x16, 1.0))
        amount = minimum(convert(I32x16, multiply_add(log_seen, 1.1 / OCTAVE, 0.3)), AMOUNTS - 1)
        # One successor, two, three or four, or more.
        spread = minimum(variety - 1, minimum((variety + 1) >> 1, VARIETIES - 1))
        store(work.synapses, index * 16, synapse + (amount * VARIETIES + spread) * INPUTS)
        synapse = synapse + _STATES * INPUTS


@part
def _inputs(work: Workspace, index: int, row: int, estimate: Vector) -> tuple[Vector, ...]:
    """A context's three inputs, in raw float bits, and the estimate after it.

    Estimates are carried with `FLOOR` added, which saves an addition for each context.
    """
    counts = convert(F32x16, convert(I32x16, load(U8x16, work.counts, (index * 16 + row) * 16)))
    kept = load(np.float32, work.blending, index * 48 + row)
    share = load(np.float32, work.blending, index * 48 + 16 + row)
    floor = load(np.float32, work.blending, index * 48 + 32 + row)
    refined = multiply_add(estimate, kept, multiply_add(counts, share, floor))
    moved = raw_log_ratio(refined, estimate)
    counted = raw_log_ratio(counts + 1.0, splat(F32x16, 1.0))
    return moved, counted, minimum(counted, OCTAVE), refined


@part
def _add_context(
    work: Workspace, weights: NDArray[np.float32], index: int, row: int, sums: tuple[Vector, Vector]
) -> tuple[Vector, Vector]:
    estimate, logits = sums
    moved, counted, present, estimate = _inputs(work, index, row, estimate)
    synapse = load(np.uint32, work.synapses, index * 16 + row)
    # One sum for all three inputs: with more, both nibbles would not fit in AVX2's registers.
    logits = multiply_add(counted, load(np.float32, weights, synapse + COUNTED), logits)
    logits = multiply_add(present, load(np.float32, weights, synapse + PRESENT), logits)
    return estimate, multiply_add(moved, load(np.float32, weights, synapse + MOVED), logits)


@part
def _odds(logits: Vector) -> Vector:
    return raw_exp(minimum(maximum(logits, -_LARGEST_LOGIT), _LARGEST_LOGIT))


@part
def predict(network: Network, work: Workspace, step: int, regime: int) -> None:
    """Find the odds of both nibbles for one slot of the tile."""
    weights = network.weights[u64(regime)]
    high = low = splat(F32x16, 1 / 16 + FLOOR), splat(F32x16, 0.0)
    for index in range(len(network.contexts)):
        # An empty context changes nothing. Both rows are tested as one integer, which resolves
        # long before the vector work ahead of it does, so a mispredicted branch costs little.
        if load(np.int64, work.totals, index * 16 + 2 * step) == 0:
            continue
        high = _add_context(work, weights, index, 2 * step, high)
        low = _add_context(work, weights, index, 2 * step + 1, low)
    store(work.odds, step * 32, _odds(high[1]))
    store(work.odds, step * 32 + 16, _odds(low[1]))


@part
def _fold_rows(odds: NDArray[np.float32], start: int) -> Vector:
    """Four rows of odds, each summed down to four lanes."""
    return add_neighbours(_fold_pair(odds, start), _fold_pair(odds, start + 32))


@part
def _fold_pair(odds: NDArray[np.float32], start: int) -> Vector:
    first = load(F32x8, odds, start) + load(F32x8, odds, start + 8)
    return joined(first, load(F32x8, odds, start + 16) + load(F32x8, odds, start + 24))


@part
def normalise(work: Workspace) -> None:
    """Sum all 16 rows of odds at once, which takes fewer shuffles than one at a time."""
    odds = work.odds
    sums = add_lane_quads(
        _fold_rows(odds, 0), _fold_rows(odds, 64), _fold_rows(odds, 128), _fold_rows(odds, 192)
    )
    store(work.scales, 0, splat(F32x16, 1.0) / sums)


@part
def _nibble_probability(work: Workspace, row: int, nibble: int) -> float:
    return work.odds[u64(row), u64(nibble)] * work.scales[u64(row)]


@part
def probability(work: Workspace, step: int, symbol: int) -> float:
    """The probability of the symbol in one slot of the tile."""
    return _nibble_probability(work, 2 * step, symbol >> 4) * _nibble_probability(
        work, 2 * step + 1, symbol & 15
    )


@part
def correct(network: Network, work: Workspace, step: int, regime: int, symbol: int) -> None:
    """The one-hop delta rule: each weight moves by the error times its own input."""
    weights, protection = network.weights[u64(regime)], network.protection[u64(regime)]
    for row in range(2 * step, 2 * step + 2):
        nibble = symbol & 15 if row & 1 else symbol >> 4
        if _nibble_probability(work, row, nibble) > WELL_PREDICTED:
            continue
        error = one_hot(nibble) - load(F32x16, work.odds, row * 16) * work.scales[row]
        raw_error, estimate = error * (1 / OCTAVE), splat(F32x16, 1 / 16 + FLOOR)
        for index in range(len(network.contexts)):
            moved, counted, present, estimate = _inputs(work, index, row, estimate)
            sums = add_lane_quads(
                moved * raw_error, counted * raw_error, present * raw_error, splat(F32x16, 0.0)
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
        """What each further regime adds to its size."""
        return self.weights[0].nbytes + self.protection[0].nbytes

    def make_room(self, regimes: int) -> None:
        """Grow the arrays to hold this many regimes, which may move them."""
        self.weights = with_rows(self.weights, regimes)
        self.protection = with_rows(self.protection, regimes)

    def inherit(self, regime: int, parent: int, similarity: float) -> None:
        """Start a regime from a parent's weights, as far as the two are alike, free to change."""
        initial = np.resize(_INITIAL, self.weights.shape[1])
        self.weights[regime] = initial + similarity * (self.weights[parent] - initial)
        self.protection[regime] = similarity * np.minimum(
            self.protection[parent], _INHERITED_PROTECTION
        )

    def absorb(self, regime: int, other: "Readout", theirs: int) -> None:
        """Average in one of `other`'s regimes, trusting each weight by its protection."""
        ours, others = self.protection[regime], other.protection[theirs]
        share = (others + 1e-3) / (ours + others + 2e-3)
        self.weights[regime] += share * (other.weights[theirs] - self.weights[regime])
        np.maximum(ours, others, out=ours)

    def arrays(self, regimes: int) -> dict[str, NDArray[Any]]:
        """What a model file stores of it, by name."""
        return {
            "readout.weights": self.weights[:regimes],
            "readout.protection": self.protection[:regimes],
        }

    def restore(self, snapshot: Snapshot, regimes: int) -> None:
        """Take its state from a model file. Raises ValueError if that makes no sense."""
        shape = regimes, self.weights.shape[1]
        self.weights = snapshot.array("readout.weights", np.float32, *shape)
        self.protection = snapshot.array("readout.protection", np.float32, *shape)
