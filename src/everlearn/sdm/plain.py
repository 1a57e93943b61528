"""Nearest codes by NumPy alone, for a program that must never wait for Numba to load or compile."""

import numpy as np
from numpy.typing import NDArray

from everlearn.sdm.packed import Packed

Ids = NDArray[np.int64]

_CODES_AT_ONCE = 1 << 15  # A block's temporary arrays stay in the processor's cache.
_SAMPLED = 64  # The k-th distance among one code in this many bounds the k-th among all.


class PlainIndex:
    """Scans every code. A row holds one 64-bit word of each, so NumPy's loops are long."""

    def __init__(self, bits: int) -> None:
        self._count, self._ids = 0, np.zeros(0, np.int64)
        self._words = np.zeros((-(-bits // 64), 0), np.uint64)
        self._distance_type = np.min_scalar_type(bits)

    def add(self, ids: Ids, codes: Packed) -> None:
        """Take in codes under ids that it does not have yet."""
        start, stop = self._count, self._count + len(ids)
        if stop > len(self._ids):
            more = stop + stop // 8 - len(self._ids)
            self._ids = np.pad(self._ids, (0, more))
            self._words = np.pad(self._words, ((0, 0), (0, more)))
        self._ids[start:stop], self._words[:, start:stop] = ids, _as_words(codes)
        self._count = stop

    def search(self, code: Packed, k: int, among: Ids | None) -> Ids:
        """The ids of the k nearest codes, or `among` as it is if that has no more."""
        if among is not None and len(among) <= k:
            return among
        ids, distances = self._ids[: self._count], self._distances(code)
        if among is not None:
            seen = np.isin(ids, among)
            ids, distances = ids[seen], distances[seen]
        # Narrow numbers are sorted by radix, which is several times as quick.
        if len(sample := distances[::_SAMPLED]) > k:
            near = np.flatnonzero(distances <= np.sort(sample, kind="stable")[k])
            ids, distances = ids[near], distances[near]
        return ids[np.argsort(distances, kind="stable")[:k]]

    def _distances(self, code: Packed) -> NDArray[np.unsignedinteger]:
        distances, query = np.zeros(self._count, self._distance_type), _as_words(code[None])
        for start in range(0, self._count, _CODES_AT_ONCE):
            block = slice(start, min(start + _CODES_AT_ONCE, self._count))
            for words, word in zip(self._words, query, strict=True):
                distances[block] += np.bitwise_count(words[block] ^ word)
        return distances


def _as_words(codes: Packed) -> NDArray[np.uint64]:
    if spare := -codes.shape[1] % 8:
        codes = np.pad(codes, ((0, 0), (0, spare)))
    return np.ascontiguousarray(codes).view(np.uint64).T
