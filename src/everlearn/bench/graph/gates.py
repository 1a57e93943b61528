"""Evolving gates and other truth tables, and whether they stay right while plasticity stays on."""

import itertools
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

from everlearn.core.errors import EverlearnError
from everlearn.graph import evolve
from everlearn.graph.tables import as_table
from everlearn.jobs.experiments.results import Finished, Table, View, by_name

_MORE_TRIALS, _LAST_TRIALS = 5000, 1000
_ADDER = {
    (a, b, c, d): tuple(map(int, f"{2 * a + b + 2 * c + d:03b}"))
    for a, b, c, d in itertools.product((0, 1), repeat=4)
}
"""Two numbers of two bits, and the three bits of their sum."""


def solve(table: str, options: dict[str, Any], seed: int) -> dict[str, Any]:
    """Evolve on one thread. Then ask at random, always with the answer, and count the mistakes."""
    task = as_table(_ADDER if table == "adder" else table)
    rows = list(task.items())
    evolve("xor", seed=0, threads=1)  # Loading the kernels is not part of a search.
    start = time.perf_counter()
    try:
        graph = evolve(task, seed, threads=1, **options)
    except EverlearnError:
        return {"solved": False, "seconds": time.perf_counter() - start}
    seconds = time.perf_counter() - start
    order = np.random.default_rng(seed).integers(len(rows), size=_MORE_TRIALS + _LAST_TRIALS)
    right = [graph.ask(*rows[row]) == rows[row][1] for row in order]
    return {
        "solved": True,
        "seconds": seconds,
        "generations": len(graph.history),
        "kept": all(right),
        "right at the end": float(np.mean(right[_MORE_TRIALS:])),
    }


def summarise_gates(finished: list[Finished]) -> Iterator[View]:
    """A row for each gate."""
    note = f"Kept: no mistake in {_MORE_TRIALS + _LAST_TRIALS:,} more trials, with plasticity on."
    yield Table("Gates", outcome_rows(finished), note)


def summarise_tables(finished: list[Finished]) -> Iterator[View]:
    """The outcome over all tables, and the ten hardest."""
    rows = outcome_rows(finished)
    overall = _outcome([run.value for run in finished])
    yield Table("All tables", [{"tables": len(rows)} | overall])
    rows.sort(key=lambda row: (row["kept"], -row["median seconds"]))
    yield Table("The ten hardest", rows[:10])


def outcome_rows(finished: list[Finished]) -> list[dict[str, Any]]:
    """A row for each truth table, over its seeds."""
    groups = by_name(finished)
    return [{"table": name, **_outcome([r.value for r in runs])} for name, runs in groups.items()]


def _outcome(values: list[dict[str, Any]]) -> dict[str, Any]:
    """A search that fails counts with the time that it took, which flatters it."""
    row: dict[str, Any] = {
        "runs": len(values),
        "solved": sum(value["solved"] for value in values),
        "median seconds": median(value["seconds"] for value in values),
        "most seconds": max(value["seconds"] for value in values),
    }
    evolved = [value for value in values if "kept" in value]
    row["kept"] = sum(value["kept"] for value in evolved)
    for name in ("generations", "right at the end") if evolved else ():
        row[f"median {name}"] = median(value[name] for value in evolved)
    return row
