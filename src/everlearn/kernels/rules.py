"""Local learning rules: a weight changes by what its own two ends know."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import part
from everlearn.kernels.simd import F32x4, Vector, load, minimum, square_root, store

PROTECTION_GAIN = 0.02  # Chosen on the validation split of the fifteen domains.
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


@part
def hebbian(pre: float, post: float) -> float:
    """The change of an edge whose two ends are active together."""
    return pre * post


@part
def temporal(pre: float, post: float, pre_trace: float, post_trace: float) -> float:
    """Trace STDP: up if `pre` was active before `post`, and down if after."""
    return pre_trace * post - pre * post_trace


@part
def oja(pre: float, post: float, weight: float) -> float:
    """Hebbian growth with a decay that keeps a neuron's incoming weights at unit length."""
    return post * (pre - post * weight)


@part
def rewarded(pre: float, post: float, reward: float, baseline: float) -> float:
    """Hebbian change times a global reward. A `post` below `baseline` moves the other way."""
    return reward * pre * (post - baseline)


@part
def delta(pre: float, errors: Vector) -> Vector:
    """The delta rule, for the edges from one neuron to a vector of outputs."""
    return errors * pre
