"""Five gates learned in turn by one running graph, and the recall of a sequence of bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from everlearn.graph import Graph
from everlearn.graph.tables import GATES
from everlearn.jobs.experiments.results import (
    Finished,
    HeatMap,
    Table,
    View,
    by_name,
    estimate,
    mean_rows,
)

FIVE_GATES = ("and", "or", "not", "nand", "xor")
LEARNERS: dict[str, tuple[str, dict[str, Any]]] = {
    "growing": ("gates", {}),
    "fixed sparse code": ("expansion", {}),
    "fixed sparse code, reward rule off": ("expansion", {"edges.answer.rule": None}),
    "CNG, with five more inputs": ("cng", {"regions.input.size": 8}),
}
_RING = {
    "regions.pool": {"size": 1000},
    "edges.sense": {"from": "input", "to": "pool", "density": 0.01, "weight": 1},
    "edges.recurrent": {
        "from": "pool",
        "to": "pool",
        "pattern": "one_to_one",
        "offset": 1,
        "weight": 1,
    },
}
RECALLERS: dict[str, dict[str, Any]] = {
    "rate pool": {},
    "rate pool without recurrence": {"edges.recurrent": None},
    "spiking pool": {
        "regions.pool": {"size": 1000, "threshold": [-0.2, 0.2]},
        "edges.sense": {"from": "input", "to": "pool", "density": 0.3, "weight": [-0.5, 0.5]},
        "edges.recurrent": {"from": "pool", "to": "pool", "density": 0.006, "weight": [-1, 1]},
    },
    "spiking ring": _RING,
    "spiking ring without recurrence": _RING | {"edges.recurrent": None},
}
_TEST_PASSES = 10


def _questions(cue: int) -> list[tuple[tuple[float, ...], int]]:
    """A gate's cue with each pair of bits, and the answer. NOT must ignore the second bit."""
    table, cues = GATES[FIVE_GATES[cue]], tuple(int(other == cue) for other in range(5))
    width = len(next(iter(table)))
    return [(cues + bits, table[bits[:width]]) for bits in GATES["and"]]


def learn_in_turn(model: str, settings: dict[str, Any], trials: int, seed: int) -> dict[str, Any]:
    """Teach each gate once, in an order that the seed picks. The graph is told only +1 or -1."""
    graph, rng = Graph(model, seed, settings), np.random.default_rng(seed)
    order, matrix, mistakes = rng.permutation(5).tolist(), [], 0
    for cue in order:
        questions = _questions(cue)
        for row in rng.integers(4, size=trials):
            bits, wanted = questions[row]
            right = graph.ask(bits) == wanted
            graph.reward(1 if right else -1)
            if not right:
                mistakes += 1
        # The graph runs on through its tests, which give no reward.
        tests = [
            [_questions(other)[row] for row in rng.permutation(4 * _TEST_PASSES) % 4]
            for other in order
        ]
        matrix.append([np.mean([graph.ask(bits) == wanted for bits, wanted in t]) for t in tests])
    final = {FIVE_GATES[cue]: matrix[-1][order.index(cue)] for cue in range(5)}
    return final | {"mistakes": mistakes, "neurons": sum(graph.neurons.values()), "matrix": matrix}


def summarise_turns(finished: list[Finished]) -> Iterator[View]:
    """Final accuracies, and each learner's matrix of what it kept."""
    groups, places = by_name(finished), [str(place) for place in range(1, 6)]
    passing = [
        {
            "graph": name,
            "seeds": len(runs),
            "at least 95% on every gate": sum(min(run.value["matrix"][-1]) >= 0.95 for run in runs),
            "worst gate": estimate(min(run.value["matrix"][-1]) for run in runs),
        }
        for name, runs in groups.items()
    ]
    note = "Learning: synaptic plasticity by reward, and structural where the graph grows."
    yield Table("After all five gates", passing, note)
    yield Table("Final accuracy", mean_rows(finished, "graph"))
    for name, runs in groups.items():
        matrix = np.mean([run.value["matrix"] for run in runs], axis=0).tolist()
        yield HeatMap(name, matrix, places, places, "gate tested", "gates learned", "accuracy")


def recall(settings: dict[str, Any], length: int, seed: int) -> dict[str, float]:
    """Show bits one at a time, then ask for them back. Test on sequences that were never shown."""
    numbers = np.random.default_rng(seed).choice(2**length, min(2**length, 1024), replace=False)
    bits = numbers[:, None] >> np.arange(length) & 1
    inputs = np.zeros((len(bits), 2 * length, 2), np.float32)
    inputs[:, :length, 0], inputs[:, length:, 1] = 2 * bits - 1, 1
    targets = np.c_[np.full(bits.shape, np.nan), bits]
    graph, half = Graph("reservoir", seed, settings), len(bits) // 2
    graph.fit(inputs[:half], targets[:half])
    right = graph.predict(inputs[half:])[:, length:] == bits[half:]
    return {"exact": right.all(axis=1).mean(), "bits": right.mean(), "chance, exact": 0.5**length}


def summarise_recall(finished: list[Finished]) -> Iterator[View]:
    """A row for each kind of memory, with its worst seed."""
    rows = [
        {**row, "worst seed": min(run.value["exact"] for run in runs)}
        for row, runs in zip(mean_rows(finished, "graph"), by_name(finished).values(), strict=True)
    ]
    note = "Memory: neural state. Learning: supervised (softmax)."
    yield Table("Recall of unseen sequences", rows, note)
