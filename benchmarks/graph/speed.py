"""Ticks a second on one thread, through the public interface, beside Brian2 and reservoirpy."""

import functools
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from everlearn.core.errors import EverlearnError, explaining
from everlearn.graph import Graph, evolve
from everlearn.graph.net import SMALL
from everlearn.jobs.experiments.results import Finished, Row, Table, View

_FAN_IN = 100
_NEURON_TICKS = 20_000_000  # in one timing
_REPEATS = 5
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_PEERS = "brian2", "reservoirpy"
_AS_RATES = {
    "regions.pool.kind": "rate",
    "regions.pool.threshold": [-0.5, 0.5],
    "edges.loops.radius": 0.95,
}


def peer(python: str | None, name: str, *arguments: object) -> dict[str, Any] | None:
    """What `peer_script` measures in another interpreter, or None if that lacks the peer."""
    python, script = python or sys.executable, Path(__file__).with_name("peer_script.py")
    with explaining(f"run {python}"):
        done = subprocess.run(
            [python, "-I", script, name, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=os.environ | _ONE_THREAD,
            check=False,
        )
    if done.returncode:
        raise EverlearnError(f"{name} failed: {done.stderr.strip().rpartition(chr(10))[2]}")
    if (result := json.loads(done.stdout.splitlines()[-1])) is None:
        _say_skipped(name.partition(":")[0])
    return result


@functools.cache
def _say_skipped(name: str) -> None:
    message = "Skipped %s: pip install it, or name an interpreter that has it with --peers"
    logging.getLogger(__name__).warning(message, name)


def pool(neurons: int) -> dict[str, Any]:
    """Half excitatory and half inhibitory, and keeping itself firing at about 22%."""
    fan_in = min(_FAN_IN, neurons / 2)
    thresholds = [-1.0, 6.1] if fan_in == _FAN_IN else [-0.5, 1.7]
    region = {"size": neurons, "inhibitory": 0.5, "threshold": thresholds}
    edges = {"from": "pool", "to": "pool", "density": fan_in / neurons, "weight": [0.0, 1.0]}
    return {"regions": {"pool": region}, "edges": {"loops": edges}}


def measure(neurons: int, python: str | None, with_peers: bool, seed: int) -> list[Row]:
    """A row for each way of running a pool of this size."""
    graph, ticks = Graph(pool(neurons), seed), _NEURON_TICKS // neurons
    graph.run(200)
    firing = float(graph.feed(np.zeros((20, 0)), every=True).mean())
    rows: list[Row] = [
        {"runs": "everlearn: run", "ticks a second": _rate(graph.run, ticks), "firing": firing}
    ]
    if neurons <= SMALL:
        rows.append(
            {"runs": "everlearn: ask, evolved XOR", "ticks a second": _asking(neurons, seed)}
        )
    if with_peers:
        others: dict[str, Callable[[int], object]] = {
            "everlearn: run, rate neurons": Graph(pool(neurons), seed, _AS_RATES).run,
            "a SciPy CSR loop": _sparse_products(graph),
        }
        rows += [
            {"runs": n, "ticks a second": _rate(run, ticks // 10)} for n, run in others.items()
        ]
    with tempfile.TemporaryDirectory() as folder:
        for name in _PEERS if with_peers else ():
            sources, targets, weights = graph.edges()
            arrays: dict[str, Any] = {"sources": sources, "targets": targets, "weights": weights}
            np.savez(path := Path(folder, "graph.npz"), thresholds=graph.thresholds, **arrays)
            if timed := peer(python, name, path, min(ticks // 2, 50_000)):
                row = {"ticks a second": timed["ticks_per_second"], "firing": timed.get("firing")}
                rows.append({"runs": f"{name} {timed['version']}"} | row)
    return [{"neurons": neurons, **row} for row in rows]


def footprint(neurons: int, seed: int) -> Row:
    """Time and memory to build and save a graph."""
    Graph(pool(20))  # Imports are not part of building.
    tracemalloc.start()
    start, graph = time.perf_counter(), Graph(pool(neurons), seed)
    built, passing = time.perf_counter(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with tempfile.TemporaryDirectory() as folder:
        graph.save(path := Path(folder, "graph"))
        saved = time.perf_counter()
        Graph.load(path)
    return {
        "neurons": neurons,
        "edges": graph.edge_count,
        "MiB": graph.size / 2**20,
        "MiB at most, while built": (graph.size + passing) / 2**20,
        "seconds to build": built - start,
        "to save": saved - built,
        "to load": time.perf_counter() - saved,
    }


def summarise(finished: list[Finished]) -> Iterator[View]:
    """Speeds with their ratios to the faster peer, and the footprint."""
    rows = []
    for run in finished[:-1]:
        peers = [row["ticks a second"] for row in run.value if row["runs"].startswith(_PEERS)]
        for row in run.value:
            ratio = row["ticks a second"] / max(peers) if peers else None
            rows.append(row | {"times the faster peer": ratio})
    yield Table("Speed", rows, "The best of several timings, on one thread.")
    yield Table("The largest graph", [finished[-1].value])


def _asking(neurons: int, seed: int) -> float:
    """Ticks a second in trials that are given the answer, each a call from Python."""
    gate = evolve("xor", seed, neurons=neurons)
    questions = np.random.default_rng(seed).integers(2, size=(10_000, 2)).tolist()
    lessons = [((a, b), a ^ b) for a, b in questions]

    def ask(ticks: int) -> None:
        for bits, expected in lessons[: ticks // 100]:
            gate.ask(bits, expected)

    return _rate(ask, 100 * len(lessons))


def _sparse_products(graph: Graph) -> Callable[[int], None]:
    sources, targets, weights = graph.edges()
    thresholds, ends = graph.thresholds, (targets.astype(np.int32), sources.astype(np.int32))
    matrix = sparse.csr_array((weights, ends), (len(thresholds),) * 2)

    def run(ticks: int) -> None:
        spikes = np.zeros_like(thresholds)
        for _ in range(ticks):
            spikes = (matrix @ spikes > thresholds).astype(np.float32)

    return run


def _rate(run: Callable[[int], object], ticks: int) -> float:
    taken = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        run(ticks)
        taken.append(time.perf_counter() - start)
    return ticks / min(taken)
