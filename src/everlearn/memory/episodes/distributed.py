"""CALM's System 1: episodes' codes superposed in the counters of fixed hard locations.

A read gives a blend of codes and no text. So the episodes that it stands for are those whose codes
are nearest to it. Nothing here is saved: the counters are written again from the database, which
is also how an erased episode leaves them.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.memory.episodes.terms import Ids
from everlearn.sdm import SDM, HammingIndex
from everlearn.sdm.packed import Packed, ones

_DESIGN: dict[str, Any] = {"locations": 8000, "threads": 1}
_ACTIVE = 1000
"""The best of 32 to 2,000 on LoCoMo's tuning conversations."""
_PASSES = 1
"""The codes of one person's talk are so alike that further passes drift to their mean."""


class SdmCodes:
    """Recall through an SDM, for `Memory(index=SdmCodes)`.

    `design` holds any arguments of `SDM`. The paper's are activation="radius", rule="kanerva".
    """

    def __init__(self, bits: int, **design: Any) -> None:
        if design.get("activation", "top-k") == "top-k":
            design.setdefault("active", _ACTIVE)
        self._sdm = SDM(bits, **_DESIGN | design)
        self._episodes = HammingIndex(bits, threads=1)

    def add(self, ids: Ids, codes: Packed) -> None:
        """Add each code to the counters of the locations that it activates."""
        self._episodes.add(codes, ids)
        self._sdm.write(codes)

    def search(self, code: Packed, k: int, among: Ids | None = None) -> Ids:
        """The k episodes that are most like what the cue reads, the nearest first."""
        read = self._sdm.read(code[None], _PASSES)
        return self._episodes.search(read, k, among=among)[1][0]

    def novelty(self, codes: Packed) -> NDArray[np.int64]:
        """For each code, the bits that a read at it gets wrong."""
        return ones(self._sdm.read(codes, _PASSES) ^ codes)


def novelty_in_turn(codes: Packed) -> NDArray[np.int64]:
    """Each code's novelty to an SDM that holds the ones before it."""
    memory, found = SdmCodes(8 * codes.shape[1]), np.empty(len(codes), np.int64)
    for number, code in enumerate(codes):
        [found[number]] = memory.novelty(code[None])
        memory.add(np.array([number]), code[None])
    return found


def read_back(codes: Packed, cues: Iterable[int]) -> list[int]:
    """The rows that an SDM of all `codes` gives for the rows `cues`. A faded one gives another."""
    memory = SdmCodes(8 * codes.shape[1])
    memory.add(np.arange(len(codes)), codes)
    return [int(memory.search(codes[cue], 1)[0]) for cue in cues]
