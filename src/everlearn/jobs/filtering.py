"""Keeping the records whose scores lie within bounds."""

import logging
import math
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
from everlearn.core.reading import Input, Progress
from everlearn.io.documents import DEFAULT_FIELD, Documents
from everlearn.io.output import writing
from everlearn.io.records import BadRecords, Batch, Records, as_number, as_text, open_records
from everlearn.io.records.base import Fields, Writer
from everlearn.io.writers import writer_for
from everlearn.jobs.bounds import VERDICTS, Bounds
from everlearn.jobs.measures import REPETITION, Measures, default_score_field
from everlearn.jobs.outputs import WORK_FOLDER, OutputFolder
from everlearn.jobs.scoring import Result, scored
from everlearn.jobs.shards import Engine, Shard, key_of, portable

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
    replace_fields: bool = False
    """Whether a measure may take the place of a record's own field of the same name."""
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
            writer_for(inputs, output, self.as_json)
        if not self.bounds.has_percentiles:
            return self._cut(inputs, None, kept, rejects, bad, progress)
        with tempfile.TemporaryDirectory() as folder:
            inputs = [_spooled(each, Path(folder, str(n))) for n, each in enumerate(inputs)]
            scores = Path(folder, "all.scores")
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
        """Filter each input into a file of its own in the folders `kept` and `rejects`."""
        job, folder, given = self, kept.absolute() / WORK_FOLDER, self._named(inputs)
        inputs, shards = list(map(portable, inputs)), []
        paths = [OutputFolder(root, "filter").claim(*given) for root in (kept, rejects) if root]
        names = [str(path.relative_to(kept.absolute())) for path in paths[0]]
        score_files: list[Path | None] = [None] * len(inputs)
        if self.bounds.has_percentiles:
            # Keyed without the bounds, so that cutting at another percentile scores nothing again.
            keys = [key_of(self._basis_of_scores(), each) for each in inputs]
            scores, measuring = [folder / f"{key}.scores" for key in keys], []
            for each, name, key, path in zip(inputs, names, keys, scores, strict=True):
                work, made = partial(self._measure, [each], path), [path, _digests_of(path)]
                measuring.append(Shard(f"scores of {name}", key, work, made))
            list(engine.run(measuring, folder, found := replace(bad, file=None, quiet=True)))
            job, score_files = self._resolved(scores, found), [*scores]
        for each, name, known, *outputs in zip(inputs, names, score_files, *paths, strict=True):
            cut = partial(job._cut_shard, each, known, outputs)
            shards.append(Shard(name, key_of(job, each, name, len(outputs)), cut, outputs))
        return sum(map(Counts, engine.run(shards, folder, bad)), Counts())

    def outputs_in(self, folder: Path, inputs: list[Documents]) -> list[Path]:
        """The files that `in_shards` would write in a folder."""
        return OutputFolder(folder, "filter").planned(*self._named(inputs))

    def _named(self, inputs: list[Documents]) -> tuple[list[Input], list[str]]:
        suffixes = [".jsonl" if self.as_json and each.format != "jsonl" else "" for each in inputs]
        return [each.source for each in inputs], suffixes

    def _basis_of_scores(self) -> object:
        """All that decides which records have scores, and what those are."""
        return (
            self.measures.model,
            self.measures.minus,
            *self.measures.keep,
            list(self._fields_without_model()),
        )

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
        with writing(output) as file, writing(_digests_of(output)) as digests:
            for _, batch, scores in self._measured(inputs, self._scores, bad, progress):
                file.write(scores.tobytes())
                digests.write(batch.digest() if batch else b"")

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
            outputs = kept, *filter(None, [rejects])
            writers = [self._writer(inputs, output, stack) for output in outputs]
            known = _FirstPass(known_scores, stack) if known_scores else None
            measure = partial(self._columns, known)
            for records, batch, columns in self._measured(inputs, measure, bad, progress):
                scores = columns[self.measures.score_field]
                verdicts = self.bounds.verdicts(scores, columns.get(REPETITION))
                for writer, chosen in zip(writers, (verdicts == 0, verdicts > 0), strict=False):
                    values = (columns[field].compress(chosen) for field in writer.fields)
                    writer.write(records, batch.where(chosen), *values)
                if kept is None:
                    writers[0].file.flush()
                counts += np.bincount(verdicts, minlength=len(VERDICTS))
            if known:
                known.require_end()
        return Counts(dict(zip(VERDICTS, counts.tolist(), strict=True)))

    def _writer(self, inputs: list[Documents], output: Path | None, stack: ExitStack) -> Writer:
        make, fields = writer_for(inputs, output, self.as_json), self.measures.fields
        # No other program's field has the usual score's name, so filtering again replaces it.
        replaces = fields if self.replace_fields else [default_score_field(False)]
        if not self.measures.model:
            # A score stays as it is stored, unless it is text in a table that becomes JSON.
            is_text = any(each.format in ("csv", "tsv") for each in inputs)
            is_converted = is_text and make is not inputs[0].records().writer
            fields, replaces = fields if is_converted else fields[1:], fields
        file = stack.enter_context(writing(output, compress=not make.compresses))
        writer = make(file, *fields, replaces=replaces, name=output.name if output else "")
        return stack.enter_context(closing(writer))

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

    def _columns(self, known: "_FirstPass | None", batch: Batch) -> dict[str, Scores]:
        if not known and self.measures.model:
            return self.measures.columns(batch.columns[-1])
        scores = known.scores_of(batch) if known else self._scores(batch)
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


class _FirstPass:
    """The scores found for a percentile, which only the very same records may be given."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._scores: IO[bytes] = stack.enter_context(path.open("rb"))
        self._digests = stack.enter_context(_digests_of(path).open("rb"))

    def scores_of(self, batch: Batch) -> Scores:
        if batch and self._digests.read(len(digest := batch.digest())) != digest:
            raise self._changed()
        return np.fromfile(self._scores, np.float64, len(batch))

    def require_end(self) -> None:
        if self._digests.read(1):
            raise self._changed()

    @staticmethod
    def _changed() -> EverlearnError:
        return EverlearnError("the input changed between finding the percentile and applying it")


def _digests_of(scores: Path) -> Path:
    return scores.with_suffix(".digests")


def _as_score(value: object) -> float:
    if value in (None, "", " "):
        return math.nan
    return as_number(value.replace(",", ".") if isinstance(value, str) else value)


def _spooled(documents: Documents, path: Path) -> Documents:
    """A pipe's content as a file, which can be read twice."""
    if (source := documents.source).size is not None:
        return documents
    with source.open() as stored, path.open("wb") as file:
        shutil.copyfileobj(stored, file)
    # As for a folder's file, stray bytes are no reason to refuse what has been used up.
    return replace(documents, source=Input(str(path), source.name, True, dialect=source.dialect))
