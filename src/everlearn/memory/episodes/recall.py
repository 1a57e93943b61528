"""Recall: the ranking, shaped by whichever heuristics are on, with each hit followed up."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np

from everlearn.memory.encoder import Vectors
from everlearn.memory.english.dates import relative_dates
from everlearn.memory.episodes.confidence import Controller, ease
from everlearn.memory.episodes.following import matters
from everlearn.memory.episodes.ranking import Cue, rank
from everlearn.memory.episodes.search import Search
from everlearn.memory.episodes.store import Episode, EpisodeStore

HEURISTICS = ("ease", "substitution", "anchoring", "halo", "framing")


@dataclass(frozen=True)
class Recalled(Episode):
    """An episode, and why it came to mind."""

    score: float
    """That of the best match on its matter, which all of the matter's turns share."""
    similarity: float
    """The cosine between its embedding and the cue's."""
    overlap: float
    """The share of the cue's words that it has, weighted by rarity."""
    updated_by: int | None = None
    """A later statement on the same matter, which comes before it."""
    follows: int | None = None
    """The earlier turn that it amends, answers or takes up."""
    dates: dict[str, str] = field(default_factory=dict)
    """What its relative dates meant when it was said."""
    sources: tuple[int, ...] = ()
    """For a summary, the turns that it was made from."""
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
    search: Search,
    cue: Cue,
    count: int,
    *,
    embed: Callable[[str], Vectors],
    controller: Controller,
    using: Collection[str],
    skipped_roles: Collection[str],
) -> list[list[Recalled]]:
    """At least `count` episodes if there are so many, in a list for each matter."""
    if set(using) - {"ease"}:
        from everlearn.memory.episodes import heuristics
    hits, guess = rank(search, cue, count), False
    confidence = ease(np.array([hit.score for hit in hits]))
    if (
        "substitution" in using
        and confidence < heuristics.UNEASY
        and (easier := heuristics.substitute(cue.text, search))
    ):
        cue = Cue(search, easier, embed(easier))
        hits, guess = rank(search, cue, count), True
    hits = [hit for hit in hits if hit.row.role not in skipped_roles]
    if not hits:
        return []
    if "anchoring" in using:
        controller.anchor = controller.anchor or heuristics.Anchor()
        hits = controller.anchor.pull(hits, time.monotonic())
    confidence, biases = controller.observe(cue.text, hits[0].row.id, confidence, search.size)
    found = matters(search, cue, hits, count)
    rows = [row for matter in found for row in matter.rows]
    episodes = {each.id: each for each in store.get(search.user, (row.id for row in rows))}
    tones = heuristics.halo(rows) if "halo" in using else {}
    return [
        [
            Recalled(
                **vars(episodes[row.id]) | _marked(episodes[row.id], row.id in matter.updated_by),
                score=matter.best.score,
                similarity=(own := cue.match(row)).similarity,
                overlap=own.overlap,
                updated_by=matter.updated_by.get(row.id),
                follows=matter.follows.get(row.id),
                dates=_dates(row.text, row.time),
                sources=store.sources(row.id) if row.role == "summary" else (),
                confidence=confidence if "ease" in using else None,
                guess=guess,
                tone=tones.get(row.id),
                tags=heuristics.framing(row.text) if "framing" in using else (),
                biases=biases,
            )
            for row in matter.rows
            if row.role not in skipped_roles or row.id == matter.follows.get(matter.best.row.id)
        ]
        for matter in found
    ]


def first(found: list[list[Recalled]], count: int) -> list[Recalled]:
    """The first `count` episodes of some matters, as one list."""
    return [each for matter in found for each in matter][:count]


def _marked(episode: Episode, is_updated: bool) -> dict[str, Any]:
    return {"outdated": episode.outdated or is_updated}


def _dates(text: str, said: float) -> dict[str, str]:
    found = relative_dates(text, date.fromtimestamp(said))
    return {words: str(period) for words, period in found.items()}
