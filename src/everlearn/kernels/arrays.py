"""Arrays laid out for kernels."""

import contextlib
import math
import mmap
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_MAPPED_FROM = 256 << 10


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line.

    Large arrays get pages of their own, huge ones where possible: random reads then miss the TLB
    less, and freeing the array gives its memory back at once.
    """
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    if size >= _MAPPED_FROM:
        try:
            pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"cannot allocate {size:,} bytes") from error
        if size >= _HUGE_PAGE:
            with contextlib.suppress(AttributeError, OSError):  # Only Linux takes this advice.
                pages.madvise(mmap.MADV_HUGEPAGE)
        return np.frombuffer(pages, dtype).reshape(shape)
    spare = np.zeros(size + CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % CACHE_LINE
    return spare[start : start + size].view(dtype).reshape(shape)


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself if it starts on a cache line, or else a copy that does."""
    if array.ctypes.data % CACHE_LINE == 0:
        return array
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy


def with_rows(array: NDArray[Any], rows: int) -> NDArray[Any]:
    """The array itself if it has `rows` rows, or else a copy with at least twice as many."""
    if rows <= len(array):
        return array
    grown = aligned_zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
