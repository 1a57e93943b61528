"""Following a conversation: the turns that amend a hit, and those that it leans on."""

from dataclasses import dataclass, field

from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.cues import adds, only_asks, points_back, repairs, revises
from everlearn.memory.english.turns import read_turn
from everlearn.memory.english.words import terms
from everlearn.memory.episodes.ranking import Cue, Hit
from everlearn.memory.episodes.search import Row, Search
from everlearn.memory.episodes.terms import tokens

# The thresholds were chosen on the tuning conversations of `python -m benchmarks talk`.
_FOLLOWED, _NEAR_THE_BEST = 5, 0.6
"""So many hits are followed, if they have this share of the best one's score."""
_CONSIDERED = 30
_LONGEST_AMENDMENT = 160
"""In characters. A longer turn says what it is about, and is found by itself."""
_REACH, _ADJACENCY = 6, 0.15
"""How many places back a turn can point, and how much more alike each further turn must be."""
_FEW_HOLDERS, _RARE_WORD, _SAME_MATTER = 8, 0.25, 0.5
_LONGEST_CHAIN = 6


@dataclass
class Matter:
    """A hit, with the turns that belong to it."""

    best: Hit
    rows: list[Row]
    """The latest statement first. A turn that only adds to another comes straight after it."""
    updated_by: dict[int, int] = field(default_factory=dict)
    follows: dict[int, int] = field(default_factory=dict)


def matters(search: Search, cue: Cue, hits: list[Hit], count: int) -> list[Matter]:
    """Group the best hits with their turns, until there are `count` episodes or more."""
    follower = _Follower(search, cue, [hit.row for hit in hits[:_CONSIDERED]])
    found, taken = list[Matter](), set[Row]()
    for at, hit in enumerate(hits):
        if len(taken) >= count:
            break
        if hit.row in taken:
            continue
        matter = Matter(hit, [hit.row])
        if at < _FOLLOWED and hit.score >= _NEAR_THE_BEST * hits[0].score and _states(hit.row):
            follower.follow(matter)
        matter.rows = [row for row in matter.rows if row not in taken]
        taken.update(matter.rows)
        found.append(matter)
    return found


def _states(row: Row) -> bool:
    return row.role in ("user", "fact", "summary") and not only_asks(row.text)


@dataclass
class _Follower:
    search: Search
    cue: Cue
    candidates: list[Row]

    def follow(self, matter: Matter) -> None:
        hit = matter.best.row
        chain, added = [hit], list[Row]()
        if earlier := self._antecedent(hit):
            matter.follows[hit.id] = earlier.id
            if repairs(hit.text):
                matter.updated_by[earlier.id] = hit.id
            added.append(earlier)
        for row in chain:  # It grows: an amendment can be amended.
            if len(chain) >= _LONGEST_CHAIN:
                break
            amendments = self._updates(row)
            for later in self._dependants(row):
                matter.follows[later.id] = row.id
                if repairs(later.text):
                    amendments.append(later)
                else:
                    added.append(later)
            if amendments:
                matter.updated_by[row.id] = max(amendments, key=lambda each: each.order).id
            chain += [each for each in dict.fromkeys(amendments) if each not in chain]
        chain.sort(key=lambda row: row.order, reverse=True)
        matter.rows = list(dict.fromkeys([*chain, *added]))

    def _turns_beside(self, row: Row, direction: int) -> list[Row]:
        """The same person's next few statements in the conversation, the nearest first."""
        steps = [direction * step for step in range(1, _REACH + 1)]
        self.search.at((row.place + step for step in steps), len(row.direction))
        found = (self.search.beside(row, step) for step in steps)
        return [each for each in found if each and each.voice == row.voice and _states(each)][:3]

    def _antecedent(self, row: Row) -> Row | None:
        """The turn that a short one amends, or that its pronoun points to."""
        if len(row.text) > _LONGEST_AMENDMENT or not (repairs(row.text) or points_back(row.text)):
            return None
        # Another person's turn in between is as likely to be what it answers.
        before = self.search.beside(row, -1)
        if before and before.speaker != row.speaker and not repairs(row.text):
            return None
        fits = {
            each: float(each.direction @ row.direction) - _ADJACENCY * distance
            for distance, each in enumerate(self._turns_beside(row, -1))
        }
        return max(fits, key=fits.__getitem__, default=None)

    def _dependants(self, row: Row) -> list[Row]:
        return [each for each in self._turns_beside(row, 1) if self._antecedent(each) is row]

    def _updates(self, row: Row) -> list[Row]:
        """Later statements on the same matter, from any conversation."""
        words = tokens(self.search.user, terms(row.text[: _LONGEST_AMENDMENT * 2]))
        sharing = {id for each in words for id in self.search.few_holders(each, _FEW_HOLDERS)}
        others = [*self.candidates, *self.search.with_ids(sharing, len(row.direction))]
        return [
            other
            for other in dict.fromkeys(others)
            if other.order > row.order
            and other.voice == row.voice
            and _states(other)
            and self._changes(row, other, other.id in sharing)
        ]

    def _changes(self, row: Row, later: Row, shares_a_rare_word: bool) -> bool:
        likeness = float(row.direction @ later.direction)
        if shares_a_rare_word:
            likeness += _RARE_WORD
        if len(later.text) > _LONGEST_AMENDMENT:
            return False
        if likeness >= _SAME_MATTER and revises(later.text):
            return True
        old, new = (
            list(filter(None, map(claim_of, read_turn(each.text).asserted)))
            for each in (row, later)
        )
        return not adds(later.text) and any(
            claim.clearly_overrides(earlier) for claim in new for earlier in old
        )
