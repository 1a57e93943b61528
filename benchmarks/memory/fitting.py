"""Fitting the weights of recall's ranking, on the tuning conversations alone."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from benchmarks.memory.cached import CachedEncoder
from benchmarks.memory.locomo import TUNING, read_conversations, records
from benchmarks.memory.talks import other_memories, read_talks, stored
from everlearn import Memory
from everlearn.memory.episodes.ranking import Cue, Floats, features
from everlearn.memory.episodes.search import Search
from everlearn.memory.filters import EVERYTHING

Example = tuple[dict[str, Floats], Floats]
"""A question's candidates by feature, and each one's share of the evidence."""

_PENALTY = 1e-3


def _example(memory: Memory, question: str, needed: set[int]) -> Example:
    keeper, vector = memory.keeper, memory.encoder.encode([question])[0]
    with keeper.database.transaction("default"):
        index = keeper.index("default", len(vector))
        search = Search(keeper.database, "default", index, EVERYTHING, ())
        rows, table = features(search, Cue(search, question, vector), 10)
    return table, np.array([row.id in needed for row in rows]) / len(needed)


def examples(folder: Path, encoder: CachedEncoder) -> Iterator[list[Example]]:
    """Those of each of LoCoMo's tuning conversations, and then of each tuning talk."""
    for each in read_conversations(folder)[:TUNING]:
        with tempfile.TemporaryDirectory() as scratch, Memory(scratch, encoder=encoder) as memory:
            ids = [episode.id for episode in memory.remember_many(records(each))]
            yield [_example(memory, text, {ids[at] for at in on}) for text, on in each.questions]
    for talk in read_talks("tuning"):
        with stored(talk, other_memories(folder, 1000), encoder) as memory:
            by_text = {episode.text: episode.id for episode in memory.episodes()}
            yield [
                _example(memory, each.text, {by_text[text] for text in each.needed})
                for each in talk.questions
            ]


def fit(given: list[Example], names: list[str]) -> Floats:
    """The weights under which a softmax over each question's candidates best picks its evidence."""
    tables = [(np.column_stack([table[x] for x in names]), shares) for table, shares in given]

    def loss(weights: Floats) -> tuple[float, Floats]:
        total, slope = _PENALTY * weights @ weights, 2 * _PENALTY * weights
        for table, shares in tables:
            logs = log_softmax(table @ weights)
            total -= shares @ logs / len(tables)
            slope += table.T @ (np.exp(logs) * shares.sum() - shares) / len(tables)
        return float(total), slope

    return minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x


def weights(folder: Path) -> list[dict[str, Any]]:
    """Scaled so that those of meaning and words add up to 1, as in a plain match."""
    given = [example for group in examples(folder, CachedEncoder()) for example in group]
    fitted = dict(zip(names := list(given[0][0]), fit(given, names).tolist(), strict=True))
    scale = fitted["meaning"] + fitted["words"]
    return [{"feature": name, "weight": value / scale} for name, value in fitted.items()]
