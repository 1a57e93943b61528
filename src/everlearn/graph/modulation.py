"""The mechanisms that act on whole regions, before and after their neurons are updated."""

from numba import types

from everlearn.graph.net import LANES, Net
from everlearn.graph.neurons import charge, draw, flushed, magnitude
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import f32, i64, u64
from everlearn.kernels.simd import (
    F32x16,
    I32x16,
    VectorType,
    bitmask,
    convert,
    lane,
    lane_numbers,
    load,
    lowest_bit,
    reinterpret,
    splat,
    store,
    total,
)

_U32x16 = VectorType(types.uint32, LANES)
_MIXERS = (0x7FEB352D, 0x846CA68B)  # Chris Wellons's lowbias32


@part
def bias(net: Net, index: int) -> None:
    """Add a region's noise and polarization to its drive."""
    region, drive = net.regions[u64(index)], net.drive
    first, end = region.first, region.first + region.capacity
    if region.noise:
        salt = i64(draw(net) * f32(2.0**24)) << 8
        for at in range(first, end, LANES):
            bits = (lane_numbers(_U32x16) + (salt + at)) * _MIXERS[0]
            bits = (bits ^ (bits >> 15)) * _MIXERS[1]
            noise = convert(F32x16, reinterpret(I32x16, bits ^ (bits >> 16))) * 2.0**-31
            store(drive, at, load(F32x16, drive, at) + noise * region.noise)
    for dimension in range(region.dimensions):
        pull = net.polarity[u64(dimension * len(net.regions) + index)] * region.polar_gain
        for at in range(first, end, LANES):
            axis = load(F32x16, net.axes, dimension * net.head.width + at)
            store(drive, at, load(F32x16, drive, at) + axis * pull)


@part
def winning_cutoff(net: Net, index: int) -> float:
    """The excess of the best neuron that is not among a region's winners, or 0."""
    region, alive = net.regions[u64(index)], net.alive[u64(index)]
    losers = region.winners
    if not 0 < losers < alive:
        return f32(0)
    best = net.spare  # the largest excesses so far, in falling order
    best[: losers + 1] = 0
    for done in range(0, alive, LANES):
        excess = charge(net, index, region.first + done)[1]
        rivals = bitmask(excess > best[u64(losers)]) & ((1 << min(LANES, alive - done)) - 1)
        while rivals:
            value, place = lane(excess, lowest_bit(rivals)), losers
            rivals &= rivals - 1
            while place and best[u64(place - 1)] < value:
                best[u64(place)] = best[u64(place - 1)]
                place -= 1
            best[u64(place)] = max(value, best[u64(place)]) if place == losers else value
    return best[u64(losers)]


@part
def observe(net: Net, index: int, now: int) -> None:
    """Let a region's activity move its adaptation, its polarization and its level."""
    region, activity = net.regions[u64(index)], net.activity
    first, end = region.first, region.first + region.capacity
    share = f32(1) / f32(max(net.alive[u64(index)], 1))
    if region.adaptation or region.watched:
        level = splat(F32x16, 0.0)
        for at in range(first, end, LANES):
            value = load(F32x16, activity, now + at)
            level = level + magnitude(value)
            kept = load(F32x16, net.raised, at) * region.adaptation_decay
            store(net.raised, at, flushed(kept + value * region.adaptation))
        net.levels[u64(index)] = lane(total(level), 0) * share
    for dimension in range(region.dimensions):
        along = splat(F32x16, 0.0)
        for at in range(first, end, LANES):
            axis = load(F32x16, net.axes, dimension * net.head.width + at)
            along = along + axis * load(F32x16, activity, now + at)
        place = u64(dimension * len(net.regions) + index)
        fresh = lane(total(along), 0) * share * (f32(1) - region.polar_decay)
        net.polarity[place] = net.polarity[place] * region.polar_decay + fresh


@part
def compete(net: Net) -> bool:
    """Tire the region that holds the workspace, or let one take it. Say whether one just did."""
    head, modes, fatigue = net.head, net.modes, net.fatigue
    winner, strongest = 0, head.ignition
    for index in range(len(net.regions)):
        if index + 1 == modes.ignited:
            fatigue[index] += head.fatigue
        else:
            fatigue[index] = max(fatigue[index] - head.recovery, f32(0))
            strength = net.levels[index] * (f32(1) - fatigue[index])
            if net.regions[index].competes and strength > strongest:
                winner, strongest = index + 1, strength
    if modes.ignited and fatigue[u64(modes.ignited - 1)] < 1:
        return False
    modes.ignited = winner
    return winner > 0


@part
def regulate(net: Net) -> None:
    """Apply the controller's rules in order, and let the chemicals decay."""
    for index in range(len(net.switches)):
        switch = net.switches[index]
        if switch.above < net.levels[u64(switch.region)] < switch.below:
            net.modes.regime = switch.regime
    for index in range(len(net.surplus)):
        net.surplus[index] *= net.chemicals[index].decay
