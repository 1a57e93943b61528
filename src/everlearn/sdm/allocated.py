"""Locations allocated as patterns arrive: in effect, a table searched for the nearest address."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import with_rows
from everlearn.sdm import kinship
from everlearn.sdm.banks import Bank
from everlearn.sdm.counters import CONFIDENCE
from everlearn.sdm.design import Design
from everlearn.sdm.layout import Positions
from everlearn.sdm.packed import Packed, byte_width, ones
from everlearn.sdm.recall import Judge, Recall
from everlearn.sdm.search import Integers
from everlearn.sdm.store import CodeStore, Hits

_HITS_AT_ONCE = 1 << 20
_MOST_AT_ONCE = 512


class AllocatedLocations:
    """A write goes to the nearest location within the radius, or to a new one at its address."""

    def __init__(self, design: Design, snapshot: Snapshot | None = None) -> None:
        self._design, self._active = design, design.active or 1
        self._radius = np.array([design.radius])
        self._addresses, self._data = CodeStore(design.bits), Bank(design.data_bits, 0, design)
        self.at_once = min(_MOST_AT_ONCE, _HITS_AT_ONCE // self._active)
        if snapshot:
            addresses = snapshot.array("addresses", np.uint8, None, byte_width(design.bits))
            self._data.restore(snapshot, "data", len(addresses))
            self._addresses.append(addresses)

    @property
    def count(self) -> int:
        """How many have been allocated."""
        return self._addresses.count

    @property
    def nbytes(self) -> int:
        """The memory taken, with room to grow."""
        return self._addresses.nbytes + self._data.nbytes

    def write(self, addresses: Packed, data: Packed, written: int, threads: int) -> None:
        """Store each row, allocating a location where none is near enough."""
        owners, founders = self._owners(addresses, threads)
        bank, count = self._data, self.count + len(founders)
        bank.counters, bank.usage = with_rows(bank.counters, count), with_rows(bank.usage, count)
        self._addresses.append(addresses[founders])
        bank.write((np.zeros((len(owners), 1), np.int32), owners[:, None].copy()), data)

    def forget(self, addresses: Packed) -> int:
        """Erase the locations that these addresses reach, and count them."""
        distances, positions = self._addresses.nearest(addresses, 1, self._radius)
        gone = np.unique(positions[distances >= 0])
        sources, holes = self._addresses.remove(gone)
        for rows in (self._data.counters, self._data.usage):
            rows[holes] = rows[sources]
            rows[self.count : self.count + len(gone)] = 0
        return len(gone)

    def read(self, cues: Packed, iterations: int, judge: Judge) -> Packed:
        """The data at each cue's nearest locations. One pass is always enough."""
        return self._data.read(self._hits(cues))[0]

    def recall(self, cues: Packed, iterations: int, judge: Judge) -> Recall:
        """A read, judged by the cue's distance and by how it differs from the address."""
        hits, bits = self._hits(cues), self._design.bits
        patterns, report = self._data.read(hits)
        distances = np.where(hits[0] < 0, bits, hits[0]).min(axis=1).astype(np.int64)
        set_bits = ones(cues)
        known = judge.near(distances, set_bits, set_bits)
        unrelated = np.maximum(judge.unrelated(set_bits, set_bits), 1)
        inexact = np.flatnonzero(distances > self._radius[0])
        if self.count > 1 and len(inexact):
            runner_up, is_copy = self._among_neighbours(cues[inexact], known[inexact])
            known[inexact], unrelated[inexact] = is_copy, np.minimum(unrelated[inexact], runner_up)
        report[:, CONFIDENCE] *= np.maximum(1 - distances / unrelated, 0)
        return Recall.of(patterns, report, known, distances)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """The settings and arrays to store."""
        return {}, {"addresses": self._addresses.take()} | self._data.arrays("data", self.count)

    def _hits(self, cues: Packed) -> Hits:
        most = max(1, min(self._active, self.count))
        return self._addresses.nearest(cues, most, self._addresses.any_distance)

    def _among_neighbours(
        self, cues: Packed, near: NDArray[np.bool_]
    ) -> tuple[Integers, NDArray[np.bool_]]:
        """Each cue's distance to its second nearest address, and whether it copies the nearest."""
        store, most = self._addresses, min(1 + kinship.NEIGHBOURS, self.count)
        distances, positions = kinship.in_order(*store.nearest(cues, most, store.any_distance))
        is_copy = near & (distances[:, 0] <= kinship.CLEAR_LEAD * distances[:, 1])
        # Of two addresses at one distance, neither is the answer.
        doubtful = np.flatnonzero(near & ~is_copy & (distances[:, 0] < distances[:, 1]))
        if len(doubtful):
            codes = store.take(positions[doubtful].ravel()).reshape(len(doubtful), most, -1)
            is_copy[doubtful] = kinship.differ_by_noise(cues[doubtful], codes[:, 0], codes[:, 1:])
        return distances[:, 1], is_copy

    def _owners(self, addresses: Packed, threads: int) -> tuple[Positions, Positions]:
        """The location of each address, as if they came one by one, and which of them found one."""
        distances, owners = self._addresses.nearest(addresses, 1, self._radius, threads=threads)
        nearest = np.where(distances[:, 0] < 0, self._radius[0] + 1, distances[:, 0])
        owners, batch = owners[:, 0], None
        founders: list[int] = []
        homeless = np.flatnonzero(nearest > self._radius[0]).tolist()
        if homeless and len(addresses) > 1:
            store = CodeStore(self._design.bits)
            store.append(addresses)
            batch = store.nearest(addresses, len(addresses), self._radius)
        for row in homeless:
            if nearest[row] <= self._radius[0]:
                continue
            owners[row] = self.count + len(founders)
            founders.append(row)
            if batch and batch[0][row, 1] >= 0:  # Later rows may be nearer to this new location.
                apart, others = batch[0][row], batch[1][row]
                others, apart = others[apart >= 0], apart[apart >= 0]
                nearer = (others > row) & (apart < nearest[others])
                nearest[others[nearer]], owners[others[nearer]] = apart[nearer], owners[row]
        return owners, np.array(founders, np.int64)
