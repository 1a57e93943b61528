"""One generation of life for each graph of a population, and the proof that one is right."""

import numpy as np
from numpy.typing import NDArray

from everlearn.graph.breeding import Numbers, below
from everlearn.graph.engine import refresh_square, tick_in_registers
from everlearn.graph.kernels import trial
from everlearn.graph.net import NOBODY, SMALL, Block, F32x32, Floats, Net, opened
from everlearn.graph.neurons import magnitude
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import bitmask, load, lowest_bit

MOST_STATES = 64
"""A graph with more states than this between trials is not proved."""
DEAD = -1.0
_UNDECIDED = 0.3  # No answer is a step from a wrong one towards the right one.


@part
def is_viable(net: Net) -> bool:
    """Whether every input leads to an output, and every output can be reached from an input."""
    outputs, heard = ((1 << net.head.outputs) - 1) << net.head.first_output, 0
    for source in range(net.regions[u64(net.head.inputs)].first):
        reached, waiting = 0, 1 << source
        while waiting:
            row = load(F32x32, net.square, lowest_bit(waiting) * SMALL)
            fresh = bitmask(magnitude(row) > 0.0) & ~reached
            reached, waiting = reached | fresh, (waiting & (waiting - 1)) | fresh
        if not reached & outputs:
            return False
        heard |= reached
    return heard & outputs == outputs


@part
def _spikes(net: Net) -> int:
    return bitmask(load(F32x32, net.activity, 0) > 0.0)


@part
def _enter(net: Net, spikes: int) -> None:
    for neuron in range(SMALL):
        net.activity[neuron] = (spikes >> neuron) & 1


@kernel
def share_proved(block: Block, questions: Floats, answers: Numbers, states: Numbers) -> float:
    """Ask every question in every state that questions, idle ticks and a reset can lead to.

    Without leak, the state is the word of spikes. If all answers are right, none will ever be
    wrong, so nothing will ever be punished. The graph is left in the state that it was in.
    """
    net = opened(block)
    ticks, trials = net.life.ticks, net.life.trials
    states[0], states[1], net.head.frozen = _spikes(net), 0, 1
    found, done, right, complete = 2, 0, 0, True
    while done < found:
        for row in range(len(answers) + 1):
            _enter(net, states[done])
            if row < len(answers):
                right += trial(block, questions[row], NOBODY, None, None)[0] == answers[row]
            else:
                tick_in_registers(net, 1)
            reached, known = _spikes(net), False
            for index in range(found):
                known |= states[index] == reached
            if not known and found < len(states):
                states[found] = reached
                found += 1
            elif not known:
                complete = False
        done += 1
    _enter(net, states[0])
    net.life.ticks, net.life.trials, net.head.frozen = ticks, trials, 0
    return right / (found * len(answers)) * (1.0 if complete else 0.5)


@kernel
def live(
    population: Block,
    questions: Floats,
    answers: Numbers,
    passes: int,
    bar: float,
    best_reward: float,
    fitness: NDArray[np.float64],
    queue: Numbers,
) -> None:
    """Put each graph through shuffled passes over the questions, learning as it goes.

    Fitness is the share of the reward earned, and 1 only for no mistake. A graph that has fallen
    below `bar` is not asked again.
    """
    for member in range(len(population)):
        block = population[member]
        net, earned, asked, flawless = opened(block), 0.0, 0, True
        fitness[member] = DEAD
        refresh_square(net)
        for _ in range(passes if is_viable(net) else 0):
            for row in range(len(queue)):
                other = below(net, row + 1)
                queue[row] = queue[other]
                queue[other] = row
            for turn in range(len(queue)):
                row = queue[turn]
                answer, reward = trial(block, questions[row], answers[row], None, None)
                earned += (reward + net.head.wrong) / (best_reward + net.head.wrong)
                earned, asked = earned + _UNDECIDED * (answer == NOBODY), asked + 1
                flawless &= reward > 0
            fitness[member] = 1.0 if flawless else min(earned / asked, 0.99)
            if fitness[member] < bar:
                break
