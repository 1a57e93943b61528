"""`Recall`: what a read found, and whether to believe it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from everlearn.sdm.counters import ACTIVATED, CONFIDENCE, PASSES, Reals
from everlearn.sdm.packed import Packed
from everlearn.sdm.search import Integers

_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Recall:
    """An entry for each cue in every field, or plain values for a single cue."""

    patterns: Packed
    """What `read` returns: the best guess, even for a cue that is not known."""
    known: NDArray[np.bool_]
    """Whether the cue is an address or a noisy copy of one, and `patterns` is the data there."""
    confidence: Reals
    """From 0, for no evidence, to 1, where every bit is as firm as a fresh write leaves it."""
    activated: Integers
    """How many locations took part in the last pass."""
    distance: Integers
    """The bits between the cue and the address that it led to."""
    iterations: Integers
    """How many passes were made."""
    blended: NDArray[np.bool_]
    """Whether fixed locations found something for the cue that is not what was written there."""

    @classmethod
    def of(
        cls,
        patterns: Packed,
        report: Reals,
        found: NDArray[np.bool_],
        distance: Integers,
        verified: NDArray[np.bool_] | None = None,
    ) -> Self:
        """From a kernel's report. What was found but is not `verified` is a blend."""
        activated, passes = (
            report[:, ACTIVATED].astype(np.int64),
            report[:, PASSES].astype(np.int64),
        )
        found = found & (activated > 0)
        known = found if verified is None else found & verified
        confidence, blended = np.minimum(report[:, CONFIDENCE], 1), found & ~known
        confidence[blended] = 0
        return cls(patterns, known, confidence, activated, distance, passes, blended)

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """The results of several batches as one."""
        if len(pieces) == 1:
            return pieces[0]
        return cls(*map(np.concatenate, zip(*(piece._values() for piece in pieces), strict=True)))

    @property
    def status(self) -> Any:
        """One of "recalled", "blended", "never stored" and "nothing activated"."""
        found = np.select([self.known, self.blended], ["recalled", "blended"], "never stored")
        return np.where(self.activated, found, "nothing activated").tolist()

    def __getitem__(self, cues: Any) -> Self:
        """The result for one cue, or for some."""
        return type(self)(*(value[cues] for value in self._values()))

    def _values(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


class Judge(NamedTuple):
    """Decides whether a cue is near enough to an address to be a noisy copy of it."""

    bits: int
    written: int
    max_noise: float

    def unrelated(self, left_ones: Integers, right_ones: Integers) -> NDArray[np.float64]:
        """The mean distance between independent patterns with so many ones."""
        return left_ones + right_ones - 2 * left_ones * right_ones / self.bits

    def near(self, distance: Integers, left_ones: Integers, right_ones: Integers) -> Any:
        """Whether each distance is within the noise allowed, and too small to be luck."""
        # Among many short patterns, one is near any cue by luck (Hoeffding's bound).
        luck = math.sqrt(2 * math.log((self.written + 1) / _FALSE_ALARMS) / self.bits)
        share = max(0, min(2 * self.max_noise, 1 - luck))
        return distance <= share * self.unrelated(left_ones, right_ones)
