"""What a vector of neurons does in one tick."""

from everlearn.graph.net import INPUT, LANES, RELU, SIGMOID, SPIKING, TANH, Net
from everlearn.graph.spec import LARGEST
from everlearn.kernels.hashing import scramble
from everlearn.kernels.jit import part
from everlearn.kernels.scalars import f32, i64, u64
from everlearn.kernels.simd import (
    F32x16,
    I32x16,
    Vector,
    lane_numbers,
    load,
    maximum,
    minimum,
    store,
    where,
)

RATE_MEMORY = 0.99
"""A firing rate is an average over about 100 ticks."""
_ACTIVE_FROM = 0.01
# Decaying values stop above the denormal range, where some processors are 100 times slower.
_FLOOR = 1e-18


@part
def draw(net: Net) -> float:
    """The graph's next random number, from 0 up to 1."""
    life = net.life
    life.rng_state += 1
    return f32(i64(scramble(scramble(u64(life.rng_state))) >> u64(40))) * f32(2.0**-24)


@part
def row_at(net: Net, lag: int) -> int:
    """Where the activity of `lag` ticks ago starts."""
    return ((net.life.ticks - lag) & (net.head.depth - 1)) * net.head.width


@part
def flushed(values: Vector) -> Vector:
    """Values too small to matter become zero, before they can turn denormal."""
    return values + _FLOOR - _FLOOR


@part
def magnitude(values: Vector) -> Vector:
    """Each lane without its sign."""
    return maximum(values, values * -1.0)


@part
def bounded(values: Vector, bound: float) -> Vector:
    """Each lane, kept within `bound` of zero."""
    return minimum(maximum(values, -bound), bound)


@part
def settled(potential: Vector, fired: Vector) -> Vector:
    """What spiking neurons keep of their potential: nothing if they fired."""
    return where(fired, potential - potential, flushed(bounded(potential, LARGEST)))


@part
def remembered(rates: Vector, recency: Vector, level: Vector, window: float) -> Vector:
    """Firing rates and credit, one tick later."""
    rates = rates * RATE_MEMORY + (level * (1 - RATE_MEMORY) + _FLOOR)
    return rates, where(level < _ACTIVE_FROM, recency - 1.0, window)


@part
def _tanh(values: Vector) -> Vector:
    """Lambert's continued fraction, good to 0.0001."""
    x = bounded(values, 4.97)
    square = x * x
    above = ((square + 378.0) * square + 17325.0) * square + 135135.0
    return x * above / (((square * 28.0 + 3150.0) * square + 62370.0) * square + 135135.0)


@part
def _activation(kind: int, excess: Vector) -> Vector:
    if kind == TANH:
        return _tanh(excess)
    if kind == SIGMOID:
        return _tanh(excess * 0.5) * 0.5 + 0.5
    return bounded(maximum(excess, 0.0) if kind == RELU else excess, LARGEST)


@part
def charge(net: Net, index: int, at: int) -> Vector:
    """The potential of 16 neurons of a region, and how far it is above their thresholds."""
    setting = net.modes.regime * len(net.regions) + index
    kept = load(F32x16, net.potentials, at) * net.leaks[u64(setting)]
    potential = kept + load(F32x16, net.drive, at) * net.gains[u64(setting)]
    return potential, potential - load(F32x16, net.thresholds, at) - load(F32x16, net.raised, at)


@part
def update(net: Net, index: int, before: int, now: int, cutoff: float) -> None:
    """Work out a region's activity from its drive. Only an excess over `cutoff` counts."""
    region, activity = net.regions[u64(index)], net.activity
    kind, end = region.kind, region.first + net.alive[u64(index)]
    leak = net.leaks[u64(net.modes.regime * len(net.regions) + index)]
    for at in range(region.first, end, LANES):
        potential, excess = charge(net, index, at)
        if kind == SPIKING:
            fired = excess > cutoff
            store(net.potentials, at, settled(potential, fired))
            fresh = where(fired, excess - excess + 1.0, 0.0)
        else:
            kept = load(F32x16, activity, before + at) * leak
            fresh = flushed(kept + _activation(kind, excess - cutoff) * (f32(1) - leak))
        store(activity, now + at, where(lane_numbers(I32x16) < end - at, fresh, 0.0))


@part
def hold(net: Net, index: int, before: int, now: int) -> None:
    """Give a region the activity that it is held at: the stimulus, or its own of the last tick."""
    region = net.regions[u64(index)]
    for at in range(region.first, region.first + region.capacity, LANES):
        if region.kind == INPUT or region.held:
            store(net.activity, now + at, load(F32x16, net.stimulus, at))
        else:
            store(net.activity, now + at, load(F32x16, net.activity, before + at))


@part
def take_note(net: Net, now: int) -> None:
    """Add this tick to each neuron's firing rate, credit and tally."""
    activity, rates, recency, tally = net.activity, net.rates, net.recency, net.tally
    window = net.head.window
    for at in range(0, net.head.width, LANES):
        level = magnitude(load(F32x16, activity, now + at))
        rate, credit = remembered(load(F32x16, rates, at), load(F32x16, recency, at), level, window)
        store(rates, at, rate)
        store(recency, at, credit)
        store(tally, at, load(F32x16, tally, at) + level)
