"""Measuring processes: their processors, time and memory."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from everlearn.core.errors import EverlearnError

_STATUS_BYTES = 1 << 16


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


def peak_mib(process: int | str = "self") -> float:
    """The most memory that a process has held."""
    return _peak_in(Path(f"/proc/{process}/status").read_bytes())


def reset_peak() -> float:
    """Count this process's peak afresh, and return the MiB that it starts from."""
    Path("/proc/self/clear_refs").write_text("5")
    return peak_mib()


# A child's getrusage figure starts from its parent's, so the child reads its own peak instead.
_REPORTING_PEAK = """
import atexit
from everlearn.cli import main
atexit.register(lambda: print(open("/proc/self/status").read()))
main()
"""


def run_command(
    *arguments: object, cache: Path | None = None, given: bytes = b""
) -> tuple[float, float]:
    """Run `everlearn`, optionally with another kernel cache. Return its seconds and peak MiB."""
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(cache)} if cache else {})
    command = [sys.executable, "-c", _REPORTING_PEAK, *map(str, arguments)]
    # Reading a pipe would take the processor from the command.
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        done = subprocess.run(
            command, input=given, stdout=output, stderr=subprocess.PIPE, env=environment
        )
        seconds = time.perf_counter() - start
        if done.returncode:
            raise EverlearnError(f"everlearn {arguments[0]} failed: {done.stderr.decode()[-300:]}")
        output.seek(max(0, output.tell() - _STATUS_BYTES))
        return seconds, _peak_in(output.read())


def _peak_in(status: bytes) -> float:
    return int(re.findall(rb"VmHWM:\s*(\d+)", status)[-1]) / 1024
