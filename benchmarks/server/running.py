"""Servers in processes of their own."""

import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from benchmarks.server import echo
from everlearn.core.errors import EverlearnError

Running = tuple[subprocess.Popen[str], str]
"""A process, and the URL that it serves."""


def running_server(folder: str, *options: str) -> AbstractContextManager[Running]:
    """`everlearn serve` on a free loopback port."""
    return _running("-m", "everlearn", "serve", folder, "--port", "0", *options)


def running_echo() -> AbstractContextManager[Running]:
    """The upstream that costs nothing."""
    return _running(echo.__file__)


@contextmanager
def _running(*arguments: str) -> Iterator[Running]:
    """A program that says where it is serving, on standard error. It is killed at the end."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            line = ""
            for line in process.stderr:
                if line.startswith("Serving on "):
                    break
            else:
                raise EverlearnError(f"the server did not start: {line.strip()}")
            draining = threading.Thread(target=sys.stderr.writelines, args=(process.stderr,))
            draining.start()
            yield process, line.split()[-1]
        finally:
            process.kill()
        draining.join()
