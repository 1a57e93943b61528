"""The slow changes: homeostasis, and edges and neurons that grow during life."""

import math

from everlearn.graph.net import Net, Record
from everlearn.graph.neurons import draw
from everlearn.graph.plasticity import FAINT, slots_of, target_of
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import f32, i64, u64

LOWEST_THRESHOLD = f32(0.01)
_NEW_EDGE = f32(0.1)  # of the group's largest weight at birth


@part
def steer_thresholds(net: Net) -> None:
    """CNG's homeostasis: make quiet neurons easier to fire, and busy ones harder."""
    thresholds, rates = net.thresholds, net.rates
    for index in range(len(net.regions)):
        region = net.regions[index]
        step = region.homeostasis
        for number in range(net.alive[index] if step else 0):
            neuron = u64(region.first + number)
            threshold = thresholds[neuron]
            if rates[neuron] > region.high:
                # Steps that shrink exponentially past the cap add up to logarithmic growth.
                over = threshold - region.soft_cap
                thresholds[neuron] += step * math.exp(-over) if over > 0 else step
            elif rates[neuron] < region.low and threshold > LOWEST_THRESHOLD:
                thresholds[neuron] = max(threshold - step, LOWEST_THRESHOLD)


@part
def _bound_norms(net: Net, group: Record) -> None:
    """Rescale each neuron's incoming weights in a group to at most the group's norm."""
    weights, squares = net.weights, net.spare
    squares[:] = 0
    for rescaling in range(2):
        for neuron in range(net.regions[u64(group.source)].capacity):
            start, end = slots_of(net, group, neuron)
            for slot in range(start, end):
                target, weight = target_of(net, group, start, slot), weights[u64(slot)]
                if not rescaling:
                    squares[target] += weight * weight
                elif squares[target] > group.norm * group.norm and abs(weight) > FAINT:
                    weights[u64(slot)] = weight * group.norm / math.sqrt(squares[target])


@part
def _grow_edges(net: Net, group: Record) -> None:
    """Give each lately active neuron a chance of an edge to one that was active with it."""
    source, target = net.regions[u64(group.source)], net.regions[u64(group.target)]
    weights, active, count = net.weights, net.active, 0
    for neuron in range(target.capacity):
        if net.recency[u64(target.first + neuron)] > 0:
            active[u64(count)] = neuron
            count += 1
    for neuron in range(source.capacity if count else 0):
        if net.recency[u64(source.first + neuron)] <= 0 or draw(net) >= group.grow:
            continue
        chosen = i64(active[u64(min(i64(draw(net) * count), count - 1))])
        start, end = slots_of(net, group, neuron)
        free, wanted = -1, u64(target.first + chosen)
        for slot in range(start, end):
            leads_there = target_of(net, group, start, slot) == wanted
            if weights[u64(slot)] != 0 and leads_there:
                free = -1
                break
            if weights[u64(slot)] == 0 and (leads_there or not group.dense):
                free = slot
        if free >= 0 and target.first + chosen != source.first + neuron:
            sign = f32(1) if group.signed else net.signs[u64(source.first + neuron)]
            weights[u64(free)] = sign * max(_NEW_EDGE * group.high, FAINT)
            if not group.dense:
                net.targets[u64(free)] = chosen


@part
def keep_up(net: Net) -> None:
    """One round of homeostasis, growth of edges and bounding of norms."""
    steer_thresholds(net)
    for index in range(len(net.groups)):
        group = net.groups[index]
        if group.grow:
            _grow_edges(net, group)
        if group.norm:
            _bound_norms(net, group)
        if group.grow or group.norm:
            net.head.stale = 1


@part
def _is_known(net: Net, index: int) -> bool:
    """Whether a neuron of a region is tuned to what fired lately, though it did not fire itself.

    A late reward may be for an answer that was given before that neuron was grown.
    """
    region, drives = net.regions[u64(index)], net.spare
    drives[: net.alive[u64(index)]] = 0
    for number in range(len(net.groups)):
        group = net.groups[number]
        first = net.regions[u64(group.source)].first
        senses = group.target == index and group.source < index
        for neuron in range(net.alive[u64(group.source)] if senses else 0):
            start, fired = slots_of(net, group, neuron)[0], net.recency[u64(first + neuron)] > 0
            for known in range(net.alive[u64(index)] if fired else 0):
                drives[known] += net.weights[u64(start + known)]
    tuned = False
    for known in range(region.born, net.alive[u64(index)]):
        tuned |= drives[known] > net.thresholds[u64(region.first + known)]
    return tuned


@part
def recruit(net: Net, index: int) -> None:
    """If nothing in a growing region answered to what just happened, add a neuron that does.

    It is wired only to the regions that its own has edges with, which makes regions its zones:
    excited by what fired in earlier regions, and inhibited by what did not.
    """
    region, born, recency = net.regions[u64(index)], net.alive[u64(index)], net.recency
    for neuron in range(born):
        if recency[u64(region.first + neuron)] > 0:
            return
    if _is_known(net, index):
        return
    heard = 0
    for number in range(len(net.groups)):
        group = net.groups[number]
        source = net.regions[u64(group.source)]
        if group.target == index and group.source < index:
            for neuron in range(net.alive[u64(group.source)]):
                fired = recency[u64(source.first + neuron)] > 0
                net.weights[u64(slots_of(net, group, neuron)[0] + born)] = 1 if fired else -1
                heard += fired
        elif group.source == index and group.target > index:
            start = slots_of(net, group, born)[0]
            sign = f32(1) if group.signed else net.signs[u64(region.first + born)]
            for slot in range(start, start + net.alive[u64(group.target)]):
                net.weights[u64(slot)] = sign * (group.low + draw(net) * (group.high - group.low))
    if heard:
        net.thresholds[u64(region.first + born)] = heard - 0.5
        net.alive[u64(index)] += 1
