"""An encoder that embeds each text once, for the runs that measure recall and not speed."""

from collections.abc import Sequence

import numpy as np

from everlearn.memory.encoder import DEFAULT_ENCODER, Vectors, as_encoder


class CachedEncoder:
    """The default encoder, or another, behind a dictionary."""

    def __init__(self, name: str = DEFAULT_ENCODER) -> None:
        self.name, self.known, self._encoder = name, dict[str, Vectors](), as_encoder(name)

    def encode(self, texts: Sequence[str]) -> Vectors:
        """One row of length 1 for each text."""
        if new := [text for text in dict.fromkeys(texts) if text not in self.known]:
            self.known |= zip(new, self._encoder.encode(new), strict=True)
        return np.array([self.known[text] for text in texts])
