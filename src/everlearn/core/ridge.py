"""Linear readouts solved from running sums, so that the order of the data cannot matter.

Updates follow Chan, Golub and LeVeque's pairwise formula, which unlike raw sums of squares keeps
its precision when a feature's offset dwarfs its spread.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]

_PENALTIES = np.logspace(-12, 1, 27)
"""Relative to the scatter's largest eigenvalue. Below the first, rounding error would be fitted."""
_MOST_FREEDOM = 0.9
"""Cross-validation divides 0 by 0 where a fit passes through every row, so it stops short."""
_ROUNDING = 1e-10
"""What is left of a number, when less than this share of it, is taken for rounding error."""


@dataclass
class Moments:
    """Each label's mean row, and the scatter of all rows around their own label's mean."""

    totals: Vector
    """The weight learned for each label."""
    means: Matrix
    scatter: Matrix
    """In column order, as LAPACK takes it. Only the upper triangle is filled."""

    @classmethod
    def empty(cls, units: int) -> "Moments":
        """Of no rows yet."""
        return cls(np.zeros(0), np.zeros((0, units)), np.zeros((units, units), order="F"))

    @classmethod
    def unpacked(cls, totals: Vector, means: Matrix, packed: Vector) -> "Moments":
        """Around a scatter in the form that `packed_scatter` gives."""
        return cls(totals, means, lapack.dtpttr(means.shape[1], packed)[0])

    def packed_scatter(self) -> Vector:
        """The upper triangle alone, for storing."""
        return lapack.dtrttp(self.scatter)[0]

    def copy(self) -> "Moments":
        """A copy that `add` can change. It replaces the totals and means, so they are shared."""
        return Moments(self.totals, self.means, self.scatter.copy(order="F"))

    def faded(self, share: float) -> "Moments":
        """As if every row had been learned with this share of its weight."""
        return Moments(self.totals * share, self.means, self.scatter * share)

    def overall(self) -> tuple[Vector, Vector]:
        """Each unit's mean and variance over all labels."""
        count = self.totals.sum()
        centre = self.totals @ self.means / count
        variances = (self.scatter.diagonal() + self.totals @ (self.means - centre) ** 2) / count
        return centre, np.where(variances > (_ROUNDING / 100 * centre) ** 2, variances, 0)

    def add(self, codes: Matrix, labels: NDArray[np.int64], weights: Vector) -> None:
        """Learn rows, or unlearn them if the weights are negative. This overwrites `codes`."""
        owners, means, gaps, gap_weights = self.move_means(codes, labels, weights)
        codes -= means[owners] if len(means) > 1 else means
        self._spread(codes, weights)
        self._spread(gaps, gap_weights)

    def move_means(
        self, codes: Matrix, labels: NDArray[np.int64], weights: Vector
    ) -> tuple[NDArray[np.int64], Matrix, Matrix, Vector]:
        """Learn rows but not their scatter, and return what `add` needs for that.

        That is each row's place among the batch's labels, their means in the batch, how far those
        are from the old means, and the weights of these gaps.
        """
        present, owners = np.unique(labels, return_inverse=True)
        added, means = _pooled(codes, owners, weights)
        new = max(0, present[-1] + 1 - len(self.totals))
        totals, centres = np.pad(self.totals, (0, new)), np.pad(self.means, ((0, new), (0, 0)))
        before, gaps = totals[present], means - centres[present]
        totals[present] += added
        share = np.divide(added, totals[present], np.zeros(len(added)), where=totals[present] > 0)
        moved = centres[present] + share[:, None] * gaps
        centres[present] = moved * (np.abs(moved) > _ROUNDING * np.abs(centres[present]))
        self.totals, self.means = totals, centres
        return owners, means, gaps, before * share

    def could_remain_of(self, earlier: "Moments") -> bool:
        """After unlearning, clear what rounding left, and say whether any data has this scatter."""
        was, now = earlier.scatter.diagonal(), self.scatter.diagonal()
        slack = _ROUNDING * (was + _ROUNDING * earlier.totals @ earlier.means**2)
        vanished = np.abs(now) <= slack
        self.scatter[vanished] = self.scatter[:, vanished] = 0
        trial = self.scatter.copy(order="F")
        np.fill_diagonal(trial, now + 1e4 * slack + vanished)
        return lapack.dpotrf(trial, overwrite_a=True, clean=False)[1] == 0

    def relabelled(self, targets: NDArray[np.int64]) -> "Moments":
        """With each label replaced by its target, or dropped if that is negative."""
        kept = targets >= 0
        totals, means = _pooled(self.means[kept], targets[kept], self.totals[kept])
        result = Moments(totals, means, self.scatter.copy(order="F"))
        result._spread(self.means[kept] - means[targets[kept]], self.totals[kept])
        return result

    def beside(self, other: "Moments") -> "Moments":
        """With the labels of `other` after these."""
        totals, means = np.append(self.totals, other.totals), np.vstack([self.means, other.means])
        return Moments(totals, means, self.scatter + other.scatter)

    def _spread(self, gaps: Matrix, weights: Vector) -> None:
        if (weights != 1).any():
            gaps *= np.sqrt(np.abs(weights))[:, None]
        blas.dsyrk(np.sign(weights.sum()), gaps.T, 1.0, self.scatter, overwrite_c=True)


