"""CALM's Algorithm 1: replay into a shadow adapter, and swap it in only if it is better."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.adapters.guard import Guard
from everlearn.llm.adapters.lessons import Lesson, episode_lesson
from everlearn.llm.adapters.replay import choose_replay
from everlearn.llm.adapters.restating import lessons_for
from everlearn.llm.adapters.shadow import Penalty, Shadow, as_patch
from everlearn.llm.adapters.trainee import Trainee
from everlearn.llm.facts.book import FEED_FORWARD, KEYED
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.settings import Settings
from everlearn.llm.stores import Stores
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.cues import only_asks
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.turns import unparsed_sentences
from everlearn.memory.episodes.store import code_of

_NEW_IN_A_ROUND, _REPLAYED = 128, 32
_RETREAT, _RETREATS = 0.1, 3
"""A shadow that the guard objects to may give up this share of what it learned, this often."""
_NEW_EPISODES, _LATEST_EPISODES, _EPISODE_WORDS = 8, 2_000, range(5, 31)
"""An episode takes a key for each token, so an adapter has room for few."""


class InterruptedRoundError(Exception):
    """What the shadow was learning from, or building on, is gone."""


@dataclass(frozen=True)
class Round:
    """One attempt. `version` is None if the shadow was not swapped in."""

    new: int
    replayed: int
    loss_before: float
    loss_after: float
    answered: float
    """The share of the lessons that get their whole answer, when asked as they were taught."""
    general_change: float
    neighbours_changed: float
    spilt: float
    new_loops: int
    refusal: str
    """Why the shadow must not be swapped in, or nothing."""
    version: int | None = None


@dataclass
class _Item:
    """A statement or an episode's sentence, and every fact and episode that makes it."""

    said: Statement | str
    code: NDArray[np.uint8]
    time: float
    ids: set[int] = field(default_factory=set)

    @property
    def subject(self) -> str:
        is_named = isinstance(self.said, Statement) and self.said.subject != "I"
        return self.said.subject.lower() if isinstance(self.said, Statement) and is_named else ""


def attempt(
    shadow: Shadow,
    new: list[Lesson],
    replayed: list[Lesson],
    settings: Settings,
    penalty: Penalty | None = None,
) -> Round:
    """Train the shadow, and judge it on text that it has not seen."""
    trainee, lessons = shadow.trainee, [*new, *replayed]
    held_out = [each for lesson in lessons for each in lesson.held_out]
    guard, before = Guard(trainee, lessons), trainee.evaluate(held_out)[0]
    shadow.train(new, replayed, penalty)
    harm = guard.harm()
    for _ in range(_RETREATS):
        if not harm.objection(settings):
            break
        shadow.retreat(_RETREAT)
        harm = guard.harm()
    after, refusal = trainee.evaluate(held_out)[0], harm.objection(settings)
    if not before - after > settings.epsilon:
        refusal = "it is no better on held-out rewordings"
    answered = trainee.evaluate([each.training[0][0] for each in lessons])[1]
    return Round(len(new), len(replayed), before, after, answered, **asdict(harm), refusal=refusal)


