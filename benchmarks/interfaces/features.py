"""The features that work in bulk, each as one job given to Python and to its commands."""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import orjson
import pyarrow
from pyarrow import parquet

from benchmarks import samples
from everlearn import SDM, Classifier, LogModel, StreamModel, WordModel
from everlearn.graph import Graph, training
from everlearn.graph.data import from_arrays
from everlearn.sdm import HammingIndex
from everlearn.sdm.packed import random_rows

OUTPUT = "output"
"""The file that a command makes. It is removed before each run."""

_LANGUAGES, _LINE_BYTES, _LEARNED_LINES = 4, 80, 80_000
_LABELS, _LEARNED_PHRASES = 100, 10_000
_BITS, _CODES, _PATTERNS = 1024, 100_000, 480

TextModel = WordModel | StreamModel


@dataclass(frozen=True)
class Job:
    kernel: Callable[[], object]
    """The library's bulk call, on input that is already in memory. A model it returns is saved."""
    commands: dict[str, list[object]] = field(default_factory=dict)
    """The arguments of each command that does the same with files."""


@dataclass(frozen=True)
class Feature:
    prepare: Callable[[Path, int], Job]
    """Given an empty folder and how many units of input to make."""
    usual: int
    unit: str


def features() -> dict[str, Feature]:
    return {
        "learn words": Feature(partial(_learn, WordModel), 100_000, "lines"),
        "score word pages": Feature(partial(_score, WordModel, 40), 2500, "pages"),
        "score word lines": Feature(partial(_score, WordModel, 1), 100_000, "lines"),
        "learn bytes": Feature(partial(_learn, StreamModel), 20_000, "lines"),
        "score byte lines": Feature(partial(_score, StreamModel, 1), 20_000, "lines"),
        "watch": Feature(_watch, 20_000, "lines"),
        "classify learn": Feature(_learn_labels, 10_000, "texts"),
        "classify predict": Feature(_predict_labels, 20_000, "texts"),
        "search": Feature(_search, 200, "queries"),
        "SDM write": Feature(partial(_use_memory, "write"), 1000, "patterns"),
        "SDM read": Feature(partial(_use_memory, "read"), 1000, "cues"),
        "graph train": Feature(_train_graph, 15_000, "steps"),
        "graph predict": Feature(_run_graph, 30_000, "steps"),
    }


def _learn(kind: type[TextModel], folder: Path, count: int) -> Job:
    path = _write_lines(folder / "in.txt", _lines(count))
    text = path.read_bytes()

    def learn() -> TextModel:
        (model := kind()).learn(text)
        return model

    return Job(learn, {"": ["learn", folder / OUTPUT, path, "--preset", kind().preset]})


