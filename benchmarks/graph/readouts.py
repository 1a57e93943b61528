"""Readouts: forecasting beside reservoirpy, and learning digits one class at a time."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.graph.speed import peer
from everlearn.graph import Graph
from everlearn.jobs.experiments.results import Finished, Row, Table, View, averaged, by_name

Series = tuple[NDArray[np.float64], NDArray[np.float64]]

_TRAINED, _TESTED, _WARMUP, _LAGS = 4000, 2000, 100, 20
_ONE_VALUE = {"regions.input.size": 1, "regions.output.size": 1, "readout.kind": "regression"}


def narma10(steps: int, rng: np.random.Generator) -> Series:
    """Atiya and Parlos's system of order 10. A series that diverges is drawn again."""
    inputs, outputs = rng.uniform(0, 0.5, steps), np.zeros(steps + 1)
    for at in range(9, steps):
        feedback = outputs[at] * (0.3 + 0.05 * outputs[at - 9 : at + 1].sum())
        outputs[at + 1] = feedback + 1.5 * inputs[at - 9] * inputs[at] + 0.1
        if outputs[at + 1] > 2:
            return narma10(steps, rng)
    return inputs, outputs[1:]


def mackey_glass(steps: int, rng: np.random.Generator) -> Series:
    """With a delay of 17, ten steps ahead. Euler's method takes ten strides to a step."""
    values = rng.uniform(1.1, 1.3, 171).tolist()
    for _ in range(10 * (steps + 510)):
        late = values[-171]
        values.append(values[-1] + 0.1 * (0.2 * late / (1 + late**10) - 0.1 * values[-1]))
    sampled = np.array(values[::10])[-steps - 10 :]
    return sampled[:-10], sampled[10:]


SERIES = {"NARMA10": narma10, "Mackey-Glass": mackey_glass}


def forecast(series: str, python: str | None, seed: int) -> dict[str, Row]:
    """Fit on the start of a series, and run on through the rest."""
    inputs, targets = SERIES[series](_TRAINED + _TESTED, np.random.default_rng(seed))
    steps = inputs[:, None]

    def error(predictions: Any) -> float:
        wanted = targets[_TRAINED:]
        return float(np.sqrt(np.mean((np.ravel(predictions) - wanted) ** 2) / wanted.var()))

    rows: dict[str, Row] = {}
    for rule, repeats in (("ridge", 3), ("delta", 1)):
        taken = []
        for _ in range(repeats):
            graph = Graph("reservoir", seed, _ONE_VALUE | {"readout.rule": rule})
            start = time.process_time()
            graph.fit(steps[None, :_TRAINED], targets[None, :_TRAINED])
            taken.append(time.process_time() - start)
        rows[rule] = {"NRMSE": error(graph.feed(steps[_TRAINED:])), "seconds": min(taken)}
    graph, start = Graph("reservoir", seed, _ONE_VALUE), time.process_time()
    graph.learn_online(steps[:_TRAINED], targets[:_TRAINED])
    seconds = time.process_time() - start
    rows["ridge, online"] = {"NRMSE": error(graph.feed(steps[_TRAINED:])), "seconds": seconds}

    tuned = _tuned(steps[:_TRAINED], targets[:_TRAINED], seed)
    tuned.fit(steps[None, :_TRAINED], targets[None, :_TRAINED])
    rows["ridge, tuned"] = {"NRMSE": error(tuned.feed(steps[_TRAINED:]))}

    lagged = np.column_stack([np.ones(len(inputs)), *(np.roll(inputs, n) for n in range(_LAGS))])
    weights = np.linalg.lstsq(lagged[_WARMUP:_TRAINED], targets[_WARMUP:_TRAINED])[0]
    rows[f"linear in the last {_LAGS} inputs"] = {"NRMSE": error(lagged[_TRAINED:] @ weights)}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "series.npz"), inputs=inputs, targets=targets)
        if found := peer(python, "reservoirpy:forecast", path, _TRAINED, _WARMUP, seed):
            for name in ("usual", "tuned"):
                row: Row = {"NRMSE": error(found[name]), "seconds": found["seconds"]}
                rows[f"reservoirpy {found['version']}, {name}"] = row
    return rows


def _tuned(steps: NDArray[np.float64], targets: NDArray[np.float64], seed: int) -> Graph:
    """A new graph with the best of the peer's grid, judged on the last fifth of the data."""
    cut = len(steps) * 4 // 5

    def made(radius: float, leak: float, scale: float) -> Graph:
        settings = {"edges.recurrent.radius": radius, "regions.pool.leak": leak}
        return Graph(
            "reservoir", seed, _ONE_VALUE | settings | {"edges.sense.weight": [-scale, scale]}
        )

    def error(values: tuple[float, float, float]) -> float:
        (graph := made(*values)).fit(steps[None, :cut], targets[None, :cut])
        return float(np.mean((graph.feed(steps[cut:])[:, 0] - targets[cut:]) ** 2))

    return made(*min(itertools.product((0.9, 1.25), (0.7, 0.0), (0.1, 0.3, 1.0)), key=error))


def summarise_forecasts(finished: list[Finished]) -> Iterator[View]:
    """A table for each series."""
    for series, runs in by_name(finished).items():
        rows = []
        for name, first in runs[0].value.items():
            row = {"readout": name} | averaged([{"NRMSE": r.value[name]["NRMSE"]} for r in runs])
            if "seconds" in first:
                row["median seconds to fit"] = median(r.value[name]["seconds"] for r in runs)
            rows.append(row)
        yield Table(series, rows)


def class_by_class(archive: Path, rule: str, seed: int) -> Row:
    """Test accuracy after all classes at once, and after one at a time in an order of the seed."""
    with np.load(archive) as arrays:
        images, labels, tests, wanted = (
            arrays[f"{a}_{b}"] for b in ("train", "test") for a in "xy"
        )
    classes = np.random.default_rng(seed).permutation(np.unique(labels))
    sizes = {"regions.input.size": images[0].size, "regions.output.size": len(classes)}
    settings = sizes | {"readout.rule": rule, "readout.epochs": 2}
    joint, in_turn = (Graph("reservoir", seed, settings) for _ in range(2))
    joint.fit(images, labels)
    for label in classes:
        in_turn.fit(images[labels == label], labels[labels == label])
    first, second = (float(np.mean(it.predict(tests) == wanted)) for it in (joint, in_turn))
    return {"joint": first, "class by class": second, "difference": second - first}