def vet(memory: Stores, backbone: Backbone, user: str) -> None:
    """Put the active adapter before the guard, if it was made before there was one."""
    versions = memory.versions
    while True:
        with memory.database.transaction(user):
            version = versions.active(user)
            if version is None or versions.refusal(version) is not None:
                return
            files, learned = versions.files(version), versions.learned(version)
            items = _statements(memory, user)
        taught, trainee = [item for item in items if item.ids & learned], Trainee(backbone)
        sample = taught[:: 1 + len(taught) // _NEW_IN_A_ROUND]
        guard = Guard(trainee, _lessons(memory, backbone, sample, items))
        with trainee.using(as_patch(files, backbone.device)):
            refusal = guard.harm().objection(memory.settings)
        with memory.changing(user):
            versions.judge(user, version, refusal)
        if refusal:
            logging.getLogger(__name__).warning(
                "Adapter version %d is withdrawn, and will be rebuilt: %s", version, refusal
            )


def run_round(
    memory: Stores, backbone: Backbone, user: str, check: Callable[[], object], episodes: bool
) -> Round | None:
    """Learn the next of a user's statements, or some episodes. None means that none were left."""
    database, versions, settings = memory.database, memory.versions, memory.settings
    with database.transaction(user):
        if (era := database.era(user)) is None:
            return None
        parent, stated, told = versions.active(user), _statements(memory, user), _told(memory, user)
        start = as_patch(versions.files(parent), backbone.device) if parent else None
        considered = database.value("SELECT considered FROM users WHERE user = ?", user)
        known, newest = versions.learned(parent), database.get("last_id")
    draw = partial(_drawn, np.random.default_rng(considered), settings)
    if episodes:
        waiting = new = draw([e for e in told if known.isdisjoint(e.ids)], _NEW_EPISODES)
        # They leave half of each tolerance for the facts that are still to come.
        halved = ("general_tolerance", "neighbour_tolerance")
        settings = replace(settings, **{name: getattr(settings, name) / 2 for name in halved})
    else:
        waiting = [e for e in stated if max(e.ids) > considered and known.isdisjoint(e.ids)]
        new = sorted(waiting, key=lambda item: max(item.ids))[:_NEW_IN_A_ROUND]
    learned = known.union(*(item.ids for item in new))

    def still_wanted() -> None:
        nonlocal era
        check()
        with database.transaction(user):
            changed, era = database.era(user) != era, database.era(user)
            gone = changed and not learned <= _standing(memory, user)
            if gone or era is None or versions.active(user) != parent:
                raise InterruptedRoundError

    result = None
    if new:
        shadow = Shadow(Trainee(backbone, still_wanted), start)
        old = _to_replay([item for item in (*stated, *told) if known & item.ids], new, draw)
        lessons = (_lessons(memory, backbone, each, stated) for each in (new, old))
        result = attempt(shadow, next(lessons), next(lessons), settings)
    with memory.changing(user):
        era = None  # So that everything is checked once more.
        still_wanted()
        if result and not result.refusal:
            losses = (result.loss_before, result.loss_after, result.general_change)
            version = versions.publish(user, shadow.files(), losses, learned, settings.max_versions)
            result = replace(result, version=version)
        if not episodes:
            is_last = len(waiting) == len(new)
            database.run(
                "UPDATE users SET considered = ?, rebuild = rebuild AND ? WHERE user = ?",
                *(newest if is_last else max(new[-1].ids), not is_last, user),
            )
    memory.tidy()
    return result


def _drawn(
    rng: np.random.Generator, settings: Settings, items: Sequence[_Item], count: int
) -> list[_Item]:
    if not items:
        return []
    codes, times = np.stack([item.code for item in items]), [item.time for item in items]
    return [items[at] for at in choose_replay(codes, times, count, rng, settings.sdm)]


def _to_replay(
    old: Sequence[_Item], new: Sequence[_Item], draw: Callable[[list[_Item], int], list[_Item]]
) -> list[_Item]:
    """What shares a subject, and so a key, with the new; and a draw from the rest."""
    subjects = {item.subject for item in new} - {""}
    fellows = draw([item for item in old if item.subject in subjects], _NEW_IN_A_ROUND)
    return fellows + draw([item for item in old if item.subject not in subjects], _REPLAYED)


def _lessons(
    memory: Stores, backbone: Backbone, items: Sequence[_Item], stated: Sequence[_Item]
) -> list[Lesson]:
    taught, known = (
        [item.said for item in each if isinstance(item.said, Statement)] for each in (items, stated)
    )
    told = [episode_lesson(backbone, item.said) for item in items if isinstance(item.said, str)]
    return (lessons_for(backbone, memory.gate, taught, known) if taught else []) + told


def _standing(memory: Stores, user: str) -> set[int]:
    """The ids of the facts and episodes that have been neither erased nor overridden."""
    query = "SELECT id FROM episodes WHERE user = ? AND NOT outdated"
    return {*memory.database.column(query, user), *(fact.id for fact in memory.book.all(user))}


def _told(memory: Stores, user: str) -> list[_Item]:
    """A sentence from each of the user's recent turns that states no fact that we can parse."""
    rows = memory.database.run(
        "SELECT id, text, code, time FROM episodes WHERE user = ? AND role = 'user'"
        " AND speaker = '' AND scope IS NULL AND NOT outdated AND length(code)"
        " AND NOT EXISTS (SELECT 1 FROM statements WHERE episode = id) ORDER BY id DESC LIMIT ?",
        *(user, _LATEST_EPISODES),
    )
    found = []
    for id, text, code, time in rows:
        sentences = [
            each for each in unparsed_sentences(text) if len(each.split()) in _EPISODE_WORDS
        ]
        if sentences and not only_asks(text):
            found.append(_Item(max(sentences, key=len), np.frombuffer(code, np.uint8), time, {id}))
    return found


def _statements(memory: Stores, user: str) -> list[_Item]:
    """Facts, and what the user has stated and not taken back. Never the model's own words."""
    found = dict[str, _Item]()
    # An adapter serves every scope, so it must learn from none.
    rows = memory.database.run(
        "SELECT id, subject, prompt, answer, code, time FROM statements CROSS JOIN episodes"
        " ON id = episode WHERE statements.user = ? AND NOT outdated AND speaker = ''"
        " AND scope IS NULL",
        user,
    )
    sources = [
        (id, Statement(*said), np.frombuffer(code, np.uint8), time)
        for id, *said, code, time in rows
    ]
    facts = [fact for fact in memory.book.all(user) if fact.rule in (KEYED, FEED_FORWARD)]
    # A fact's own embeddings are by the gate's encoder, which need not be that of the episodes.
    vectors = memory.keeper.embed([fact.text for fact in facts])
    sources += [(x.id, x, code_of(row), x.time) for x, row in zip(facts, vectors, strict=True)]
    for id, statement, code, time in sources:
        if (claim := claim_of(statement)) and not claim.negated:
            found.setdefault(claim.key, _Item(statement, code, time)).ids.add(id)
    return list(found.values())
