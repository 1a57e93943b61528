"""How well each model tells good pages from bad ones, and which junk a filter lets through."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from benchmarks.process import run_command
from benchmarks.words import ngrams, pieces
from benchmarks.words.timing import Row
from benchmarks.words.workspace import Workspace
from everlearn import StreamModel, WordModel
from everlearn.jobs.experiments.results import Table

REPETITIVE = "keyword", "repeat_line", "boiler", "lorem"
PERCENTILE = 30

_LEARNED_SHARE = 0.6
"""Of TQ-IS's good pages: 600 of 1,000."""
_PIECES = "SentencePiece and KenLM"

Record = dict[str, Any]
Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Task:
    """Text to learn, and pages to rank. A label of 1 means good."""

    training: bytes
    records: list[Record]


def measure(space: Workspace) -> Iterator[Table]:
    """Nothing here is timed."""
    tasks = {
        "dclm": Task(space.sample(), space.records("quality/dclm")),
        "tq_is": held_out(space.records("quality/tq-is")),
    }
    yield Table("AUROC", _aurocs(space, tasks))
    yield Table(f"Pages kept at --max-percentile {PERCENTILE}", _junk(space))


def held_out(records: list[Record]) -> Task:
    """Learn the first good pages, and rank the rest among as many bad ones."""
    good, bad = ([each for each in records if each["label"] == label] for label in (1, 0))
    learned = round(len(good) * _LEARNED_SHARE)
    training = "".join(each["text"] + "\n" for each in good[:learned])
    return Task(training.encode(), good[learned:] + bad[: len(good) - learned])


def _aurocs(space: Workspace, tasks: dict[str, Task]) -> list[Row]:
    rows: dict[tuple[str, str], Row] = {}
    for name, task in tasks.items():
        labels = [record["label"] for record in task.records]
        for model, setting, scores in _rankings(space, task.training, _texts(task.records)):
            row = rows.setdefault((model, setting), {"model": model, "setting": setting})
            row[name] = float(roc_auc_score(labels, -scores))
    return list(rows.values())


def _rankings(space: Workspace, text: bytes, pages: list[str]) -> Iterator[tuple[str, str, Scores]]:
    """A model, its setting and its scores, where low means good. Peers get several settings."""
    for name, model in (("words", WordModel(threads=1)), ("default", StreamModel(threads=1))):
        model.learn(text)
        yield name, "", model.score_many(pages)
    for setting in (pieces.CCNET, pieces.RAW, pieces.SMALL):
        for unit, scores in pieces.PieceModel(space, text, setting).page_scores(pages).items():
            yield _PIECES, f"{setting}, {unit}", scores
    for unit, scores in _trigram_scores(space, text, pages).items():
        yield "KenLM word trigram", unit, scores
    letters = [sum(map(str.isalpha, page)) / max(len(page), 1) for page in pages]
    yield "no model", "share of letters", -np.array(letters)
    yield "no model", "length", -np.array([len(page) for page in pages], float)


def _junk(space: Workspace) -> list[Row]:
    """Wikipedia extracts fill the best 30% easily, so a second mix has web pages in their place."""
    training, mixed = space.training_files()[0], space.records("quality/junk-mix")
    web = [
        {"text": record["text"], "kind": "good_web" if record["label"] else "bad_web"}
        for record in space.records("quality/dclm")
    ]
    junk = [record for record in mixed if not record["kind"].startswith("wiki")]
    piece_model = pieces.PieceModel(space, training.read_bytes(), pieces.CCNET)
    rows = []
    with space.scratch() as scratch:
        for preset in ("words", "default"):
            run_command("learn", scratch / preset, training, "--preset", preset)
        for mix, records in (("junk-mix", mixed), ("junk and web", junk + web)):
            pages = _texts(records)
            trigram_scores = _trigram_scores(space, training.read_bytes(), pages)
            kept = {
                "all pages": records,
                "words": _filtered(scratch / "words", records),
                "default": _filtered(scratch / "default", records),
                _PIECES: _best(records, piece_model.page_scores(pages)["perplexity"]),
                "KenLM word trigram": _best(records, trigram_scores["perplexity"]),
            }
            kinds = sorted({record["kind"] for record in records})
            for model, chosen in kept.items():
                counts = Counter(record["kind"] for record in chosen)
                row = {"mix": mix, "model": model, "repetitive": sum(counts[k] for k in REPETITIVE)}
                rows.append(row | {kind: counts[kind] for kind in kinds})
    return rows


def _filtered(model: Path, records: list[Record]) -> list[Record]:
    """The records that the command keeps."""
    source, kept = model.with_name("mix.jsonl"), model.with_name("kept.jsonl")
    source.write_bytes(b"".join(orjson.dumps(record) + b"\n" for record in records))
    run_command("filter", model, source, "--max-percentile", PERCENTILE, "--threads", 1, "-o", kept)
    return [orjson.loads(line) for line in kept.read_bytes().splitlines()]


def _best(records: list[Record], scores: Scores) -> list[Record]:
    """The records that the command's rule would keep, given a peer's scores."""
    return [records[at] for at in np.flatnonzero(scores <= np.percentile(scores, PERCENTILE))]


def _trigram_scores(space: Workspace, text: bytes, pages: list[str]) -> dict[str, Scores]:
    model = ngrams.load(ngrams.trained(space, text, order=3))
    return ngrams.page_scores(model, pages, [ngrams.lines_of(page) for page in pages])


def _texts(records: list[Record]) -> list[str]:
    return [record["text"] for record in records]
