"""The one thread that works while a memory or an assistant waits."""

import atexit
import logging
import threading
from collections.abc import Callable

from everlearn.core.errors import EverlearnError

_PAUSE, _PAUSE_AFTER_FAILURE = 1.0, 60.0


class StoppedError(Exception):
    """The thread has been told to stop."""


class Background:
    """Calls `work` again and again once started, with a pause whenever it returns False."""

    def __init__(self, work: Callable[[], bool]) -> None:
        self._work, self._stopping, self._lock = work, threading.Event(), threading.Lock()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the thread, unless it runs or has been stopped."""
        with self._lock:
            if self._thread is None and not self._stopping.is_set():
                self._thread = threading.Thread(target=self._run, name="everlearn", daemon=True)
                self._thread.start()
                atexit.register(self.stop)  # PyTorch aborts if its thread is cut off.

    def check(self) -> None:
        """Raise `StoppedError` in long work, once it is to stop."""
        if self._stopping.is_set():
            raise StoppedError

    def stop(self) -> None:
        """Wait for the work in hand to end or to call `check`."""
        self._stopping.set()
        atexit.unregister(self.stop)
        with self._lock:
            if self._thread:
                self._thread.join()

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                pause = 0.0 if self._work() else _PAUSE
            except StoppedError:
                return
            except Exception as error:
                is_bug = not isinstance(error, EverlearnError)
                logging.getLogger(__name__).error(
                    "Background work failed: %s", error, exc_info=is_bug
                )
                pause = _PAUSE_AFTER_FAILURE
