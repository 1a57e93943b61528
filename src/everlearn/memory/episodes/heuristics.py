"""The CALM paper's substitution, anchoring, halo and framing.

None of them improves recall, so this module is imported only when one is selected.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from everlearn.memory.english.words import split_words, terms
from everlearn.memory.episodes.ranking import Floats, Hit
from everlearn.memory.episodes.search import Row, Search
from everlearn.memory.episodes.terms import tokens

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


def substitute(cue: str, search: Search) -> str:
    """An easier cue: the two rarest of its words that the memory has."""
    counts = {
        word.text: len(search.holders(token)[0])
        for word in split_words(cue)
        for token in tokens(search.user, terms(word.text))
    }
    return " ".join(sorted(filter(counts.__getitem__, counts), key=counts.__getitem__)[:2])


def framing(text: str) -> tuple[str, ...]:
    """Tags of style. They are never part of what is matched."""
    return tuple(tag for tag, pattern in _FRAMES.items() if pattern.search(text))


def halo(rows: Sequence[Row]) -> dict[int, float]:
    """The tone of each recalled text from -1 to 1, tinted by its close neighbours alone."""
    texts, directions = [row.text for row in rows], np.array([row.direction for row in rows])
    own = np.array(
        [np.sign(len(said & _PLEASANT) - len(said & _UNPLEASANT)) for said in map(terms, texts)]
    )
    reach = ((directions @ directions.T - 0.4) / 0.6).clip(0)
    return dict(zip((row.id for row in rows), (reach @ own / reach.sum(1)).tolist(), strict=True))


@dataclass
class Anchor:
    """The first thing recalled in a conversation, which favours what is like it, ever less."""

    direction: Floats | None = None
    strength: float = 0.0
    time: float = 0.0

    def pull(self, hits: list[Hit], now: float) -> list[Hit]:
        """Reorder hits in the anchor's favour, or take the first as the anchor."""
        self.strength *= 0.7 * 0.5 ** ((now - self.time) / 600)
        self.time = now
        if self.direction is None or self.strength < 0.02:
            self.direction, self.strength = hits[0].row.direction, 0.3
            return hits
        likeness = (np.array([hit.row.direction for hit in hits]) @ self.direction).clip(0)
        pulled = (
            replace(hit, score=hit.score * (1 + self.strength * float(like)))
            for hit, like in zip(hits, likeness, strict=True)
        )
        return sorted(pulled, key=lambda hit: -hit.score)


def style_instruction(cue: str, tone: float, with_framing: bool) -> str:
    """What to tell the model of a message's style, given the summed tone of what it recalled."""
    hints = list(framing(cue)) if with_framing else []
    if tone < -0.5:
        hints.append("about something painful")
    elif tone > 0.5:
        hints.append("about something happy")
    return f"Suit your tone to the user's message, which is: {', '.join(hints)}." if hints else ""
