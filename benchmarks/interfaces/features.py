"""The features that work in bulk, each as one job given to Python, to a command and to a peer."""

import csv
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import orjson

from benchmarks import samples
from benchmarks.classes.peers import FastText
from benchmarks.logs.methods import drain
from benchmarks.sdm.speed import K, as_signs, optional_peer, torchhd_memories
from benchmarks.stream import peers
from everlearn import SDM, Classifier, LogModel, StreamModel
from everlearn.bench.domains import timed
from everlearn.graph import Graph, training
from everlearn.graph.data import from_arrays
from everlearn.sdm import HammingIndex
from everlearn.sdm.packed import random_rows

OUTPUT = "output"
"""The file that a command makes. It is removed before each run."""

_LANGUAGES, _LINE_BYTES, _LEARNED_LINES = 4, 80, 80_000
_LABELS, _LEARNED_PHRASES = 100, 10_000
_BITS, _CODES, _PATTERNS = 1024, 100_000, 480


@dataclass(frozen=True)
class Job:
    kernel: Callable[[], object]
    """The library's bulk call, on input that is already in memory. A model it returns is saved."""
    commands: dict[str, list[object]] = field(default_factory=dict)
    """The arguments of each command that does the same with files."""
    peer: Callable[[], float | None] = lambda: None
    """Returns its seconds, or None if it is not installed."""


@dataclass(frozen=True)
class Feature:
    prepare: Callable[[Path, int], Job]
    """Given an empty folder and how many units of input to make."""
    usual: int
    unit: str
    peer: str = ""


def features(kenlm: Path | None) -> dict[str, Feature]:
    return {
        "learn": Feature(partial(_learn, kenlm), 20_000, "lines", "KenLM"),
        "score": Feature(_score_file, 25_000, "lines"),
        "score lines": Feature(partial(_score_lines, kenlm), 25_000, "lines", "KenLM"),
        "watch": Feature(_watch, 20_000, "lines", "Drain3"),
        "classify learn": Feature(_learn_labels, 20_000, "texts", "fastText"),
        "classify predict": Feature(_predict_labels, 20_000, "texts", "fastText"),
        "search": Feature(_search, 200, "queries", "faiss"),
        "SDM write": Feature(partial(_use_memory, "write"), 1000, "patterns", "torchhd"),
        "SDM read": Feature(partial(_use_memory, "read"), 1000, "cues", "torchhd"),
        "graph train": Feature(_train_graph, 1500, "steps"),
        "graph predict": Feature(_run_graph, 30_000, "steps"),
    }


def _learn(kenlm: Path | None, folder: Path, count: int) -> Job:
    path = _write_lines(folder / "in.txt", lines := _lines(count))
    text = path.read_bytes()

    def peer() -> float:
        with peers.kenlm(kenlm) as model:
            return model.learn_lines(lines)

    def learn() -> StreamModel:
        (model := StreamModel()).learn(text)
        return model

    return Job(learn, {"": ["learn", folder / OUTPUT, path]}, lambda: peer() if kenlm else None)


def _score_file(folder: Path, count: int) -> Job:
    model, path = _stream_model(), _write_lines(folder / "in.txt", _lines(count, unseen=True))
    model.save(folder / "model")
    return Job(partial(model.score, path.read_bytes()), {"": ["score", folder / "model", path]})


