"""From moments to label scores: a regularised linear discriminant with heavy tails.

Nothing here needs an example. The penalties come from MacKay's evidence updates, and the spread of
unseen data from generalised cross-validation, both for the ridge regression on one-hot labels
that shares the discriminant's directions.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from everlearn.classify.vector_code import VectorCode
from everlearn.core.ridge import Matrix, Moments, Vector, solve_penalised

_FIRST_PENALTIES = np.array([1.0, 3.0, 3.0, 0.7, 0.5])
"""For each group of the code's units, relative to the variance of the whole group."""
_PENALTY_RANGE = 0.02, 1000.0
_PROBES = 32
_PRECISION = 1e-12
_MOST_EXPLAINED = 0.9
"""Beyond this, a regression of 0s and 1s is too far from Gaussian to be believed."""

# These shape the probabilities. They minimise log loss over validation splits of 33 tasks: tables,
# pictures and embeddings, with 2 to 1,000 labels and 1 to 2,800 examples of each. The powers are
# those of the number of rival labels and of the share of variance left unexplained.
_TAIL, _TAIL_POWERS = 0.96, np.array([0.48, -1.2])
_SPREAD, _SPREAD_POWERS = 0.48, np.array([1.26, -2.21])
_CAUTION = 0.44
_MANY_LABELS, _MANY_LABELS_POWER = 100, -0.77
_FEW_EXAMPLES = 40
_PRIOR_BY_RIVALS = 8.0


@dataclass(frozen=True)
class Discriminant:
    """Weighs labels of which one is right."""

    centre: Vector
    weights: Matrix
    """(units, labels): gives a code's overlap with each label's mean, in the scatter's metric."""
    lengths: Vector
    """Each mean's overlap with itself."""
    inverse: Matrix
    """(labels, labels): gives a code's squared length from its overlaps."""
    totals: Vector
    explained: float
    """The share of the labels' variance that it should explain in unseen data."""
    fitted: float
    """The share that it explains in the data it learned."""

    def logits(self, codes: Matrix) -> Matrix:
        """Student's t around each mean, within the space that the means span."""
        count, rivals = self.totals.sum(), len(self.totals) - 1
        overlaps = (codes - self.centre) @ self.weights
        own = np.einsum("ij,ij->i", overlaps @ self.inverse, overlaps)[:, None]
        # The mean of a few examples holds their noise too, which makes it seem further than it is.
        noise = _FEW_EXAMPLES / 2 / (self.totals + _FEW_EXAMPLES)
        distances = count * (own - 2 * overlaps + (1 - noise) * self.lengths)
        # Being far from every mean evens the odds, but two labels must keep the order of scores.
        nearest = distances.min(axis=1, keepdims=True)
        distances += np.maximum(nearest, 0) * (1 - 1 / rivals) - nearest
        task = np.array([rivals, 1 - self.explained])
        tail, spread = _TAIL * np.prod(task**_TAIL_POWERS), _SPREAD * np.prod(task**_SPREAD_POWERS)
        # With one example of each label, cross-validation has nothing to say.
        tail *= (self.explained / self.fitted) ** (_CAUTION * max(0, 1 - len(self.totals) / count))
        # Among very many labels, little variance is explained even when the answers are right.
        tail *= self.explained ** (_MANY_LABELS_POWER * rivals / (rivals + _MANY_LABELS))
        prior = np.log(self.totals) / (1 + _PRIOR_BY_RIVALS * math.log(rivals))
        return prior - tail * np.log1p(distances / spread)


@dataclass(frozen=True)
class Regression:
    """Weighs each label on its own."""

    centre: Vector
    weights: Matrix
    intercepts: Vector

    def logits(self, codes: Matrix) -> Matrix:
        """The log odds of each label."""
        return (codes - self.centre) @ self.weights + self.intercepts


def regress(every: Moments, labelled: Moments, code: VectorCode, refinements: int) -> Regression:
    """Ridge regression of each label's 0s and 1s, from the scatter of `every` row.

    Predictions are taken to be Gaussian with and without the label, as in a discriminant of two
    labels, and as far apart as cross-validation expects on unseen rows.
    """
    count, (centre, variances) = every.totals[0], every.overall()
    shares = np.clip(labelled.totals / count, 0.5 / (count + 1), 1 - 0.5 / (count + 1))
    standard = _standardising(code, centre, variances, count)
    scatter = _transformed(every.scatter, standard, code)
    targets = standard @ ((labelled.means - centre).T * labelled.totals)
    group = np.repeat(np.arange(len(code.groups)), code.groups)
    probes, unexplained = _probes(len(centre)), count * shares * (1 - shares)
    penalties = _FIRST_PENALTIES
    for _ in range(refinements + 1):
        penalty = penalties[group]
        solved = solve_penalised(scatter, penalty, np.hstack([targets, probes]))
        ridge, probed = np.hsplit(solved, [len(shares)])
        losses = np.maximum(unexplained - (targets * ridge).sum(axis=0), _PRECISION)
        freedom = 1 - penalty * (probed * probes).mean(axis=1)
        freedom = np.maximum(np.bincount(group, freedom, len(penalties)), 1e-3)
        costs = np.bincount(group, penalty * (ridge**2).sum(axis=1), len(penalties))
        penalties = _refined(penalties, freedom, losses[1:].sum(), costs, count)
    held_out = (losses - penalty @ ridge**2) / max(1 - freedom.sum() / count, 0.01) ** 2
    explained = np.clip(1 - held_out / unexplained, 0.02, _MOST_EXPLAINED)
    slopes = 1 / (shares * (1 - shares) * (1 - explained))
    intercepts = np.log(shares / (1 - shares)) - slopes * explained * (0.5 - shares)
    return Regression(centre, standard.T @ (ridge * slopes), intercepts)


