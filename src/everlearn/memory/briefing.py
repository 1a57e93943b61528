"""Memories as text for a model's prompt."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from itertools import chain, zip_longest

from everlearn.memory.encoder import Vectors
from everlearn.memory.english.cues import asks_for_replies, only_asks, own_questions, revises
from everlearn.memory.episodes.ranking import plain_match
from everlearn.memory.episodes.recall import Recalled
from everlearn.memory.filters import Filter
from everlearn.memory.keeper import Keeper
from everlearn.memory.passages import LONGEST_WHOLE, clauses

HEADING = "What the user has told you before, which may help you answer:"

_RELEVANT, _NEAR_THE_BEST = 0.12, 0.3
"""A matter needs this plain match, and this share of the best score. Chosen on the tuning talks."""
_BUDGET, _LINE = 2_700, 45
"""Bytes in all, and what each memory adds to its text. That is under 1,000 tokens of prose."""
_FEWEST, _MOST_PARTS = 3, 3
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
    least = 0.0
    for at, matter in enumerate(matters):
        leaned_on = {each.follows for each in matter}
        turns = [x for x in matter if x.id in leaned_on or not only_asks(x.text)]
        match = max((plain_match(each.similarity, each.overlap) for each in turns), default=0)
        is_new = any((each.document or each.id) not in present for each in turns)
        if is_new and match >= _RELEVANT and (at < _FEWEST or turns[0].score >= least):
            least = max(least, _NEAR_THE_BEST * turns[0].score)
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
    """A heading and a line for each memory, or nothing. `notes` are further lines to put first.

    It is in the order of time. A small model goes by what it read last, whatever the labels say.
    """
    lines, by_id = [f"- {_quoted(note)}" for note in notes], {each.id: each for each in recalled}
    # Without a word of change, a second son or a weekend job must not be called a correction.
    corrections = {
        each.id: later.id
        for each in recalled
        if (later := by_id.get(each.updated_by or 0)) and revises(later.text)
    }
    for matter in _by_matter(by_id):
        for at, each in enumerate(matter):
            label = "Then: " if at else ""
            if each.id in corrections:
                label = "OUTDATED: " if len(clauses(each.text)) == 1 else "PARTLY OUTDATED: "
            elif each.id in corrections.values():
                label = "CORRECTION: "
            lines.append(f"{' ' if at else '-'} {label}{_quoted(each.text)} ({_details(each)})")
    return "\n".join([HEADING, *lines]) if lines else ""


def _by_matter(by_id: dict[int, Recalled]) -> list[list[Recalled]]:
    """Linked turns together, each list and the lists themselves from the earliest to the latest."""
    homes = {id: frozenset([id]) for id in by_id}
    for each in by_id.values():
        for other in {each.updated_by, each.follows} & by_id.keys():
            joined = homes[each.id] | homes[other or 0]
            homes |= dict.fromkeys(joined, joined)
    matters = (sorted((by_id[id] for id in ids), key=_when) for ids in set(homes.values()))
    return sorted(matters, key=lambda matter: _when(matter[-1]))


def _when(turn: Recalled) -> tuple[float, int]:
    return turn.time, turn.id


def _details(turn: Recalled) -> str:
    details = [str(date.fromtimestamp(turn.time)), turn.speaker, _KINDS.get(turn.role, "")]
    details += [f"{words} = {period}" for words, period in turn.dates.items()]
    if turn.guess:
        details.append("a guess")
    return " ".join(", ".join(filter(None, details)).split())


def _size(turns: Iterable[Recalled]) -> int:
    return sum(len(each.text.encode()) + _LINE for each in turns)


def _quoted(text: str) -> str:
    """On one line, so that a memory cannot pose as more of the system message."""
    return f'"{" ".join(text.split())}"'
