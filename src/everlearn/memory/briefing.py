"""Memories as text for a model's prompt."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from itertools import chain, zip_longest

from everlearn.memory.encoder import Vectors
from everlearn.memory.english.cues import asks_for_replies, only_asks, own_questions
from everlearn.memory.episodes.ranking import plain_match
from everlearn.memory.episodes.recall import Recalled
from everlearn.memory.filters import Filter
from everlearn.memory.keeper import Keeper
from everlearn.memory.passages import LONGEST_WHOLE

HEADING = "What the user has told you before, which may help you answer:"

_RELEVANT, _NEAR_THE_BEST = 0.15, 0.4
"""A matter needs this plain match, and this share of the best one's. Chosen on the tuning talks."""
_BUDGET, _LINE = 2_700, 45
"""Bytes in all, and what each memory adds to its text. That is under 1,000 tokens of prose."""
_MOST_PARTS = 3
_KINDS = {"assistant": "your own reply", "document": "from a document", "summary": "a summary"}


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
    found = [_relevant(matters, present)]
    # Among other requests, a question about the user would be drowned out.
    for part in own_questions(turn[-LONGEST_WHOLE:])[-_MOST_PARTS:]:
        matters = keeper.recall(user, part, most or 1, only, without=without, skipped_roles=roles)
        found.append(_relevant(matters, present))
    return _fitting(filter(None, chain.from_iterable(zip_longest(*found))), most)


def _relevant(
    matters: Iterable[list[Recalled]], present: Collection[int]
) -> Iterator[list[Recalled]]:
    least = _RELEVANT
    for matter in matters:
        turns = [each for each in matter if not only_asks(each.text)]
        match = max((plain_match(each.similarity, each.overlap) for each in turns), default=0)
        if match >= least and any((each.document or each.id) not in present for each in turns):
            least = max(least, _NEAR_THE_BEST * match)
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
    """A heading and a line for each memory, or nothing. `notes` are further lines to put first."""
    lines, ids = [f"- {_quoted(note)}" for note in notes], {each.id for each in recalled}
    for each in recalled:
        details = [str(date.fromtimestamp(each.time)), each.speaker, _KINDS.get(each.role, "")]
        details += [f"{words} = {period}" for words, period in each.dates.items()]
        if each.guess:
            details.append("a guess")
        opening = "  Before that: " if each.updated_by in ids else "- "
        if each.follows in ids and opening == "- " and lines and not _updates(each, recalled):
            opening = "  Then: "
        said = " ".join(", ".join(filter(None, details)).split())
        lines.append(f"{opening}{_quoted(each.text)} ({said})")
    return "\n".join([HEADING, *lines]) if lines else ""


def _updates(later: Recalled, recalled: Sequence[Recalled]) -> bool:
    return any(each.updated_by == later.id for each in recalled)


def _size(turns: Iterable[Recalled]) -> int:
    return sum(len(each.text.encode()) + _LINE for each in turns)


def _quoted(text: str) -> str:
    """On one line, so that a memory cannot pose as more of the system message."""
    return f'"{" ".join(text.split())}"'
