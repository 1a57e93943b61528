"""A lock that lets many threads score a model while only one may change it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ReadWriteLock:
    """Shared among readers, exclusive for a writer. A waiting writer holds back new readers."""

    def __init__(self) -> None:
        self._entrance = threading.RLock()
        self._left = threading.Condition()
        self._readers = 0

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self._entrance, self._left:
            self._readers += 1
        try:
            yield
        finally:
            with self._left:
                self._readers -= 1
                self._left.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._entrance:
            while self._readers:
                with self._left:
                    self._left.wait_for(lambda: not self._readers)
            yield
