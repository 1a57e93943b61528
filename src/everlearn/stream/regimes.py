"""Finding regimes while learning: which kind of text is this, and is it a new kind?

This is online clustering of signatures. The thresholds come from no theory: they were set by trial
on `everlearn bench domains --validation` and on a mix of code and logs.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.stream.signatures import CELLS, SWITCH_BITS, Sample, distance, likeliest_regime
from everlearn.stream.state import MAX_REGIMES, Text

BYTES_PER_REGIME = 3 * 4 * CELLS + 256

SHORTEST_JUDGED = 2 << 10
"""A shorter sample never starts a regime by itself."""
RELIABLE_SAMPLE_BYTES = 24_000
"""A shorter sample must be further away to start a regime, and is pooled with others if not."""

_TOLERANCE = 3.2
"""Text belongs to a regime if it is within this many times the usual distance."""
_OWN_SPREAD_SHARE = 0.3
"""The usual distance is a geometric mean of the regime's spread and, by this much, the sample's."""
_MOST_OWN_SPREADS = 8.0
"""However varied a regime is, a sample this many of its own spreads away does not belong."""
_CROWDED_AT = 16
"""The router reads this many regimes with one vector, so any more slow it down."""
_LEAST_SPREAD = 0.002
"""Added to every spread, so that perfectly regular text still tolerates some change."""
_SPREAD_MEMORY = 1 << 19
"""A regime's spread is a moving average over about this many bytes."""
_TWIN_DISTANCE = 0.008
"""Uncorrected for sampling, so that only much the same text is this close."""
_POOL_BYTES = 32 << 10
"""Short samples are judged together once they add up to this, which is a reliable sample."""
_HALVE_AT = 1 << 23  # Beyond this, float32 counts would soon stop growing.

_FIELDS = {
    "signatures": np.float32,
    "spreads": np.float32,
    "sizes": np.int64,
    "last_used": np.int64,
    "credits": np.int64,
    "belief": np.float32,
    "pools": np.float32,
    "pooled": np.int64,
}


