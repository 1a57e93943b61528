"""Codes that keep angles: each bit says on which side of a hyperplane a vector lies."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError

# Double precision, so that rounding cannot give a vector one code alone and another in a batch.
Floats = NDArray[np.float64]
Bits = NDArray[np.bool_]
State = dict[str, Floats]

_SEMANTIC_ROUNDS = 20


@dataclass(frozen=True)
class Method:
    """A way to encode. Its state is named arrays, whose shapes fitting does not change."""

    dimensions: int
    bits: int
    density: float

    family: ClassVar[str]
    default_density: ClassVar[float | None] = None
    """None where the share of ones cannot be chosen."""
    fewest_examples: ClassVar[int] = 1

    def start(self, rng: np.random.Generator) -> State:
        """A state that encodes before any fitting."""
        return {
            "centre": np.zeros(self.dimensions),
            "directions": random_directions(self.dimensions, self.bits, rng),
        }

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """The arrays that fitting replaces, given the starting state."""
        return {}

    def encode(self, state: State, vectors: Floats) -> Bits:
        """A row of bits for each vector."""
        return project(state, vectors) > 0


def random_directions(dimensions: int, count: int, rng: np.random.Generator) -> Floats:
    """Unit columns in orthogonal groups, which measure angles with less noise (Ji et al., 2012)."""
    sizes = [min(dimensions, count - done) for done in range(0, count, dimensions)]
    return np.hstack([np.linalg.qr(rng.normal(size=(dimensions, size))).Q for size in sizes])


def project(state: State, vectors: Floats) -> Floats:
    """Each centred vector's component along each direction."""
    return (vectors - state["centre"]) @ state["directions"]


def unit_rows(vectors: Floats) -> Floats:
    """Each vector at length 1. Zeros stay zeros."""
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


class SimHash(Method):
    """Random hyperplanes (Charikar, 2002): the share of bits that differ is the angle over pi."""

    family = "locality-preserving hashing"


class Threshold(Method):
    """A bit for each dimension (CALM Eq. 16). Fitting moves the thresholds from 0 to quantiles."""

    family = "locality-preserving hashing"
    default_density = 0.5

    def start(self, rng: np.random.Generator) -> State:
        """Thresholds of zero, one for each dimension."""
        if self.bits != self.dimensions:
            raise EverlearnError(
                f"threshold gives one bit for each dimension: {self.dimensions}, not {self.bits}"
            )
        return {"thresholds": np.zeros(self.bits)}

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """The quantiles that give each bit the wanted density."""
        return {"thresholds": np.quantile(vectors, 1 - self.density, axis=0)}

    def encode(self, state: State, vectors: Floats) -> Bits:
        """Whether each number is over its threshold."""
        return vectors > state["thresholds"]


class SparseProjection(Method):
    """Hyperplanes with few non-zero weights, all of one size (Li, Hastie and Church, 2006)."""

    family = "locality-preserving hashing"

    def start(self, rng: np.random.Generator) -> State:
        """Directions with a few weights of 1 or -1 each."""
        shape = self.dimensions, self.bits
        signs = np.zeros(shape)
        used = math.ceil(math.sqrt(self.dimensions))
        signs[:used] = rng.choice([-1.0, 1.0], (used, self.bits))
        return {"centre": np.zeros(self.dimensions), "directions": rng.permuted(signs, axis=0)}


class SemanticHash(Method):
    """An autoencoder with one binary layer and tied weights, so that the bits rebuild the vector.

    It is trained by iterative quantisation (Gong and Lazebnik, 2011), which needs no gradients.
    """

    family = "semantic encoding"
    fewest_examples = 2

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """The centre, and the directions whose signs rebuild the vectors best."""
        centre, directions = vectors.mean(axis=0), state["directions"]
        centred = vectors - centre
        for _ in range(_SEMANTIC_ROUNDS):
            agreement = centred.T @ np.sign(centred @ directions)
            left, _, right = np.linalg.svd(agreement, full_matrices=False)
            directions = left @ right
        return {"centre": centre, "directions": directions}


class Whitening(Method):
    """SimHash after decorrelating the dimensions, so that no few directions decide most bits."""

    family = "stabilisation"
    fewest_examples = 3

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """The centre, and directions that undo the shrunk covariance."""
        from sklearn.covariance import ledoit_wolf

        # Shrinkage keeps directions that hold only noise from being blown up.
        variances, axes = np.linalg.eigh(ledoit_wolf(vectors)[0])
        spreads = np.sqrt(np.maximum(variances, 1e-6 * (variances[-1] or 1)))
        directions = (axes / spreads) @ axes.T @ state["directions"]
        return {"centre": vectors.mean(axis=0), "directions": directions}
