"""Cognia's test of a memory claim: a prefix that tells the class, then a tail that cannot.

Every class gets the very same tails, so a graph with no memory scores chance exactly.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.graph import Graph, training
from everlearn.graph.data import from_arrays
from everlearn.graph.loading import load_spec
from everlearn.graph.spec import Spec
from everlearn.jobs.experiments.results import (
    Chart,
    Estimate,
    Finished,
    HeatMap,
    Row,
    Table,
    View,
    by_name,
    estimate,
)
from everlearn.jobs.experiments.runner import Run, Suite

Runs = dict[str, list[Any]]
"""For the model and for its ablation, what `measure` gave on each seed."""

MODEL, ABLATION = "model", "ablation"
_TRAINING_TAILS, _TEST_TAILS = 100, 50
_LONGER = 4
_HELD_FROM = 0.9
_DEPTHS_SHOWN = 16
_MOST_VALUES = 200_000_000


@dataclass(frozen=True)
class Condition:
    """How test sequences differ from those that the readout was trained on."""

    name: str
    prefix: int
    tail: int
    noise: float
    flashes: float = 0.0
    """The share of the tail's steps that show some class."""


def conditions(spec: Spec) -> list[Condition]:
    """The tests to make, of which the first matches training."""
    prefix, tail, noise = spec.probe.prefix, spec.probe.tail, spec.probe.noise
    return [
        Condition("as trained", prefix, tail, noise),
        Condition("longer tail", prefix, _LONGER * tail, noise),
        Condition("other prefix", prefix // 2 or 2, tail, noise),
        Condition("more noise", prefix, tail, max(4 * noise, 0.2)),
        Condition("distractors", prefix, tail, noise, flashes=0.15),
    ]


def suite(spec: Spec, without: str | None, seeds: range, command: str) -> Suite:
    """The model and its ablation, which lacks the one setting `without`, on the same seeds."""
    if not (without := without or spec.probe.without):
        raise EverlearnError("probe.without: is missing; name the setting that the ablation lacks")
    if spec.readout is None or spec.readout.kind == "regression":
        raise EverlearnError('readout.kind: a probe tells classes apart, so it needs "softmax"')
    classes, inputs = _classes(spec), spec.size_of("input")
    if not 2 <= classes <= min(inputs, spec.size_of("output")):
        raise EverlearnError(
            f"size mismatch: probe.classes is {classes}, and each class needs an input and an "
            f"output of its own; the graph has {inputs} and {spec.size_of('output')}"
        )
    steps = spec.probe.prefix + _LONGER * spec.probe.tail
    if _TRAINING_TAILS * classes * steps * inputs > _MOST_VALUES:
        raise EverlearnError("probe: its sequences would not fit in memory; use fewer classes")
    variants = {MODEL: spec, ABLATION: load_spec(spec, {without: None})}
    runs = [
        Run(name, measure, {"model": variant.as_table()}, seed)
        for name, variant in variants.items()
        for seed in seeds
    ]
    about = f"A test of memory, against the same graph without {without}."
    return Suite("probe", runs, lambda done: _summarise(spec, without, command, done), about)


def sequences(
    spec: Spec, condition: Condition, tails: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Inputs as [tail, class, step, input]. Class c lights input c during the prefix."""
    classes, width, prefix = _classes(spec), spec.size_of("input"), condition.prefix
    steps = rng.normal(0, condition.noise, (tails, classes, prefix + condition.tail, width))
    steps[:, :, :prefix] += np.eye(classes, width)[:, None]
    flashed = np.eye(width)[rng.integers(classes, size=(tails, condition.tail))]
    flashed *= rng.random((tails, condition.tail, 1)) < condition.flashes
    steps[:, :, prefix:] = steps[:, :1, prefix:] + flashed[:, None]
    return steps.astype(np.float32)


def measure(model: dict[str, Any], seed: int) -> dict[str, Any]:
    """Train one graph's readout on every step of the tails, and test it in each condition."""
    graph = Graph(model, seed, {"readout.scale": False})  # The noise must be as reported.
    spec, classes = graph.spec, _classes(graph.spec)
    trained = conditions(spec)[0]
    inputs = sequences(spec, trained, _TRAINING_TAILS, np.random.default_rng([seed, 0]))
    targets = np.full(inputs.shape[:3], np.nan)
    targets[:, :, trained.prefix :] = np.arange(classes)[:, None]
    data = from_arrays(spec, np.concatenate(inputs), np.concatenate(targets))
    training.fit(graph, data, must_be_healthy=False)
    result: dict[str, Any] = {
        "neurons": sum(graph.neurons.values()),
        "edges": graph.edge_count,
        "trouble": training.measure(graph, data).trouble,
    }
    for number, condition in enumerate(conditions(spec), 1):
        inputs = sequences(spec, condition, _TEST_TAILS, np.random.default_rng([seed, number]))
        answers = graph.predict(inputs.reshape(-1, *inputs.shape[2:]))[:, condition.prefix :]
        answers = answers.reshape(_TEST_TAILS, classes, -1)
        right = answers == np.arange(classes)[:, None]
        stays_right = np.logical_and.accumulate(right[..., ::-1], axis=-1).sum(axis=-1)
        confusion = [np.bincount(answers[:, c].ravel(), minlength=classes) for c in range(classes)]
        result[condition.name] = {
            "by_depth": right.mean(axis=(0, 1)),
            "confusion": np.array(confusion) / answers[:, 0].size,
            "transient": float((~right[..., 0] & (2 * stays_right >= condition.tail)).mean()),
        }
    return result


def _classes(spec: Spec) -> int:
    return spec.probe.classes or spec.size_of("output")


def _summarise(spec: Spec, without: str, command: str, finished: list[Finished]) -> Iterator[View]:
    runs = {name: [run.value for run in group] for name, group in by_name(finished).items()}
    tests, names = conditions(spec), [str(number) for number in range(_classes(spec))]
    yield Table("Setup", _setup(spec, without, command, runs))
    yield Table(
        "Accuracy on the tail",
        [_totals(runs, test) for test in tests],
        f"Chance is {1 / len(names):.4f}. Intervals are 95% over seeds. Held means at least 90% "
        "right. A transient error is a wrong first answer that settles within half the tail.",
    )
    yield Table("Accuracy by depth", _depth_table(runs, tests))
    for test in tests[1:]:
        points: list[Row] = [
            {"depth": depth, "graph": name, "accuracy": estimate(column)}
            for name in runs
            for depth, column in enumerate(_collect(runs[name], test).T, 1)
        ]
        yield Chart(
            "lines", f"Accuracy by depth: {test.name}", points, "depth", "accuracy", "graph"
        )
    confusion = _collect(runs[MODEL], tests[0], "confusion").mean(axis=0).tolist()
    rows = [
        {"class": name} | {f"taken for {other}": share for other, share in enumerate(shares)}
        for name, shares in zip(names, confusion, strict=True)
    ]
    yield Table("Confusion, as trained", rows)
    yield HeatMap("Confusion, as trained", confusion, names, names, "answer", "class", "share")
    findings = list(_negative_results(runs, tests)) or ["none"]
    yield Table("Negative results", [{"finding": line} for line in findings])


def _collect(values: list[Any], test: Condition, key: str = "by_depth") -> NDArray[np.float64]:
    """One measurement, with a row for each seed."""
    return np.array([value[test.name][key] for value in values])


def _totals(runs: Runs, test: Condition) -> Row:
    model, ablation = _collect(runs[MODEL], test), _collect(runs[ABLATION], test)
    return {
        "condition": test.name,
        MODEL: estimate(model.mean(axis=1)),
        ABLATION: estimate(ablation.mean(axis=1)),
        "difference": estimate((model - ablation).mean(axis=1)),
        "held to depth": int(np.append(model.mean(axis=0) >= _HELD_FROM, False).argmin()),
        "transient errors": float(_collect(runs[MODEL], test, "transient").mean()),
    }


def _negative_results(runs: Runs, tests: list[Condition]) -> Iterator[str]:
    for name, values in runs.items():
        if troubles := [value["trouble"] for value in values if value["trouble"]]:
            yield f"{name}, on {len(troubles)} of {len(values)} seeds: {troubles[0]}"
    for test in tests:
        model, ablation = _collect(runs[MODEL], test), _collect(runs[ABLATION], test)
        if any(weak := model.mean(axis=0) < _HELD_FROM):
            yield f"{test.name}: under 90% right at depth {_ranges(weak)}"
        if any(useless := [not _above_zero(estimate(gain)) for gain in (model - ablation).T]):
            yield f"{test.name}: not shown to beat the ablation at depth {_ranges(useless)}"


def _setup(spec: Spec, without: str, command: str, runs: Runs) -> list[Row]:
    probe, classes, first = spec.probe, _classes(spec), runs[MODEL][0]
    facts = [
        f"Command: {command}",
        f"Ablation: the same graph without {without}",
        f"Topology: {first['neurons']:,} neurons and {first['edges']:,} edges, on the first seed",
        f"Memory: neural state. Learning: {', '.join(training.kinds_of_learning(spec))}",
        f"Training: {_TRAINING_TAILS * classes:,} sequences of {classes} classes, with a prefix of "
        f"{probe.prefix}, a tail of {probe.tail} and noise {probe.noise}",
        f"Testing: {_TEST_TAILS * classes:,} other sequences for each condition, with learning off",
        f"Seeds: {len(runs[MODEL])}, each with its own wiring and data",
    ]
    return [{"fact": fact} for fact in facts]


def _depth_table(runs: Runs, tests: list[Condition]) -> list[Row]:
    """Both graphs on the longer tail, and the model in the other conditions. Depths thin out."""
    trained, longer, *others = tests
    columns = {name: _collect(values, longer) for name, values in runs.items()}
    columns |= {f"{MODEL}, {test.name}": _collect(runs[MODEL], test) for test in others}
    stride = math.ceil(longer.tail / _DEPTHS_SHOWN)
    depths = {*range(1, min(trained.tail, _DEPTHS_SHOWN) + 1), *range(longer.tail, 0, -stride)}
    rows: list[Row] = []
    for depth in sorted(depths):
        reached = {name: scores for name, scores in columns.items() if depth <= scores.shape[1]}
        rows.append({"depth": depth, **{n: estimate(s[:, depth - 1]) for n, s in reached.items()}})
    return rows


def _above_zero(gain: Estimate) -> bool:
    return gain.margin is not None and gain.mean > gain.margin


def _ranges(flags: Sequence[bool] | NDArray[np.bool_]) -> str:
    """The depths that are flagged, as in "1, 4-9"."""
    edges = np.flatnonzero(np.diff(np.r_[False, flags, False])).reshape(-1, 2)
    return ", ".join(str(end) if end == start + 1 else f"{start + 1}-{end}" for start, end in edges)
