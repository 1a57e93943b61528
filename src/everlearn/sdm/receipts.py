"""Checksums of the latest writes, by which fixed locations tell a true recall from a blend."""

from collections import OrderedDict

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest as checksum

from everlearn.sdm.packed import Packed


class Receipts:
    """The checksum of the data last written to each of the latest `most` addresses.

    Counters cannot show that they hold a blend: one of similar patterns is as firm as a true one.
    """

    def __init__(self, most: int, pairs: NDArray[np.uint64] | None = None) -> None:
        self._most = most
        self._sums: OrderedDict[int, int] = OrderedDict([] if pairs is None else pairs.tolist())

    def note(self, addresses: Packed, data: Packed) -> None:
        """Record writes, and drop the oldest records."""
        for address, row in zip(_checksums(addresses), _checksums(data), strict=True):
            self._sums[address] = row
            self._sums.move_to_end(address)
            if len(self._sums) > self._most:
                self._sums.popitem(last=False)

    def cover(self, addresses: Packed) -> NDArray[np.bool_]:
        """Whether each address was written to."""
        return np.array([address in self._sums for address in _checksums(addresses)])

    def confirm(self, addresses: Packed, data: Packed) -> NDArray[np.bool_]:
        """Whether each row of data is what was last written to its address."""
        pairs = zip(_checksums(addresses), _checksums(data), strict=True)
        return np.array([self._sums.get(address) == row for address, row in pairs])

    def pairs(self) -> NDArray[np.uint64]:
        """The checksums of each address and its data, oldest first."""
        return np.array(list(self._sums.items()), np.uint64).reshape(-1, 2)


def _checksums(rows: Packed) -> list[int]:
    return [checksum(row.data) for row in rows]
