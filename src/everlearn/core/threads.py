"""How many threads or workers to use."""

import os

from everlearn.core.errors import whole_number


def thread_count(count: int | None, name: str = "threads") -> int:
    """A caller's count, checked. None means one for each processor."""
    if count is not None:
        return whole_number(name, count, 1)
    affinity = getattr(os, "sched_getaffinity", None)  # Only Linux says which ones we may use.
    return len(affinity(0)) if affinity else os.cpu_count() or 1


class Threaded:
    """Gives a learner a checked `threads` setting."""

    @property
    def threads(self) -> int:
        """How many threads share a large batch. It changes no result, and is not saved."""
        return self._threads

    @threads.setter
    def threads(self, count: int | None) -> None:
        self._threads = thread_count(count)
