"""Which episodes a cue calls to mind: by meaning, by words, and by what was said around them."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from everlearn.memory.encoder import Vectors
from everlearn.memory.english.cues import asks_for_replies, only_asks
from everlearn.memory.english.dates import asked_keys
from everlearn.memory.english.words import forms, holds, terms
from everlearn.memory.episodes.search import Row, Search
from everlearn.memory.episodes.terms import tokens

Floats = NDArray[np.floating]

# Fitted by `python -m benchmarks fit-recall`, on the tuning conversations alone.
WEIGHTS = {
    "meaning": 0.6,
    "words": 0.4,
}

_BY_MEANING, _BY_WORDS, _SEEDS, _MOST_TERMS = 300, 100, 40, 32
_OFFSETS = (-2, -1, 1, 2)
_MEANING = 0.6
"""The embedding's share of a plain match. The rest is shared words."""
_SECOND_HAND = 0.5
"""Scales a mere question, and a reply that was not asked for: neither is something learned."""
_FREQUENCY, _RECENCY, _HALF_LIFE = 0.05, 0.03, 90 * 86400.0
"""Just enough to break a tie."""


@dataclass(frozen=True)
class Hit:
    """An episode and how well it matches."""

    row: Row
    score: float
    similarity: float
    overlap: float


class Cue:
    """A query, ready to be compared with rows."""

    def __init__(self, search: Search, text: str, vector: Vectors) -> None:
        self.text, self.vector, self._search = text, vector, search
        self.wants_replies = asks_for_replies(text)
        self.dates = [tokens(search.user, each, "date") for each in asked_keys(text, date.today())]
        # The longest words of a long cue are likeliest to be rare.
        wanted = sorted(terms(text), key=lambda term: (-len(term), term))[:_MOST_TERMS]
        self.rarities = {token: search.holders(token)[1] for token in tokens(search.user, wanted)}

    def leave_out(self, name: str) -> None:
        """Stop matching a speaker's name as a word: it is in the turns addressed to them."""
        for token in tokens(self._search.user, terms(name)):
            self.rarities.pop(token, None)

    @property
    def total(self) -> float:
        """The rarity of all its words. One that was never said counts half."""
        never = np.log1p(2 * self._search.size + 1) - 1e-6
        return sum(each / 2 if each > never else each for each in self.rarities.values()) or 1.0

    def shares(self, rows: list[Row]) -> Floats:
        """For each row and each of the cue's words, that word's share of the cue if it has it."""
        held = np.array([[token in row.terms for token in self.rarities] for row in rows])
        return held.reshape(len(rows), -1) * np.array([*self.rarities.values()]) / self.total

    def match(self, row: Row) -> Hit:
        """How a row matches by itself."""
        similarity, overlap = float(row.direction @ self.vector), float(self.shares([row]).sum())
        return Hit(row, plain_match(similarity, overlap), similarity, overlap)


def plain_match(similarity: float, overlap: float) -> float:
    """How well an episode matches by its own meaning and words, from 0 to 1."""
    return _MEANING * max(similarity, 0) + (1 - _MEANING) * overlap


def rank(search: Search, cue: Cue, count: int) -> list[Hit]:
    """The best `count` and the other candidates, in order."""
    rows, table = features(search, cue, count)
    if not rows:
        return []
    scores = np.maximum(sum(weight * table[name] for name, weight in WEIGHTS.items()), 1e-6)
    times, repeats = np.array([(row.time, row.count) for row in rows]).T
    freshness = 0.5 ** ((times.max() - times) / _HALF_LIFE)
    scores *= 1 + _FREQUENCY * np.log(repeats) + _RECENCY * freshness
    for at, row in enumerate(rows):
        if (row.role == "assistant" and not cue.wants_replies) or only_asks(row.text):
            scores[at] *= _SECOND_HAND
    hits = map(Hit, rows, scores.tolist(), table["meaning"].tolist(), table["words"].tolist())
    return sorted(hits, key=lambda hit: (hit.score, hit.row.order), reverse=True)


