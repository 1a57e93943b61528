"""CALM's Algorithm 1: replay into a shadow adapter, and swap it in only if it is better."""

import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray

from everlearn.llm.adapters.guard import Guard
from everlearn.llm.adapters.lessons import Lesson, choose_replay, lessons_for
from everlearn.llm.adapters.shadow import Shadow, as_patch, can_continue
from everlearn.llm.adapters.top_blocks import TopBlocks
from everlearn.llm.facts.book import NEURONS
from everlearn.llm.memory import Memory
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.settings import Settings
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.episodes.store import code_of

_NEW_IN_A_ROUND, _FEWEST_REPLAYED = 128, 32
_RETREAT, _RETREATS = 0.05, 4
"""A shadow that the guard objects to may give up this share of what it learned, this often."""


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
    neighbours_changed: float
    new_loops: int
    refusal: str
    """Why the shadow must not be swapped in, or nothing."""
    version: int | None = None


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
    penalty: Callable[[], torch.Tensor] | None = None,
) -> Round:
    """Train the shadow, and judge it on text that it has not seen."""
    lessons = [*new, *replayed]
    held_out = [each for lesson in lessons for each in lesson.held_out]
    guard, before = Guard(shadow.blocks, lessons), shadow.blocks.evaluate(held_out)[0]
    start = [each.detach().clone() for each in shadow.weights]
    shadow.train(lessons, penalty)
    # Harm to other text grows faster than the lessons gain, so a small step back is cheap.
    harm = guard.harm()
    for _ in range(_RETREATS):
        if not harm.objection(settings):
            break
        shadow.retreat(start, _RETREAT)
        harm = guard.harm()
    after, refusal = shadow.blocks.evaluate(held_out)[0], harm.objection(settings)
    if not before - after > settings.epsilon:
        refusal = "it is no better on held-out rewordings"
    return Round(len(new), len(replayed), before, after, **asdict(harm), refusal=refusal)


def vet(memory: Memory, backbone: Backbone, user: str) -> None:
    """Put the active adapter before the guard, if it was made before there was one."""
    database, versions = memory.database, memory.versions
    while True:
        with database.transaction(user):
            version = versions.active(user)
            if version is None or versions.refusal(version) is not None:
                return
            files, learned, items = versions.files(version), versions.learned(version), _items(memory, user)
        taught = [item.statement for item in items if item.ids & learned]
        known, blocks = [item.statement for item in items], TopBlocks(backbone)
        sample = taught[:: 1 + len(taught) // _NEW_IN_A_ROUND]
        guard = Guard(blocks, lessons_for(backbone, memory.gate, sample, known) if sample else [])
        with blocks.using(as_patch(files, backbone.device)):
            refusal = guard.harm().objection(memory.settings)
        with memory.changing(user):
            versions.judge(user, version, refusal)
        if refusal:
            logging.getLogger(__name__).warning(
                "Adapter version %d is withdrawn, and will be rebuilt: %s", version, refusal
            )


def run_round(
    memory: Memory, backbone: Backbone, user: str, check: Callable[[], object]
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
    if waiting and start and not can_continue(start):
        start, known, waiting = None, set(), items
    new = sorted(waiting, key=lambda item: max(item.ids))[:_NEW_IN_A_ROUND]
    old = [item for item in items if known & item.ids]
    if old and new:
        codes, times = np.stack([item.code for item in old]), [item.time for item in old]
        count = max(len(new), _FEWEST_REPLAYED)
        old = [
            old[at] for at in choose_replay(codes, times, count, np.random.default_rng(considered))
        ]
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
        taught, stated = ([item.statement for item in each] for each in ([*new, *old], items))
        lessons = lessons_for(backbone, memory.gate, taught, stated)
        result = attempt(shadow, lessons[: len(new)], lessons[len(new) :], memory.settings)
    with memory.changing(user):
        era = None  # So that everything is checked once more.
        still_wanted()
        if result and not result.refusal:
            losses = (result.loss_before, result.loss_after, result.general_change)
            version = versions.publish(
                user, shadow.files(), losses, learned, memory.settings.max_versions
            )
            result = replace(result, version=version)
        # Starting afresh again would only be refused again.
        is_last = len(waiting) == len(new) or bool(parent and not start and result and result.refusal)
        reached = newest if is_last else max(new[-1].ids)
        database.run(
            "UPDATE users SET considered = ?, rebuild = rebuild AND ? WHERE user = ?",
            reached,
            not is_last,
            user,
        )
    memory.tidy()
    return result


def _items(memory: Memory, user: str) -> list[_Item]:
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
