"""Casts for use inside kernels, where Numba's integers and floats have a width.

`u64` also speeds up indexing: Numba checks a signed index for being negative on every access.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

Unsigned = int
"""Annotation for a 64-bit unsigned value. Mixed with a signed one, Numba makes it a float."""

i64 = cast(Callable[[Any], int], np.int64)
u64 = cast(Callable[[Any], Unsigned], np.uint64)
f32 = cast(Callable[[Any], float], np.float32)
