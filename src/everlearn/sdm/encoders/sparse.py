"""Codes with a fixed small number of ones."""

import math

import numpy as np

from everlearn.sdm.encoders.hashing import Bits, Floats, Method, State, project, unit_rows

_STEPS = 30
_PENALTY = 0.02
"""The lasso's weight on the sum of activities, for vectors and atoms of length 1."""
_DICTIONARY_ROUNDS = 3


def winners(activity: Floats, count: int) -> Bits:
    """The `count` most active units of each row."""
    chosen = np.zeros(activity.shape, bool)
    np.put_along_axis(chosen, np.argpartition(-activity, count - 1)[:, :count], True, axis=1)
    return chosen


def fista(atoms: Floats, vectors: Floats, step: float, steps: int = _STEPS) -> Floats:
    """Non-negative lasso by fast iterative shrinkage (Beck and Teboulle, 2009).

    Returns each unit's drive: its activity where that is positive, and else how near it came.
    """
    activity = ahead = drive = np.zeros((len(vectors), atoms.shape[1]))
    pace = 1.0
    for _ in range(steps):
        drive = ahead + step * ((vectors - ahead @ atoms.T) @ atoms - _PENALTY)
        previous, activity = activity, np.maximum(drive, 0)
        last_pace, pace = pace, (1 + math.sqrt(1 + 4 * pace**2)) / 2
        ahead = activity + (last_pace - 1) / pace * (activity - previous)
    return drive


class WinnersTakeAll(Method):
    """The most active units of a random projection. Fitting centres the vectors."""

    family = "sparsification"
    default_density = 0.05

    @property
    def ones(self) -> int:
        """How many bits of a code are set."""
        return max(1, round(self.density * self.bits))

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """Only the centre is learned."""
        return {"centre": vectors.mean(axis=0)}

    def encode(self, state: State, vectors: Floats) -> Bits:
        """Ones for the largest projections."""
        return winners(project(state, vectors), self.ones)


class Fista(WinnersTakeAll):
    """The atoms that do most to rebuild a vector. Fitting learns the atoms."""

    def start(self, rng: np.random.Generator) -> State:
        """Random atoms."""
        return _dictionary(super().start(rng)["directions"])

    def fit(self, state: State, vectors: Floats, rng: np.random.Generator) -> State:
        """Atoms that rebuild the vectors from few of them."""
        vectors = unit_rows(vectors)
        examples = rng.permutation(vectors)[: self.bits]
        state = _dictionary(np.hstack([examples.T, state["atoms"][:, len(examples) :]]))
        for _ in range(_DICTIONARY_ROUNDS):
            # Least squares for the atoms (Engan et al., 1999); a ridge leaves unused ones alone.
            activity = np.maximum(fista(state["atoms"], vectors, state["step"].item()), 0)
            overlap = activity.T @ activity + np.eye(self.bits)
            atoms = np.linalg.solve(overlap, activity.T @ vectors + state["atoms"].T)
            state = _dictionary(unit_rows(atoms).T)
        return state

    def encode(self, state: State, vectors: Floats) -> Bits:
        """Ones for the atoms with the largest coefficients."""
        return winners(fista(state["atoms"], unit_rows(vectors), state["step"].item()), self.ones)


def _dictionary(atoms: Floats) -> State:
    """Atoms, with the longest step at which FISTA converges on them."""
    return {"atoms": atoms, "step": np.array([1 / (np.linalg.norm(atoms, 2) ** 2 or 1)])}
