"""Giving memory back less eagerly, in a process that everlearn starts."""

import atexit
import gc

_REUSED_BYTES = 8 << 20
"""More than any buffer for one batch of records."""


def collect_rarely() -> None:
    """Spare the work of collecting what lasts, and of freeing what is soon needed again."""
    # Numba's import makes many lasting objects, which frequent and final collections revisit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # glibc keeps freed blocks up to the size of the largest so far (mallopt(3), M_MMAP_THRESHOLD).
    # Otherwise each batch takes fresh pages from the system.
    bytes(_REUSED_BYTES)
