"""Scoring with CMP. A recurrent memory runs through each text, as a copy that is then dropped."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from everlearn.cmp.binding import Tensors
from everlearn.cmp.leaky import REACH
from everlearn.cmp.network import passes
from everlearn.cmp.settings import Settings
from everlearn.cmp.windows import Scorer

_LONGEST_WINDOW = 4096


class Reader:
    """Scores texts with one set of weights, which it never changes."""

    def __init__(self, settings: Settings, weights: Tensors) -> None:
        self._settings, self._weights = settings, weights
        self._device = weights["readout.bias"].device
        self._scorer = Scorer(self._logits, self._device, settings.context, _LONGEST_WINDOW, REACH)

    def bits_per_byte(self, texts: Sequence[bytes]) -> NDArray[np.float64]:
        """The mean for each text. Texts share batches, unless a memory must outlast a window."""
        alone = np.array([len(text) > _LONGEST_WINDOW for text in texts], bool)
        alone &= self._settings.recurrent
        bits = np.empty(len(texts))
        bits[~alone] = self._scorer.bits_per_byte(
            [texts[at] for at in np.flatnonzero(~alone).tolist()]
        )
        for at in np.flatnonzero(alone).tolist():
            bits[at] = sum(piece.sum() for piece in self.read_on([texts[at]])) / len(texts[at])
        return bits

    def read_on(self, blocks: Iterable[bytes]) -> Iterator[NDArray[np.float64]]:
        """The bits of each byte of one text, piece by piece.

        Each piece is read after the end of the one before, which brings the leaky terms up to date.
        """
        settings, scorer, recent = self._settings, self._scorer, b""
        weights = {
            name: each.clone() if name.startswith(("slots", "matches")) else each
            for name, each in self._weights.items()
        }

        def logits_in_turn(window: Tensor) -> Tensor:
            step = next(passes(settings, weights, window, 1, skipped=len(recent)))
            logits = step.logits()
            step.keep_slots()
            return logits

        if settings.recurrent:
            longest = REACH + _LONGEST_WINDOW
            scorer = Scorer(logits_in_turn, self._device, settings.context, longest, 0)
            blocks = _in_windows(blocks)
        for block in blocks:
            yield scorer.surprises([recent + block])[0][len(recent) :]
            recent = (recent + block)[-REACH:]

    def _logits(self, windows: Tensor) -> Tensor:
        [step] = passes(self._settings, self._weights, windows, len(windows), separate=True)
        return step.logits()


def _in_windows(blocks: Iterable[bytes]) -> Iterator[bytes]:
    for block in blocks:
        for start in range(0, len(block), _LONGEST_WINDOW):
            yield block[start : start + _LONGEST_WINDOW]
