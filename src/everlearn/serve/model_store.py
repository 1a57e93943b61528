"""A served model and its file, which holds every change before the change is acknowledged."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from typing import Generic, TypeVar

from everlearn.core.atomic import locked
from everlearn.core.contracts import Model
from everlearn.core.errors import EverlearnError, ModelFileError, explaining

Served = TypeVar("Served", bound=Model)


class ModelStore(Generic[Served]):
    """Changes that arrive during a save share the next one.

    The file is locked only while it changes, so commands and other servers may change it too.
    What they save is loaded on the next request.
    """

    def __init__(self, path: Path, model_class: type[Served]) -> None:
        self._path, self._class = path, model_class
        self._changing = threading.RLock()
        self._waiting: SimpleQueue[tuple[Callable[[Served], object], Future[None]]] = SimpleQueue()
        self._seen: object = self._stamp()
        self._model = model_class.load(path)

    def current(self) -> Served:
        """The model, opened again if the file is no longer the one last read or written."""
        if self._stamp() != self._seen:
            with self._changing:
                if (stamp := self._stamp()) != self._seen:
                    self._model, self._seen = self._class.load(self._path), stamp
        return self._model

    def change(self, edit: Callable[[Served], object]) -> None:
        """Return once the edit is on disk. If this raises, the file is without it."""
        done: Future[None] = Future()
        self._waiting.put((edit, done))
        with self._changing:
            if not done.done():
                self._commit([self._waiting.get() for _ in range(self._waiting.qsize())])
        done.result()

    def _commit(self, edits: list[tuple[Callable[[Served], object], Future[None]]]) -> None:
        failure = None
        try:
            with locked(self._path):
                model = self.current()
                for edit, done in edits:
                    try:
                        edit(model)
                    except EverlearnError as refusal:  # Models refuse before they change.
                        done.set_exception(refusal)
                if not all(done.done() for _, done in edits):
                    model.save(self._path)
                    self._seen = self._stamp()
        except Exception as error:  # The model may hold what the file does not, so it is dropped.
            failure, self._seen = error, None
        for _, done in edits:
            if done.done():
                continue
            if failure:
                done.set_exception(failure)
            else:
                done.set_result(None)

    def _stamp(self) -> object:
        with explaining(f"read {self._path}", ModelFileError):
            status = self._path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
