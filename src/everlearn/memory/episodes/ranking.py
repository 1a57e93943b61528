"""Which episodes a cue calls to mind: by meaning, by words, and by what was said around them."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.memory.english.words import forms, holds, terms
from everlearn.memory.episodes.index import EpisodeIndex

Floats = NDArray[np.floating]

_CANDIDATES, _MOST_TERMS = 100, 48
_OFFSETS = np.arange(-2, 3)
_CONVERSATION_GAP, _HALF_LIFE = 3600.0, 90 * 86400.0
_MEANING = 0.6
"""The embedding's share of a match. The rest is shared words."""
_AROUND = np.array([0.25, 0.4, 1.0, 0.2, 0.15])
"""The weights of the two turns before an episode, of the episode, and of the two after."""
_ALONE, _OTHER_SPEAKER, _MERE_QUESTION, _FREQUENCY, _RECENCY = 0.8, 0.75, 0.5, 0.05, 0.03
_ADDRESSED = re.compile(
    r"\b(you|your)\b.{0,20}\b(said|say|told|tell me earlier|recommend|suggest|mention|advi[cs]e)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Ranking:
    positions: NDArray[np.integer]
    scores: Floats
    similarities: Floats
    """Cosines between the embeddings."""
    overlaps: Floats
    """The share of the cue's words that each episode has, weighted by rarity."""


def rank(
    index: EpisodeIndex,
    cue: str,
    vector: NDArray[np.float32],
    code: NDArray[np.uint8],
    count: int,
    skipped: list[int],
) -> Ranking:
    """The best `count` and the other candidates, in order, as if `skipped` had not been said."""
    rows, said = index.rows, forms(cue)
    named = [name for name in index.speakers if holds(said, forms(name))]
    overlap = _overlaps(index, terms(cue) - terms(" ".join(named)))
    # The model's own words come back only when asked for, or a guess would pass for a memory.
    eligible = ~(rows["outdated"] | rows["removed"]) & (
        rows["by_user"] | bool(_ADDRESSED.search(cue))
    )
    eligible[skipped] = False
    pool = min(max(_CANDIDATES, 2 * count), len(rows))
    matched = np.flatnonzero((overlap > 0) & eligible)
    if len(matched) > pool:
        matched = matched[np.argpartition(-overlap[matched], pool)[:pool]]
    seeds = np.union1d(matched, index.codes.search(code[None], pool)[1][0])
    found = np.unique((seeds[:, None] + _OFFSETS[1:-1]).clip(0, len(rows) - 1))
    found = found[eligible[found]]
    chosen, around = rows[found], found[:, None] + _OFFSETS
    within = around.clip(0, len(rows) - 1)
    needed, places = np.unique(within, return_inverse=True)
    cosines = (index.directions(needed) @ vector)[places].reshape(within.shape)
    matches = _MEANING * cosines.clip(0) + (1 - _MEANING) * overlap[within]
    together = abs(rows["time"][within] - chosen["time"][:, None]) < _CONVERSATION_GAP
    shares = (
        together & (around == within) & ~np.isin(within, skipped) & ~rows["removed"][within]
    ) * _AROUND
    # An answer often holds none of its question's words, which are in the turn before.
    scores = np.maximum((matches * shares).sum(1) / shares.sum(1), _ALONE * matches[:, 2])
    if named:
        is_named = np.isin(chosen["speaker"], [index.speakers[name] for name in named])
        scores *= np.where(is_named, 1, _OTHER_SPEAKER)
    scores *= np.where(chosen["only_asks"], _MERE_QUESTION, 1)
    freshness = 0.5 ** ((chosen["time"].max(initial=-np.inf) - chosen["time"]) / _HALF_LIFE)
    scores *= 1 + _FREQUENCY * np.log(chosen["count"]) + _RECENCY * freshness
    order = np.lexsort((-found, -scores))
    return Ranking(found[order], scores[order], cosines[order, 2], overlap[found[order]])


def _overlaps(index: EpisodeIndex, wanted: set[str]) -> Floats:
    size = len(index.codes)
    postings = sorted(
        (each for term in sorted(wanted) if len(each := index.holding(term))), key=len
    )
    # A word that was never said counts against every episode, as half of the rarest would.
    total = 0.5 * np.log1p(size) * min(len(wanted) - len(postings), _MOST_TERMS)
    overlap = np.zeros(size, np.float32)
    for holders in postings[:_MOST_TERMS]:
        rarity = np.float32(np.log1p((size - len(holders) + 0.5) / (len(holders) + 0.5)))
        overlap[holders] += rarity
        total += rarity
    return overlap / np.float32(total or 1)
