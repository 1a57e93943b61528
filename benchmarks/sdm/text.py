"""The memory and the index on encoded sentences: what comes back, and what should not have."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from everlearn.bench.sdm.patterns import embeddings, exact, noisy, text_sets
from everlearn.core.errors import EverlearnError
from everlearn.jobs.experiments.results import Cell, Finished, Row, Table, View
from everlearn.jobs.experiments.runner import Run
from everlearn.sdm import SDM, Encoder, HammingIndex
from everlearn.sdm.cosines import as_int8
from everlearn.sdm.packed import Packed, random_rows

_BITS, _LOADS, _UNSEEN, _K = 1024, (1000, 3000), 1000, 10
_NOISES = 0.1, 0.2
_BASELINE = "nearest within 25%"


def runs(folder: Path, model: str, seed: int) -> list[Run]:
    """A run for each set of texts in the folder."""
    sets = text_sets(folder).items()
    return [Run(name, measure, {"texts": path, "model": model}, seed) for name, path in sets]


def measure(texts: Path, model: str, seed: int) -> dict[str, list[Row]]:
    """Store distinct sentences, and ask for them, for noisy copies and for unseen sentences."""
    needed = _LOADS[-1] + _UNSEEN
    if len(vectors := embeddings(texts, model, needed)[0]) < needed:
        raise EverlearnError(f"{texts} has {len(vectors):,} distinct texts; {needed:,} are needed")
    codes, rng = Encoder(vectors.shape[1], _BITS).encode(vectors), np.random.default_rng(seed)
    memories = [
        _memory_row(design, codes[_UNSEEN : _UNSEEN + load], codes[:_UNSEEN], rng)
        for load in _LOADS
        for design in ("default", "8,000 fixed", _BASELINE)
    ]
    best = np.argsort(-vectors[:_UNSEEN] @ vectors[_UNSEEN:].T)[:, :_K]
    found = {}
    for name, kept in (("float32", vectors), ("int8", as_int8(vectors))):
        index = HammingIndex(_BITS)
        index.add(codes[_UNSEEN:], vectors=kept[_UNSEEN:])
        found["codes alone"] = index.search(codes[:_UNSEEN], _K)[1]
        found[f"by {name}"] = index.search_reranked(codes[:_UNSEEN], vectors[:_UNSEEN], _K)[1]
    recall: Row = {
        name: float((ids[:, :, None] == best[:, None]).any(axis=2).mean())
        for name, ids in found.items()
    }
    return {"Memory": memories, "Recall at 10 of the cosine order": [recall]}


def summarise(finished: list[Finished]) -> Iterator[View]:
    """One table for the memory and one for the index."""
    for title in finished[0].value:
        yield Table(title, [{"texts": r.name} | row for r in finished for row in r.value[title]])


def _memory_row(design: str, keys: Packed, unseen: Packed, rng: np.random.Generator) -> Row:
    data = random_rows(len(keys), _BITS, rng)
    memory = SDM(_BITS, 8000) if design == "8,000 fixed" else SDM(_BITS)
    memory.write(keys, data)

    def ask(cues: Packed) -> tuple[Packed, np.ndarray]:
        result = memory.recall(cues)
        return (
            result.patterns,
            result.distance <= _BITS / 4 if design == _BASELINE else result.known,
        )

    patterns, known = ask(keys)
    right, strangers = known & exact(patterns, data), ask(unseen)[1]
    row: dict[str, Cell] = {"keys": len(keys), "design": design, "exact": right.mean()}
    row["unseen known"] = strangers.mean()
    row["right of recalled"] = right.sum() / max(known.sum() + strangers.sum(), 1)
    for noise in _NOISES:
        patterns, known = ask(noisy(keys, _BITS, noise, rng))
        row[f"at {noise:.0%} noise"] = (known & exact(patterns, data)).mean()
    return row
