"""Binding, permuting and bundling packed patterns. Each takes one row or several."""

import numpy as np
from numpy.typing import ArrayLike

from everlearn.core.errors import EverlearnError, whole_number
from everlearn.sdm.packed import Packed, as_packed, is_table


def bind(left: ArrayLike, right: ArrayLike) -> Packed:
    """A pattern unlike both, from which binding with either gives the other back: their XOR."""
    first = as_packed("left", left)
    second = as_packed("right", right, 8 * first.shape[1])
    if len(first) != len(second) and 1 not in (len(first), len(second)):
        raise EverlearnError(f"cannot bind {len(first):,} rows to {len(second):,}")
    return first ^ second if is_table(left) or is_table(right) else (first ^ second)[0]


def permute(patterns: ArrayLike, steps: int = 1, bits: int | None = None) -> Packed:
    """Rotate the bits, which marks a place in a sequence. Negative steps undo it.

    `bits` is needed only if it is not a multiple of 8.
    """
    bits = None if bits is None else whole_number("bits", bits, 1)
    spread = np.unpackbits(as_packed("patterns", patterns, bits), axis=1, count=bits)
    rolled = np.packbits(np.roll(spread, whole_number("steps", steps, -(2**62)), axis=1), axis=1)
    return rolled if is_table(patterns) else rolled[0]


def bundle(patterns: ArrayLike) -> Packed:
    """One pattern that is near all the rows: the majority of each bit."""
    rows = as_packed("patterns", patterns)
    lead = 2 * np.unpackbits(rows, axis=1).sum(axis=0, dtype=np.int64) - len(rows)
    # A tie takes the first row's bit at even places and the last row's at odd ones.
    ties = np.unpackbits(rows[0] & 0xAA | rows[-1] & 0x55)
    return np.packbits(np.where(lead, lead > 0, ties))
