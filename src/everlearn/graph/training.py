"""Supervised tooling: measuring a graph on labelled data, and training its readout."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError, whole_number
from everlearn.graph import descent, health, readout, widening
from everlearn.graph.data import Dataset, as_steps, is_regression
from everlearn.graph.inputs import Coding, Scaling
from everlearn.graph.net import Floats
from everlearn.graph.simulation import Simulation
from everlearn.graph.spec import Readout, Spec

LONGEST_WARMUP = 100
"""Steps. A pool of spectral radius 0.95 keeps under 1% of its first state after as many."""
_WARMUP_SHARE = 10  # One step in this many, of sequences at least `LONGEST_WARMUP` long.
_STEPS_AT_ONCE = 512  # Their states stay in the processor's cache.

_log = logging.getLogger(__name__)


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
    """A frozen copy's answers, in the shape of the inputs."""
    rows, starts, shape = as_steps(graph.spec, inputs)
    if not graph._coding.inputs and not _reaches_outputs(graph):
        raise EverlearnError("the readout is not trained; call fit or learn_online first")
    if graph._coding.series and len(shape) == 1:
        starts[:] = False
    given = answers(graph.frozen_copy(), rows, starts)
    return given.reshape(*shape, *given.shape[1:])


def _reaches_outputs(graph: Simulation) -> bool:
    """Whether any edge leads to an output, as in a graph that was evolved or wired by hand."""
    _, targets, slots = graph._layout.slots(graph._net)
    return bool(graph._net.weights[slots[np.isin(targets, graph._outputs)]].any())


def measure(graph: Simulation, data: Dataset) -> Score:
    """Accuracy and the share of classes ever given, or the error and the variance explained."""
    twin, scored = graph.frozen_copy(), _warmed(graph._coding, data)
    if not scored.any():
        raise EverlearnError("the data has no targets")
    twin._net.tally[:] = 0
    given = answers(twin, data.inputs, data.resets, object)[scored]
    wanted = data.targets[scored]
    if is_regression(graph.spec):
        error = float(np.mean((given.astype(float) - wanted) ** 2))
        spread = float(wanted.var(axis=0, dtype=float).mean())
        metrics = {"rmse": error**0.5} | ({"r2": 1 - error / spread} if spread else {})
    else:
        classes = set(wanted)
        coverage = len(classes & set(given)) / len(classes)
        metrics = {"accuracy": float(np.mean(given == wanted)), "class_coverage": coverage}
    return Score(metrics, _trouble(twin, twin.ticks - graph.ticks))


def settings_of(graph: Simulation) -> Readout:
    """The model's [readout] table, or the defaults if it has none."""
    return graph.spec.readout or Readout()


def refuse_frozen(graph: Simulation) -> None:
    """Raise an error unless the graph may learn."""
    if not graph.learning:
        raise EverlearnError("this graph is frozen; set learning to True to train it")


