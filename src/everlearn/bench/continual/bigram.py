"""The bigram floor: what a learner must beat before its forgetting means anything."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from everlearn.core.reading import as_bytes


class Bigram:
    """Counts of each byte after each byte, with add-one smoothing."""

    parameter_count = 256 * 256

    def __init__(self) -> None:
        self._counts = np.ones(self.parameter_count)

    def learn(self, data: str | bytes) -> None:
        """Add a text's pairs to the counts."""
        self._counts += np.bincount(_pairs(data), minlength=self.parameter_count)

    def score_many(self, items: Iterable[str | bytes]) -> NDArray[np.float64]:
        """The bits per byte of each item."""
        table = self._counts.reshape(256, 256)
        bits = np.log2(table.sum(1, keepdims=True) / table).ravel()
        return np.array([bits[pairs].sum() / max(len(pairs), 1) for pairs in map(_pairs, items)])


def _pairs(text: str | bytes) -> NDArray[np.intp]:
    """Text starts as if after a line end, as it does for CMP."""
    codes = np.frombuffer(b"\n" + as_bytes(text), np.uint8).astype(np.intp)
    return codes[:-1] * 256 + codes[1:]
