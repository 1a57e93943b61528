"""A reply's speed on an idle and on a busy machine, for each way that PyTorch's threads can wait.

OpenMP reads its settings once, so each way runs this module in a process of its own.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from everlearn.bench.domains import timed
from everlearn.core.threads import thread_count

WAYS = {"our default": {}, "PyTorch's default": {"GOMP_SPINCOUNT": "300000"}}
_TOKENS, _ROUNDS = 8, 3


def measure(way: str) -> list[dict[str, float]]:
    """Milliseconds a token, with every processor and with one thread."""
    usual = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-m", __name__]
    return json.loads(subprocess.check_output(command, env=usual | WAYS[way]))


@contextmanager
def _busy(processes: int) -> Iterator[None]:
    spinning = [subprocess.Popen([sys.executable, "-c", "while 1: 0"]) for _ in range(processes)]
    try:
        yield
    finally:
        for each in spinning:
            each.kill()
            each.wait()


def _rows() -> Iterator[dict[str, float]]:
    from everlearn.llm import Assistant  # Before PyTorch, since it sets how threads wait.

    with tempfile.TemporaryDirectory() as folder, Assistant(folder) as assistant:
        import torch

        def reply() -> None:
            assistant.complete("Once upon a time, there was a", max_tokens=_TOKENS)

        reply()
        for threads in (thread_count(None), 1):
            torch.set_num_threads(threads)
            row: dict[str, float] = {"threads": threads}
            for state, others in (("idle ms", 0), ("busy ms", thread_count(None))):
                with _busy(others):
                    row[state] = median(timed(reply) for _ in range(_ROUNDS)) / _TOKENS * 1000
            yield row


if __name__ == "__main__":
    print(json.dumps(list(_rows())))
