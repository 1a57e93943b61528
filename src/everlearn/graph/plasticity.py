"""Synaptic plasticity: applying the local rules of `core.rules` to a graph's edges."""

import math

from everlearn.graph.delivery import list_active
from everlearn.graph.net import (
    CHL,
    HEBBIAN,
    LANES,
    NOBODY,
    OJA,
    REWARD,
    TEMPORAL,
    Block,
    Floats,
    Net,
    Record,
    opened,
)
from everlearn.graph.neurons import bounded, flushed, row_at
from everlearn.graph.spec import LARGEST
from everlearn.kernels import rules
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import f32, i64, u64
from everlearn.kernels.simd import F32x16, load, store

FAINT = f32(1e-6)
"""An edge that may not be pruned stops at this weight, since zero means no edge."""
_FADED = 1e-3


@part
def slots_of(net: Net, group: Record, source: int) -> tuple[int, int]:
    """Where the row of a group's `source`-th neuron starts and ends."""
    start = i64(net.starts[u64(group.rows + source)])
    if group.dense:
        return start, start + net.regions[u64(group.target)].capacity
    return start, i64(net.starts[u64(group.rows + source + 1)])


@part
def target_of(net: Net, group: Record, start: int, slot: int) -> int:
    """The neuron that a slot of the row at `start` leads to."""
    within = slot - start if group.dense else i64(net.targets[u64(slot)])
    return u64(net.regions[u64(group.target)].first + within)


@part
def moved(group: Record, weight: float, change: float) -> float:
    """A weight after a change. It is capped, and unless signed it cannot pass zero."""
    fresh = min(max(weight + change, -group.max_weight), group.max_weight)
    if fresh * weight > 0 or (group.signed and not group.prune and fresh != 0):
        return fresh
    return f32(0) if group.prune else FAINT if weight > 0 else -FAINT


@part
def rate_of(net: Net, group: Record) -> float:
    """A group's learning rate, scaled by its chemical."""
    if group.chemical == NOBODY:
        return group.rate
    baseline = net.baselines[u64(net.modes.regime * len(net.surplus) + group.chemical)]
    return group.rate * (baseline + net.surplus[u64(group.chemical)])


@part
def associate(net: Net, now: int) -> None:
    """One tick of the Hebbian, temporal and Oja rules."""
    activity, traces, weights = net.activity, net.traces, net.weights
    for index in range(len(net.groups)):
        group = net.groups[index]
        rule, rate, source = group.rule, rate_of(net, group), net.regions[u64(group.source)]
        if not HEBBIAN <= rule <= OJA:
            continue
        sent = now if rule == TEMPORAL else row_at(net, group.lag)
        for neuron in range(source.capacity):
            pre, trace = activity[u64(sent + source.first + neuron)], traces[source.first + neuron]
            if pre == 0 and (rule == HEBBIAN or (rule == TEMPORAL and abs(trace) < _FADED)):
                continue
            start, end = slots_of(net, group, neuron)
            for slot in range(start, end):
                weight, target = weights[u64(slot)], target_of(net, group, start, slot)
                if weight == 0:
                    continue
                post = activity[u64(now) + target]
                # An inhibitory edge that is strengthened gets more negative.
                sign = f32(-1) if weight < 0 and not group.signed else f32(1)
                if rule == HEBBIAN:
                    change = rules.hebbian(pre, post)
                elif rule == TEMPORAL:
                    change = rules.temporal(pre, post, trace, traces[target])
                else:
                    change = rules.oja(pre, post, weight * sign)
                weights[u64(slot)] = moved(group, weight, rate * sign * change)
    for at in range(0, net.head.width, LANES):
        kept = load(F32x16, traces, at) * net.head.trace_decay
        store(traces, at, flushed(kept + load(F32x16, activity, now + at)))


@part
def assign_credit(net: Net, reward: float) -> None:
    """Move the edges of the neurons that fired lately, as the reward says."""
    recency, weights = net.recency, net.weights
    for index in range(len(net.groups)):
        group = net.groups[index]
        rate, source = rate_of(net, group), net.regions[u64(group.source)]
        for neuron in range(source.capacity if group.rule == REWARD else 0):
            if recency[u64(source.first + neuron)] <= 0:
                continue
            start, end = slots_of(net, group, neuron)
            for slot in range(start, end):
                if weights[u64(slot)] != 0:
                    post = f32(recency[target_of(net, group, start, slot)] > 0)
                    change = rate * rules.rewarded(f32(1), post, reward, group.baseline)
                    weights[u64(slot)] = moved(group, weights[u64(slot)], change)


@part
def teach_readout(net: Net, wanted: Floats, rate: float) -> None:
    """rate * pre * (target - softmax(logit)), or the plain error for regression.

    It also notes the most power that the readout has seen, which bounds a stable rate.
    """
    head, errors, weights = net.head, net.spare, net.weights
    logits = net.activity[row_at(net, 0) + head.first_output :]
    largest, total, power = f32(-LARGEST), f32(0), f32(1)
    for output in range(head.outputs):
        largest = max(largest, logits[output])
    for output in range(head.outputs):
        errors[output] = math.exp(logits[output] - largest) if head.softmax else logits[output]
        total += errors[output]
    for output in range(head.outputs):
        errors[output] = rate * (wanted[output] - errors[output] / (total if head.softmax else 1))
        net.thresholds[u64(head.first_output + output)] -= errors[output]
    errors[head.outputs : head.outputs + LANES] = 0
    for index in range(len(net.groups)):
        group = net.groups[index]
        if group.target != len(net.regions) - 1:
            continue
        source = net.regions[u64(group.source)]
        sent = row_at(net, group.lag) + source.first
        for number in range(list_active(net, sent, source.capacity)):
            neuron = i64(net.active[number])
            pre, start = net.activity[u64(sent + neuron)], slots_of(net, group, neuron)[0]
            power += pre * pre
            for at in range(0, head.outputs, LANES):
                change = rules.delta(pre, load(F32x16, errors, at))
                fresh = load(F32x16, weights, start + at) + change
                store(weights, start + at, bounded(fresh, LARGEST))
    head.power = max(head.power, power)


@kernel
def contrast(block: Block, free: Floats, clamped: Floats, rate: float) -> None:
    """CHL: move edges and thresholds by their Hebbian change when clamped, less that when free."""
    net = opened(block)
    weights, rate = net.weights, f32(rate)
    for index in range(len(net.groups)):
        group = net.groups[index]
        source = net.regions[u64(group.source)]
        for neuron in range(source.capacity if group.rule == CHL else 0):
            start, end = slots_of(net, group, neuron)
            for slot in range(start, end):
                pre, post = source.first + neuron, target_of(net, group, start, slot)
                change = rules.hebbian(clamped[pre], clamped[post])
                change -= rules.hebbian(free[pre], free[post])
                if weights[slot] != 0:
                    weights[slot] = moved(group, weights[slot], rate * change)
    for neuron in range(net.head.width):
        net.thresholds[neuron] -= rate * (clamped[neuron] - free[neuron])
