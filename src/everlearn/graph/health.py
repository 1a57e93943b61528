"""Telling when a graph has fallen silent or seized."""

import numpy as np

from everlearn.graph.building import Layout
from everlearn.graph.net import Floats, Net
from everlearn.graph.neurons import RATE_MEMORY

_SEIZED_FROM = 0.9
_RUNAWAY_FROM = 1e4


def diagnose(layout: Layout, net: Net, may_rest: bool = False) -> str | None:
    """What is wrong with a running graph, if anything. With `may_rest`, silence is no fault."""
    ticks, window = int(net.life.ticks), int(net.head.window)
    if ticks < window:
        return None
    fired = (net.recency > 0) | may_rest
    rates = net.rates / (1 - RATE_MEMORY**ticks)
    return trouble(layout, net, fired, rates, f"in the last {window} ticks")


def trouble(layout: Layout, net: Net, fired: Floats, rates: Floats, when: str) -> str | None:
    """Judge the hidden regions, or the output if there is none, by each neuron's mean activity."""
    spec = layout.spec
    names = spec.with_role("hidden") or [
        n for n in spec.with_role("output") if not spec.reads_out(n)
    ]
    alive = dict(zip(layout.names, net.alive, strict=True))
    # A region that can still grow is silent until it has met something to learn.
    if not names or any(alive[name] < spec.regions[name].capacity for name in names):
        return None
    place = ", ".join(names)
    if not any(fired[layout.spans[name]].any() for name in names):
        return (
            f"the graph is silent: no neuron of {place} was active {when}; give it input, lower "
            "its thresholds, raise its weights, or add homeostasis"
        )
    shares = []
    for name in names:
        region, activity = spec.regions[name], rates[layout.spans[name]]
        if activity.max() > _RUNAWAY_FROM:
            return (
                f"the graph is seizing: the activity of {name} grew without bound {when}; lower "
                "its recurrent weights, or bound them with radius or norm"
            )
        saturates = region.kind == "spiking" or region.activation in ("tanh", "sigmoid")
        shares.append(activity * saturates)
    if (share := np.concatenate(shares).mean()) > _SEIZED_FROM:
        return (
            f"the graph is seizing: {place} ran at {min(share, 1):.0%} of full activity {when}; "
            "raise its thresholds, lower its weights, or add inhibition or homeostasis"
        )
    return None
