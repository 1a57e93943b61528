"""Codes that pull a vector towards learned prototypes."""

import warnings

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.sdm.encoders.hashing import Bits, Floats, Method, State, project, random_directions

_CENTROIDS = 256
_BYTE_SIGNS = 2.0 * np.unpackbits(np.arange(_CENTROIDS, dtype=np.uint8)[:, None], axis=1) - 1
_ATTRACTORS = 1024
_SHARPNESS = 32.0
"""The inverse temperature, for correlations between -1 and 1."""
_CLEANING_STEPS = 2


def _centroids(vectors: Floats, count: int, rng: np.random.Generator) -> Floats:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    means = KMeans(count, init="random", n_init=1, max_iter=10, random_state=rng.integers(2**31))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Repeated rows
        return means.fit(vectors).cluster_centers_


class ProductQuantiser(Method):
    """Each byte names the nearest of 256 centroids for a slice of the vector (Jégou et al., 2011).

    Near centroids get near bytes, as in polysemous codes (Douze et al., 2016), so that Hamming
    distance means something.
    """

    family = "quantisation"
    fewest_examples = _CENTROIDS

    @property
    def slices(self) -> list[NDArray[np.intp]]:
        """The dimensions that each byte stands for."""
        return np.array_split(np.arange(self.dimensions), self.bits // 8)

    def start(self, rng: np.random.Generator) -> State:
        """Random centroids. The bits must be whole bytes."""
        if self.bits % 8 or self.bits > 8 * self.dimensions:
            raise EverlearnError(
                "product quantisation needs whole bytes, and at most one for each dimension, "
                f"not {self.bits} bits for {self.dimensions} dimensions"
            )
        # Centroids of one length are told apart by angle, which suits vectors of any scale.
        centroids = rng.normal(size=(_CENTROIDS, self.dimensions))
        for columns in self.slices:
            centroids[:, columns] /= np.linalg.norm(centroids[:, columns], axis=1, keepdims=True)
            centroids[:, columns] = _in_byte_order(centroids[:, columns], rng)
        return {"centroids": centroids}

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """Centroids for each slice."""
        found = (_centroids(vectors[:, columns], _CENTROIDS, rng) for columns in self.slices)
        return {"centroids": np.hstack([_in_byte_order(each, rng) for each in found])}

    def encode(self, state: State, vectors: Floats) -> Bits:
        """The bits of each slice's nearest centroid."""
        codes = np.empty((len(vectors), self.bits // 8), np.uint8)
        for byte, columns in enumerate(self.slices):
            centroids = state["centroids"][:, columns]
            nearness = vectors[:, columns] @ centroids.T - (centroids**2).sum(axis=1) / 2
            codes[:, byte] = nearness.argmax(axis=1)
        return np.unpackbits(codes, axis=1).view(bool)

    def decode(self, state: State, codes: NDArray[np.uint8]) -> Floats:
        """The centroids that codes name, joined into vectors."""
        pieces = zip(codes.T, self.slices, strict=True)
        return np.hstack([state["centroids"][np.ix_(byte, columns)] for byte, columns in pieces])


def _in_byte_order(centroids: Floats, rng: np.random.Generator) -> Floats:
    """Give each centroid the byte that best matches its sides of eight hyperplanes."""
    from scipy.optimize import linear_sum_assignment

    sides = (centroids - centroids.mean(axis=0)) @ random_directions(centroids.shape[1], 8, rng)
    return centroids[linear_sum_assignment(_BYTE_SIGNS @ sides.T, maximize=True)[1]]


class Hopfield(Method):
    """SimHash, then clean-up by a modern Hopfield network (Ramsauer et al., 2020).

    Its attractors are the codes of the examples, or of 1,024 centroids if there are more. Noisy
    copies of an attractor get its very code, at the price of the detail that tells them apart.
    """

    family = "stabilisation"

    def start(self, rng: np.random.Generator) -> State:
        """SimHash's directions, with no attractors yet."""
        return super().start(rng) | {"attractors": np.zeros((_ATTRACTORS, self.bits))}

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """Attractors from the vectors, or from their centroids if there are too many."""
        if len(vectors) > _ATTRACTORS:
            vectors = _centroids(vectors, _ATTRACTORS, rng)
        attractors = np.zeros((_ATTRACTORS, self.bits))
        attractors[: len(vectors)] = np.sign(project(state, vectors))
        return {"attractors": attractors}

    def encode(self, state: State, vectors: Floats) -> Bits:
        """SimHash codes, pulled towards the attractors."""
        bits, attractors = project(state, vectors) > 0, state["attractors"]
        for _ in range(_CLEANING_STEPS):
            signs = 2.0 * bits - 1
            pull = np.exp(_SHARPNESS / self.bits * (signs @ attractors.T))
            # A code holds itself as an attractor 60 degrees away would, so a novel one stays put.
            bits = pull @ attractors + np.exp(_SHARPNESS / 3) * signs > 0
        return bits
