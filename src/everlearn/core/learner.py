"""What every learner has in common: saving, loading, copying and describing itself."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Self

from everlearn.core import model_file
from everlearn.core.atomic import locked
from everlearn.core.contracts import Fact
from everlearn.core.errors import ModelFileError
from everlearn.core.locks import ReadWriteLock
from everlearn.core.model_file import Snapshot
from everlearn.core.paths import PathLike
from everlearn.core.reading import is_url


class Learner(ABC):
    """Base of all learners. A subclass describes itself as a snapshot, and gets the rest."""

    kind: ClassVar[str]
    """The name under which files of this learner are stored."""

    def __init__(self) -> None:
        self._lock = ReadWriteLock()
        self._checksums_seen: dict[Path, str] = {}

    @abstractmethod
    def _snapshot(self) -> Snapshot:
        """Everything that later learning and scoring depend on. Arrays need not be copies."""

    @classmethod
    @abstractmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        """Rebuild a learner around the snapshot's arrays; raise ValueError if they do not fit."""

    def describe(self) -> list[Fact]:
        """What `everlearn info` shows, besides the kind and the file's size."""
        return []

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the model to one file. After a crash, the old file or the new one is there, whole.

        If this model was loaded from `path` or saved to it, and another writer has saved there
        since, this raises ConflictError unless `overwrite` is true.

        The file is compressed if its name ends in .gz, .bz2, .xz or .zst, or if it was before.
        """
        path = model_file.writable(path)
        with locked(path), self._lock.reading():
            seen = None if overwrite else self._checksums_seen.get(path.resolve())
            if spoiled := (snapshot := self._snapshot()).not_finite():
                # Such a file could not be loaded, and would take the place of one that can.
                raise ModelFileError(f"cannot write {path}: the model's {spoiled} has overflowed")
            checksum = model_file.write(path, self.kind, snapshot, replaces=seen)
            self._checksums_seen[path.resolve()] = checksum

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open a saved model. The file is checked and mapped, and changes only by `save`.

        It may be at a URL, and compressed. It is then unpacked into a temporary file.
        """
        source = model_file.located(path)
        snapshot, checksum = model_file.read(path, cls.kind)
        with model_file.reporting_damage(source.name):
            learner = cls._restore(snapshot)
        if not is_url(source.location):
            learner._checksums_seen[Path(source.location).resolve()] = checksum
        return learner

    def __reduce__(self) -> tuple[Any, ...]:
        """Let `copy` and process pools carry a learner, which may hold locks and addresses."""
        with self._lock.reading():
            snapshot = self._snapshot()
            arrays = {name: array.copy() for name, array in snapshot.arrays.items()}
        return self._restore, (Snapshot(snapshot.settings, arrays),)
