"""Supervised tooling: measuring a graph on labelled data, and training its readout."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError, whole_number
from everlearn.graph import health, plasticity
from everlearn.graph.data import Dataset, as_steps, is_regression
from everlearn.graph.inputs import Coding, Scaling
from everlearn.graph.net import Floats
from everlearn.graph.simulation import Simulation
from everlearn.graph.spec import Readout, Spec

_STEPS_AT_ONCE = 512
_STEPS_REHEARSED = 5000
# Default rates, over the most power that a readout sees. Regression diverges from 2 on.
_RATE_TIMES_POWER = {"softmax": 4.0, "regression": 1.0}
_CHL_RATE = 0.1


@dataclass(frozen=True)
class Score:
    """How a frozen graph did on the steps that have targets."""

    metrics: dict[str, float]
    trouble: str | None
    """A message, if the graph was silent or seizing."""


def kinds_of_learning(spec: Spec) -> list[str]:
    """Which of Cognia's paths can change a graph while its readout is trained."""
    edges, regions, kinds = spec.edges.values(), spec.regions.values(), []
    if spec.readout:
        experimental = spec.readout.kind == "chl"
        kinds.append(f"supervised ({'CHL, experimental' if experimental else spec.readout.kind})")
    rules = {each.rule for each in edges if each.rule in ("hebbian", "temporal", "oja")}
    timed = spec.plasticity.upkeep > 0
    if rules:
        kinds.append(f"synaptic plasticity ({', '.join(sorted(rules))})")
    if timed and (any(each.norm for each in edges) or any(each.homeostasis for each in regions)):
        kinds.append("homeostasis")
    if any((timed and each.grow) or (each.prune and each.rule in rules) for each in edges):
        kinds.append("structural plasticity")
    return kinds


def predict(graph: Simulation, inputs: ArrayLike) -> NDArray[Any]:
    rows, starts, shape = as_steps(graph.spec, inputs)
    given = answers(graph.frozen_copy(), rows, starts)
    return given.reshape(*shape, *given.shape[1:])


def measure(graph: Simulation, data: Dataset) -> Score:
    """Accuracy and the share of classes ever given, or the error and the variance explained."""
    twin, scored = graph.frozen_copy(), data.scored
    if not scored.any():
        raise EverlearnError("the data has no targets")
    twin._net.tally[:] = 0
    given = answers(twin, data.inputs, data.starts, object)[scored]
    wanted = data.targets[scored]
    if is_regression(graph.spec):
        error = float(np.mean((given.astype(float) - wanted) ** 2))
        spread = float(wanted.var(axis=0, dtype=float).mean())
        metrics = {"rmse": error**0.5} | ({"r2": 1 - error / spread} if spread else {})
    else:
        classes = set(wanted)
        coverage = len(classes & set(given)) / len(classes)
        metrics = {"accuracy": float(np.mean(given == wanted)), "class_coverage": coverage}
    return Score(metrics, _trouble(twin, len(data.starts)))


def prepared(graph: Simulation, data: Dataset) -> Coding:
    """The graph's coding with the data's new labels. Scalings are fixed by the first data."""
    coding, outputs = graph._coding, graph.spec.size_of("output")
    targets = data.targets[data.scored]
    if not len(targets):
        raise EverlearnError("the data has no targets")
    scaling = Scaling.fitted if (graph.spec.readout or Readout()).scale else Scaling.identity
    coding = replace(
        coding,
        columns=coding.columns or data.columns,
        inputs=coding.inputs or scaling(data.inputs),
        sequential=not data.starts.all(),
    )
    if is_regression(graph.spec):
        return replace(coding, targets=coding.targets or Scaling.fitted(targets))
    new = sorted(set(targets) - set(coding.labels), key=lambda it: (isinstance(it, str), it))
    if (count := len(coding.labels) + len(new)) > outputs:
        raise EverlearnError(
            f"size mismatch: the graph has {outputs} outputs "
            f"(regions.{graph.spec.with_role('output')[0]}.size), but the data has {count:,} "
            f"classes ({', '.join(f'{label!r:.20}' for label in (coding.labels + new)[:4])}...); "
            'for targets that are quantities, set readout.kind = "regression"'
        )
    return replace(coding, labels=coding.labels + new)


