"""CALM's Algorithm 1: replay into a shadow adapter, and swap it in only if it is better."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.adapters.lessons import Lesson, choose_replay, lesson_for
from everlearn.llm.adapters.shadow import Shadow
from everlearn.llm.adapters.top_blocks import TopBlocks
from everlearn.llm.facts.book import NEURONS, phrase_of
from everlearn.llm.facts.gate import Gate
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.settings import Settings
from everlearn.llm.stores import Stores
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.episodes.store import code_of

_NEW_IN_A_ROUND, _FEWEST_REPLAYED = 128, 32
_AIM, _RETREAT, _RETREATS = 0.9, 0.03, 4


class InterruptedRoundError(Exception):
    """What the shadow was learning from, or building on, is gone."""


@dataclass(frozen=True)
class Round:
    """One attempt. `version` is None if the shadow was not swapped in."""

    new: int
    replayed: int
    loss_before: float
    loss_after: float
    general_change: float
    version: int | None = None

    def passes(self, settings: Settings) -> bool:
        improved = self.loss_before - self.loss_after > settings.epsilon
        return improved and self.general_change <= settings.general_tolerance


@dataclass
class _Item:
    """A statement, and every fact and episode that makes it."""

    statement: Statement
    code: NDArray[np.uint8]
    time: float
    ids: set[int] = field(default_factory=set)


def attempt(
    shadow: Shadow,
    new: list[Lesson],
    replayed: list[Lesson],
    settings: Settings,
    penalty: Callable[[], Any] | None = None,
) -> Round:
    held_out = [each for lesson in (*new, *replayed) for each in lesson.held_out]
    before, start = (
        shadow.blocks.evaluate(held_out)[0],
        [each.detach().clone() for each in shadow.weights],
    )
    shadow.train([*new, *replayed], penalty)
    # Harm to other text grows faster than the lessons gain, so a small step back is cheap.
    for _ in range(_RETREATS):
        if shadow.general_change() <= _AIM * settings.general_tolerance:
            break
        shadow.retreat(start, _RETREAT)
    after = shadow.blocks.evaluate(held_out)[0]
    return Round(len(new), len(replayed), before, after, shadow.general_change())


def run_round(
    memory: Stores, backbone: Backbone, user: str, check: Callable[[], object]
) -> Round | None:
    """Learn the next of a user's statements. None means that there were none left."""
    database, versions = memory.database, memory.versions
    with database.transaction(user):
        if (era := database.era(user)) is None:
            return None
        parent, items = versions.active(user), _items(memory, user)
        start, known = versions.files(parent) if parent else None, versions.learned(parent)
        considered = database.value("SELECT considered FROM users WHERE user = ?", user)
        newest = database.get("last_id")
    waiting = [item for item in items if max(item.ids) > considered and known.isdisjoint(item.ids)]
    new = sorted(waiting, key=lambda item: max(item.ids))[:_NEW_IN_A_ROUND]
    old = [item for item in items if known & item.ids]
    if old and new:
        codes, times = np.stack([item.code for item in old]), [item.time for item in old]
        count = max(len(new), _FEWEST_REPLAYED)
        rng = np.random.default_rng(considered)
        old = [old[at] for at in choose_replay(codes, times, count, rng, memory.settings.sdm)]
    learned = known.union(*(item.ids for item in new))

    def still_wanted() -> None:
        nonlocal era
        check()
        with database.transaction(user):
            changed, era = database.era(user) != era, database.era(user)
            gone = changed and not learned <= {
                id for item in _items(memory, user) for id in item.ids
            }
            if gone or era is None or versions.active(user) != parent:
                raise InterruptedRoundError

    result = None
    if new:
        shadow = Shadow(TopBlocks(backbone, still_wanted), start)
        lessons = lessons_for(backbone, memory.gate, [item.statement for item in (*new, *old)])
        result = attempt(shadow, lessons[: len(new)], lessons[len(new) :], memory.settings)
    with memory.changing(user):
        era = None  # So that everything is checked once more.
        still_wanted()
        if result and result.passes(memory.settings):
            losses = (result.loss_before, result.loss_after, result.general_change)
            version = versions.publish(
                user, shadow.files(), losses, learned, memory.settings.max_versions
            )
            result = Round(**vars(result) | {"version": version})
        is_last = len(waiting) == len(new)
        reached = newest if is_last else max(new[-1].ids)
        database.run(
            "UPDATE users SET considered = ?, rebuild = rebuild AND ? WHERE user = ?",
            reached,
            not is_last,
            user,
        )
    memory.tidy()
    return result


def _items(memory: Stores, user: str) -> list[_Item]:
    """Facts, and what the user has stated and not taken back. Never the model's own words."""
    found = dict[str, _Item]()
    rows = memory.database.run(
        "SELECT id, subject, prompt, answer, code, time FROM statements CROSS JOIN episodes"
        " ON id = episode WHERE statements.user = ? AND NOT outdated AND speaker = ''",
        user,
    )
    sources = [
        (id, Statement(*said), np.frombuffer(code, np.uint8), time)
        for id, *said, code, time in rows
    ]
    for fact in memory.book.all(user):
        if fact.rule == NEURONS:
            sources.append(
                (fact.id, fact, code_of(memory.book.arrays(fact)["embeddings"][2]), fact.time)
            )
    for id, statement, code, time in sources:
        if (claim := claim_of(statement)) and not claim.negated:
            found.setdefault(claim.key, _Item(statement, code, time)).ids.add(id)
    return list(found.values())


def lessons_for(backbone: Backbone, gate: Gate, statements: list[Statement]) -> list[Lesson]:
    phrases, space = list(map(phrase_of, statements)), gate.space
    relations = gate.encoder.encode([each.text for each in phrases])
    answers = gate.encoder.encode([each.answer for each in statements])
    return [
        lesson_for(
            backbone, said, space.nearest(space.read_fact(phrase, relation, said.answer, answer))
        )
        for said, phrase, relation, answer in zip(
            statements, phrases, relations, answers, strict=True
        )
    ]
