"""Recall: the ranking, shaped by whichever heuristics are on."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.memory.episodes.confidence import Controller, ease
from everlearn.memory.episodes.ranking import rank
from everlearn.memory.episodes.store import Episode, EpisodeStore, code_of

_PAPER_ONLY = "substitution", "anchoring", "halo", "framing"


@dataclass(frozen=True)
class Recalled(Episode):
    """An episode, and why it came to mind."""

    score: float
    similarity: float
    """The cosine between its embedding and the cue's."""
    overlap: float
    """The share of the cue's words that it has, weighted by rarity."""
    confidence: float | None = None
    """With `ease`: how fluent this whole recall was, from 0 to 1."""
    guess: bool = False
    """With `substitution`: it answers an easier cue than the one given."""
    tone: float | None = None
    """With `halo`: from -1 to 1."""
    tags: tuple[str, ...] = ()
    """With `framing`."""
    biases: tuple[str, ...] = ()
    """What the controller sees in this user's recent recalls."""


def recall(
    store: EpisodeStore,
    user: str,
    cue: str,
    vector: NDArray[np.float32],
    count: int,
    *,
    embed: Callable[[str], NDArray[np.float32]],
    controller: Controller,
    using: Collection[str],
    without: Collection[int] = (),
) -> list[Recalled]:
    """Needs a transaction on the user."""
    if any(name in using for name in _PAPER_ONLY):
        from everlearn.memory.episodes import heuristics
    index = store.index(user)
    if not len(index.codes):
        return []
    skipped = list(map(index.position, without))
    ranking, guess = rank(index, cue, vector, code_of(vector), count, skipped), False
    confidence = ease(ranking.scores)
    if (
        "substitution" in using
        and confidence < heuristics.UNEASY
        and (easier := heuristics.substitute(cue, index))
    ):
        vector = embed(easier)
        ranking, guess = rank(index, easier, vector, code_of(vector), count, skipped), True
    if "anchoring" in using:
        controller.anchor = controller.anchor or heuristics.Anchor()
        ranking = controller.anchor.pull(ranking, index, time.monotonic())
    positions = ranking.positions[:count]
    episodes = store.get(user, index.rows["id"][positions].tolist())
    if not episodes:
        return []
    confidence, biases = controller.observe(cue, episodes[0].id, confidence, len(index.codes))
    texts = [episode.text for episode in episodes]
    tones = heuristics.halo(texts, index.directions(positions)) if "halo" in using else None
    return [
        Recalled(
            **vars(episode),
            score=float(ranking.scores[at]),
            similarity=float(ranking.similarities[at]),
            overlap=float(ranking.overlaps[at]),
            confidence=confidence if "ease" in using else None,
            guess=guess,
            tone=tones[at] if tones else None,
            tags=heuristics.framing(episode.text) if "framing" in using else (),
            biases=biases,
        )
        for at, episode in enumerate(episodes)
    ]
