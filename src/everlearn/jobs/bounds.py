"""Which records a filter keeps: those within bounds, given outright or as percentiles."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError

SAMPLE_SIZE = 200_000
VERDICTS = "kept", "empty", "below_min", "above_max", "repetitive"
"""What can become of a record. One that fails several bounds gets the first that applies."""

_SCORE_BYTES, _SCORES_READ = 8, 1 << 16


@dataclass(frozen=True)
class Bounds:
    """Bounds are inclusive, and all that are given apply."""

    min: float | None = None
    max: float | None = None
    min_percentile: float | None = None
    max_percentile: float | None = None
    seed: int = 0
    """Of the sample that resolves percentiles."""
    max_repetition: float | None = None

    def __post_init__(self) -> None:
        for low, high, least, most in (
            (self.min, self.max, -math.inf, math.inf),
            (self.min_percentile, self.max_percentile, 0, 100),
            (None, self.max_repetition, 0, 1),
        ):
            for bound in (low, high):
                if bound is not None and not least <= bound <= most:
                    raise EverlearnError(f"the bound {bound} is not between {least} and {most}")
            if low is not None and high is not None and low > high:
                raise EverlearnError(f"the lower bound {low} is above the upper bound {high}")

    @property
    def has_percentiles(self) -> bool:
        """Whether a first pass must find what the bounds are."""
        return self.min_percentile is not None or self.max_percentile is not None

    def for_keeping_labels(self) -> "Bounds":
        """As bounds on a confidence. With none, a label must be likelier than not."""
        for bound in (self.min, self.max):
            if bound is not None and not 0 <= bound <= 1:
                raise EverlearnError(f"a confidence is from 0 to 1, so {bound:g} cannot bound it")
        is_bounded = self.has_percentiles or (self.min, self.max) != (None, None)
        return self if is_bounded else replace(self, min=0.5)

    def verdicts(
        self, scores: NDArray[np.float64], repetition: NDArray[np.float64] | None = None
    ) -> NDArray[np.int64]:
        """Each record's place in VERDICTS. NaN, the score of an empty text, passes no bound."""
        never = np.zeros(len(scores), bool)
        is_bounded = (self.min, self.max, self.max_repetition) != (None, None, None)
        failures = [
            np.isnan(scores) if is_bounded else never,
            never if self.min is None else scores < self.min,
            never if self.max is None else scores > self.max,
            never
            if self.max_repetition is None or repetition is None
            else repetition > self.max_repetition,
        ]
        return np.select(failures, list(range(1, len(VERDICTS))))

    def resolved(self, score_files: list[Path]) -> "Bounds":
        """The same without percentiles, given all of the input's scores as raw float64."""
        sample, low, high = _sample(score_files, self.seed), self.min, self.max
        if not len(sample):  # There is no text, and any bound rejects that.
            return Bounds(0.0, 0.0, max_repetition=self.max_repetition)
        # The percentiles 0 and 100 bound nothing, though a sample may miss the extremes.
        if self.min_percentile:
            found = float(np.percentile(sample, self.min_percentile))
            low = found if low is None else max(low, found)
        if self.max_percentile is not None and self.max_percentile < 100:
            found = float(np.percentile(sample, self.max_percentile))
            high = found if high is None else min(high, found)
        return Bounds(low, high, max_repetition=self.max_repetition)


def _sample(score_files: list[Path], seed: int) -> NDArray[np.float64]:
    """All scores if they are few, and otherwise an even sample, in bounded memory."""
    total = sum(path.stat().st_size for path in score_files) // _SCORE_BYTES
    rng, pieces = np.random.default_rng(seed), [np.zeros(0)]
    for path in score_files:
        with path.open("rb") as file:
            while len(scores := np.fromfile(file, np.float64, _SCORES_READ)):
                chosen = rng.random(len(scores)) * total < SAMPLE_SIZE
                pieces.append(scores[chosen & ~np.isnan(scores)])
    return np.concatenate(pieces)
