"""Advancing a graph tick by tick. Every neuron reads earlier ticks and writes the current one.

Numba drops a branch on an argument that is None. So `general` and `extras` are None or True, and
a graph compiles only the code that it needs: see `Layout.small` and `Layout.extras`.
"""

from everlearn.graph.delivery import deliver
from everlearn.graph.modulation import bias, compete, observe, regulate, winning_cutoff
from everlearn.graph.net import LANES, SMALL, F32x32, Net
from everlearn.graph.neurons import hold, magnitude, remembered, row_at, settled, take_note, update
from everlearn.graph.plasticity import associate, slots_of
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import f32, u64
from everlearn.kernels.simd import F32x16, bitmask, load, lowest_bit, splat, store, where

Switch = bool | None


@part
def refresh_square(net: Net) -> None:
    """Gather a small graph's groups into one matrix."""
    square, weights = net.square, net.weights
    for at in range(0, len(square), SMALL):
        store(square, at, splat(F32x32, 0.0))
    for index in range(len(net.groups)):
        group = net.groups[index]
        source, target = net.regions[u64(group.source)], net.regions[u64(group.target)]
        for neuron in range(source.capacity):
            start, end = slots_of(net, group, neuron)
            at = (source.first + neuron) * SMALL + target.first
            # The zeros that pad a row spill harmlessly into the next.
            for done in range(0, end - start, LANES):
                row = load(F32x16, weights, start + done)
                store(square, at + done, load(F32x16, square, at + done) + row)
    net.head.stale = 0


@part
def tick_in_registers(net: Net, ticks: int) -> None:
    """Run a small graph, whose spikes are the bits of one word and whose state is four vectors."""
    if net.head.stale:
        refresh_square(net)
    square, window, one = net.square, net.head.window, splat(F32x32, 1.0)
    inputs = net.regions[u64(net.head.inputs)].first
    stimulus, held = load(F32x32, net.stimulus, 0), splat(F32x32, 0.0)
    for neuron in range(inputs):
        held = held + load(F32x32, square, neuron * SMALL) * net.stimulus[neuron]
    thresholds, leaks = load(F32x32, net.thresholds, 0), load(F32x32, net.lane_leaks, 0)
    potential, spikes = load(F32x32, net.potentials, 0), load(F32x32, net.activity, 0)
    rates, recency = load(F32x32, net.rates, 0), load(F32x32, net.recency, 0)
    tally, shown = load(F32x32, net.tally, 0), magnitude(stimulus)
    word, leaky = bitmask(spikes > 0.0) >> inputs << inputs, bitmask(leaks > 0.0)
    for _ in range(ticks):
        drive = held
        while word:
            drive = drive + load(F32x32, square, lowest_bit(word) * SMALL)
            word &= word - 1
        if leaky:  # Otherwise a tick need not wait for the last one's potentials.
            drive = potential * leaks + drive
            potential = settled(drive, drive > thresholds)
        fired = drive > thresholds
        word, spikes = bitmask(fired), where(fired, one, 0.0)
        rates, recency = remembered(rates, recency, spikes + shown, window)
        tally = tally + (spikes + shown)
    store(net.potentials, 0, potential)
    store(net.activity, 0, spikes + stimulus)
    store(net.rates, 0, rates)
    store(net.recency, 0, recency)
    store(net.tally, 0, tally)
    net.life.ticks += ticks


@part
def _step_region(net: Net, index: int, now: int, settling: bool, extras: Switch) -> None:
    """Deliver to one region and update it. While settling, it hears itself as it is now."""
    region = net.regions[u64(index)]
    for at in range(region.first, region.first + region.capacity, LANES):
        store(net.drive, at, splat(F32x16, 0.0))
    for number in range(len(net.groups)):
        group = net.groups[number]
        if group.target == index and (not group.broadcast or group.source + 1 == net.modes.ignited):
            deliver(
                net, group, now if settling and group.source == index else row_at(net, group.lag)
            )
    cutoff = f32(0)
    if extras is not None:
        bias(net, index)
        cutoff = winning_cutoff(net, index)
    update(net, index, now if settling else row_at(net, 1), now, cutoff)


@part
def _settle(net: Net, index: int, now: int, extras: Switch) -> None:
    """Step the region that has just ignited, with its input held, until it stops changing."""
    region, activity, before = net.regions[u64(index)], net.activity, net.unsettled
    for _ in range(net.head.settle):
        for at in range(region.first, region.first + region.capacity, LANES):
            store(before, at, load(F32x16, activity, now + at))
        _step_region(net, index, now, True, extras)
        changed = 0
        for at in range(region.first, region.first + region.capacity, LANES):
            change = load(F32x16, activity, now + at) - load(F32x16, before, at)
            changed |= bitmask(magnitude(change) > net.head.tolerance)
        if not changed:
            return


@part
def tick(net: Net, extras: Switch) -> None:
    """One tick of any graph. A readout is the last region, so it can read this tick."""
    net.life.ticks += 1
    head, now, before = net.head, row_at(net, 0), row_at(net, 1)
    for index in range(len(net.regions)):
        if index < head.inputs or index + 1 == net.modes.ignited or net.regions[index].held:
            hold(net, index, before, now)
        else:
            _step_region(net, index, now, False, extras)
    take_note(net, now)
    if extras is not None:
        for index in range(len(net.regions)):
            observe(net, index, now)
        if compete(net):
            _settle(net, net.modes.ignited - 1, now, extras)
        if head.plastic and not head.frozen:
            associate(net, now)
        regulate(net)