def _score(kind: type[TextModel], lines_each: int, folder: Path, count: int) -> Job:
    model, lines = _text_model(kind), _lines(count * lines_each, unseen=True)
    texts = [b" ".join(lines[at : at + lines_each]) for at in range(0, len(lines), lines_each)]
    model.save(saved := folder / "model")
    plain, rows = _write_lines(folder / "in.txt", texts), list(enumerate(map(bytes.decode, texts)))
    records = [{"id": id, "text": text} for id, text in rows]
    (array := folder / "in.json").write_bytes(orjson.dumps(records, option=orjson.OPT_INDENT_2))
    jsonl = _write_lines(folder / "in.jsonl", map(orjson.dumps, records))
    parquet.write_table(pyarrow.Table.from_pylist(records), columns := folder / "in.parquet")
    median = np.median(model.score_many(texts[:: 1 + count // 1000]))
    cut = f"--max={median}", "-o", folder / OUTPUT
    commands: dict[str, list[object]] = {
        "score": ["score", saved, plain, "--by=line"],
        "score --json": ["score", saved, plain, "--by=line", "--json"],
        "filter, JSON Lines": ["filter", saved, jsonl, *cut],
        "filter, JSON array": ["filter", saved, array, *cut],
        "filter, CSV": ["filter", saved, _write_table(folder / "in.csv", "id text", rows), *cut],
        "filter, Parquet": ["filter", saved, columns, *cut],
    }
    return Job(partial(model.score_many, texts), commands)


def _watch(folder: Path, count: int) -> Job:
    path = _write_lines(folder / "log", lines := samples.service_log(2, count).splitlines())
    return Job(lambda: LogModel().watch(lines), {"": ["watch", folder / OUTPUT, path, "--once"]})


def _learn_labels(folder: Path, count: int) -> Job:
    texts, labels = samples.labelled_phrases(2, count, _LABELS)
    pairs = list(zip(texts, labels, strict=True))
    records = (orjson.dumps({"text": text, "label": label}) for text, label in pairs)
    paths = {
        "JSON Lines": _write_lines(folder / "in.jsonl", records),
        "CSV": _write_table(folder / "in.csv", "text label", pairs),
    }
    return Job(
        lambda: Classifier().partial_fit(texts, labels),
        {name: ["classify", "learn", folder / OUTPUT, path] for name, path in paths.items()},
    )


def _predict_labels(folder: Path, count: int) -> Job:
    texts, labels = samples.labelled_phrases(2, _LEARNED_PHRASES + count, _LABELS)
    model = Classifier().partial_fit(texts[:_LEARNED_PHRASES], labels[:_LEARNED_PHRASES])
    model.save(folder / "model")
    path = _write_lines(folder / "in.txt", map(str.encode, asked := texts[-count:]))
    return Job(partial(model.rank, asked, 1), {"": ["classify", "predict", folder / "model", path]})


def _search(_: Path, count: int) -> Job:
    rng, index = np.random.default_rng(2), HammingIndex(_BITS)
    index.add(random_rows(_CODES, _BITS, rng))
    return Job(partial(index.search, random_rows(count, _BITS, rng), 32))


def _use_memory(verb: str, _: Path, count: int) -> Job:
    stored = random_rows(_PATTERNS, _BITS, rng := np.random.default_rng(2))
    (memory := SDM(_BITS, locations=8000)).write(stored)
    return Job(partial(getattr(memory, verb), stored[rng.integers(_PATTERNS, size=count)]))


def _train_graph(folder: Path, count: int) -> Job:
    rows, labels, path = _steps(folder, max(count, 200))  # More than the readout's warm-up.

    def train() -> None:
        graph = Graph("reservoir")
        training.train(graph, from_arrays(graph.spec, rows[None], labels[None]), None)

    options = "--sequential", "--holdout=0", "-o", folder / OUTPUT
    return Job(train, {"": ["graph", "train", "reservoir", path, *options]})


def _run_graph(folder: Path, count: int) -> Job:
    rows, labels, _ = _steps(folder, 1000)
    (graph := Graph("reservoir")).fit(rows[None], labels[None], epochs=1)
    graph.save(folder / "model")
    rows, _, path = _steps(folder, count)
    command = ["graph", "predict", folder / "model", path, "--sequential"]
    return Job(partial(graph.predict, rows[None]), {"": command})


def _steps(folder: Path, count: int) -> tuple[np.ndarray, np.ndarray, Path]:
    """A sequence, whose label is the sign of the input one step before."""
    rows = np.random.default_rng(2).uniform(-1, 1, (count, 2)).round(3)
    labels = np.roll(rows[:, 0] > 0, 1).astype(int)
    table = zip(*rows.T.tolist(), labels.tolist(), strict=True)
    return rows, labels, _write_table(folder / "in.csv", "a b label", table)


@cache
def _lines(count: int, unseen: bool = False) -> list[bytes]:
    """Sentences of several languages, one language after another."""
    first, each = _LEARNED_LINES // _LANGUAGES if unseen else 0, -(-count // _LANGUAGES)
    size = _LINE_BYTES * (first + each) + 1000
    texts = (samples.invented_language(seed, size) for seed in range(_LANGUAGES))
    return [line for text in texts for line in text.splitlines()[first : first + each]][:count]


@cache
def _text_model(kind: type[TextModel]) -> TextModel:
    (model := kind(threads=1)).learn(b"\n".join(_lines(_LEARNED_LINES)))
    return model


def _write_lines(path: Path, lines: Iterable[bytes]) -> Path:
    path.write_bytes(b"\n".join([*lines, b""]))
    return path


def _write_table(path: Path, names: str, rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([names.split(), *rows])
    return path
