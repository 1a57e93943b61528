"""Scoring inputs with saved models, here or as shards."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from everlearn.core import model_file
from everlearn.core.contracts import Adapts, ScoresBytes, TextModel, UsesThreads
from everlearn.core.display import printable
from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike
from everlearn.core.reading import Input, Progress
from everlearn.core.threads import thread_count
from everlearn.io.documents import Documents
from everlearn.io.output import writing
from everlearn.io.records import BadRecords, Batch, Records
from everlearn.io.spelling import printable_texts, rounded, spelled, whole_numbers
from everlearn.io.texts import Texts, joined
from everlearn.jobs.models import lacking, text_class_of
from everlearn.jobs.outputs import WORK_FOLDER, OutputFolder
from everlearn.jobs.shards import Engine, Shard, key_of, portable

Result = TypeVar("Result")


class SavedModel:
    """A text model at a path or URL, as it was when the job began. It travels to workers by name.

    Args:
        threads: how many score a batch. None means one for each processor.
        adapt: also count the item being scored. A model that cannot is refused.
        classifiers: whether the job takes a classifier too.
    """

    def __init__(
        self,
        location: PathLike,
        threads: int | None = None,
        adapt: bool = False,
        classifiers: bool = False,
    ) -> None:
        self.source, self.threads, self.adapt = model_file.located(location), threads, adapt
        self.model_class = text_class_of(location, classifiers)
        _, self.checksum = model_file.identify(location)
        # Asked of the class, so that nothing is loaded until it is needed.
        if adapt and not isinstance(self.model_class, Adapts):
            raise self.cannot("adapt; only the presets default and fast can")

    @cached_property
    def loaded(self) -> TextModel:
        """The model itself, opened on first use."""
        model = self.model_class.load(self.source.location)
        if model_file.identify(self.source.location)[1] != self.checksum:
            raise EverlearnError(f"{self.source.name} changed while the job ran")
        if isinstance(model, UsesThreads):
            model.threads = thread_count(self.threads)
        if isinstance(model, Adapts):
            model.adapt = self.adapt
        return model

    def cannot(self, action: str) -> EverlearnError:
        """The error for asking this model for what its kind does not do."""
        return lacking(self.source.name, self.model_class, action)

    def __repr__(self) -> str:
        # Shards are keyed by this, so it names all that the scores depend on.
        return f"<SavedModel {self.checksum} adapt={self.adapt}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _received, (self.source, self.threads, self.adapt, self.model_class, self.checksum)


@lru_cache(2)
def _received(
    source: Input, threads: int | None, adapt: bool, model_class: type[TextModel], checksum: str
) -> SavedModel:
    """A worker loads a job's models once, and not for each shard."""
    model = object.__new__(SavedModel)
    model.source, model.threads, model.adapt = source, threads, adapt
    model.model_class, model.checksum = model_class, checksum
    return model


def scored(
    records: Records,
    score: Callable[[Batch], Result],
    progress: Progress | None = None,
    parse: bool = True,
) -> Iterator[tuple[Batch, Result]]:
    """Each batch with its scores. One is scored while its neighbours are read and written."""
    batches = records.batches(progress) if parse else records.unparsed(progress)
    # The next batch of a pipe may be long in coming, and on one processor nothing can overlap.
    if records.source.size is None or thread_count(None) == 1:
        yield from ((batch, score(batch)) for batch in batches)
        return
    waiting: list[tuple[Batch, Future[Result]]] = []
    with ThreadPoolExecutor(1) as pool:
        for batch in batches:
            waiting.append((batch, pool.submit(score, batch)))
            if len(waiting) > 1:
                earlier, scores = waiting.pop(0)
                yield earlier, scores.result()
        yield from ((batch, scores.result()) for batch, scores in waiting)


@dataclass(frozen=True)
class Scoring:
    """Writes a line for each input, or for each of its lines or records.

    A model that gives bytes no cost has no score for a whole input, and always goes by line.
    """

    model: SavedModel
    by_line: bool = False
    as_json: bool = False

    def write(self, inputs: list[Documents], output: Path | None, bad: BadRecords) -> None:
        """Write to a file, or to standard output if `output` is None."""
        model = self.model.loaded
        with writing(output) as file:
            for documents in inputs:
                if self.by_line or not isinstance(model, ScoresBytes):
                    texts = self._lines(model, documents, bad)
                else:
                    texts = self._whole(model, documents, bad)
                for text in texts:
                    file.write(text)
                    if output is None:
                        file.flush()

    def in_shards(
        self, inputs: list[Documents], folder: Path, bad: BadRecords, engine: Engine
    ) -> Iterator[Path]:
        """Write a file in `folder` for each input, and yield its path once it is there."""
        shards, suffix = [], ".scores.jsonl" if self.as_json else ".scores.txt"
        sources, inputs = [each.source for each in inputs], list(map(portable, inputs))
        outputs = OutputFolder(folder, suffix[1:]).claim(sources, [suffix] * len(inputs))
        for documents, output in zip(inputs, outputs, strict=True):
            name = str(output.relative_to(folder.absolute())).removesuffix(suffix)
            work = partial(self.write, [documents], output)
            shards.append(Shard(name, key_of(self, documents, name), work, [output]))
        for shard, _ in zip(shards, engine.run(shards, folder / WORK_FOLDER, bad), strict=True):
            yield shard.outputs[0]

    def _whole(self, model: ScoresBytes, documents: Documents, bad: BadRecords) -> Iterator[bytes]:
        bits, size = model.score_blocks(documents.blocks(bad))
        name = documents.source.name
        if self.as_json:
            record = {"source": name, "bytes": size, "bits_per_byte": bits}
            yield json.dumps(record).encode() + b"\n"
        else:
            yield f"{bits:6.3f}  {printable(name)}\n".encode()

    def _lines(self, model: TextModel, documents: Documents, bad: BadRecords) -> Iterator[bytes]:
        name = (json.dumps if self.as_json else printable)(documents.source.name)
        unit = "bits_per_byte" if isinstance(model, ScoresBytes) else "surprise"
        records = documents.records(bad)
        for batch, scores in scored(records, lambda batch: model.score_many(batch.columns[0])):
            texts = Texts.of(batch.columns[0])
            lines = whole_numbers(np.asarray(batch.lines, np.int64))
            if self.as_json:
                yield joined(
                    *(f'{{"source": {name}, "line": '.encode(), lines),
                    *(b', "bytes": ', whole_numbers(texts.sizes)),
                    *(f', "{unit}": '.encode(), spelled(scores, b"null"), b"}\n"),
                )
            else:
                place = f"  {name}:".encode(), lines, b": "
                yield joined(rounded(scores), *place, printable_texts(texts), b"\n")
