"""Nearest codes for a program that must start quickly, and so cannot load Numba for a few."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from everlearn.sdm.packed import Packed, byte_width, ones

if TYPE_CHECKING:
    from everlearn.sdm.index import HammingIndex

Ids = NDArray[np.int64]

_FEW = 50_000
"""NumPy scans this many codes in about 2 ms, and loading Numba takes over half a second."""


class LazyIndex:
    """Holds codes in a plain array while they are few, and then in a `HammingIndex`."""

    def __init__(self, bits: int) -> None:
        self._bits = bits
        self._index: HammingIndex | None = None
        self._ids, self._codes = np.zeros(0, np.int64), np.zeros((0, byte_width(bits)), np.uint8)

    def add(self, ids: Ids, codes: Packed) -> None:
        """Take in codes under ids that it does not have yet."""
        if self._index is not None:
            self._index.add(codes, ids)
        elif len(self._ids) + len(ids) <= _FEW:
            self._ids, self._codes = np.r_[self._ids, ids], np.r_[self._codes, codes]
        else:
            from everlearn.sdm.index import HammingIndex

            self._index = HammingIndex(self._bits, threads=1)
            self._index.add(np.r_[self._codes, codes], np.r_[self._ids, ids])

    def search(self, code: Packed, k: int, among: Ids | None) -> Ids:
        """The ids of the k nearest codes, or `among` as it is if that has no more."""
        if among is not None and len(among) <= k:
            return among
        if self._index is not None:
            return self._index.search(code[None], k, among=among)[1][0]
        seen = slice(None) if among is None else np.isin(self._ids, among)
        # Narrow numbers are sorted by radix, which is several times as quick.
        distances = ones(self._codes[seen] ^ code).astype(np.min_scalar_type(self._bits))
        return self._ids[seen][np.argsort(distances, kind="stable")[:k]]
