"""Which episodes a cue calls to mind: by meaning, by words, and by what was said around them."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from numpy.typing import NDArray

from everlearn.memory.encoder import Vectors
from everlearn.memory.english.cues import addresses, asks_for_replies, tells_something
from everlearn.memory.english.dates import asked_keys, tells_when
from everlearn.memory.english.words import forms, holds, terms
from everlearn.memory.episodes.search import Row, Search
from everlearn.memory.episodes.store import CONVERSATION_GAP
from everlearn.memory.episodes.terms import tokens

Floats = NDArray[np.floating]

# Fitted by `python -m benchmarks recall --weights`, on the tuning conversations alone.
# That of "addresses" is then halved: their other memories are chattier than most.
WEIGHTS = {
    "meaning": 0.748,
    "words": 0.252,
    "commonplace": -0.331,
    "other speaker": -0.294,
    "that day": 0.244,
    "that month": 0.239,
    "answers a question": 0.43,
    "addresses": -0.15,
    "tells when": 0.237,
    "words nearby": 0.386,
    "words around": 0.307,
    "meaning nearby": 0.308,
    "length": 0.096,
}

_BY_MEANING, _BY_WORDS, _SEEDS, _MOST_TERMS = 300, 100, 50, 32
_MEANING = 0.6
"""The embedding's share of a plain match. The rest is shared words."""
_SECOND_HAND = 0.5
"""Scales a mere question or request, and a reply that was not asked for: none is news."""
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
        held = sum(rarity for token, rarity in self.rarities.items() if token in row.terms)
        similarity, overlap = float(row.direction @ self.vector), held / self.total if held else 0.0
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
        is_reply = row.role == "assistant" and not cue.wants_replies
        if row.text != cue.text and (is_reply or not tells_something(row.text)):
            scores[at] *= _SECOND_HAND
    hits = map(Hit, rows, scores.tolist(), table["meaning"].tolist(), table["words"].tolist())
    return sorted(hits, key=lambda hit: (hit.score, hit.row.order), reverse=True)


def features(search: Search, cue: Cue, count: int) -> tuple[list[Row], dict[str, Floats]]:
    """The candidates, and a column for each of the things that `WEIGHTS` weighs."""
    width, seeds = len(cue.vector), _seeds(search, cue, min(count, search.size))
    context = search.at((place + step for place in seeds for step in range(-2, 3)), width)
    if len({row.speaker for row in context}) > 1:  # Only between people do further turns count.
        context = search.at((place + step for place in seeds for step in range(-5, 6)), width)
    rows = search.at((place + step for place in seeds for step in (0, -1, 1)), width)
    if not rows:
        return [], {}
    said = forms(cue.text)
    named = {name for name in {row.speaker for row in context} if holds(said, forms(name))}
    for name in named:
        cue.leave_out(name)
    # The last line of each array is zero, and stands for a turn that is not there.
    numbers = {row: at for at, row in enumerate(context)}
    directions = np.array([*(row.direction for row in context), np.zeros(width, np.float32)])
    shares = np.pad(cue.shares(context), ((0, 1), (0, 0)))
    asks = np.array([*("?" in row.text[-80:] for row in context), False])
    cosines, overlaps = directions @ cue.vector, shares.sum(1)
    own = np.array([numbers[row] for row in rows])
    # For each row, the turns from four before it to four after, where they are in its conversation.
    places, times = np.array([(row.place, int(row.time)) for row in context]).T
    order, wanted = np.argsort(places), places[own, None] + np.arange(-4, 5)
    wide = order[np.searchsorted(places, wanted, sorter=order).clip(max=len(places) - 1)]
    wide[(places[wide] != wanted) | (abs(times[wide] - times[own, None]) >= CONVERSATION_GAP)] = -1
    around = wide[:, [2, 3, 5, 6]]
    voices = {name: at for at, name in enumerate({row.speaker for row in context})}
    voice = np.array([*(voices[row.speaker] for row in context), -1])
    in_dialogue = ((voice[around] != voice[own, None]) & (around >= 0)).any(1)
    is_reply = np.array([*(row.role == "assistant" for row in context), False])
    is_asked = asks[around[:, 1]] & (in_dialogue | is_reply[around[:, 1]])
    matches = _MEANING * cosines + (1 - _MEANING) * overlaps
    before = matches[around[:, 1]] - np.median(matches[:-1])
    window = np.c_[own, around]
    passage = directions[window].sum(1)
    table = {
        "meaning": cosines[own],
        "words": overlaps[own],
        "commonplace": directions[own] @ directions[:-1].mean(0),
        "other speaker": np.array([bool(named) and row.speaker not in named for row in rows]),
        "that day": _dated(rows, cue.dates[0]),
        "that month": _dated(rows, cue.dates[1]),
        "answers a question": before * is_asked,
        "addresses": np.array([x.role == "user" and addresses(x.text) for x in rows])
        & ~in_dialogue,
        "tells when": np.array([said[:1] == ("when",) and tells_when(row.text) for row in rows]),
    }
    # Between people, a topic runs over several turns. One user's turns jump about.
    between_people = {
        "words nearby": shares[window].max(1).sum(1),
        "words around": shares[wide].max(1).sum(1),
        "meaning nearby": passage @ cue.vector / np.linalg.norm(passage, axis=1),
        "length": np.log([min(len(row.text), 400) / 100 for row in rows]),
    }
    table |= {name: column * in_dialogue for name, column in between_people.items()}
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
    return [found[at][1] for at in np.argsort(-matches)[: max(_SEEDS, count)]]
