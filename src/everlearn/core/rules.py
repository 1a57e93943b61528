"""Local learning rules: a weight changes by what its own two ends know."""

import numpy as np
from numpy.typing import NDArray

from everlearn.core.jit import part
from everlearn.core.simd import F32x4, Vector, load, minimum, square_root, store

PROTECTION_GAIN = 0.02
# Protection stops growing here, so that a weight can still move after any amount of data.
MOST_PROTECTION = 1e4


@part
def protected_delta(
    weights: NDArray[np.float32],
    protection: NDArray[np.float32],
    index: int,
    delta: Vector,
    rates: Vector,
) -> None:
    """Move four adjacent weights by the delta rule, each slowed by its own history.

    `delta` is error times input (CMP Eq. 8). CMP's weight-protect (Eq. 9-10) slows a whole tensor
    by how far it moved in past domains. Here each synapse sums its own squared deltas, as in
    AdaGrad, which needs no domain boundary.
    """
    guard = minimum(
        load(F32x4, protection, index) + delta * delta * PROTECTION_GAIN, MOST_PROTECTION
    )
    store(protection, index, guard)
    store(weights, index, load(F32x4, weights, index) + rates * delta / square_root(guard + 1.0))
