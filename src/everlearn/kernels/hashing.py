"""Sparse codes by hashing: a context lights one unit out of millions."""

from everlearn.kernels.jit import part
from everlearn.kernels.scalars import Unsigned, u64

_GOLDEN = u64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio
_HALF = u64(32)


@part
def scramble(value: Unsigned) -> Unsigned:
    """A one-to-one mix whose top bits depend on every bit of `value`."""
    return (value ^ (value >> _HALF)) * _GOLDEN


@part
def bind(left: Unsigned, right: Unsigned) -> Unsigned:
    """The code of an ordered pair of codes."""
    return scramble(scramble(left) + right)
