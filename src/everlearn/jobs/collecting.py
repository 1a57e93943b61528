"""Garbage collection in a process that everlearn starts."""

import atexit
import gc


def collect_rarely() -> None:
    """Numba's import makes many lasting objects, which frequent and final collections revisit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
