"""The memory's start from a cold process, and its speed when it is very full."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import orjson

from benchmarks.memory.locomo import read_conversations
from everlearn import Memory
from everlearn.memory.episodes.store import Draft, Entry

_BATCH, _SOURCES, _NOISE = 20_000, 500, 0.04
_CHILD = """
import json, re, sys, time
start = time.perf_counter()
from everlearn import Memory
with Memory(sys.argv[1]) as memory:
    opened, times = time.perf_counter() - start, []
    for question in json.load(sys.stdin):
        before = time.perf_counter()
        memory.recall(question)
        times.append(time.perf_counter() - before)
        if len(times) == 1:
            first, status = time.time(), open("/proc/self/status").read()
print(json.dumps([opened, first, int(re.search(r"VmHWM:\\s*(\\d+)", status)[1]), times[1:]]))
"""


def fill(folder: Path, texts: Sequence[str], count: int) -> None:
    """Store numbered copies of some texts. Each copy's embedding is its text's, with noise."""
    rng = np.random.default_rng(0)
    with Memory(folder) as memory:
        keeper, vectors = memory.keeper, memory.encoder.encode(texts)
        for start in range(memory.count(), count, _BATCH):
            numbers = np.arange(start, min(start + _BATCH, count))
            noise = rng.standard_normal((len(numbers), vectors.shape[1]), np.float32)
            noisy = vectors[numbers % len(texts)] + _NOISE * noise
            said = [f"{texts[number % len(texts)]} ({number})" for number in numbers.tolist()]
            with keeper.changing("default"):
                drafts = [
                    Draft(Entry(text, time=1.6e9 + 60 * int(number)), [text], vector[None])
                    for text, number, vector in zip(said, numbers, noisy, strict=True)
                ]
                keeper.store("default", drafts, is_news=False)


def speed(folder: Path, sizes: list[int], store: str | None) -> list[dict[str, Any]]:
    """A fresh process opens a memory of each size, and asks it the questions on its texts."""
    conversation, rows = read_conversations(folder)[0], []
    texts = [text for _, text, _ in conversation.turns][:_SOURCES]
    questions = orjson.dumps([text for text, _ in conversation.questions])
    with tempfile.TemporaryDirectory() as scratch:
        for size in sizes:
            fill(path := Path(store or scratch, str(size)), texts, size)
            for _ in range(2):  # The first process warms the disk's cache.
                start, command = time.time(), [sys.executable, "-c", _CHILD, str(path)]
                done = subprocess.run(command, input=questions, stdout=subprocess.PIPE, check=True)
            opened, first, peak, times = orjson.loads(done.stdout)
            rows.append(
                {
                    "memories": size,
                    "s to import and open": opened,
                    "s to the first recall": first - start,
                    "peak MB by then": peak * 1024 / 1e6,
                    "median ms a recall": 1000 * median(times),
                    "95th percentile": 1000 * np.percentile(times, 95),
                }
            )
    return rows
