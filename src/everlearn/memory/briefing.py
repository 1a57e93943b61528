"""Memories as text for a model's prompt."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from itertools import chain, pairwise, zip_longest

from everlearn.memory.encoder import Vectors
from everlearn.memory.english.cues import (
    adds,
    asks_for_replies,
    is_chatter,
    only_asks,
    own_questions,
    points_back,
    repairs,
    revises,
)
from everlearn.memory.episodes.ranking import plain_match
from everlearn.memory.episodes.recall import Recalled
from everlearn.memory.filters import Filter
from everlearn.memory.keeper import Keeper
from everlearn.memory.passages import LONGEST_WHOLE, clauses

HEADING = "What the user has told you before, which may help you answer:"

_RELEVANT, _NEAR_THE_BEST, _NEAR_IF_RERANKED = 0.12, 0.3, 0.5
"""A matter needs this plain match, and this share of the best score. Chosen on the tuning talks."""
_BUDGET, _LINE = 2_700, 55
"""Bytes in all, and what each memory adds to its text. That is under 1,000 tokens of prose."""
_FEWEST, _MOST_PARTS = 2, 3
_KINDS = {"assistant": "your own reply", "document": "from a document", "summary": "a summary"}
_CHANGED = "That has changed. They corrected it:"
_MAYBE_CHANGED = "That may have changed. They gave this update:"
"""Of the wordings tried, these best moved SmolLM2-1.7B to the later answer, on the tuning talks."""


def unasked_roles(query: str) -> tuple[str, ...]:
    """The roles to keep out of a prompt. Shown its own guesses, a model takes them for facts."""
    return () if asks_for_replies(query) else ("assistant",)


def for_prompt(
    keeper: Keeper,
    user: str,
    turn: str,
    only: Filter,
    *,
    vector: Vectors | None = None,
    without: Collection[int] = (),
    present: Collection[int] = (),
) -> list[Recalled]:
    """What a model should read before it answers a turn. `present` is in its prompt already."""
    most = keeper.options.recalled
    count, roles = 2 * most + min(len(present), 2 * most) or 1, unasked_roles(turn)
    matters = keeper.recall(
        user, turn, count, only, vector=vector, without=without, skipped_roles=roles
    )
    share = _NEAR_IF_RERANKED if keeper.options.reranker else _NEAR_THE_BEST
    found = [_relevant(matters, present, share)]
    # Among other requests, a question about the user would be drowned out.
    for part in own_questions(turn[-LONGEST_WHOLE:])[-_MOST_PARTS:]:
        matters = keeper.recall(user, part, most or 1, only, without=without, skipped_roles=roles)
        found.append(_relevant(matters, present, share))
    return _fitting(filter(None, chain.from_iterable(zip_longest(*found))), most)


def _relevant(
    matters: Iterable[list[Recalled]], present: Collection[int], share: float
) -> Iterator[list[Recalled]]:
    least = 0.0
    for at, matter in enumerate(matters):
        leaned_on = {each.follows for each in matter}
        turns = [x for x in matter if x.id in leaned_on or not only_asks(x.text)]
        questions = {each.id for each in matter if each.role == "assistant"}
        turns = [x for x in turns if x.follows in questions or not is_chatter(x.text)]
        match = max((plain_match(each.similarity, each.overlap) for each in turns), default=0)
        is_new = any((each.document or each.id) not in present for each in turns)
        if is_new and match >= _RELEVANT and (at < _FEWEST or turns[0].score >= least):
            least = max(least, share * turns[0].score)
            yield turns


def _fitting(matters: Iterable[list[Recalled]], most: int) -> list[Recalled]:
    shown, room = list[Recalled](), _BUDGET
    for matter in matters:
        turns = [each for each in matter if all(each.id != other.id for other in shown)]
        while not shown and len(turns) > 1 and (len(turns) > most or _size(turns) > room):
            turns.pop()  # The best matter is cut rather than left out.
        if len(shown) + len(turns) <= most and (_size(turns) <= room or not shown):
            shown += turns
            room -= _size(turns)
    return shown


def briefing(recalled: Sequence[Recalled], notes: Sequence[str] = ()) -> str:
    """A heading and a line for each matter, or nothing. `notes` are further lines to put first.

    It tells each matter as a story, in the order of time. A small model goes by what it read last,
    and it heeds a sentence that says what has changed, but not a label.
    """
    lines = [*map(_quoted, notes), *map(_story, _by_matter(recalled))]
    return "\n- ".join([HEADING, *lines]) if lines else ""


def _story(matter: Sequence[Recalled]) -> str:
    """The dates come first, since between two turns they weaken what joins them."""
    days = [str(date.fromtimestamp(each.time)) for each in matter]
    parts = [f"({', then '.join(days if len(set(days)) > 1 else days[:1])})"]
    joins = [_joining(before, turn) for before, turn in pairwise(matter)]
    if {_CHANGED, _MAYBE_CHANGED} & {*joins} and matter[0].role == "user":
        parts.append("At first they said:")
    parts.append(_told(matter[0]))
    for join, turn in zip(joins, matter[1:], strict=True):
        parts += [join, _told(turn)]
    return " ".join(parts)


def _joining(before: Recalled, turn: Recalled) -> str:
    """Only a word of change is called a correction: a second son or a weekend job is none."""
    is_simple = len(clauses(before.text)) == 1
    if _changes(turn):
        return _CHANGED if is_simple and before.updated_by == turn.id else _MAYBE_CHANGED
    is_answer = before.role == "assistant" or before.speaker != turn.speaker
    goes_on = is_answer or adds(turn.text) or points_back(turn.text)
    return _MAYBE_CHANGED if is_simple and not goes_on else "Then:"


def _changes(turn: Recalled) -> bool:
    return revises(turn.text) or repairs(turn.text)


def _by_matter(recalled: Sequence[Recalled]) -> list[list[Recalled]]:
    """Linked turns together, by time. Only what may change the best matter comes after it."""
    by_id = {each.id: each for each in recalled}
    homes = {id: frozenset([id]) for id in by_id}
    for each in recalled:
        links, leaned_on = {each.updated_by}, by_id.get(each.follows or 0)
        # A turn that is merely close must not come between a statement and its correction.
        if leaned_on and (leaned_on.updated_by not in by_id or points_back(each.text)):
            links.add(leaned_on.id)
        for other in links & by_id.keys():
            joined = homes[each.id] | homes[other or 0]
            homes |= dict.fromkeys(joined, joined)

    def place(matter: list[Recalled]) -> tuple[bool, tuple[float, int]]:
        best, last = recalled[0], matter[-1]
        came_along = last.score == best.score and len(homes[best.id]) == 1
        may_change = _when(last) > _when(best) and (_changes(last) or came_along)
        return may_change or best.id in homes[last.id], _when(last)

    matters = (sorted((by_id[id] for id in ids), key=_when) for ids in set(homes.values()))
    return sorted(matters, key=place)


def _when(turn: Recalled) -> tuple[float, int]:
    return turn.time, turn.id


def _told(turn: Recalled) -> str:
    """A turn in quotes, and what else there is to know of it."""
    details = [turn.speaker, _KINDS.get(turn.role, "")]
    details += [f"{words} = {period}" for words, period in turn.dates.items()]
    if turn.guess:
        details.append("a guess")
    known = " ".join(", ".join(filter(None, details)).split())
    return f"{_quoted(turn.text)} ({known})" if known else _quoted(turn.text)


def _size(turns: Iterable[Recalled]) -> int:
    return sum(len(each.text.encode()) + _LINE for each in turns)


def _quoted(text: str) -> str:
    """On one line, so that a memory cannot pose as more of the system message."""
    return f'"{" ".join(text.split())}"'
