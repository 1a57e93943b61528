"""How sure a recall is, and the controller that watches for biases in recent ones."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from everlearn.memory.episodes.ranking import Floats

if TYPE_CHECKING:
    from everlearn.memory.episodes.heuristics import Anchor


def ease(scores: Floats) -> float:
    """Confidence from fluency: a strong best match that stands clear of the tenth."""
    if not len(scores):
        return 0.0
    rival = scores[9] if len(scores) > 9 else 0.0
    return float(np.clip(2 * scores[0] - rival, 0, 1))


@dataclass
class _Outcome:
    cue: int
    best: int
    confidence: float
    corrected: bool = False


@dataclass
class Controller:
    """Watches one user's recent recalls. It holds no text."""

    anchor: "Anchor | None" = None
    """Only the anchoring heuristic sets this."""
    _recent: deque[_Outcome] = field(default_factory=lambda: deque(maxlen=20))

    def observe(
        self, cue: str, best: int, confidence: float, held: int
    ) -> tuple[float, tuple[str, ...]]:
        """Return the confidence that the record warrants, and the biases in sight."""
        self._recent.append(_Outcome(hash(cue), best, confidence))
        sure = [each for each in self._recent if each.confidence >= 0.5]
        wrong = sum(each.corrected for each in sure)
        last_cues = {each.cue: each.best for each in list(self._recent)[-6:]}
        signs = {
            "fixation": held > 20 and Counter(last_cues.values())[best] >= 5,
            "overconfidence": wrong >= 2 and wrong / len(sure) > 0.25,
            "small numbers": held < 5,
        }
        if signs["fixation"]:
            self.anchor = None
        if signs["overconfidence"]:
            confidence *= 1 - wrong / len(sure)
        return confidence, tuple(name for name, seen in signs.items() if seen)

    def corrected(self, episodes: Sequence[int]) -> None:
        """Note that these episodes have turned out to be wrong."""
        for outcome in self._recent:
            outcome.corrected |= outcome.best in episodes
