"""The closed-form calibration that keys and relations share."""

import numpy as np
from numpy.typing import NDArray


def whitener(scatter: NDArray[np.floating], shrinkage: float) -> NDArray[np.float32]:
    """`U (L + shrinkage mean(L))^(-1/2)`, where `scatter = U L U'`."""
    values, vectors = np.linalg.eigh(scatter.astype(np.float64))
    return (vectors / np.sqrt(values.clip(0) + shrinkage * values.mean())).astype(np.float32)
