"""Measuring processes: their processors, time and memory."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from everlearn.core.errors import EverlearnError


def require_linux() -> None:
    if sys.platform != "linux":
        raise EverlearnError("this benchmark pins processors and reads /proc, so it needs Linux")


@contextmanager
def one_processor() -> Iterator[None]:
    """Keep this process and its children on one processor, however many threads they start."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def resident_mib() -> float:
    """The memory that this process holds now."""
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


# A child's getrusage figure starts from its parent's, so the child reads its own peak instead.
_REPORTING_PEAK = """
import atexit, re, sys
from everlearn.cli import main
atexit.register(lambda: print(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]))
main()
"""


def run_command(*arguments: object, cache: Path | None = None) -> tuple[float, float]:
    """Run `everlearn`, optionally with another kernel cache. Return its seconds and peak MiB."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    command = [sys.executable, "-c", _REPORTING_PEAK, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, env=environment, check=False)
    if done.returncode:
        raise EverlearnError(f"everlearn {arguments[0]} failed: {done.stderr.decode()[-300:]}")
    return time.perf_counter() - start, int(done.stdout.split()[-1]) / 1024
