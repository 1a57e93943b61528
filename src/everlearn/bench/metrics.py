"""Metrics of continual learning, all derived from one matrix.

`matrix[i][j]` is the bits per byte on domain i after learning domain j. Lower is better, so a
positive change is forgetting. Only FWT uses entries with j < i, so they may otherwise be NaN.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError


def final_bits(matrix: ArrayLike) -> float:
    """The mean over all domains, after the last has been learned."""
    return float(_checked(matrix)[:, -1].mean())


def forgetting(matrix: ArrayLike) -> NDArray[np.float64]:
    """For each domain, its bits at the end less its bits just after it was learned."""
    bits = _checked(matrix)
    return bits[:, -1] - bits.diagonal()


def backward_transfer(matrix: ArrayLike) -> float:
    """BWT (CMP Eq. 11): the mean forgetting of all domains but the last, or 0 with one domain."""
    earlier = forgetting(matrix)[:-1]
    return float(earlier.mean()) if len(earlier) else 0.0


def forward_transfer(matrix: ArrayLike, floor: ArrayLike) -> float:
    """FWT (CMP Eq. 12): the mean excess over `floor` just before each later domain is learned.

    `floor[i]` is a bigram table's bits on domain i. With one domain this is 0.
    """
    bits = _checked(matrix)
    excess = bits.diagonal(-1) - _checked_floor(floor, len(bits))[1:]
    if not np.isfinite(excess).all():
        raise EverlearnError("FWT needs each domain's bits just before it was learned")
    return float(excess.mean()) if len(excess) else 0.0


def audit_margins(matrix: ArrayLike, floor: ArrayLike) -> NDArray[np.float64]:
    """How far each domain is below `floor` when new. The accuracy audit needs all above 0."""
    bits = _checked(matrix)
    return _checked_floor(floor, len(bits)) - bits.diagonal()


def _checked_floor(floor: ArrayLike, domains: int) -> NDArray[np.float64]:
    bits = np.asarray(floor)
    if bits.shape != (domains,) or bits.dtype.kind not in "fi" or not np.isfinite(bits).all():
        raise EverlearnError(f"the floor needs one finite number for each of {domains} domains")
    return bits.astype(np.float64)


def _checked(matrix: ArrayLike) -> NDArray[np.float64]:
    try:
        bits = np.asarray(matrix, np.float64)
    except (TypeError, ValueError) as error:
        raise EverlearnError("expected a square matrix of numbers") from error
    if bits.ndim != 2 or not 0 < len(bits) == bits.shape[1]:
        raise EverlearnError(f"expected a square matrix, not one of shape {bits.shape}")
    if not np.isfinite([bits.diagonal(), bits[:, -1]]).all():
        raise EverlearnError(
            "the matrix needs finite numbers on its diagonal and in its last column"
        )
    return bits
