"""Long learning: with checkpoints that a rerun resumes from, or in shards that are merged."""

import logging
import shutil
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, takewhile
from pathlib import Path

import numpy as np

from everlearn.core import model_file
from everlearn.core.reading import Progress
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords
from everlearn.jobs.shards import Engine, Shard, key_of, portable
from everlearn.stream import StreamModel

_SHARD_BYTES = 1 << 30
_LEARNING_PER_SAVING = 20
"""However large the model, checkpoints take no more than one part in this many of the time."""

_log = logging.getLogger(__name__)


@dataclass
class Learning:
    """Inputs to be learned by `model`, which came from the file `origin` and is to be `target`.

    Nothing here writes `target`. Work in progress lives in a hidden folder beside it, which the
    caller removes with `clear` once the result is saved.
    """

    model: StreamModel
    origin: Path | None
    target: Path
    inputs: list[Documents]
    again: bool = False
    bad: BadRecords = field(default_factory=BadRecords)

    def in_turn(self, checkpoint_seconds: float, progress: Progress | None = None) -> StreamModel:
        """Learn the inputs one after another, and return the model that has."""
        keys = self._keys()
        model, first, resume_at = self._resumed(keys) or (self.model, 0, 0)
        if progress:
            progress(sum(documents.source.size or 0 for documents in self.inputs[:first]))
        due = time.monotonic() + checkpoint_seconds
        for number, documents in enumerate(self.inputs[first:], first):
            steps = model.learn_in_steps(
                documents, again=self.again, bad=self.bad, progress=progress, resume_at=resume_at
            )
            for done in steps:
                if number < len(keys) and (start := time.monotonic()) >= due:
                    self._checkpoint(model, f"{keys[number]}-{done}.checkpoint")
                    pause = _LEARNING_PER_SAVING * (time.monotonic() - start)
                    due = time.monotonic() + max(checkpoint_seconds, pause)
            resume_at = 0
        return model

    def in_shards(self, engine: Engine, count: int | None = None) -> StreamModel:
        """Learn runs of neighbouring inputs apart, and merge each as it arrives."""
        inputs = list(map(portable, self.inputs))
        sizes = np.array([documents.source.size for documents in inputs])
        count = count or max(engine.size(), -(-int(sizes.sum()) // _SHARD_BYTES))
        owners = (sizes.cumsum() - sizes / 2) * count // (sizes.sum() + 1)
        blank, start, shards = self._folder / "blank", self._start(), []
        self.model.blank().save(blank, overwrite=True)
        for group in np.split(np.arange(len(inputs)), np.flatnonzero(np.diff(owners)) + 1):
            share = [inputs[number] for number in group]
            output = self._folder / f"{(key := key_of(start, share))}.shard"
            name = share[0].source.name + (f" and {len(share) - 1} more" if share[1:] else "")
            work = partial(_learn_shard, blank, share, self.again, output)
            shards.append(Shard(name, key, work, [output]))
        finished = zip(shards, engine.run(shards, self._folder, self.bad), strict=True)
        learned = (StreamModel.load(shard.outputs[0]) for shard, count in finished if count)
        merged = self.model if self.model.bytes_learned else next(learned, self.model)
        for model in learned:
            merged.absorb(model)
        return merged

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _folder(self) -> Path:
        return self.target.absolute().with_name(f".{self.target.name}.unfinished")

    def _start(self) -> str:
        checksum = self.origin and model_file.identify(self.origin)[1]
        return key_of(checksum, self.model.preset, self.model.max_size, self.again)

    def _keys(self) -> list[str]:
        """For each input before any pipe, a digest of the start and of all inputs up to it.

        So a checkpoint outlives the repair of a later file, and never that of an earlier one.
        """
        files = takewhile(lambda documents: documents.source.size is not None, self.inputs)
        return list(accumulate(files, key_of, initial=self._start()))[1:]

    def _resumed(self, keys: list[str]) -> tuple[StreamModel, int, int] | None:
        for path in self._folder.glob("*.checkpoint"):
            key, _, done = path.stem.partition("-")
            if key in keys:
                number = keys.index(key)
                _log.info("Resuming %s at byte %s", self.inputs[number].source.name, done)
                return StreamModel.load(path), number, int(done)
        return None

    def _checkpoint(self, model: StreamModel, name: str) -> None:
        model.save(self._folder / name)
        for path in self._folder.iterdir():
            if ".checkpoint" in path.name and path.name != name:
                path.unlink()


def _learn_shard(
    blank: Path, inputs: list[Documents], again: bool, output: Path, bad: BadRecords
) -> int:
    model = StreamModel.load(blank)
    for documents in inputs:
        sum(model.learn_in_steps(documents, again=again, bad=bad))
    model.save(output)
    return model.bytes_learned
