"""Learning from delayed reward: an actor and a critic with eligibility traces.

This is Barto, Sutton and Anderson's scheme (1983), with a softmax actor. Each edge keeps a trace of
what its own two ends did, and all hear one number: how much better things went than the critic
expected.
"""

import math

from everlearn.graph.net import ACTOR, CRITIC, Block, Floats, Net, Record, opened
from everlearn.graph.neurons import draw, row_at
from everlearn.graph.plasticity import moved, rate_of, slots_of, target_of
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import f32, u64

# Places in `Net.episode`
ACTED, EXPECTED, EARNED = range(3)
# Places in `Net.scales`, which goes on with the mean power of each group's sources.
_ACTIONS, _ERROR_POWER, _GROUPS = range(3)

_AVERAGED = 10_000  # actions, which is many episodes
_MOST_DEVIATIONS = 5.0
_TINY = 1e-30


@part
def note_input(net: Net, frame: Floats) -> None:
    """Add one row to the running mean and variance of each input (Welford's method)."""
    senses, width = net.senses, len(frame)
    senses[0] += 1
    for column in range(width):
        mean, variance = 1 + column, 1 + width + column
        gap = frame[column] - senses[mean]
        senses[mean] += gap / senses[0]
        senses[variance] += (gap * (frame[column] - senses[mean]) - senses[variance]) / senses[0]


@kernel
def note_inputs(block: Block, frames: Floats) -> None:
    """`note_input` for each row."""
    for row in range(len(frames)):
        note_input(opened(block), frames[row])


def is_unscaled(net: Net) -> bool:
    """Whether a graph normalizes its inputs, and has yet to note any."""
    return bool(len(net.senses) and not net.senses[0])


@part
def normalized(net: Net, column: int, value: float) -> float:
    """An input, in standard deviations from its mean. It is unchanged until any has been noted."""
    senses = net.senses
    if not senses[0]:
        return value
    variance = senses[u64(1 + len(senses) // 2 + column)]
    score = (value - senses[u64(1 + column)]) / (math.sqrt(variance) if variance > 0 else 1.0)
    return f32(min(max(score, -_MOST_DEVIATIONS), _MOST_DEVIATIONS))


@part
def _averaged(net: Net, place: int, value: float) -> float:
    scales = net.scales
    scales[place] += (value - scales[place]) / min(max(scales[_ACTIONS], 1), _AVERAGED)
    return scales[place]


@part
def _learn(net: Net, expected_now: float) -> None:
    """Move each edge by its trace times the temporal-difference error."""
    episode, weights, traces = net.episode, net.weights, net.eligibility
    if episode[ACTED]:
        error = episode[EARNED] + net.head.discount * expected_now - episode[EXPECTED]
        # The actor hears the error in units of its usual size, so the reward's units cannot matter.
        advantage = error / math.sqrt(_averaged(net, _ERROR_POWER, error * 1.0 * error) + _TINY)
        for index in range(len(net.groups)):
            group = net.groups[index]
            if group.rule not in (ACTOR, CRITIC):
                continue
            step = f32(rate_of(net, group) * (advantage if group.rule == ACTOR else error))
            for neuron in range(net.regions[u64(group.source)].capacity):
                start, end = slots_of(net, group, neuron)
                for slot in range(u64(start), u64(end)):
                    if weights[slot] != 0:
                        weights[slot] = moved(group, weights[slot], step * traces[slot])
    episode[EARNED] = 0


@part
def _mark(net: Net, group: Record, index: int) -> None:
    """Fade a group's traces and add this step, given each target's own factor in `net.spare`."""
    source, now = net.regions[u64(group.source)], row_at(net, 0)
    sent, power = net.activity[row_at(net, group.lag) + source.first :], 0.0
    for neuron in range(source.capacity):
        power += sent[neuron] * sent[neuron]
    # As in normalised least mean squares, so that one rate suits any number of sources.
    share = 1 / max(power, _averaged(net, _GROUPS + index, power), _TINY)
    fading, weights, traces = net.head.discount * net.head.trace, net.weights, net.eligibility
    for neuron in range(source.capacity):
        start, end = slots_of(net, group, neuron)
        pre = f32(sent[neuron] * share)
        for slot in range(start, end):
            target, weight = target_of(net, group, start, slot), weights[u64(slot)]
            trace = fading * traces[u64(slot)] + pre * net.spare[target]
            traces[u64(slot)] = trace if abs(trace) > _TINY else 0
            if weight != 0:
                change = -group.decay * pre * net.activity[u64(now) + target]
                weights[u64(slot)] = moved(group, weight, change)


@part
def explore(net: Net, preferences: Floats) -> int:
    """Learn from the last action, draw the next from a softmax, and leave its traces."""
    head, factors, expected = net.head, net.spare, f32(0)
    for index in range(len(net.groups)):
        if net.groups[index].rule == CRITIC:
            critic = net.regions[u64(net.groups[index].target)].first
            expected, factors[u64(critic)] = net.activity[u64(row_at(net, 0) + critic)], 1
    net.scales[_ACTIONS] += 1
    _learn(net, expected)
    odds, largest, total = factors[head.first_output :], preferences[0], f32(0)
    for output in range(head.outputs):
        largest = max(largest, preferences[output])
    for output in range(head.outputs):
        odds[output] = math.exp(preferences[output] - largest)
        total += odds[output]
    action, left = 0, draw(net) * total
    for output in range(head.outputs):
        action, left = output if left >= 0 else action, left - odds[output]
        odds[output] /= -total
    odds[action] += 1  # An output's factor is whether it was chosen, less its chance of that.
    for index in range(len(net.groups)):
        if net.groups[index].rule in (ACTOR, CRITIC):
            _mark(net, net.groups[index], index)
    net.episode[ACTED], net.episode[EXPECTED] = 1, expected
    return action


@kernel
def end_episode(block: Block) -> None:
    """Learn from the last action, after which no more reward can come."""
    _learn(opened(block), f32(0))
