"""A lock that lets many threads score a model while only one may change it."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class ReadWriteLock:
    """Shared among readers, exclusive for a writer. A waiting writer holds back new readers."""

    def __init__(self) -> None:
        self._entrance = threading.RLock()
        self._left = threading.Condition()
        self._readers: deque[None] = deque()  # A count that changes atomically.
        self._writer_waits = False

    def reading(self) -> AbstractContextManager[None]:
        # Not a generator, which would take longer than searching a small index does.
        return self

    def __enter__(self) -> None:
        with self._entrance:
            self._readers.append(None)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._readers.pop()
        if self._writer_waits:
            with self._left:
                self._left.notify_all()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._entrance:
            if self._readers:
                with self._left:
                    self._writer_waits = True
                    self._left.wait_for(lambda: not self._readers)
                    self._writer_waits = False
            yield