def fit(
    graph: Simulation,
    data: Dataset,
    epochs: int | None = None,
    progress: Callable[[int], object] | None = None,
    *,
    must_be_healthy: bool = True,
) -> None:
    """Train on shuffled sequences, at a rate that falls to zero. Local rules stay on meanwhile."""
    readout = graph.spec.readout or Readout()
    epochs = readout.epochs if epochs is None else whole_number("epochs", epochs, 1)
    with graph._turn:
        if not graph.learning:
            raise EverlearnError("this graph is frozen; set learning to True to train it")
        coding = prepared(graph, data)
        wanted = _wanted(coding, data, graph.spec.size_of("output"))
        rate = _rehearse(graph, coding, data, readout, must_be_healthy)
        graph._coding, chance = coding, np.random.default_rng([graph.spec.seed, graph.ticks])
        teach = _teach_by_contrast if readout.kind == "chl" else _teach
        for epoch in range(epochs):
            order = data.steps_of(chance.permutation(data.sequences))
            for done in range(0, len(order), _STEPS_AT_ONCE):
                steps = order[done : done + _STEPS_AT_ONCE]
                left = epochs - epoch - done / len(order)
                frames = graph._rows(data.inputs[steps])
                teach(graph, frames, data.starts[steps], wanted[steps], rate * left / epochs)
            if progress:
                progress(epoch + 1)


def train(
    graph: Simulation,
    data: Dataset,
    test: Dataset | None,
    epochs: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> dict[str, Score]:
    """Measure on `test`, train on `data`, and measure on both. Silence or a seizure is an error."""
    untrained = copy.copy(graph)
    untrained._coding = prepared(graph, data)
    scores = {"test_before" if test else "train_before": measure(untrained, test or data)}
    fit(graph, data, epochs, progress)
    scores["train_after"] = measure(graph, data)
    if trouble := scores["train_after"].trouble:
        raise EverlearnError(trouble)
    return scores | ({"test_after": measure(graph, test)} if test else {})


def answers(
    twin: Simulation, rows: Floats, starts: NDArray[np.bool_], kind: Any = None
) -> NDArray[Any]:
    """Run a graph through steps, and give its label or its values at each."""
    regression, ticks = is_regression(twin.spec), twin._layout.step_ticks
    pieces = [slice(at, at + _STEPS_AT_ONCE) for at in range(0, len(rows), _STEPS_AT_ONCE)]
    outputs = np.concatenate(
        [twin._step(twin._rows(rows[piece]), ticks, resets=starts[piece]) for piece in pieces]
    )
    if regression:
        return twin._in_target_units(outputs)
    labels = twin.labels or list(range(outputs.shape[1]))
    mixed = len(set(map(type, labels))) > 1
    return np.array(labels, object if mixed else kind)[outputs[:, : len(labels)].argmax(axis=1)]


def _trouble(twin: Simulation, steps: int) -> str | None:
    rates = twin._net.tally / (steps * twin._layout.step_ticks)
    return health.trouble(twin._layout, twin._net, rates > 0, rates, "on this data")


def _wanted(coding: Coding, data: Dataset, outputs: int) -> Floats:
    """What the outputs should be at each step, or NaN."""
    wanted, scored = np.zeros((len(data.starts), outputs), np.float32), data.scored
    if coding.targets:
        wanted[:] = coding.targets.apply(data.targets)
    else:
        places = {label: place for place, label in enumerate(coding.labels)}
        wanted[scored, [places[label] for label in data.targets[scored]]] = 1
    wanted[~scored] = np.nan
    return wanted


def _rehearse(
    graph: Simulation, coding: Coding, data: Dataset, readout: Readout, must_be_healthy: bool
) -> float:
    """Run a copy through a sample of the data, to check its health and to choose the rate."""
    twin = copy.copy(graph)
    twin._coding, twin._net.tally[:] = coding, 0
    steps = data.steps_of(np.random.default_rng(0).permutation(data.sequences))[:_STEPS_REHEARSED]
    frames, ticks = twin._rows(data.inputs[steps]), twin._layout.step_ticks
    wanted = np.zeros((len(steps) * twin._net.head.readout, len(twin._outputs)), np.float32)
    twin._step(frames, ticks, resets=data.starts[steps], wanted=wanted)
    if must_be_healthy and (trouble := _trouble(twin, len(steps))):
        raise EverlearnError(trouble)
    if readout.kind == "chl":
        return readout.rate or _CHL_RATE
    power = float(twin._net.head.power)
    if readout.kind == "regression" and (readout.rate or 0) * power > 2:
        raise EverlearnError(f"readout.rate: must be under {2 / power:.2g}, or training diverges")
    return readout.rate or _RATE_TIMES_POWER[readout.kind] / power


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
