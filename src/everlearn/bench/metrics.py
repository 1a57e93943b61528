"""Metrics of continual learning, all derived from one matrix.

`matrix[i][j]` is the bits per byte on domain i after learning domain j. Lower is better, so a
positive change is forgetting. Entries with j < i are not used, and may be NaN.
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