class Regimes:
    """What each regime's text looks like, how varied it is, and how much of it there has been."""

    def __init__(self) -> None:
        self.count = 1
        self.signatures = np.zeros((MAX_REGIMES, CELLS), np.float32)
        self.spreads = np.zeros(MAX_REGIMES, np.float32)
        """The usual distance from a regime's signature to a sample of its text."""
        self.sizes = np.zeros(MAX_REGIMES, np.int64)
        self.last_used = np.zeros(MAX_REGIMES, np.int64)
        self.credits = np.zeros(MAX_REGIMES, np.int64)
        """How many more bytes each regime's readout is due to train on."""
        self.belief = np.zeros(MAX_REGIMES, np.float32)
        self.pools = np.zeros((MAX_REGIMES, 2, CELLS), np.float32)
        self.pooled = np.zeros(MAX_REGIMES, np.int64)
        self._log_odds = np.zeros((CELLS, MAX_REGIMES), np.float32)

    def likeliest_regime(self, text: Text) -> tuple[int, Sample]:
        """The regime for a text too short to judge, and the text as a sample."""
        signature = np.zeros(CELLS, np.float32)
        regime = likeliest_regime(text, signature, self._log_odds, self.belief[: self.count])
        return regime, Sample(len(text), signature, 0.0)

    def pool(self, regime: int, sample: Sample) -> Sample | None:
        """Keep a short sample with others that went to its regime; return them once enough."""
        halves, length = self.pools[regime], int(self.pooled[regime])
        half = 0 if 2 * length < _POOL_BYTES else 1
        halves[half] += sample.signature
        length = self.pooled[regime] = length + sample.length
        if length < _POOL_BYTES:
            return None
        together = Sample(length, halves.sum(axis=0), distance(*halves))
        halves[:] = self.pooled[regime] = 0
        return together

    def sample(self, regime: int) -> Sample:
        """A whole regime as a sample."""
        signature = self.signatures[regime] + self.pools[regime].sum(axis=0)
        return Sample(int(self.sizes[regime]), signature, float(self.spreads[regime]))

    def judge(self, sample: Sample, tolerance_scale: float = 1.0) -> tuple[int, bool]:
        """The nearest regime, and whether the sample is too far from it to belong."""
        distances = [distance(known, sample.signature) for known in self.signatures[: self.count]]
        nearest = int(np.argmin(distances))
        if sample.length < SHORTEST_JUDGED or not self.signatures[nearest].any():
            return nearest, False
        # The sample's own spread has a say, or one varied regime would swallow every even source.
        own = sample.spread + _LEAST_SPREAD
        usual = float(self.spreads[nearest]) ** (1 - _OWN_SPREAD_SHARE) * own**_OWN_SPREAD_SHARE
        reach = min(_TOLERANCE * usual, _MOST_OWN_SPREADS * own)
        shortness = min(max(1.0, RELIABLE_SAMPLE_BYTES / max(sample.length, 1)) ** 1.5, 3.0)
        # Every regime costs space and routing time, so each further one has to be more distinct.
        crowding = max(1.0, self.count / _CROWDED_AT) ** 0.5
        return nearest, distances[nearest] > reach * tolerance_scale * shortness * crowding

    def add_sample(self, regime: int, sample: Sample) -> None:
        """Add a sample to a regime's description, and expect short texts to belong there too."""
        signature, spread = self.signatures[regime], float(self.spreads[regime])
        known, size = float(signature.sum()), float(sample.signature.sum())
        if known:
            # A geometric mean, so that one table of contents does not widen a regime for good.
            ratio = (distance(signature, sample.signature) + _LEAST_SPREAD) / spread
            self.spreads[regime] *= min(ratio, 1.5) ** (size / (min(known, _SPREAD_MEMORY) + size))
        else:
            # Two halves stray further from each other than either does from the whole.
            self.spreads[regime] = 0.7 * (sample.spread + _LEAST_SPREAD)
        signature += sample.signature
        if known > _HALVE_AT:
            signature /= 2
        self._refresh(regime)
        self.belief[:] = -SWITCH_BITS
        self.belief[regime] = 0

    def closest_pair(self) -> tuple[int, int]:
        """The two regimes that lose least by becoming one, by Ward's criterion."""
        roots = _unit_roots(self.signatures[: self.count])
        smallness = 1 / np.maximum(self.sizes[: self.count], 1)
        costs = (1 - roots @ roots.T) / np.add.outer(smallness, smallness)
        costs[np.tril_indices(self.count)] = np.inf
        return divmod(int(np.argmin(costs)), self.count)

    def twins(self, other: "Regimes") -> NDArray[np.bool_]:
        """Which of ours have learned just the same kind of text as one of `other`'s."""
        ours, theirs = (
            _unit_roots(each.signatures[: each.count] + each.pools[: each.count].sum(axis=1))
            for each in (self, other)
        )
        return 1 - (ours @ theirs.T).max(axis=1) < _TWIN_DISTANCE

    def absorb(self, regime: int, other: "Regimes", theirs: int) -> None:
        """Add one of `other`'s regimes to one of ours."""
        spread = max(self.spreads[regime], other.spreads[theirs])
        self.add_sample(regime, other.sample(theirs))
        self.spreads[regime] = max(spread, _LEAST_SPREAD)
        self.sizes[regime] += other.sizes[theirs]
        self.last_used[regime] = max(self.last_used[regime], other.last_used[theirs])

    def clear(self, regime: int) -> None:
        """Forget a regime, so that its number can be used again."""
        for name in _FIELDS:
            getattr(self, name)[regime] = 0

    def arrays(self) -> dict[str, NDArray[Any]]:
        """What a model file stores of it, by name."""
        return {f"regimes.{name}": getattr(self, name)[: self.count] for name in _FIELDS}

    def restore(self, snapshot: Snapshot) -> None:
        """Take its state from a model file. Raises ValueError if that makes no sense."""
        self.count = len(snapshot.array("regimes.sizes", np.int64, None))
        if not 1 <= self.count <= MAX_REGIMES:
            raise ValueError(f"it has {self.count} regimes")
        for name, dtype in _FIELDS.items():
            field = getattr(self, name)[: self.count]
            field[:] = snapshot.array(f"regimes.{name}", dtype, *field.shape)
        counts = np.r_[self.sizes, self.pooled]
        if min(counts.min(), self.spreads.min(), self.signatures.min()) < 0 or counts.max() >> 56:
            raise ValueError("a regime's size, signature or spread is out of range")
        for regime in range(self.count):
            self._refresh(regime)

    def _refresh(self, regime: int) -> None:
        shares = self.signatures[regime] / max(1, self.signatures[regime].sum())
        self._log_odds[:, regime] = np.log2(shares + 0.02 / CELLS)


def _unit_roots(signatures: NDArray[np.float32]) -> NDArray[np.float64]:
    """Rows whose dot products say how much two signatures overlap."""
    roots = np.sqrt(signatures, dtype=np.float64)
    return roots / np.maximum(np.linalg.norm(roots, axis=1, keepdims=True), 1)