def _score_lines(kenlm: Path | None, folder: Path, count: int) -> Job:
    model, lines = _stream_model(), _lines(count, unseen=True)
    model.save(saved := folder / "model")
    text, rows = _write_lines(folder / "in.txt", lines), list(enumerate(map(bytes.decode, lines)))
    records = _write_lines(
        folder / "in.jsonl", (orjson.dumps({"id": id, "text": line}) for id, line in rows)
    )
    table = _write_table(folder / "in.csv", ["id", "text"], rows)
    with_commas = ((id, line[:-1] + ",") for id, line in rows)
    quoted = _write_table(folder / "quoted.csv", ["id", "text"], with_commas)
    median = np.median(model.score_many(lines[:: 1 + count // 1000]))
    cut = f"--max={median}", "-o", folder / OUTPUT
    commands: dict[str, list[object]] = {
        "": ["score", saved, text, "--by=line"],
        "--json": ["score", saved, text, "--by=line", "--json"],
        "filter, JSON Lines": ["filter", saved, records, *cut],
        "filter, CSV": ["filter", saved, table, *cut],
        "filter, quoted CSV": ["filter", saved, quoted, *cut],
    }

    def peer() -> float:
        with peers.kenlm(kenlm) as other:
            other.learn_lines(_lines(_LEARNED_LINES))
            return other.score(lines)[1]

    return Job(partial(model.score_many, lines), commands, lambda: peer() if kenlm else None)


def _watch(folder: Path, count: int) -> Job:
    path = _write_lines(folder / "log", lines := samples.service_log(2, count).splitlines())
    return Job(
        lambda: LogModel().watch(lines),
        {"": ["watch", folder / OUTPUT, path, "--once"]},
        lambda: timed(partial(drain, lines)),
    )


def _learn_labels(folder: Path, count: int) -> Job:
    texts, labels = samples.labelled_phrases(2, count, _LABELS)
    pairs = list(zip(texts, labels, strict=True))
    records = (orjson.dumps({"text": text, "label": label}) for text, label in pairs)
    paths = {
        "JSON Lines": _write_lines(folder / "in.jsonl", records),
        "CSV": _write_table(folder / "in.csv", ["text", "label"], pairs),
    }
    return Job(
        lambda: Classifier().partial_fit(texts, labels),
        {name: ["classify", "learn", folder / OUTPUT, path] for name, path in paths.items()},
        partial(_fasttext, texts, labels),
    )


def _predict_labels(folder: Path, count: int) -> Job:
    texts, labels = samples.labelled_phrases(2, _LEARNED_PHRASES + count, _LABELS)
    learned, texts = (texts[:_LEARNED_PHRASES], labels[:_LEARNED_PHRASES]), texts[-count:]
    (model := Classifier().partial_fit(*learned)).save(folder / "model")
    path = _write_lines(folder / "in.txt", map(str.encode, texts))
    return Job(
        partial(model.rank, texts, 1),
        {"": ["classify", "predict", folder / "model", path]},
        partial(_fasttext, *learned, texts),
    )


def _fasttext(*given: list[str]) -> float | None:
    """In a new process, since on one thread fastText counts on its memory being zeros."""
    if not optional_peer("fasttext"):
        return None
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_fasttext_seconds, *given).result()


def _fasttext_seconds(texts: list[str], labels: list[str], asked: Sequence[str] = ()) -> float:
    model = FastText(lr=1, wordNgrams=2, dim=50, bucket=200_000).fit(
        np.array(texts), np.array(labels)
    )
    if asked:
        model.predict(np.array(asked))
    return model.seconds


def _search(_: Path, count: int) -> Job:
    chance, index = np.random.default_rng(2), HammingIndex(_BITS)
    codes, queries = random_rows(_CODES, _BITS, chance), random_rows(count, _BITS, chance)
    index.add(codes)

    def peer() -> float | None:
        if not (faiss := optional_peer("faiss")):
            return None
        faiss.omp_set_num_threads(1)
        (other := faiss.IndexBinaryFlat(_BITS)).add(codes)
        return timed(partial(other.search, queries, K))

    return Job(partial(index.search, queries, K), peer=peer)


def _use_memory(verb: str, _: Path, count: int) -> Job:
    stored = random_rows(_PATTERNS, _BITS, chance := np.random.default_rng(2))
    (memory := SDM(_BITS, locations=8000)).write(stored)
    rows = stored[chance.integers(_PATTERNS, size=count)]

    def peer() -> float | None:
        share = (memory.design.active or 1) / memory.locations
        if not (other := torchhd_memories(stored, memory.locations, share).get("torchhd")):
            return None
        return timed(partial(getattr(other, verb), *[as_signs(rows)] * (1 + (verb == "write"))))

    return Job(partial(getattr(memory, verb), rows), peer=peer)


def _train_graph(folder: Path, count: int) -> Job:
    rows, labels, path = _steps(folder, max(count, 10))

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
    return rows, labels, _write_table(folder / "in.csv", ["a", "b", "label"], table)


def _lines(count: int, unseen: bool = False) -> list[bytes]:
    """Sentences of several languages, one language after another."""
    first, each = unseen * _LEARNED_LINES // _LANGUAGES, -(-count // _LANGUAGES)
    size = _LINE_BYTES * (first + each) + 1000
    texts = (samples.invented_language(seed, size) for seed in range(_LANGUAGES))
    return [line for text in texts for line in text.splitlines()[first : first + each]][:count]


@cache
def _stream_model() -> StreamModel:
    (model := StreamModel(threads=1)).learn(b"\n".join(_lines(_LEARNED_LINES)))
    return model


def _write_lines(path: Path, lines: Iterable[bytes]) -> Path:
    path.write_bytes(b"\n".join([*lines, b""]))
    return path


def _write_table(path: Path, names: list[str], rows: Iterable[Sequence[object]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([names, *rows])
    return path
