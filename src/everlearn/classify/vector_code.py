"""The frozen code of a vector: five groups of units, each suited to another kind of data.

- Inputs are the features themselves, and products are those of pairs. The readout standardises
  both exactly, so they serve tables whose columns have any scale and offset.
- Waves are rectified cosines of a few features each, which trace curved borders in few dimensions.
- Detectors fire when the vector points their way, which suits embeddings.
- If the width is a square, the vector may be a picture. Strokes are then small detectors that are
  tried all over it, and summed in each of 16 regions.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot

Matrix = NDArray[np.float64]
Weights = NDArray[np.float32]

_MOST_PRODUCTS, _WIDEST_MULTIPLIED = 600, 64
_WAVES = 256
_FREQUENCIES = 0.5, 3.0
_DETECTORS_AN_INPUT, _MOST_DETECTORS = 8, 3072
_THRESHOLD = 1.0
"""In standard deviations, so that about one detector in six fires."""
_SMALLEST_PICTURE = 8
_STROKES, _REGIONS_ACROSS = 64, 4
_STROKE_THRESHOLD = 0.5
_PICTURES_AT_ONCE = 8


@dataclass(frozen=True)
class VectorCode:
    """The random weights of the groups."""

    pairs: NDArray[np.int64]
    waves: Weights
    phases: Weights
    detectors: Weights
    strokes: Weights

    @classmethod
    def drawn(cls, width: int, seed: int) -> Self:
        """For vectors of `width` numbers."""
        rng = np.random.default_rng(seed)
        pairs = np.transpose(np.triu_indices(width if width <= _WIDEST_MULTIPLIED else 0))
        strokes = _strokes(width, rng)
        # Strokes take the place of some detectors, since the readout is quadratic in the units.
        detectors = min(_DETECTORS_AN_INPUT * width, _MOST_DETECTORS // (2 if len(strokes) else 1))
        return cls(
            rng.permutation(pairs.astype(np.int64))[:_MOST_PRODUCTS],
            _waves(width, rng).astype(np.float32),
            rng.uniform(0, math.tau, _WAVES).astype(np.float32),
            _directions(rng.standard_normal((detectors, width))).astype(np.float32),
            strokes.astype(np.float32),
        )

    @classmethod
    def restored(cls, snapshot: Snapshot) -> Self:
        """The weights are stored, since NumPy does not promise the same draws in every version."""
        waves = snapshot.array("code.waves", np.float32, None, None)
        pairs = snapshot.array("code.pairs", np.int64, None, 2)
        if not waves.size or ((pairs < 0) | (pairs >= waves.shape[1])).any():
            raise ValueError("its code does not fit its width")
        phases = snapshot.array("code.phases", np.float32, len(waves))
        detectors = snapshot.array("code.detectors", np.float32, None, waves.shape[1])
        strokes = snapshot.array("code.strokes", np.float32, None, _patch(waves.shape[1]) ** 2)
        return cls(pairs, waves, phases, detectors, strokes)

    def arrays(self) -> dict[str, NDArray[np.generic]]:
        """The weights, by their names in a file."""
        return {f"code.{name}": getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def width(self) -> int:
        """How many numbers a vector has."""
        return self.waves.shape[1]

    @property
    def groups(self) -> list[int]:
        """How many units each group has, in order."""
        strokes = len(self.strokes) * _REGIONS_ACROSS**2
        return [self.width, len(self.pairs), len(self.waves), len(self.detectors), strokes]

    def encode(self, rows: Matrix) -> Matrix:
        """The units of each row, group after group."""
        # The root and the arc sine keep a few large features from drowning out the others.
        roots = np.sign(rows) * np.sqrt(np.abs(rows))
        roots /= np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), np.finfo(float).tiny)
        roots *= math.sqrt(self.width)
        waves, detectors, strokes = self._precise
        units = np.hstack(
            [
                rows,
                rows[:, self.pairs[:, 0]] * rows[:, self.pairs[:, 1]],
                np.cos(np.arcsinh(rows) @ waves.T + self.phases),
                roots @ detectors.T - _THRESHOLD,
                _pooled(roots, strokes) if strokes.size else np.zeros((len(rows), 0)),
            ]
        )
        rectified = units[:, self.width + len(self.pairs) :]
        np.maximum(rectified, 0, out=rectified)
        return units

    @cached_property
    def _precise(self) -> list[Matrix]:
        """In single precision, a vector's code would depend on the batch that it comes in."""
        return [each.astype(np.float64) for each in (self.waves, self.detectors, self.strokes)]


def _waves(width: int, rng: Generator) -> Matrix:
    fan_in = np.geomspace(2, max(width, 2), _WAVES).round()[:, None]
    chosen = rng.random((_WAVES, width)).argsort(axis=1) < fan_in
    frequencies = rng.permutation(np.geomspace(*_FREQUENCIES, _WAVES))[:, None]
    return _directions(rng.standard_normal((_WAVES, width)) * chosen) * frequencies


def _patch(width: int) -> int:
    """The side of a stroke, or 0 if a vector of this width is no picture."""
    side = math.isqrt(width)
    return min(2 + side // 7, 12) if side * side == width and side >= _SMALLEST_PICTURE else 0


def _strokes(width: int, rng: Generator) -> Matrix:
    """Smooth patches that sum to zero, and so answer to edges and not to brightness."""
    side = _patch(width)
    if not side:
        return np.zeros((0, 0))
    blur = _nearness(np.arange(side), np.arange(side), side / 6)
    patches = (blur @ rng.standard_normal((_STROKES, side, side)) @ blur).reshape(_STROKES, -1)
    return _directions(patches - patches.mean(axis=1, keepdims=True))


def _pooled(rows: Matrix, strokes: Matrix) -> Matrix:
    side, patch = math.isqrt(rows.shape[1]), _patch(rows.shape[1])
    step = max(1, side // 14)
    windows = sliding_window_view(rows.reshape(-1, side, side), (patch, patch), (1, 2))
    windows = windows[:, ::step, ::step]
    places = np.linspace(0, _REGIONS_ACROSS, windows.shape[1])
    shares = _nearness(np.arange(_REGIONS_ACROSS) + 0.5, places, 0.4)
    regions, sums = np.kron(shares, shares), []
    for start in range(0, len(rows), _PICTURES_AT_ONCE):
        patches = windows[start : start + _PICTURES_AT_ONCE].reshape(-1, patch * patch)
        answers = np.maximum(patches @ strokes.T - _STROKE_THRESHOLD, 0)
        sums.append(regions @ answers.reshape(-1, regions.shape[1], len(strokes)))
    return np.sqrt(np.concatenate(sums)).reshape(len(rows), -1)


def _nearness(first: NDArray[Any], second: NDArray[Any], reach: float) -> Matrix:
    return np.exp(-0.5 * ((first[:, None] - second) / reach) ** 2)


def _directions(rows: Matrix) -> Matrix:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)
