"""How well each encoder keeps the neighbours of real sentence embeddings."""

from pathlib import Path
from typing import Any

import numpy as np

from everlearn.bench.domains import timed
from everlearn.bench.sdm.patterns import embeddings
from everlearn.core.errors import EverlearnError
from everlearn.sdm import HammingIndex
from everlearn.sdm.encoders import METHODS, Encoder
from everlearn.sdm.packed import ones

_NEIGHBOURS, _SHORTLIST = 10, 100
_QUERY_SHARE = 5
_FEWEST = 400


def measure(texts: Path, model: str, count: int, bits: int, seed: int) -> list[dict[str, Any]]:
    """A row for each method, fitted on the stored vectors. The queries are kept apart."""
    vectors, labels = embeddings(texts, model, count)
    if len(vectors) < _FEWEST:
        raise EverlearnError(f"{texts} has {len(vectors)} distinct texts; {_FEWEST} are needed")
    split = len(vectors) // _QUERY_SHARE
    queries, stored = vectors[:split], vectors[split:]
    truth = np.argsort(-queries @ stored.T, axis=1)[:, :_NEIGHBOURS]

    def same_label(nearest: Any) -> float:
        return float(np.mean(labels[split:][nearest] == labels[:split]))

    def judge(method: str) -> dict[str, Any]:
        widths = {"threshold": None, "product": 8 * min(bits // 8, vectors.shape[1])}
        encoder = Encoder(vectors.shape[1], widths.get(method, bits), method, seed=seed)
        fitting = timed(lambda: encoder.fit(stored))
        index = HammingIndex(encoder.bits, threads=1)
        index.add(encoder.encode(stored))
        codes = encoder.encode(queries)
        found = index.search(codes, _SHORTLIST)[1]
        kept = (found[:, :, None] == truth[:, None]).any(axis=2)
        return {
            "method": method,
            "bits": encoder.bits,
            "ones": ones(codes).mean() / encoder.bits,
            "10 in 10": kept[:, :_NEIGHBOURS].sum(axis=1).mean() / _NEIGHBOURS,
            "10 in 100": kept.sum(axis=1).mean() / _NEIGHBOURS,
            "same label": same_label(found[:, 0]),
            "fit s": fitting,
            "encode µs": 1e6 * timed(lambda: encoder.encode(queries)) / split,
        }

    exact = {
        "method": "cosine",
        "bits": 32 * vectors.shape[1],
        "same label": same_label(truth[:, 0]),
    }
    return [*map(judge, METHODS), exact]
