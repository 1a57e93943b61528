"""The runs of `python -m benchmarks classes`, and their tables."""

import logging
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import PEERS
from benchmarks.classes import protocols
from everlearn.bench import labelled as data
from everlearn.core.errors import EverlearnError, pip_command
from everlearn.jobs.experiments.results import Cell, Chart, Finished, Table, View, averaged, by_name
from everlearn.jobs.experiments.runner import Run, Suite

_SEPARATOR = " / "
_ACCURACY, _SMALL, _SPEED = "Accuracy", f"Labels of {protocols.SMALL_LABEL} examples", "Speed"
_CONFIDENCE = "Confidence"
_ONLINE_PEERS = {"bayes": "naive Bayes", "sgd": "SGD"}
_SVM = "TF-IDF and SVM"

# Quick settings, and the most accurate of seven tried on a validation split of Banking77.
_FASTTEXT_COMMON = {"lr": 1.0, "wordNgrams": 2, "bucket": 200_000, "dim": 50}
_FASTTEXT: dict[str, dict[str, Any]] = {
    "fastText, quick": {"epoch": 10},
    "fastText, best": {"epoch": 50, "minn": 4, "maxn": 4, "loss": "ova"},
}


def build(
    folder: Path,
    names: Sequence[str],
    parts: Sequence[str],
    encoder: str | None,
    step: int | None,
    validation: bool,
    seeds: range,
) -> Suite:
    found = data.find(folder)
    runs: list[Run] = []
    for name in names or found:
        if name not in found:
            raise EverlearnError(f"{folder} has no data set {name!r}; it has {', '.join(found)}")
        path = found[name]
        texts = data.holds_texts(path)
        common = {"path": path, "validation": validation}
        ours = f"everlearn with {encoder}" if encoder and texts else "everlearn"
        learner = common | {"encoder": encoder if texts else None}
        if "accuracy" in parts:
            titles = {"everlearn": ours} | (_ONLINE_PEERS if texts else {"sgd": "SGD"})
            runs += _accuracy_runs(name, titles, learner, step or (1 if texts else 2), seeds)
        if "small" in parts:
            runs += [
                Run(
                    _name(_SMALL, name, title),
                    protocols.small_labels,
                    learner | {"model": model},
                    seed,
                )
                for model, title in ({"everlearn": ours} | ({"svm": _SVM} if texts else {})).items()
                for seed in seeds
            ]
        if "speed" in parts and texts:
            runs += _speed_runs(name, common, seeds)
    return Suite("classes", runs, summarise, timed="speed" in parts)


def summarise(finished: list[Finished]) -> Iterator[View]:
    tables: dict[str, list[dict[str, Cell]]] = {}
    curves: dict[str, list[dict[str, Cell]]] = {}
    for name, runs in by_name(finished).items():
        title, data_set, model = name.split(_SEPARATOR, 2)
        heading: dict[str, Cell] = {"data": data_set, "model": model}
        figures = averaged([run.value for run in runs])
        if title == _ACCURACY:
            accuracy = {column: figures.pop(column) for column in ("class by class", "joint")}
            if figures:
                tables.setdefault(_CONFIDENCE, []).append(heading | figures)
            figures = accuracy
            stages = zip(*(run.value["curve"] for run in runs if "curve" in run.value), strict=True)
            curves.setdefault(data_set, []).extend(heading | averaged(stage) for stage in stages)
        tables.setdefault(title, []).append(heading | figures)
    for title in filter(tables.get, (_ACCURACY, _CONFIDENCE, _SMALL, _SPEED)):
        yield Table(title, tables[title])
    for data_set, rows in curves.items():
        title = f"{data_set}: accuracy on the labels seen so far"
        yield Chart("lines", title, rows, "labels", "accuracy", "model")


def _name(*parts: str) -> str:
    return _SEPARATOR.join(parts)


def _accuracy_runs(
    name: str, titles: dict[str, str], learner: dict[str, Any], step: int, seeds: range
) -> Iterator[Run]:
    for model, title in titles.items():
        run, settings = _name(_ACCURACY, name, title), learner | {"model": model}
        yield Run(run, protocols.joint, settings)
        for seed in seeds:
            yield Run(run, protocols.incremental, settings | {"step": step}, seed)


def _speed_runs(name: str, common: dict[str, Any], seeds: range) -> Iterator[Run]:
    models: dict[str, tuple[str, dict[str, Any]]] = {
        "everlearn": ("everlearn", {}),
        _SVM: ("svm", {}),
    }
    if find_spec("fasttext"):
        models |= {title: ("fasttext", _FASTTEXT_COMMON | own) for title, own in _FASTTEXT.items()}
    else:
        logging.getLogger(__name__).warning("Skipped fastText: %s", pip_command(PEERS))
    for title, (model, settings) in models.items():
        given = common | {"model": model, "settings": settings}
        for seed in seeds:
            yield Run(_name(_SPEED, name, title), protocols.speed, given, seed)
