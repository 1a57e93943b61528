"""Cutting text into the windows that a PyTorch model learns from and scores.

A window holds `context` bytes and then the bytes to predict. Text starts as if after blank lines.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from everlearn.core.errors import EverlearnError

_PADDING = b"\n"
_POSITIONS_SCORED = 1 << 14


def usable_device(name: str | torch.device) -> torch.device:
    """The device that a caller named, if PyTorch can use it."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError) as error:
        raise EverlearnError(f"device must be 'cpu' or 'cuda', not {name!r}") from error
    gpus = torch.cuda.device_count()
    if device.type != "cpu" and (device.type != "cuda" or (device.index or 0) >= gpus):
        raise EverlearnError(f"cannot use device {name!r}: PyTorch finds {gpus} CUDA devices")
    return device


class Sampler:
    """Windows from random places in one text. They are shorter than `length` if the text is."""

    def __init__(self, text: bytes, context: int, length: int, rng: np.random.Generator) -> None:
        padded = np.frombuffer(_PADDING * context + text, np.uint8)
        self._windows = sliding_window_view(padded, context + min(length, len(text)))
        self._rng = rng

    def draw(self, count: int, device: torch.device) -> Tensor:
        """Byte values, as (count, context + time)."""
        starts = self._rng.integers(len(self._windows), size=count)
        return torch.from_numpy(self._windows[starts]).to(device).long()


@dataclass(frozen=True)
class Scorer:
    """Scores texts of any length with a model that takes equal windows."""

    logits: Callable[[Tensor], Tensor]
    """From (windows, context + time - 1) bytes to (windows, time, 256)."""
    device: torch.device
    context: int
    longest: int
    overlap: int
    """Each later window of a long text first reads this many bytes again."""

    def surprises(self, texts: Sequence[bytes]) -> list[NDArray[np.float64]]:
        """The bits of each byte of each text."""
        results = [np.empty(len(text)) for text in texts]
        pieces = [
            piece for each in zip(texts, results, strict=True) for piece in self._pieces(*each)
        ]
        pieces.sort(key=lambda piece: len(piece[0]))  # Like lengths together need little padding.
        while pieces:
            width = len(pieces[-1][0])
            count = max(1, _POSITIONS_SCORED // (width - self.context))
            batch = pieces[-count:]
            del pieces[-count:]
            padded = bytearray().join(window.ljust(width, _PADDING) for window, _ in batch)
            rows = self._bits(torch.frombuffer(padded, dtype=torch.uint8).view(len(batch), width))
            for (window, wanted), row in zip(batch, rows, strict=True):
                wanted[:] = row[: len(window) - self.context][-len(wanted) :]
        return results

    def bits_per_byte(self, texts: Sequence[bytes]) -> NDArray[np.float64]:
        """The mean for each text, or 0 for an empty one."""
        return np.array([bits.sum() / max(len(bits), 1) for bits in self.surprises(texts)])

    def _pieces(
        self, text: bytes, result: NDArray[np.float64]
    ) -> Iterator[tuple[bytes, NDArray[np.float64]]]:
        """Each window, and the part of `result` that its end fills."""
        padded, done = _PADDING * self.context + text, 0
        while done < len(text):
            start = max(0, done - self.overlap)
            yield (
                padded[start : start + self.context + self.longest],
                (result[done : start + self.longest]),
            )
            done = start + self.longest

    def _bits(self, windows: Tensor) -> NDArray[np.float32]:
        windows = windows.to(self.device).long()
        targets = windows[:, self.context :]
        logits = self.logits(windows[:, :-1]).flatten(0, 1)
        nats = cross_entropy(logits, targets.flatten(), reduction="none").view_as(targets)
        return (nats / math.log(2)).cpu().numpy()
