"""Training a readout by small steps: Cognia's delta rule, and contrastive Hebbian learning."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.graph import plasticity
from everlearn.graph.data import Dataset
from everlearn.graph.net import Floats
from everlearn.graph.simulation import Simulation
from everlearn.graph.spec import Readout

_STEPS_AT_ONCE = 512
_STEPS_REHEARSED = 5000
# Default rates, over the most power that a readout sees. Regression diverges from 2 on.
_RATE_TIMES_POWER = {"softmax": 4.0, "regression": 1.0}
_CHL_RATE = 0.1


def rehearse(twin: Simulation, data: Dataset) -> None:
    """Run through a sample of the data to find the most power that the readout sees."""
    steps = data.steps_of(np.random.default_rng(0).permutation(data.sequences))[:_STEPS_REHEARSED]
    frames, ticks = twin._rows(data.inputs[steps]), twin._layout.step_ticks
    wanted = np.zeros((len(steps) * twin._net.head.readout, len(twin._outputs)), np.float32)
    twin._net.head.power = 0
    twin._step(frames, ticks, resets=data.starts[steps], wanted=wanted)


def first_rate(rehearsed: Simulation, readout: Readout) -> float:
    """The model's own rate if it is stable, or else one that suits the power rehearsed."""
    if readout.kind == "chl":
        return readout.rate or _CHL_RATE
    power = float(rehearsed._net.head.power)
    if readout.kind == "regression" and (readout.rate or 0) * power > 2:
        raise EverlearnError(f"readout.rate: must be under {2 / power:.2g}, or training diverges")
    return readout.rate or _RATE_TIMES_POWER[readout.kind] / power


def descend(
    graph: Simulation,
    data: Dataset,
    wanted: Floats,
    rate: float,
    epochs: int,
    progress: Callable[[int], object] | None,
) -> None:
    """Train on shuffled sequences, at a rate that falls to zero. Local rules stay on meanwhile."""
    rng = np.random.default_rng([graph.spec.seed, graph.ticks])
    teach = _teach_by_contrast if graph.spec.readout_rule == "chl" else _teach
    for epoch in range(epochs):
        order = data.steps_of(rng.permutation(data.sequences))
        for done in range(0, len(order), _STEPS_AT_ONCE):
            steps = order[done : done + _STEPS_AT_ONCE]
            left = epochs - epoch - done / len(order)
            frames = graph._rows(data.inputs[steps])
            teach(graph, frames, data.starts[steps], wanted[steps], rate * left / epochs)
        if progress:
            progress(epoch + 1)


def _teach(
    graph: Simulation, frames: Floats, starts: NDArray[np.bool_], wanted: Floats, rate: float
) -> None:
    graph._step(frames, graph._layout.step_ticks, resets=starts, wanted=wanted, rate=rate)


def _teach_by_contrast(
    graph: Simulation, frames: Floats, starts: NDArray[np.bool_], wanted: Floats, rate: float
) -> None:
    """Settle freely, settle again with the outputs held at the target, and learn the difference."""
    net, ticks = graph._net, graph._layout.step_ticks
    everyone, held = np.arange(graph._layout.width), net.regions["held"]
    for step, target in enumerate(wanted):
        frame = frames[step : step + 1]
        free = graph._step(frame, ticks, everyone, starts[step : step + 1])[0]
        if np.isnan(target[0]):
            continue
        state, now = net.running.copy(), graph._life[0]
        try:
            net.stimulus[graph._outputs], held[-1] = target, True
            clamped = graph._step(frame, ticks, everyone)[0]
        finally:  # The target must not reach the next step of a sequence.
            net.running[:], graph._life[0], held[-1] = state, now, False
        plasticity.contrast(net.block, free, clamped, rate)
