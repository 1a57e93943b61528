"""What Python asks of a graph: run through some input, take a trial, act, or take a reward."""

import math

import numpy as np
from numpy.typing import NDArray

from everlearn.graph.acting import EARNED, explore, normalized, note_input
from everlearn.graph.engine import Switch, tick, tick_in_registers
from everlearn.graph.net import NOBODY, SPIKING, Block, Floats, Net, opened
from everlearn.graph.neurons import row_at
from everlearn.graph.plasticity import assign_credit, teach_readout
from everlearn.graph.upkeep import keep_up, recruit
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import f32, u64

LARGEST_INPUT = 1e18


@part
def _show(net: Net, frames: Floats, frame: int) -> None:
    """Hold the input neurons at one row of `frames`, or silent if there is no such row."""
    column = 0
    for index in range(net.head.inputs):
        region = net.regions[index]
        for neuron in range(region.first, region.first + region.capacity):
            value = frames[frame, column] if frame < len(frames) else f32(0)
            if region.normalize and frame < len(frames):
                value = normalized(net, column, value)
            net.stimulus[u64(neuron)] = value
            column += 1


@part
def _advance(net: Net, ticks: int, general: Switch, extras: Switch) -> None:
    interval = 0 if net.head.frozen else net.head.upkeep
    while ticks:
        due = interval - net.life.ticks % interval if interval else ticks + 1
        stretch = min(ticks, due)
        if general is not None:
            for _ in range(stretch):
                tick(net, extras)
        else:
            tick_in_registers(net, stretch)
        if stretch == due:
            keep_up(net)
        ticks -= stretch


@kernel
def run(
    block: Block,
    frames: Floats,
    ticks: int,
    resets: NDArray[np.bool_],
    lead: int,
    wanted: Floats,
    rate: float,
    shown: NDArray[np.int64],
    record: Floats,
    general: Switch,
    extras: Switch,
) -> None:
    """Hold each frame for `ticks` ticks, and then record the activity of the `shown` neurons.

    `resets` and `wanted` are empty, or have a row for each frame: whether to reset before it, and
    what to teach the readout after it, if that is not NaN. A frame that follows a reset is held
    for `lead` ticks more. Taking `width` from a neuron's number shows it a tick earlier.
    """
    net = opened(block)
    for frame in range(len(frames)):
        held = ticks
        if len(resets) and resets[frame]:
            net.running[:], held = 0, ticks + lead
        _show(net, frames, frame)
        _advance(net, held, general, extras)
        now, activity = row_at(net, 0), net.activity
        for column in range(len(shown)):
            place = now + shown[column]
            record[frame, column] = activity[u64(place + len(activity) if place < 0 else place)]
        if general is not None:  # noqa: SIM102 (Numba only drops a test that stands alone.)
            if len(wanted) and not math.isnan(wanted[frame, 0]):
                teach_readout(net, wanted[frame], f32(rate))


@part
def _reinforce(net: Net, reward: float) -> None:
    """Broadcast a reward. By default only punishment changes the graph, so what is right stays."""
    head = net.head
    for index in range(len(net.surplus)):
        chemical = net.chemicals[index]
        net.surplus[index] += abs(reward) * (chemical.reward if reward > 0 else chemical.punishment)
    if head.acts:
        net.episode[EARNED] += reward
    if head.frozen or not (reward < 0 or head.always):
        return
    assign_credit(net, reward)
    head.stale = 1
    if not head.upkeep:
        keep_up(net)
    for index in range(len(net.regions) if reward < 0 else 0):
        if net.alive[index] < net.regions[index].capacity:
            recruit(net, index)


@kernel
def reinforce(block: Block, reward: float) -> bool:
    """Broadcast a reward, and say whether any neuron or action was there to take the credit."""
    net, credited = opened(block), False
    _reinforce(net, f32(reward))
    for neuron in range(net.head.width):
        credited |= net.recency[neuron] > 0
    return credited


@kernel
def act(
    block: Block, frames: Floats, ticks: int, votes: Floats, general: Switch, extras: Switch
) -> int:
    """Hold the first frame, and choose an output. Return NOBODY if the frame is not finite.

    `votes` gets how often each output fired, or for rate neurons, its last activity.
    """
    net = opened(block)
    head, best = net.head, 0
    for column in range(frames.shape[1]):
        if not abs(frames[0, column]) < LARGEST_INPUT:
            return NOBODY
    learning = head.acts and not head.frozen
    if learning and len(net.senses):
        note_input(net, frames[0])
    _show(net, frames, 0)
    net.tally[:] = 0
    _advance(net, ticks, general, extras)
    spiking, now = net.regions[len(net.regions) - 1].kind == SPIKING, row_at(net, 0)
    for output in range(head.outputs):
        neuron = u64(head.first_output + output)
        votes[output] = net.tally[neuron] if spiking else net.activity[u64(now) + neuron]
        best = output if votes[output] > votes[best] else best
    return explore(net, votes) if learning else best


@kernel
def act_each(
    blocks: Block,
    playing: NDArray[np.bool_],
    frames: Floats,
    ticks: int,
    votes: Floats,
    general: Switch,
    extras: Switch,
) -> bool:
    """Show its own frame to each graph that is still playing. Say whether all were finite."""
    finite = True
    for at in range(len(blocks)):
        if playing[at]:
            choice = act(blocks[at], frames[at : at + 1], ticks, votes[at], general, extras)
            finite &= choice != NOBODY
    return finite


@part
def _vote(net: Net) -> int:
    """The output that has been most active since the tally was cleared. A tie is no answer."""
    answer, most = NOBODY, f32(0)
    for output in range(net.head.outputs):
        votes = net.tally[u64(net.head.first_output + output)]
        if votes >= most:
            answer, most = output if votes > most else NOBODY, votes
    return answer


@part
def _judge(net: Net, early: int, answer: int, expected: int) -> float:
    """The reward for an answer: more if it is a rare one, and more if it corrects an early one."""
    head, due = net.head, net.answers_due
    due[u64(expected)] += 1
    if answer != expected:
        return -head.wrong
    commonest = 0
    for output in range(len(due)):
        commonest = max(commonest, due[output])
    rarity = f32(commonest) / f32(due[u64(expected)]) if head.balanced else f32(1)
    return head.right * rarity + (head.correction if early not in (NOBODY, expected) else f32(0))


@kernel
def trial(
    block: Block, frames: Floats, expected: int, general: Switch, extras: Switch
) -> tuple[int, float]:
    """Show each frame, fall silent, and listen. Return the answer and the reward that it earned."""
    net = opened(block)
    head, early, last = net.head, NOBODY, len(frames) + 1
    for phase in range(last + 1):
        ticks = head.on if phase < len(frames) else head.off - head.listen
        if phase == last:
            early, ticks = _vote(net), head.listen
        if phase in (0, last):
            net.tally[:] = 0
        if ticks:
            _show(net, frames, phase)
            _advance(net, ticks, general, extras)
    net.life.trials += 1
    answer, reward = _vote(net), f32(0)
    if expected != NOBODY:
        reward = _judge(net, early, answer, expected)
        _reinforce(net, reward)
    return answer, reward
