"""System 1's heuristics, each a small part, and the controller that watches for their biases."""

import re
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from everlearn.memory.english.words import meaning, split_words, terms
from everlearn.memory.episodes.index import EpisodeIndex
from everlearn.memory.episodes.ranking import Floats, Ranking

UNEASY = 0.3
"""Below this confidence, substitution asks a simpler question."""

_FRAMES = {
    "urgent": re.compile(r"(?i)\b(urgent(ly)?|asap|immediately|right now|hurry|emergency)\b|!!"),
    "formal": re.compile(r"(?i)\b(dear|kindly|regards|sincerely|would you be so)\b"),
    "casual": re.compile(r"(?i)\b(hey|lol|haha|gonna|wanna|yeah|btw)\b"),
    "gain": re.compile(r"(?i)\b(save|gain|win|benefit|succeed|survive)s?\b"),
    "loss": re.compile(r"(?i)\b(lose|loss|lost|risk|fail|waste)s?\b"),
}
_PLEASANT = terms("love happy glad great wonderful proud excited delighted fun good thrilled")
_UNPLEASANT = terms("hate sad angry awful terrible worried afraid upset died lonely hurt stressed")


def ease(scores: Floats) -> float:
    """Confidence from fluency: a strong best match that stands clear of the tenth."""
    if not len(scores):
        return 0.0
    rival = scores[9] if len(scores) > 9 else 0.0
    return float(np.clip(2 * scores[0] - rival, 0, 1))


def substitute(cue: str, index: EpisodeIndex) -> str:
    """An easier cue: the two rarest of its words that the memory has."""
    counts = {
        word.text: len(index.holding(meaning(word.form)))
        for word in split_words(cue)
        if terms(word.text)
    }
    return " ".join(sorted(filter(counts.__getitem__, counts), key=counts.__getitem__)[:2])


def framing(text: str) -> tuple[str, ...]:
    """Tags of style. They are never part of what is matched."""
    return tuple(tag for tag, pattern in _FRAMES.items() if pattern.search(text))


def halo(texts: Sequence[str], directions: Floats) -> list[float]:
    """The tone of each recalled text from -1 to 1, tinted by its close neighbours alone."""
    own = np.array(
        [np.sign(len(said & _PLEASANT) - len(said & _UNPLEASANT)) for said in map(terms, texts)]
    )
    reach = ((directions @ directions.T - 0.4) / 0.6).clip(0)
    return (reach @ own / reach.sum(1)).tolist()


@dataclass
class Anchor:
    """The first thing recalled in a conversation, which favours what is like it, ever less."""

    direction: Floats | None = None
    strength: float = 0.0
    time: float = 0.0

    def pull(self, ranking: Ranking, index: EpisodeIndex, now: float) -> Ranking:
        self.strength *= 0.7 * 0.5 ** ((now - self.time) / 600)
        self.time = now
        if not len(ranking.positions):
            return ranking
        directions = index.directions(ranking.positions)
        if self.direction is None or self.strength < 0.02:
            self.direction, self.strength = directions[0], 0.3
            return ranking
        scores = ranking.scores * (1 + self.strength * (directions @ self.direction).clip(0))
        order = np.argsort(-scores, kind="stable")
        return Ranking(
            ranking.positions[order],
            scores[order],
            ranking.similarities[order],
            ranking.overlaps[order],
        )

    def reset(self) -> None:
        self.direction = None


@dataclass
class _Outcome:
    cue: int
    best: int
    confidence: float
    corrected: bool = False


@dataclass
class Controller:
    """Watches one user's recent recalls. It holds no text."""

    anchor: Anchor = field(default_factory=Anchor)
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
            self.anchor.reset()
        if signs["overconfidence"]:
            confidence *= 1 - wrong / len(sure)
        return confidence, tuple(name for name, seen in signs.items() if seen)

    def corrected(self, episodes: Sequence[int]) -> None:
        for outcome in self._recent:
            outcome.corrected |= outcome.best in episodes
