"""Teaching a truth table to one running graph by reward, with no evolution."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike
from everlearn.graph.answers import Answers
from everlearn.graph.loading import shipped
from everlearn.graph.model import Graph
from everlearn.graph.tables import as_table, name_columns

MOST_ROWS = 4096


def teach(table: PathLike | Mapping[Any, Any], seed: int = 0) -> Graph:
    """Reward and punish a growing graph until it answers a whole shuffled pass rightly.

    It takes tables far beyond `evolve`, at the price of a neuron for each row.

    >>> teach("0110100110010110").ask((1, 0, 1, 1))
    1
    """
    checked = as_table(table)
    if not checked.of_bits:
        raise EverlearnError("teach needs bits, 0 or 1; evolve takes other numbers too")
    rows = list(checked.items())
    if len(rows) > MOST_ROWS:
        raise EverlearnError(f"a table may have at most {MOST_ROWS:,} rows, not {len(rows):,}")
    tuples = sorted(set(checked.values())) if checked.of_tuples else []
    outputs = max(2, len(tuples)) if tuples else checked.outputs
    settings = {
        "regions.input.size": 1 + len(rows[0][0]),
        "regions.situations.max_size": len(rows),
        "regions.output.size": outputs,
        "edges.answer.baseline": 1 / outputs,
    }
    graph, rng = Graph(shipped("gates"), seed, settings), np.random.default_rng(seed)
    graph._answers = Answers(tuples=list(map(list, tuples)))
    # One pass grows the neurons, and each later one rules out an answer.
    for _ in range(2 * outputs + 2):
        mistakes = 0
        for row in rng.permutation(len(rows)):
            bits, wanted = rows[row]
            right = graph.ask(bits) == wanted
            graph.reward(1 if right else -1)
            if not right:
                mistakes += 1
        if not mistakes:
            return name_columns(graph, checked)
    raise EverlearnError("the graph did not learn the table; try another seed")
