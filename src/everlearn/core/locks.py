"""A lock that lets many threads score a model while only one may change it."""

import threading
from contextlib import AbstractContextManager

import fasteners


class ReadWriteLock:
    """Shared among readers, exclusive for a writer. A waiting writer holds back new readers."""

    def __init__(self) -> None:
        self._lock = fasteners.ReaderWriterLock(current_thread_functor=threading.get_ident)

    def reading(self) -> AbstractContextManager[None]:
        """Share the lock. The library's `read_lock` is a generator, too slow for a small search."""
        return self

    def writing(self) -> AbstractContextManager[None]:
        """Hold the lock alone, once its readers have left. The holder may take it again."""
        return self._lock.write_lock()

    def __enter__(self) -> None:
        self._lock.acquire_read_lock()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._lock.release_read_lock()
