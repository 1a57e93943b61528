"""Keeping the records whose scores lie within bounds."""

import logging
import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from everlearn.core.contracts import Scores
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import COMPRESSIONS, Input, Progress, suffix_of
from everlearn.io.documents import DEFAULT_FIELD, Documents
from everlearn.io.output import writing
from everlearn.io.records import (
    BadRecords,
    Batch,
    Records,
    as_number,
    as_text,
    format_of,
    open_records,
)
from everlearn.io.records.base import Fields, Writer
from everlearn.io.records.lines import JsonWriter
from everlearn.jobs.bounds import VERDICTS, Bounds
from everlearn.jobs.measures import REPETITION, Measures
from everlearn.jobs.scoring import Result, scored
from everlearn.jobs.shards import WORK_FOLDER, Engine, Shard, key_of, portable, relative_names

_log = logging.getLogger(__name__)

Counts = Counter[str]
"""How many records got each of the bounds' VERDICTS."""


@dataclass(frozen=True)
class Filter:
    """Writes records in order, each with its measures and otherwise unchanged.

    With no model, the scores are those that the records already hold, and the text is read only to
    measure repetition, from `text_field`.
    """

    bounds: Bounds
    measures: Measures
    as_json: bool = False
    text_field: str = DEFAULT_FIELD
    parse: bool = True
    """False once a first pass has found every record good, and has measured all that is needed."""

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
            self._measure(inputs, scores, found := replace(bad, file=None, quiet=True), progress)
            return self._resolved([scores], found)._cut(inputs, scores, kept, rejects, bad)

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
        score_files: list[Path | None] = [None] * len(inputs)
        if self.bounds.has_percentiles:
            # Keyed without the bounds, so that cutting at another percentile scores nothing again.
            keys = [key_of(self._basis_of_scores(), each) for each in inputs]
            scores = [folder / f"{key}.scores" for key in keys]
            measuring = [
                Shard(f"scores of {name}", key, partial(self._measure, [each], path), [path])
                for each, name, key, path in zip(inputs, names, keys, scores, strict=True)
            ]
            list(engine.run(measuring, folder, found := replace(bad, file=None, quiet=True)))
            job, score_files = self._resolved(scores, found), [*scores]
        for each, name, path in zip(inputs, names, score_files, strict=True):
            outputs = [root.absolute() / name for root in (kept, rejects) if root]
            work = partial(job._cut_shard, each, path, outputs)
            shards.append(Shard(name, key_of(job, each, name, len(outputs)), work, outputs))
        return sum(map(Counts, engine.run(shards, folder, bad)), Counts())

    def output_names(self, inputs: list[Documents]) -> list[str]:
        """What `in_shards` calls each input's outputs."""
        names = relative_names(inputs)
        for number, (name, each) in enumerate(zip(names, inputs, strict=True)):
            if self.as_json and each.format != "jsonl":
                stem, packing = os.path.splitext(name)
                packed = packing.lower() in COMPRESSIONS
                names[number] = f"{stem}.jsonl{packing}" if packed else f"{name}.jsonl"
        return names

    def _basis_of_scores(self) -> object:
        """All that decides which records have scores, and what those are."""
        return self.measures.model, self.measures.minus, list(self._fields_without_model())

    def _resolved(self, score_files: list[Path], found: BadRecords) -> "Filter":
        bounds = self.bounds.resolved(score_files)
        named = {"--min": bounds.min, "--max": bounds.max}
        options = [f"{name} {bound!r}" for name, bound in named.items() if bound is not None]
        _log.info("The percentiles resolve to %s", " ".join(options) or "no bounds")
        return replace(self, bounds=bounds, parse=found.count > 0 or len(self.measures.fields) > 1)

    def _measure(
        self,
        inputs: list[Documents],
        output: Path,
        bad: BadRecords,
        progress: Progress | None = None,
    ) -> None:
        with writing(output) as file:
            for _, _, scores in self._measured(inputs, self._scores, bad, progress):
                file.write(scores.tobytes())

    def _cut_shard(
        self, documents: Documents, scores: Path | None, outputs: list[Path], bad: BadRecords
    ) -> Counts:
        kept, rejects = [*outputs, None][:2]
        return self._cut([documents], scores, kept, rejects, bad)

    def _cut(
        self,
        inputs: list[Documents],
        known_scores: Path | None,
        kept: Path | None,
        rejects: Path | None,
        bad: BadRecords,
        progress: Progress | None = None,
    ) -> Counts:
        counts = np.zeros(len(VERDICTS), np.int64)
        with ExitStack() as stack:
            writers = []
            for output in (kept, *filter(None, [rejects])):
                file = stack.enter_context(writing(output))
                make = self._writer(inputs, output)
                writers.append(stack.enter_context(closing(make(file, *self.measures.fields))))
            known = stack.enter_context(known_scores.open("rb")) if known_scores else None
            measure = partial(self._columns, known)
            for records, batch, columns in self._measured(inputs, measure, bad, progress):
                scores = columns[self.measures.score_field]
                verdicts = self.bounds.verdicts(scores, columns.get(REPETITION))
                for writer, chosen in zip(writers, (verdicts == 0, verdicts > 0), strict=False):
                    values = (column[chosen].tolist() for column in columns.values())
                    writer.write(records, batch.where(chosen.tolist()), *values)
                if kept is None:
                    writers[0].file.flush()
                counts += np.bincount(verdicts, minlength=len(VERDICTS))
        return Counts(dict(zip(VERDICTS, counts.tolist(), strict=True)))

    def _measured(
        self,
        inputs: list[Documents],
        measure: Callable[[Batch], Result],
        bad: BadRecords,
        progress: Progress | None,
    ) -> Iterator[tuple[Records, Batch, Result]]:
        for documents in inputs:
            records = self._records(documents, bad)
            yield from ((records, *pair) for pair in scored(records, measure, progress, self.parse))

    def _scores(self, batch: Batch) -> Scores:
        first = batch.columns[0]
        return self.measures.scores(first) if self.measures.model else np.array(first, np.float64)

    def _columns(self, known_scores: IO[bytes] | None, batch: Batch) -> dict[str, Scores]:
        scores = _next_scores(known_scores, len(batch)) if known_scores else self._scores(batch)
        return self.measures.columns(batch.columns[-1], scores)

    def _records(self, documents: Documents, bad: BadRecords) -> Records:
        if self.measures.model:
            return documents.records(bad)
        if documents.format == "text":
            raise EverlearnError(f"{documents.source.name} is plain text, which holds no scores")
        return open_records(documents.source, self._fields_without_model(), documents.format, bad)

    def _fields_without_model(self) -> Fields:
        if self.measures.model:
            return {}
        text = {self.text_field: as_text} if self.measures.repetition else {}
        return {self.measures.score_field: _as_score, **text}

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


def _next_scores(file: IO[bytes], count: int) -> Scores:
    scores = np.fromfile(file, np.float64, count)
    if len(scores) < count:
        raise EverlearnError("the input grew between finding the percentile and applying it")
    return scores


def _spooled(documents: Documents, path: Path) -> Documents:
    """A pipe's content as a file, which can be read twice."""
    if documents.source.size is not None:
        return documents
    with documents.source.open() as stored, path.open("wb") as file:
        shutil.copyfileobj(stored, file)
    return replace(documents, source=Input(str(path), documents.source.name))
