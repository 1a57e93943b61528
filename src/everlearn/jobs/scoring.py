"""Scoring inputs with saved models, here or as shards."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core import model_file
from everlearn.core.display import printable
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Progress
from everlearn.io.documents import Documents
from everlearn.io.output import writing
from everlearn.io.records import BadRecords, Batch, Records
from everlearn.io.records.base import spelled
from everlearn.jobs.models import load_model
from everlearn.jobs.shards import WORK_FOLDER, Engine, Shard, key_of, portable, relative_names

Scores = NDArray[np.float64]


class SavedModel:
    """A model file as it was when the job began. It travels to workers by name."""

    def __init__(self, path: Path, threads: int | None = None) -> None:
        self.path, self.threads = path.absolute(), threads
        self.kind, self.checksum = model_file.identify(path)

    @cached_property
    def loaded(self) -> Any:
        model = load_model(self.path)
        if model_file.identify(self.path)[1] != self.checksum:
            raise EverlearnError(f"{self.path} changed while the job ran")
        model.threads = self.threads
        return model

    @property
    def unit(self) -> str:
        """The name of its scores."""
        return "surprise" if self.kind == "logs" else "bits_per_byte"

    def __repr__(self) -> str:
        return f"<SavedModel {self.checksum}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self.path, self.threads, self.kind, self.checksum)


@lru_cache(2)
def _received(path: Path, threads: int | None, kind: str, checksum: str) -> SavedModel:
    """A worker loads a job's models once, and not for each shard."""
    model = object.__new__(SavedModel)
    model.path, model.threads, model.kind, model.checksum = path, threads, kind, checksum
    return model


def scored(
    records: Records, score: Callable[[list[Any]], Scores], progress: Progress | None = None
) -> Iterator[tuple[Batch, Scores]]:
    """Each batch with its scores. One is scored while its neighbours are read and written."""
    if records.source.size is None:  # The next batch of a pipe may be long in coming.
        yield from ((batch, score(batch.columns[0])) for batch in records.batches(progress))
        return
    waiting: list[tuple[Batch, Future[Scores]]] = []
    with ThreadPoolExecutor(1) as pool:
        for batch in records.batches(progress):
            waiting.append((batch, pool.submit(score, batch.columns[0])))
            if len(waiting) > 1:
                earlier, scores = waiting.pop(0)
                yield earlier, scores.result()
        yield from ((batch, scores.result()) for batch, scores in waiting)


@dataclass(frozen=True)
class Scoring:
    """Writes a line for each input, or for each of its lines or records."""

    model: SavedModel
    by_line: bool = False
    as_json: bool = False

    def write(self, inputs: list[Documents], output: Path | None, bad: BadRecords) -> None:
        with writing(output) as file:
            for documents in inputs:
                for text in (self._lines if self.by_line else self._whole)(documents, bad):
                    file.write(text)
                    if output is None:
                        file.flush()

    def in_shards(
        self, inputs: list[Documents], folder: Path, bad: BadRecords, engine: Engine
    ) -> Iterator[Path]:
        """Write a file in `folder` for each input, and yield its path once it is there."""
        shards, suffix = [], ".scores.jsonl" if self.as_json else ".scores.txt"
        for documents, name in zip(inputs, relative_names(inputs), strict=True):
            output = folder.absolute() / (name + suffix)
            work = partial(self.write, [portable(documents)], output)
            shards.append(Shard(name, key_of(self, documents, name), work, [output]))
        for shard, _ in zip(shards, engine.run(shards, folder / WORK_FOLDER, bad), strict=True):
            yield shard.outputs[0]

    def _whole(self, documents: Documents, bad: BadRecords) -> Iterator[bytes]:
        if not hasattr(self.model.loaded, "score_blocks"):
            raise EverlearnError(f"a {self.model.kind} model scores only --by line")
        bits, size = self.model.loaded.score_blocks(documents.blocks(bad))
        name = documents.source.name
        if self.as_json:
            record = {"source": name, "bytes": size, "bits_per_byte": bits}
            yield json.dumps(record).encode() + b"\n"
        else:
            yield f"{bits:6.3f}  {printable(name)}\n".encode()

    def _lines(self, documents: Documents, bad: BadRecords) -> Iterator[bytes]:
        name = (json.dumps if self.as_json else printable)(documents.source.name)
        name, unit = name.replace("%", "%%"), self.model.unit
        for batch, scores in scored(documents.records(bad), self.model.loaded.score_many):
            texts, bits = batch.columns[0], scores.tolist()
            # A template for each line is several times as quick as json.dumps or an f-string.
            if self.as_json:
                template = f'{{"source": {name}, "line": %d, "bytes": %d, "{unit}": %b}}\n'.encode()
                rows = zip(batch.lines, map(len, texts), spelled(bits, b"null"), strict=True)
                yield b"".join(map(template.__mod__, rows))
            else:
                shown = zip(bits, batch.lines, map(printable, texts), strict=True)
                yield "".join(map(f"%6.3f  {name}:%d: %s\n".__mod__, shown)).encode()
