"""Rows of bits, eight to a byte, in the order of `numpy.packbits`."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError

Packed = NDArray[np.uint8]

MOST_BITS = 1 << 20
_BYTE = np.dtype(np.uint8)


def byte_width(bits: int) -> int:
    """The bytes that hold so many bits."""
    return (bits + 7) // 8


def as_packed(name: str, rows: ArrayLike, bits: int | None = None) -> Packed:
    """A caller's row or rows, checked, as a 2-D array that kernels can read."""
    # The first test is the usual case, and a single search has only microseconds to spend.
    if type(rows) is not np.ndarray or rows.dtype is not _BYTE or not rows.flags.carray:
        rows = _converted(name, rows)
    if not rows.size:
        raise EverlearnError(f"{name} is empty")
    table = rows[None] if rows.ndim == 1 else rows
    if table.ndim != 2:
        raise EverlearnError(f"{name} must be one row or a 2-D array, not of shape {rows.shape}")
    if bits is not None:
        if table.shape[1] != (bits + 7) // 8:
            is_unpacked = table.shape[1] == bits
            hint = "; pack the bits with numpy.packbits(rows, axis=-1)" if is_unpacked else ""
            raise EverlearnError(
                f"{name} must have {byte_width(bits)} bytes a row for {bits} bits, "
                f"not {table.shape[1]}{hint}"
            )
        if bits % 8 and (table[:, -1] & (0xFF >> bits % 8)).any():
            raise EverlearnError(
                f"{name} has ones after bit {bits}, where numpy.packbits would leave zeros"
            )
    return table


def random_rows(count: int, bits: int, rng: np.random.Generator) -> Packed:
    """Rows in which each bit is a fair coin."""
    return rng.integers(0, 256, (count, byte_width(bits)), np.uint8) & every_bit(bits)


def every_bit(bits: int) -> Packed:
    """A row of ones, with zeros for padding."""
    return np.packbits(np.ones(bits, bool))


def is_table(rows: ArrayLike) -> bool:
    """Whether a caller gave rows rather than one row, and so expects rows back."""
    return (rows.ndim if type(rows) is np.ndarray else np.ndim(rows)) == 2


def ones(rows: Packed) -> NDArray[np.int64]:
    """The number of ones in each row."""
    if rows.flags.c_contiguous and not rows.shape[-1] % 8:
        rows = rows.view(np.uint64)
    return np.einsum("...j->...", np.bitwise_count(rows), dtype=np.int64)


def _converted(name: str, rows: ArrayLike) -> Packed:
    try:
        array = np.asarray(memoryview(rows) if isinstance(rows, bytes) else rows)
    except (ValueError, TypeError, RuntimeError) as error:
        raise EverlearnError(f"{name} must be packed uint8 rows of one width") from error
    if array.size and array.dtype != _BYTE:
        raise EverlearnError(
            f"{name} must be packed uint8 rows, as numpy.packbits gives, not {array.dtype}"
        )
    return np.array(array, _BYTE, order="C")
