"""The vectors that codes were made from: checking them, storing them, and comparing them."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError

Vectors = NDArray[np.floating | np.integer]

_LARGEST_SINGLE = float(np.finfo(np.float32).max)


def as_vectors(name: str, vectors: ArrayLike, largest: float = _LARGEST_SINGLE) -> Vectors:
    """A caller's vector or vectors, checked, as a 2-D array."""
    try:
        array = np.asarray(vectors)
    except (ValueError, TypeError, RuntimeError) as error:
        raise EverlearnError(f"{name} must be an array of numbers: {error}") from error
    if array.dtype.kind not in "fiub":
        raise EverlearnError(f"{name} must be an array of numbers, not of {array.dtype}")
    if not array.size:
        raise EverlearnError(f"{name} is empty")
    if array.ndim not in (1, 2):
        raise EverlearnError(f"{name} must be rows of numbers, not of shape {array.shape}")
    if not -largest < float(array.min()) <= float(array.max()) < largest:
        raise EverlearnError(f"{name} holds NaN, infinity or a number beyond {largest:.0e}")
    return np.atleast_2d(array)


def cosines(rows: Vectors, vector: Vectors) -> NDArray[np.float32]:
    """The cosine of each row with one vector. That of a vector of zeros is 0."""
    if rows.shape[1] != len(vector):
        raise EverlearnError(f"vectors must be rows of {rows.shape[1]} numbers, not {len(vector)}")
    # Squares of single-precision numbers can overflow or vanish in single precision.
    wide, direction = rows.astype(np.float64), vector.astype(np.float64)
    return (wide @ direction / (_lengths(wide) * _lengths(direction))).astype(np.float32)


def directions(rows: NDArray[np.int8]) -> NDArray[np.float32]:
    """Rows from `as_int8` at unit length, so that their products are cosines."""
    single = rows.astype(np.float32)
    return single / _lengths(single)[:, None]


def as_int8(vectors: Vectors) -> NDArray[np.int8]:
    """The same directions at a byte a number: each vector is scaled so that its largest is 127."""
    return np.round(_scaled_to_one(vectors) * 127).astype(np.int8)


def stored_type(vectors: Vectors) -> type[np.floating | np.integer]:
    """The type in which to keep vectors like these."""
    return vectors.dtype.type if vectors.dtype in (np.int8, np.float16) else np.float32


def stored_as(vectors: Vectors, dtype: np.dtype[np.generic]) -> Vectors:
    """Vectors that keep their directions when assigned to an array of this type."""
    if dtype in (vectors.dtype, np.float32):
        return vectors
    return as_int8(vectors) if dtype == np.int8 else _scaled_to_one(vectors)


def _lengths(vectors: NDArray[np.floating]) -> NDArray[np.floating]:
    """For dividing by, so that of a vector of zeros is 1."""
    lengths = np.sqrt(np.einsum("...j,...j->...", vectors, vectors))
    return np.where(lengths > 0, lengths, 1)


def _scaled_to_one(vectors: Vectors) -> NDArray[np.floating]:
    single = vectors.astype(np.float32, copy=False)
    largest = np.abs(single).max(axis=-1, keepdims=True)
    return single / np.where(largest > 0, largest, 1)