def features(search: Search, cue: Cue, count: int) -> tuple[list[Row], dict[str, Floats]]:
    """The candidates, and a column for each of the things that `WEIGHTS` weighs."""
    width, seeds = len(cue.vector), _seeds(search, cue, min(count, search.size))
    context = search.at((place + step for place in seeds for step in range(-3, 4)), width)
    rows = search.at((place + step for place in seeds for step in (0, -1, 1)), width)
    if not rows:
        return [], {}
    said = forms(cue.text)
    named = {name for name in {row.speaker for row in context} if holds(said, forms(name))}
    for name in named:
        cue.leave_out(name)
    # The last line of each array is zero, and stands for a turn that is not there.
    numbers: dict[Row | None, int] = {row: at for at, row in enumerate(context)} | {None: -1}
    directions = np.array([*(row.direction for row in context), np.zeros(width, np.float32)])
    shares = np.pad(cue.shares(context), ((0, 1), (0, 0)))
    asks = np.array([*("?" in row.text[-80:] for row in context), False])
    cosines, overlaps = directions @ cue.vector, shares.sum(1)
    own = np.array([numbers[row] for row in rows])
    around = np.array([[numbers[search.beside(row, step)] for step in _OFFSETS] for row in rows])
    voices = {voice: at for at, voice in enumerate({row.voice for row in context})}
    voice = np.array([*(voices[row.voice] for row in context), -1])
    in_dialogue = ((voice[around] != voice[own, None]) & (around >= 0)).any(1)
    matches = _MEANING * cosines + (1 - _MEANING) * overlaps
    # A missing neighbour counts as a typical one, or the ends of a conversation would lose.
    nearby = np.where(around >= 0, matches[around] - np.median(matches[:-1]), 0)
    window = np.c_[own, around]
    passage = directions[window].sum(1)
    best = own[np.argsort(-matches[own])[:5]]
    table = {
        "meaning": cosines[own],
        "words": overlaps[own],
        "words nearby": shares[window].max(1).sum(1),
        "words nearby, in dialogue": shares[window].max(1).sum(1) * in_dialogue,
        "meaning nearby, in dialogue": passage
        @ cue.vector
        / np.linalg.norm(passage, axis=1)
        * in_dialogue,
        "two before": nearby[:, 0] * in_dialogue,
        "one before": nearby[:, 1] * in_dialogue,
        "one after": nearby[:, 2] * in_dialogue,
        "two after": nearby[:, 3] * in_dialogue,
        "answers a question": nearby[:, 1] * asks[around[:, 1]] * in_dialogue,
        "follows a question": asks[around[:, 1]] * in_dialogue,
        "asks": asks[own] * in_dialogue,
        "opens": (around[:, 0] < 0) * in_dialogue,
        "like the best": directions[own] @ directions[best].mean(0),
        "commonplace": directions[own] @ directions[:-1].mean(0),
        "length": np.log([min(len(row.text), 400) / 100 for row in rows]),
        "length, in dialogue": np.log([min(len(row.text), 400) / 100 for row in rows])
        * in_dialogue,
        "other speaker": np.array([bool(named) and row.speaker not in named for row in rows]),
        "that day": _dated(rows, cue.dates[0]),
        "that month": _dated(rows, cue.dates[1]),
    }
    return rows, table


def _dated(rows: list[Row], keys: list[str]) -> NDArray[np.bool_]:
    return np.array([any(key in row.terms for key in keys) for row in rows])


def _seeds(search: Search, cue: Cue, count: int) -> list[int]:
    """The places of the best matches by meaning and words alone."""
    lists = [search.holders(token) for token in (*cue.rarities, *cue.dates[0][:_MOST_TERMS])]
    held, which = np.unique(np.concatenate([[], *(ids for ids, _ in lists)]), return_inverse=True)
    weights = np.repeat([rarity for _, rarity in lists], [len(ids) for ids, _ in lists])
    overlaps = np.bincount(which, weights) / cue.total
    best = np.argsort(overlaps, kind="stable")[-min(max(_BY_WORDS, count), len(held) or 1) :]
    by_words = dict(zip(held[best].astype(int).tolist(), overlaps[best].tolist(), strict=True))
    near = search.near(cue.vector, max(_BY_MEANING, 2 * count))
    found, cosines = search.cosines(np.union1d(near, held[best]).astype(np.int64), cue.vector)
    matches = _MEANING * cosines + (1 - _MEANING) * np.array([by_words.get(x[0], 0) for x in found])
    if not cue.wants_replies:
        matches[np.array([role == "assistant" for *_, role in found], bool)] *= _SECOND_HAND
    return [found[at][1] for at in np.argsort(-matches)[: max(_SEEDS, 2 * count)]]
