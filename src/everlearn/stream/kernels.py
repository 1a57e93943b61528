"""The compiled entry points: predict text, try every next byte, and write text."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import f32, i64, u64
from everlearn.stream import memory, readout, router
from everlearn.stream.binding import follow, locate
from everlearn.stream.state import (
    BLOCK,
    MAX_AGE,
    RIVAL,
    SUPPOSED,
    TAKEN,
    TILE,
    Network,
    Text,
    Workspace,
)

NO_TRAINING = -1
"""The `training_regime` that leaves every readout as it is."""
NO_PROBABILITIES = np.zeros(0, np.float32)

# The share of probability spread evenly over all bytes, by age. It is large while the router has
# seen too little to choose, and it bounds what any one byte can cost.
UNIFORM_SHARES = np.maximum(1e-4, 0.15 / np.arange(1, MAX_AGE + 2) ** 3).astype(np.float32)


@kernel
def _predict_slots(network: Network, work: Workspace, slots: int, training_regime: int) -> None:
    """Give each byte of a routed block its probability, and train one regime on its errors."""
    follow(work, work.history, slots)
    locate(network, work, slots, True)
    memory.warm(network, work, slots)
    position, blend = u64(0), f32(0)
    for first in range(0, slots, TILE):
        size = min(TILE, slots - first)
        memory.recall(network, work, first, size)
        readout.summarise(network, work, first)
        for step in range(size):
            readout.predict(network, work, step, work.regimes[u64(first + step)])
        readout.normalise(work)
        for step in range(size):
            slot = u64(first + step)
            symbol, is_rival = i64(work.symbols[slot]), work.roles[slot] == RIVAL
            blend += work.trust[slot] * readout.probability(work, step, symbol)
            uniform_share = UNIFORM_SHARES[work.ages[slot]]
            work.probabilities[position] = blend + uniform_share * (f32(1 / 256) - blend)
            position += u64(not is_rival)
            blend *= f32(is_rival)
            if work.regimes[slot] == training_regime:
                readout.correct(network, work, step, training_regime, symbol)


@kernel
def predict_next(
    network: Network, work: Workspace, text: Text, age: int, training_regime: int
) -> None:
    """Continue a passage that is `age` bytes old by up to a block of text."""
    _predict_slots(network, work, router.route(network, work, text, age), training_regime)


@kernel
def predict_passages(
    network: Network,
    work: Workspace,
    text: Text,
    passages: NDArray[np.int64],
    totals: NDArray[np.float64],
    each: NDArray[np.float32],
    training_regime: int,
) -> None:
    """Predict passages, each from a blank state. A row of `passages` is lead-in, start and stop.

    `totals` gets the bits of each passage after its lead-in. `each`, unless empty, gets the
    probability of every such byte.
    """
    for number in range(len(passages)):
        lead_in, start, stop = passages[number, 0], passages[number, 1], passages[number, 2]
        _start_passage(network, work)
        bits, product = 0.0, 1.0
        for first in range(lead_in, stop, BLOCK):
            last = min(first + BLOCK, stop)
            predict_next(network, work, text[first:last], first - lead_in, training_regime)
            for at in range(max(start, first), last):
                probability = work.probabilities[u64(at - first)]
                if len(each):
                    each[u64(at)] = probability
                product *= probability
                if product < 1e-250:  # One logarithm serves a long run of bytes.
                    bits, product = bits - np.log2(product), 1.0
        totals[number] = bits - np.log2(product)


@part
def _start_passage(network: Network, work: Workspace) -> None:
    work.passage[0] += 1
    for field in range(len(work.history)):
        work.history[field] = 0
    router.start_beliefs(network, work)


@kernel
def predict_every_byte(network: Network, work: Workspace, any_byte: Text, age: int) -> None:
    """Give the probability of each of the 256 bytes as the next one, without moving on."""
    guesses = router.route(network, work, any_byte, age)
    for slot in range(256 * guesses):
        guess = slot % guesses
        role = SUPPOSED if guess == guesses - 1 else RIVAL
        router.fill(
            work, u64(slot), slot // guesses, work.regimes[guess], work.trust[guess], role, age
        )
    _predict_slots(network, work, 256 * guesses, NO_TRAINING)


@kernel
def write_text(
    network: Network,
    work: Workspace,
    history: NDArray[np.uint64],
    text: Text,
    regime: int,
    clock: int,
) -> tuple[int, bool]:
    """Write text until a table is due for review. Return how much, and if so."""
    for first in range(0, len(text), BLOCK):
        count = min(BLOCK, len(text) - first)
        for at in range(count):
            work.symbols[at], work.roles[at], work.regimes[at] = (
                text[u64(first + at)],
                TAKEN,
                regime,
            )
        follow(work, history, count)
        router.observe(network, work, count, regime)
        locate(network, work, count, False)
        if memory.memorise(network, work, count, regime, clock + first):
            return first + count, True
    return len(text), False
