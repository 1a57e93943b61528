"""Rough logarithms, exponentials and sums on 16-lane vectors."""

from everlearn.kernels.jit import part
from everlearn.kernels.simd import (
    F32x16,
    I32x16,
    Vector,
    add_neighbours,
    convert,
    lane_numbers,
    reinterpret,
    splat,
    where,
)

OCTAVE = float(1 << 23)
"""How much a float32's bit pattern grows when its value doubles."""

_ONE = 127 << 23  # the bit pattern of 1.0


@part
def raw_log_ratio(above: Vector, below: Vector) -> Vector:
    """OCTAVE * log2(above / below) to within 0.09 octaves, read off the floats' bit patterns."""
    return convert(F32x16, reinterpret(I32x16, above) - reinterpret(I32x16, below))


@part
def rough_log2(values: Vector) -> Vector:
    """log2, exact at powers of two and linear between them."""
    return raw_log_ratio(values, splat(F32x16, 1.0)) * (1 / OCTAVE)


@part
def raw_exp(raw_log: Vector) -> Vector:
    """About 2 ** (raw_log / OCTAVE), for any float32 result: the inverse of `raw_log_ratio`."""
    return reinterpret(F32x16, convert(I32x16, raw_log) + _ONE)


@part
def one_hot(index: int) -> Vector:
    """1.0 in one lane and 0.0 in the others."""
    return where(lane_numbers(I32x16) == index, splat(F32x16, 1.0), 0.0)


@part
def add_lane_quads(first: Vector, second: Vector, third: Vector, fourth: Vector) -> Vector:
    """Sum each run of four among the 64 lanes of four vectors."""
    return add_neighbours(add_neighbours(first, second), add_neighbours(third, fourth))