def solve(moments: Moments, code: VectorCode, refinements: int) -> Discriminant:
    """Costs one Cholesky factorisation, and another for each refinement of the penalties."""
    totals, count = moments.totals, moments.totals.sum()
    centre, variances = moments.overall()
    offsets = moments.means - centre
    standard = _standardising(code, centre, variances, count)
    scatter, offsets = _transformed(moments.scatter, standard, code), offsets @ standard.T
    group = np.repeat(np.arange(len(code.groups)), code.groups)
    probes = _probes(len(centre))
    unexplained = count - totals @ totals / count
    penalties = _FIRST_PENALTIES
    for _ in range(refinements + 1):
        penalty = penalties[group]
        solved = solve_penalised(scatter, penalty, np.hstack([offsets.T, probes]))
        weights, probed = np.hsplit(solved, [len(totals)])
        overlaps = offsets @ weights
        inverse = np.linalg.inv(overlaps + np.diag(1 / totals))
        ridge = weights @ inverse
        # The degrees of freedom that each unit takes; the probes estimate an inverse's diagonal.
        freedom = 1 - penalty * ((probed * probes).mean(axis=1) - (ridge * weights).sum(axis=1))
        freedom = np.maximum(np.bincount(group, freedom, len(penalties)), 1e-3)
        costs = np.bincount(group, penalty * (ridge**2).sum(axis=1), len(penalties))
        loss = inverse.trace() - totals @ totals / count
        penalties = _refined(penalties, freedom, loss, costs, count)
    held_out = (loss - costs.sum()) / max(1 - freedom.sum() / count, 0.01) ** 2
    explained, fitted = np.clip(1 - np.array([held_out, loss]) / unexplained, 0.02, 0.99)
    weights, lengths = standard.T @ weights, overlaps.diagonal().copy()
    return Discriminant(centre, weights, lengths, inverse, totals, explained, fitted)


def _probes(units: int) -> Matrix:
    return np.random.default_rng(0).choice([-1.0, 1.0], (units, _PROBES))


def _refined(
    penalties: Vector, freedom: Vector, loss: float, costs: NDArray[np.number], count: float
) -> Vector:
    wanted = penalties * freedom * loss / max(count - 1, 1) / (costs + _PRECISION)
    return np.clip(wanted, *_PENALTY_RANGE)


def _standardising(
    code: VectorCode, centre: Vector, variances: Vector, count: float
) -> sparse.csr_array:
    """The linear map to units of which each group has a variance of about 1 in all.

    It also centres the factors of each product, as (x - a)(y - b) = xy - bx - ay + ab.
    """
    first, second = code.pairs.T
    inputs, _, *rectified = np.split(variances, np.cumsum(code.groups)[:-1])
    scales = np.concatenate(
        [
            len(inputs) * inputs,
            len(first) * inputs[first] * inputs[second],
            *(np.full(len(group), group.sum()) for group in rectified),
        ]
    )
    # The second term outweighs the rounding error of the scatter, which centring leaves behind.
    floored = np.sqrt(scales + 100 * _PRECISION * count * variances)
    gains = np.divide(1, floored, np.zeros(len(scales)), where=scales > 0)
    units, products = np.arange(len(scales)), code.width + np.arange(len(first))
    rows, columns = np.r_[units, products, products], np.r_[units, first, second]
    values = np.r_[np.ones(len(units)), -centre[second], -centre[first]]
    return sparse.csr_array((values * gains[rows], (rows, columns)))


def _transformed(upper: Matrix, standard: sparse.csr_array, code: VectorCode) -> Matrix:
    if not len(code.pairs):  # The map is then diagonal, which spares a wide code three copies.
        gains = standard.diagonal()
        scaled = upper * gains
        scaled *= gains[:, None]
        return scaled
    return (standard @ (standard @ (upper + np.triu(upper, 1).T)).T).T
