"""Evolving XOR beside neat-python."""

from collections.abc import Iterator
from typing import Any

from benchmarks.graph.speed import peer
from everlearn.bench.graph.gates import outcome_rows
from everlearn.jobs.experiments.results import Finished, Table, View

OURS, NEAT = "xor", "xor by neat-python"


def solve_by_neat(python: str | None, seed: int) -> dict[str, Any] | None:
    """One search by neat-python, or None if the interpreter lacks it."""
    return peer(python, "neat-python", seed)


def summarise(finished: list[Finished]) -> Iterator[View]:
    """Both searches' outcomes, and the ratio of their times."""
    rows = {row["table"]: row for row in outcome_rows([run for run in finished if run.value])}
    note = ""
    if NEAT in rows:
        rows[NEAT]["kept"] = None  # Its networks do not go on learning.
        ratio = rows[OURS]["median seconds"] / rows[NEAT]["median seconds"]
        note = f"XOR takes {ratio:.3f} of neat-python's median time."
    yield Table("XOR", list(rows.values()), note)