def _pooled(rows: Matrix, owners: NDArray[np.int64], weights: Vector) -> tuple[Vector, Matrix]:
    """The total weight and the mean row of each owner."""
    totals = np.bincount(owners, weights).astype(np.float64)
    shares = sparse.csr_array((weights / totals[owners], (owners, np.arange(len(owners)))))
    return totals, shares @ rows


def solve_penalised(
    scatter: NDArray[np.floating], penalty: Vector | float, targets: NDArray[np.floating]
) -> Matrix:
    """Solve (scatter + diag(penalty)) x = targets, given the scatter's upper triangle."""
    system = scatter.copy(order="F")
    np.fill_diagonal(system, scatter.diagonal() + penalty)
    try:
        factor = linalg.cho_factor(system, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:  # Unlearning a vast outlier can leave errors above the penalty.
        return solve_penalised(scatter, 100 * penalty, targets)
    return linalg.cho_solve(factor, targets, check_finite=False)


class Solution(NamedTuple):
    """Predicts `rows @ weights + intercepts`."""

    weights: Matrix
    intercepts: Vector
    penalty: float


@dataclass
class Ridge:
    """Ridge regression with a free intercept, kept as the moments of rows beside their targets.

    >>> ridge = Ridge.empty(units=1, outputs=1)
    >>> ridge.add(np.array([[0.0], [1.0]]), np.array([[1.0], [3.0]]))
    >>> ridge.add(np.array([[2.0]]), np.array([[5.0]]))
    >>> weights, intercepts, _ = ridge.solve()
    >>> weights.round(3).tolist(), intercepts.round(3).tolist()
    ([[2.0]], [1.0])
    """

    moments: Moments
    units: int

    @classmethod
    def empty(cls, units: int, outputs: int) -> "Ridge":
        """For rows of `units` numbers, each with `outputs` targets."""
        return cls(Moments.empty(units + outputs), units)

    @property
    def count(self) -> float:
        """How many rows it has learned."""
        return float(self.moments.totals.sum())

    def add(self, rows: NDArray[np.floating], targets: NDArray[np.floating]) -> None:
        """Learn one or more rows and their targets."""
        joined = np.hstack([rows, targets], dtype=np.float64)
        self.moments.add(joined, np.zeros(len(joined), np.int64), np.ones(len(joined)))

    def solve(self, penalty: float | None = None) -> Solution:
        """Minimise the summed squared error plus `penalty` times the squared weights.

        The penalty must be above 0. None chooses it by generalised cross-validation (Golub, Heath
        and Wahba, 1979). At least one row must have been learned.
        """
        units, scatter = self.units, self.moments.scatter
        if penalty is None:
            penalty = self._cross_validated()
        weights = solve_penalised(scatter[:units, :units], penalty, scatter[:units, units:])
        centre, target = np.split(self.moments.means[0], [units])
        return Solution(weights, target - centre @ weights, penalty)

    def _cross_validated(self) -> float:
        units, scatter = self.units, self.moments.scatter
        spreads, axes = linalg.eigh(scatter[:units, :units], lower=False, driver="evd")
        if spreads[-1] <= 0:  # No unit has varied, so any penalty gives weights of 0.
            return 1.0
        spreads, penalties = np.maximum(spreads, 0), spreads[-1] * _PENALTIES[:, None]
        overlaps = ((axes.T @ scatter[:units, units:]) ** 2).sum(axis=1)
        explained = (spreads + 2 * penalties) / (spreads + penalties) ** 2 @ overlaps
        residuals = np.maximum(scatter.diagonal()[units:].sum() - explained, 0)
        used = (spreads / (spreads + penalties)).sum(axis=1) / (self.count - 1)
        usable = used <= _MOST_FREEDOM
        return float(penalties[usable, 0][np.argmin(residuals[usable] / (1 - used[usable]) ** 2)])
