"""Patterns to store, noisy cues for them, and real sentence embeddings."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.sdm.packed import Packed, random_rows
from everlearn.sdm.sentences import SentenceEncoder

DENSE = 0.5
CLASSIC: dict[str, Any] = {
    "activation": "radius",
    "weights": "plain",
    "rule": "kanerva",
    "cue_weight": 0,
}
"""The arguments of `SDM` for Kanerva's own design."""

_CLUSTER_SIZE = 20
_CLUSTER_SPREAD = 0.2


def random_patterns(
    count: int, bits: int, rng: np.random.Generator, density: float = DENSE
) -> Packed:
    """Independent patterns. Sparse ones all have the same number of ones."""
    if density == DENSE:
        return random_rows(count, bits, rng)
    return np.packbits(_pick(np.ones((count, bits), bool), round(density * bits), rng), axis=1)


def clustered_patterns(
    count: int, bits: int, rng: np.random.Generator, density: float = DENSE
) -> Packed:
    """Families of 20 in random order, each member a copy of its family's centre with 20% noise."""
    centres = random_patterns(-(-count // _CLUSTER_SIZE), bits, rng, density)
    return noisy(centres[rng.permutation(count) // _CLUSTER_SIZE], bits, _CLUSTER_SPREAD, rng)


def noisy(rows: Packed, bits: int, noise: float, rng: np.random.Generator) -> Packed:
    """Flip the share `noise` of each row's bits. In sparse rows, move that share of the ones.

    A flip of 10% of all bits would leave a 3% pattern with three false ones for each true one.
    """
    table = np.unpackbits(np.atleast_2d(rows), axis=1, count=bits).view(bool)
    if table.mean() > DENSE / 2:
        flips = _pick(np.ones_like(table), round(noise * bits), rng)
    else:
        moved = np.rint(noise * table.sum(axis=1)).astype(int)
        flips = _pick(table, moved, rng) | _pick(~table, moved, rng)
    return np.packbits(table ^ flips, axis=1).reshape(rows.shape)


def exact(found: Packed, wanted: Packed) -> NDArray[np.bool_]:
    """For each row, whether every bit is right."""
    return np.all(found == wanted, axis=1)


def text_sets(folder: Path) -> dict[str, Path]:
    """The sets of labelled texts in a folder, by name."""
    from everlearn.bench import labelled as data

    found = {name: path for name, path in data.find(folder).items() if data.holds_texts(path)}
    if not found:
        raise EverlearnError(f"{folder} has no NAME_train.csv with a NAME_test.csv")
    return found


@functools.lru_cache(maxsize=1)
def embeddings(path: Path, model: str, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
    """The vectors and labels of at most `count` distinct training texts, shuffled."""
    from everlearn.bench import labelled as data

    examples = data.load(path).train
    distinct = np.unique([" ".join(text.lower().split()) for text in examples.inputs], True)[1]
    chosen = examples[np.random.default_rng(0).permutation(distinct)[:count]]
    return SentenceEncoder(model).encode(chosen.inputs.tolist()), chosen.labels


def _pick(
    allowed: NDArray[np.bool_], counts: int | NDArray[np.int64], rng: np.random.Generator
) -> NDArray[np.bool_]:
    """So many of the allowed places in each row, at random."""
    order = np.where(allowed, rng.random(allowed.shape), 2)
    return order < np.sort(order, axis=1)[np.arange(len(order)), counts][:, None]
