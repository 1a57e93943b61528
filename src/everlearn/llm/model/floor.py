"""Sharing the processor between replies and background work."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from everlearn.core.locks import ReadWriteLock

_LULL = 0.05
_SERVING_SHARE = 3
"""While replies are wanted, they get this many times as long as background work does."""


class Floor:
    """They take turns, since two teams of PyTorch's threads on the same cores slow each other."""

    def __init__(self) -> None:
        self._lock, self._served, self._serving = ReadWriteLock(), 0.0, set[int]()
        self._holder: int | None = None

    @property
    def idle_seconds(self) -> float:
        """How long it is since a reply last ran the model."""
        return 0.0 if self._serving else time.monotonic() - self._served

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Run a pass for a reply, beside other replies but not beside background work."""
        if (thread := threading.get_ident()) == self._holder:
            yield
            return
        self._serving.add(thread)
        try:
            with self._lock.reading():
                yield
        finally:
            self._served = time.monotonic()
            self._serving.discard(thread)

    @contextmanager
    def background(self) -> Iterator[None]:
        """Hold the floor for one short step, then leave it to any replies for their share."""
        with self._lock.writing():
            self._holder, start = threading.get_ident(), time.monotonic()
            try:
                yield
            finally:
                self._holder = None
        until = (now := time.monotonic()) + (now - start) * _SERVING_SHARE
        while self.idle_seconds < _LULL and time.monotonic() < until:
            time.sleep(_LULL)
