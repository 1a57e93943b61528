"""Long learning: with checkpoints that a rerun resumes from, or in shards that are merged."""

import logging
import shutil
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, takewhile
from pathlib import Path

from everlearn.core import model_file
from everlearn.core.paths import PathLike
from everlearn.core.reading import Progress
from everlearn.io.contracts import LearnsSources, Unlearns
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords
from everlearn.jobs.duplicates import sort_out
from everlearn.jobs.shards import Engine, Shard, groups_of, key_of, name_of, portable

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

    model: LearnsSources
    origin: PathLike | None
    target: Path
    inputs: list[Documents]
    again: bool = False
    bad: BadRecords = field(default_factory=BadRecords)

    def in_turn(self, checkpoint_seconds: float, progress: Progress | None = None) -> LearnsSources:
        """Learn the inputs one after another, and return the model that has."""
        keys = self._keys()
        model, first, resume_at = self._resumed(keys) or (self.model, 0, 0)
        if progress:
            progress(sum(documents.source.size or 0 for documents in self.inputs[:first]))
        model.expect(self.inputs[first:])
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

    def in_shards(
        self, engine: Engine, count: int | None = None, threads: int = 1
    ) -> LearnsSources:
        """Learn runs of neighbouring inputs apart, and merge each as it arrives.

        It skips what learning in turn would skip. Each worker uses `threads` threads.
        """
        inputs, start = list(map(portable, self.inputs)), self._start()
        size = sum(documents.source.size or 0 for documents in inputs)
        count = count or max(engine.size(), -(-size // _SHARD_BYTES))
        blank, shards = self._folder / "blank", []
        self.model.blank().save(blank, overwrite=True)
        continuations: list[Documents] = []
        if not self.again:
            # Version 0.1.0 had no model that unlearns.
            may_be_old = bool(self.model.sources) and not isinstance(self.model, Unlearns)
            groups, sources = groups_of(inputs, count), self.model.sources
            inputs, continuations = sort_out(
                groups, sources, engine, self._folder, self.bad, may_be_old
            )
        for group in groups_of(inputs, count):
            output = self._folder / f"{(key := key_of(start, group))}.shard"
            work = partial(
                _learn_shard, type(self.model), blank, threads, group, self.again, output
            )
            shards.append(Shard(name_of(group), key, work, [output]))
        finished = zip(shards, engine.run(shards, self._folder, self.bad), strict=True)
        learned = (self._load(shard.outputs[0]) for shard, count in finished if count)
        merged = self.model if self.model.bytes_learned else next(learned, self.model)
        for model in learned:
            merged.absorb(model)
        # Only the model that holds all of the rest can tell which part of these is new.
        _learn_all(merged, continuations, False, self.bad)
        return merged

    def clear(self) -> None:
        """Remove the work in progress."""
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def _folder(self) -> Path:
        return self.target.absolute().with_name(f".{self.target.name}.unfinished")

    def _start(self) -> str:
        checksum = self.origin and model_file.identify(self.origin)[1]
        # The facts include every setting of a model that has no file yet.
        return key_of(checksum, self.model.describe(), self.again)

    def _load(self, path: Path) -> LearnsSources:
        model = self.model.load(path)
        model.threads = self.model.threads
        return model

    def _keys(self) -> list[str]:
        """For each input before any pipe, a digest of the start and of all inputs up to it.

        So a checkpoint outlives the repair of a later file, and never that of an earlier one.
        """
        files = takewhile(lambda documents: documents.source.size is not None, self.inputs)
        return list(accumulate(files, key_of, initial=self._start()))[1:]

    def _resumed(self, keys: list[str]) -> tuple[LearnsSources, int, int] | None:
        for path in self._folder.glob("*.checkpoint"):
            key, _, done = path.stem.partition("-")
            if key in keys:
                number = keys.index(key)
                _log.info("Resuming %s at byte %s", self.inputs[number].source.name, done)
                return self._load(path), number, int(done)
        return None

    def _checkpoint(self, model: LearnsSources, name: str) -> None:
        model.save(self._folder / name)
        for path in self._folder.iterdir():
            if ".checkpoint" in path.name and path.name != name:
                path.unlink()


def _learn_shard(
    model_class: type[LearnsSources],
    blank: Path,
    threads: int,
    inputs: list[Documents],
    again: bool,
    output: Path,
    bad: BadRecords,
) -> int:
    model = model_class.load(blank)
    model.threads = threads
    _learn_all(model, inputs, again, bad)
    model.save(output)
    return model.bytes_learned


def _learn_all(model: LearnsSources, inputs: list[Documents], again: bool, bad: BadRecords) -> None:
    model.expect(inputs)
    for documents in inputs:
        for _ in model.learn_in_steps(documents, again=again, bad=bad):
            pass
