"""Keeping the records whose scores lie within bounds."""

import logging
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import COMPRESSIONS, Input, Progress, suffix_of
from everlearn.io.documents import Documents
from everlearn.io.output import writing
from everlearn.io.records import BadRecords, Batch, Records, as_number, format_of, open_records
from everlearn.io.records.base import Writer
from everlearn.io.records.lines import JsonWriter
from everlearn.jobs.bounds import Bounds
from everlearn.jobs.scoring import SavedModel, Scores, scored
from everlearn.jobs.shards import WORK_FOLDER, Engine, Shard, key_of, portable, relative_names

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    kept: int
    rejected: int


def default_score_field(is_difference: bool) -> str:
    return "difference" if is_difference else "bits_per_byte"


def filter_scores(texts: list[Any], model: Any, minus: Any = None) -> Scores:
    """Bits per byte, or the difference from a general model if there is one. Empty text has NaN."""
    if minus is not None and model.kind != "stream":
        raise EverlearnError(f"only stream models can be compared, not a {model.kind} model")
    scores = model.score_many(texts) if minus is None else model.difference(texts, minus)
    scores[~np.fromiter(map(bool, texts), bool, len(texts))] = math.nan
    return scores


@dataclass(frozen=True)
class Filter:
    """Writes records in order, each with its score in `score_field` and otherwise unchanged.

    With no model, the scores are those that the records already hold.
    """

    bounds: Bounds
    model: SavedModel | None
    minus: SavedModel | None = None
    score_field: str = "bits_per_byte"
    as_json: bool = False

    def run(
        self,
        inputs: list[Documents],
        kept: Path | None,
        rejects: Path | None,
        bad: BadRecords,
        progress: Progress | None = None,
    ) -> Counts:
        """Filter all inputs into one file, or into standard output if `kept` is None."""
        for output in (kept, *filter(None, [rejects])):
            self._writer(inputs, output)
        if not self.bounds.has_percentiles:
            return self._cut(inputs, None, kept, rejects, bad, progress)
        with tempfile.TemporaryDirectory() as folder:
            inputs = [_spooled(each, Path(folder, str(n))) for n, each in enumerate(inputs)]
            scores = Path(folder, "scores")
            self._measure(inputs, scores, replace(bad, file=None, quiet=True), progress)
            return self._resolved([scores])._cut(inputs, scores, kept, rejects, bad)

    def in_shards(
        self,
        inputs: list[Documents],
        kept: Path,
        rejects: Path | None,
        bad: BadRecords,
        engine: Engine,
    ) -> Counts:
        """Filter each input into a file of the same name in the folders `kept` and `rejects`."""
        job, folder, names = self, kept.absolute() / WORK_FOLDER, self.output_names(inputs)
        inputs, shards = list(map(portable, inputs)), []
        scores: list[Any] = [None] * len(inputs)
        if self.bounds.has_percentiles:
            # Keyed without the bounds, so that cutting at another percentile scores nothing again.
            keys = [key_of(self.model, self.minus, self.score_field, each) for each in inputs]
            scores = [folder / f"{key}.scores" for key in keys]
            measuring = [
                Shard(f"scores of {name}", key, partial(self._measure, [each], path), [path])
                for each, name, key, path in zip(inputs, names, keys, scores, strict=True)
            ]
            list(engine.run(measuring, folder, replace(bad, file=None, quiet=True)))
            job = self._resolved(scores)
        for each, name, path in zip(inputs, names, scores, strict=True):
            outputs = [root.absolute() / name for root in (kept, rejects) if root]
            work = partial(job._cut_shard, each, path, outputs)
            shards.append(Shard(name, key_of(job, each, name, len(outputs)), work, outputs))
        return Counts(*map(sum, zip(*engine.run(shards, folder, bad), strict=True)))

    def output_names(self, inputs: list[Documents]) -> list[str]:
        """What `in_shards` calls each input's outputs."""
        names = relative_names(inputs)
        for number, (name, each) in enumerate(zip(names, inputs, strict=True)):
            if self.as_json and each.format != "jsonl":
                stem, packing = os.path.splitext(name)
                packed = packing.lower() in COMPRESSIONS
                names[number] = f"{stem}.jsonl{packing}" if packed else f"{name}.jsonl"
        return names

    def _resolved(self, score_files: list[Path]) -> "Filter":
        bounds = self.bounds.resolved(score_files)
        named = {"--min": bounds.min, "--max": bounds.max}
        options = [f"{name} {bound!r}" for name, bound in named.items() if bound is not None]
        _log.info("The percentiles resolve to %s", " ".join(options) or "no bounds")
        return replace(self, bounds=bounds)

    def _measure(
        self,
        inputs: list[Documents],
        output: Path,
        bad: BadRecords,
        progress: Progress | None = None,
    ) -> None:
        with writing(output) as file:
            for _, _, scores in self._scored(inputs, None, bad, progress):
                file.write(scores.tobytes())

    def _cut_shard(
        self, documents: Documents, scores: Path | None, outputs: list[Path], bad: BadRecords
    ) -> tuple[int, ...]:
        kept, rejects = [*outputs, None][:2]
        return astuple(self._cut([documents], scores, kept, rejects, bad))

    def _cut(
        self,
        inputs: list[Documents],
        known_scores: Path | None,
        kept: Path | None,
        rejects: Path | None,
        bad: BadRecords,
        progress: Progress | None = None,
    ) -> Counts:
        read = passed = 0
        with ExitStack() as stack:
            writers = []
            for output in (kept, *filter(None, [rejects])):
                file = stack.enter_context(writing(output))
                make = self._writer(inputs, output)
                writers.append(stack.enter_context(closing(make(file, self.score_field))))
            for records, batch, scores in self._scored(inputs, known_scores, bad, progress):
                keeps = self.bounds.keeps(scores)
                for writer, chosen in zip(writers, (keeps, ~keeps), strict=False):
                    writer.write(records, batch.where(chosen.tolist()), scores[chosen].tolist())
                if kept is None:
                    writers[0].file.flush()
                read, passed = read + len(batch), passed + int(keeps.sum())
        return Counts(passed, read - passed)

    def _scored(
        self,
        inputs: list[Documents],
        known_scores: Path | None,
        bad: BadRecords,
        progress: Progress | None,
    ) -> Iterator[tuple[Records, Batch, Scores]]:
        with ExitStack() as stack:
            score: Any = np.array
            if known_scores:
                score = partial(_next_scores, stack.enter_context(known_scores.open("rb")))
            elif self.model:
                minus = self.minus and self.minus.loaded
                score = partial(filter_scores, model=self.model.loaded, minus=minus)
            for documents in inputs:
                records = self._records(documents, bad)
                yield from ((records, *pair) for pair in scored(records, score, progress))

    def _records(self, documents: Documents, bad: BadRecords) -> Records:
        if self.model:
            return documents.records(bad)
        if documents.format == "text":
            raise EverlearnError(f"{documents.source.name} is plain text, which holds no scores")
        return open_records(documents.source, {self.score_field: _as_score}, documents.format, bad)

    def _writer(self, inputs: list[Documents], output: Path | None) -> type[Writer]:
        """Records are written in the format that they came in, or as JSON Lines."""
        formats = {documents.format for documents in inputs}
        promised = suffix_of(output.name) if output and format_of(output.name) else None
        wants_json = output is not None and format_of(output.name) == "jsonl"
        writer: type[Writer] = JsonWriter
        if self.as_json or wants_json or (not output and formats == {"parquet"}):
            fits = wants_json or not promised
        else:
            writer, name = inputs[0].records().writer, inputs[0].source.name
            own = suffix_of(name) if format_of(name) else f".{inputs[0].format}"
            fits = len(formats) == 1 and promised in (None, own)
        if not fits:
            raise EverlearnError(
                f"cannot write {' and '.join(sorted(formats))} records to "
                f"{output or 'standard output'}; keep one format throughout, or write JSON Lines "
                "with --json"
            )
        return writer


def _as_score(value: object) -> float:
    return math.nan if value in (None, "") else as_number(value)


def _next_scores(file: Any, values: list[Any]) -> Scores:
    scores = np.fromfile(file, np.float64, len(values))
    if len(scores) < len(values):
        raise EverlearnError("the input grew between finding the percentile and applying it")
    return scores


def _spooled(documents: Documents, path: Path) -> Documents:
    """A pipe's content as a file, which can be read twice."""
    if documents.source.size is not None:
        return documents
    with documents.source.open() as stored, path.open("wb") as file:
        shutil.copyfileobj(stored, file)
    return replace(documents, source=Input(str(path), documents.source.name))