def prepare(graph: Simulation, data: Dataset) -> None:
    """Give the graph the data's new labels and names. The first data fixes scalings and warm-up."""
    regression, settings = is_regression(graph.spec), settings_of(graph)
    if not len(targets := data.targets[data.scored]):
        raise EverlearnError("the data has no targets")
    if not regression:
        add_labels(graph, data)
    coding = graph._coding
    if not coding.inputs or coding.extremes is not None:
        solved = graph.spec.readout_rule == "ridge"
        shortest = int(data.lengths.min())
        usual = min(shortest // _WARMUP_SHARE, LONGEST_WARMUP) if shortest >= LONGEST_WARMUP else 0
        partial = solved and not regression and len(coding.labels) < max(2, len(graph._outputs))
        coding = replace(
            coding,
            inputs=Scaling.fitted(data.inputs, partial=partial)
            if settings.scale
            else Scaling.identity(data.inputs),
            targets=Scaling.fitted(targets) if regression else None,
            warmup=(usual if solved else 0) if settings.warmup is None else settings.warmup,
            extremes=None,
        )
    sequential = data.continues or not data.starts.all()
    graph._coding = replace(
        coding,
        columns=coding.columns or data.columns,
        sequential=sequential,
        series=sequential and data.sequences == 1,
    )
    graph._answers = replace(graph._answers, names=data.target_columns or graph._answers.names)


def add_labels(graph: Simulation, data: Dataset) -> None:
    """Give each new label a spare output. A ridge readout that has been trained grows more."""
    coding, outputs = graph._coding, len(graph._outputs)
    new = set(data.targets[data.scored]) - set(coding.labels)
    labels = coding.labels + sorted(new, key=lambda it: (isinstance(it, str), it))
    if len(labels) > outputs and graph._solved:
        widening.widen(graph, graph._solved, len(labels))
    elif len(labels) > outputs:
        raise EverlearnError(
            f"size mismatch: the graph has {outputs} outputs "
            f"(regions.{graph.spec.with_role('output')[0]}.size), but the data has {len(labels):,} "
            f"classes ({', '.join(f'{label!r:.20}' for label in labels[:4])}...); "
            'for targets that are quantities, set readout.kind = "regression"'
        )
    graph._coding = replace(coding, labels=labels)


def fit(
    graph: Simulation,
    data: Dataset,
    epochs: int | None = None,
    progress: Callable[[int], object] | None = None,
    *,
    must_be_healthy: bool = True,
) -> None:
    """Train the readout by the model's rule. Data that is refused leaves the graph as it was."""
    settings, solved = settings_of(graph), graph.spec.readout_rule == "ridge"
    passes = settings.epochs if epochs is None else whole_number("epochs", epochs, 1)
    if not solved or _has_local_rules(graph):
        data = replace(data, continues=False)  # It takes several passes, each from rest.
    with graph._turn:
        refuse_frozen(graph)
        twin = copy.copy(graph)
        prepare(twin, data)
        twin._net.tally[:] = 0
        wanted = wanted_outputs(twin._coding, data, len(twin._outputs))
        wanted[~_warmed(twin._coding, data)] = np.nan
        if np.isnan(wanted[:, 0]).all():
            raise EverlearnError("every target is within the warm-up; lower readout.warmup")
        if solved:
            if epochs is not None:
                _log.info("A ridge readout is solved in one pass, so it needs no epochs")
            _solve(twin, data, wanted)
        else:
            descent.rehearse(twin, data)
        if must_be_healthy and (trouble := _trouble(twin, twin.ticks - graph.ticks)):
            raise EverlearnError(trouble)
        graph._coding, graph._answers = twin._coding, twin._answers
        if solved:
            graph._hold(twin._layout, twin._net)
            graph._solved = twin._solved
        else:
            rate = descent.first_rate(twin, settings)
            descent.descend(graph, data, wanted, rate, passes, progress)


def _has_local_rules(graph: Simulation) -> bool:
    return len(kinds_of_learning(graph.spec)) > 1


def _solve(graph: Simulation, data: Dataset, wanted: Floats) -> None:
    """Add the data's states and targets to the readout's sums, and solve them."""
    layout, net = graph._layout, graph._net
    if _has_local_rules(graph):
        # Local rules get a pass of their own, so that the sums are of the graph that they leave.
        answers(graph, data.inputs, data.starts)
    sums, places = readout.sums_to_extend(graph._solved, layout), readout.taps(layout, net)[0]
    graph.learning, resets = False, data.resets
    for piece in pieces(len(wanted)):
        frames, taught = graph._rows(data.inputs[piece]), ~np.isnan(wanted[piece, 0])
        states = graph._step(frames, layout.step_ticks, places, resets[piece])
        if taught.all():
            sums.add(states, wanted[piece])
        elif taught.any():
            sums.add(states[taught], wanted[piece][taught])
    graph.learning = True
    graph._solved = readout.Solved(sums, sums.solve(settings_of(graph).penalty))
    readout.install(graph._solved.solution, layout, net)


def _warmed(coding: Coding, data: Dataset) -> NDArray[np.bool_]:
    """The steps that have targets and are past the warm-up, which takes at most half a sequence."""
    if data.continues:
        return data.scored
    lengths = data.lengths
    ready = np.flatnonzero(data.starts) + np.minimum(coding.warmup, lengths // 2)
    return data.scored & (np.arange(len(data.starts)) >= np.repeat(ready, lengths))


def train(
    graph: Simulation,
    data: Dataset,
    test: Dataset | None,
    epochs: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> dict[str, Score]:
    """Measure on `test`, train on `data`, and measure on both. Silence or a seizure is an error."""
    untrained = copy.copy(graph)
    prepare(untrained, data)
    scores = {"test_before" if test else "train_before": measure(untrained, test or data)}
    fit(graph, data, epochs, progress)
    trained = copy.copy(graph)
    if data.continues:  # The same steps are answered again, so from the same state.
        trained._net.running[:], trained._life[0] = untrained._net.running, untrained.ticks
    scores["train_after"] = measure(trained, data)
    if trouble := scores["train_after"].trouble:
        raise EverlearnError(trouble)
    return scores | ({"test_after": measure(trained, test)} if test else {})


def answers(
    twin: Simulation, rows: Floats, starts: NDArray[np.bool_], kind: Any = None
) -> NDArray[Any]:
    """Run a graph through steps, and give its label or its values at each."""
    ticks = twin._layout.step_ticks
    outputs = [
        twin._step(twin._rows(rows[at]), ticks, resets=starts[at]) for at in pieces(len(rows))
    ]
    return decoded(twin, np.concatenate(outputs), kind)


def decoded(graph: Simulation, outputs: Floats, kind: Any = None) -> NDArray[Any]:
    """The label or the values that each row of output activity stands for."""
    if is_regression(graph.spec):
        return graph._in_target_units(outputs)
    labels = graph.labels or list(range(outputs.shape[1]))
    mixed = len(set(map(type, labels))) > 1
    return np.array(labels, object if mixed else kind)[outputs[:, : len(labels)].argmax(axis=1)]


def pieces(steps: int) -> list[slice]:
    """Stretches that are short enough to run at once."""
    return [slice(at, at + _STEPS_AT_ONCE) for at in range(0, steps, _STEPS_AT_ONCE)]


def _trouble(twin: Simulation, ticks: int) -> str | None:
    rates = twin._net.tally / ticks
    return health.trouble(twin._layout, twin._net, rates > 0, rates, "on this data")


def wanted_outputs(coding: Coding, data: Dataset, outputs: int) -> Floats:
    """What the outputs should be at each step, or NaN."""
    wanted, scored = np.zeros((len(data.starts), outputs), np.float32), data.scored
    if coding.targets:
        wanted[:] = coding.targets.apply(data.targets)
    else:
        places = {label: place for place, label in enumerate(coding.labels)}
        wanted[scored, [places[label] for label in data.targets[scored]]] = 1
    wanted[~scored] = np.nan
    return wanted
