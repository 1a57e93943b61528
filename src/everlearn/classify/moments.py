"""All that is kept of vectors: each label's mean code, and the pooled scatter around those means.

Updates follow Chan, Golub and LeVeque's pairwise formula, which unlike raw sums of squares keeps
its precision when a feature's offset dwarfs its spread.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import blas, lapack

from everlearn.classify.vector_code import Matrix

_ROUNDING = 1e-10
"""What is left of a number, when less than this share of it, is taken for rounding error."""


@dataclass
class Moments:
    totals: NDArray[np.float64]
    """The weight learned for each label."""
    means: Matrix
    scatter: Matrix
    """In column order, as LAPACK takes it. Only the upper triangle is filled."""

    @classmethod
    def empty(cls, units: int) -> "Moments":
        return cls(np.zeros(0), np.zeros((0, units)), np.zeros((units, units), order="F"))

    def copy(self) -> "Moments":
        return Moments(self.totals, self.means, self.scatter.copy(order="F"))

    def overall(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each unit's mean and variance over all labels."""
        count = self.totals.sum()
        centre = self.totals @ self.means / count
        variances = (self.scatter.diagonal() + self.totals @ (self.means - centre) ** 2) / count
        return centre, np.where(variances > (_ROUNDING / 100 * centre) ** 2, variances, 0)

    def add(self, codes: Matrix, labels: NDArray[np.int64], weights: NDArray[np.float64]) -> None:
        """Learn rows, or unlearn them if the weights are negative. This overwrites `codes`."""
        present, owners = np.unique(labels, return_inverse=True)
        added, means = _pooled(codes, owners, weights)
        new = max(0, present[-1] + 1 - len(self.totals))
        totals, centres = np.pad(self.totals, (0, new)), np.pad(self.means, ((0, new), (0, 0)))
        before, gaps = totals[present], means - centres[present]
        totals[present] += added
        share = np.divide(added, totals[present], np.zeros(len(added)), where=totals[present] > 0)
        moved = centres[present] + share[:, None] * gaps
        centres[present] = moved * (np.abs(moved) > _ROUNDING * np.abs(centres[present]))
        codes -= means[owners]
        self._spread(np.vstack([codes, gaps]), np.concatenate([weights, before * share]))
        self.totals, self.means = totals, centres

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

    def _spread(self, gaps: Matrix, weights: NDArray[np.float64]) -> None:
        gaps *= np.sqrt(np.abs(weights))[:, None]
        blas.dsyrk(np.sign(weights.sum()), gaps.T, 1.0, self.scatter, overwrite_c=True)


def _pooled(
    rows: Matrix, owners: NDArray[np.int64], weights: NDArray[np.float64]
) -> tuple[NDArray[np.float64], Matrix]:
    """The total weight and the mean row of each owner."""
    totals = np.bincount(owners, weights).astype(np.float64)
    shares = sparse.csr_array((weights / totals[owners], (owners, np.arange(len(owners)))))
    return totals, shares @ rows
