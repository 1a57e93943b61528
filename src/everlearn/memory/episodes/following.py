"""Following a conversation: the turns that amend a hit or take it up, and those it leans on."""

import functools
from dataclasses import dataclass, field
from itertools import islice, product

import numpy as np

from everlearn.memory.encoder import Vectors
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.cues import (
    addresses,
    adds,
    only_asks,
    points_back,
    repairs,
    revises,
    topic,
)
from everlearn.memory.english.phrases import answer_kind
from everlearn.memory.english.words import terms
from everlearn.memory.episodes.ranking import Cue, Hit
from everlearn.memory.episodes.search import Row, Search
from everlearn.memory.episodes.terms import tokens

# All of these were chosen on the tuning conversations of `python -m benchmarks talk`.
_FOLLOWED, _NEAR_THE_BEST = 8, 0.55
"""So many hits are followed, if they have this share of the best one's score."""
_SURE = 0.85
"""With this share, a hit also brings the turns that are merely close to it."""
_LONGEST_AMENDMENT = 200
"""In characters. A longer turn says what it is about, and is found by itself."""
_TERSE, _LEAST_FIT = 30, 0.1
"""A turn of more characters than this must be so like the one that it points to."""
_ONE_MATTER = 80
"""In characters: the longest turn between people that is taken to be on one matter."""
_REACH, _ADJACENCY, _SAME_KIND = 6, 0.15, 0.3
"""How many places back a turn can point, what each step costs, and what a like value earns."""
_FEW_HOLDERS, _SHARED_NAME = 8, 0.27
"""A name is rare if so few turns have it. Sharing one adds this much to two turns' cosine."""
_TAKES_UP, _SAME_MATTER, _CHANGED = 0.12, 0.4, 0.6
"""The closeness needed to join a hit as its next turn, as any later one, and as its update."""
_RELATED = 0.25
"""Below this closeness, one turn is never an update of another."""
_LONGEST_CHAIN, _MOST_RELATED = 6, 2

# A logistic regression of whether a later turn replaces an earlier one, on the tuning corrections
# of `python -m benchmarks talk`. A cross-encoder's opinion of the pair added nothing to it.
_PRIOR, _BY_CLOSENESS, _BY_THE_CUE, _BY_A_WORD_OF_CHANGE = -4.3, 5.6, 4.8, 0.7
_BY_ANOTHER_TOPIC, _BY_A_CLOSER_RIVAL = -4.3, -15.0
_MAY_REPLACE = -2.5
"""Below these log-odds, a turn may come along with a hit but is not told as its update."""
_MOST_SEARCHES, _NEIGHBOURS = 3, 30
"""Each search for rivals scans every code. Past so many, only the cue's candidates are rivals."""


@dataclass
class Matter:
    """A hit, with the turns that belong to it."""

    best: Hit
    rows: list[Row]
    """The latest statement first, and after the statements the turns that only add to them."""
    updated_by: dict[int, int] = field(default_factory=dict)
    follows: dict[int, int] = field(default_factory=dict)


def matters(search: Search, cue: Cue, hits: list[Hit], count: int) -> list[Matter]:
    """Group the best hits with their turns, until there are `count` episodes or more."""
    follower = _Follower(search, cue, [hit.row for hit in hits], _SURE * hits[0].score)
    found, homes = list[Matter](), dict[int, Matter]()
    for at, hit in enumerate(hits):
        if len(homes) >= count:
            break
        if hit.row.id in homes:
            continue
        matter = Matter(hit, [hit.row])
        if at < _FOLLOWED and hit.score >= _NEAR_THE_BEST * hits[0].score and _states(hit.row):
            follower.follow(matter)
        rows = [row for row in matter.rows if row.id not in homes]
        # What a better hit updates joins that hit.
        if home := next((homes[id] for id in matter.updated_by.values() if id in homes), None):
            home.updated_by = matter.updated_by | home.updated_by
            home.follows = matter.follows | home.follows
            home.rows = _in_order([*home.rows, *rows], home)
        else:
            found.append(home := matter)
            matter.rows = rows
        homes |= dict.fromkeys((row.id for row in rows), home)
    return found


def _in_order(rows: list[Row], matter: Matter) -> list[Row]:
    linked = {matter.best.row.id, *matter.updated_by, *matter.updated_by.values()}
    chain = sorted((row for row in rows if row.id in linked), key=lambda x: x.order, reverse=True)
    return list(dict.fromkeys([*chain, *rows]))


def _states(row: Row) -> bool:
    return row.role in ("user", "fact", "summary") and not only_asks(row.text)


def _may_change(row: Row, later: Row) -> bool:
    """Whether a turn has a word of change, or another value of a turn's kind."""
    kind = answer_kind(row.text)
    return revises(later.text) or (bool(kind) and answer_kind(later.text) == kind)


@dataclass
class _Follower:
    """Cue words only decide what is marked as updated. Closeness alone can bring a turn along."""

    search: Search
    cue: Cue
    candidates: list[Row]
    sure: float
    """The score from which a hit also brings the turns that are merely close to it."""
    neighbours: dict[Row, list[Row]] = field(default_factory=dict)

    def follow(self, matter: Matter) -> None:
        hit = matter.best.row
        chain, added = [hit], list[Row]()
        if earlier := self._antecedent(hit):
            matter.follows[hit.id] = earlier.id
            if repairs(hit.text) and _states(earlier):
                matter.updated_by[earlier.id] = hit.id
            added.append(earlier)
        for row in chain:  # It grows: an amendment can be amended.
            if len(chain) >= _LONGEST_CHAIN:
                break
            close = {} if self._is_in_dialogue(row) else self._later_on_its_matter(row)
            amendments = [each for each in close if self._changes(row, each, close[each])]
            related = [each for each in close if close[each] >= _SAME_MATTER][:_MOST_RELATED]
            if not amendments:
                related += [x for x in close if close[x] >= _RELATED and _may_change(row, x)][:1]
            taken_up = list[Row]()
            for at, later in enumerate(self._turns_beside(row, 1)):
                if self._antecedent(later) is row:
                    matter.follows[later.id] = row.id
                    if repairs(later.text):
                        amendments.append(later)
                    elif not self._is_in_dialogue(row):
                        added.append(later)
                elif at == 0 and self._takes_up(row, later):
                    taken_up.append(later)
            if row is hit and matter.best.score >= self.sure:
                if not amendments and (successor := self._successor(row, close)):
                    taken_up.append(successor)
                for later in taken_up:
                    matter.follows.setdefault(later.id, row.id)
                added += [x for x in (*taken_up, *related) if not addresses(x.text)]
            if amendments:
                matter.updated_by[row.id] = max(amendments, key=lambda each: each.order).id
                matter.updated_by |= {
                    each.id: matter.updated_by[row.id]
                    for each in amendments
                    if each.id != matter.updated_by[row.id]
                }
            chain += [each for each in dict.fromkeys(amendments) if each not in chain]
        matter.rows = _in_order([*chain, *added], matter)

    def _is_in_dialogue(self, row: Row) -> bool:
        """Between people a long turn has several matters, so one like it need be no update."""
        around = (self.search.beside(row, step) for step in (-1, 1))
        return len(row.text) > _ONE_MATTER and any(x and x.speaker != row.speaker for x in around)

    def _turns_beside(self, row: Row, direction: int) -> list[Row]:
        """The same person's next few statements in the conversation, the nearest first."""
        steps = range(direction, direction * (_REACH + 1), direction)
        found = (self._read_beside(row, step) for step in steps)
        return list(islice((x for x in found if x and x.voice == row.voice and _states(x)), 3))

    def _read_beside(self, row: Row, step: int) -> Row | None:
        if (known := self.search.beside(row, step)) is None:
            around = range(row.place - _REACH, row.place + _REACH + 1)
            self.search.at(around, len(row.direction))
        return known or self.search.beside(row, step)

    def _antecedent(self, row: Row) -> Row | None:
        """The turn that a short one amends, answers, or points to with a pronoun."""
        if len(row.text) > _LONGEST_AMENDMENT:
            return None
        before = self._read_beside(row, -1)
        if not (repairs(row.text) or points_back(row.text)):
            is_asked = before and before.role == "assistant" and before.text.rstrip().endswith("?")
            return before if is_asked and not self._claims_anything(row) else None
        # Another person's turn in between is as likely to be what it answers.
        if before and before.speaker != row.speaker and not repairs(row.text):
            return None
        kind = answer_kind(row.text) if repairs(row.text) else ""
        fits = {
            each: float(each.direction @ row.direction)
            - _ADJACENCY * distance
            + (_SAME_KIND if kind and answer_kind(each.text) == kind else 0)
            for distance, each in enumerate(self._turns_beside(row, -1))
        }
        best = max(fits, key=fits.__getitem__, default=None)
        # "Sorry" and "instead" also occur in turns that amend nothing.
        return (
            best if best and fits[best] > (_LEAST_FIT if len(row.text) > _TERSE else -1) else None
        )

    def _takes_up(self, row: Row, following: Row) -> bool:
        """Whether the very next turn may go on from one, as a bare new figure does."""
        if len(following.text) > _LONGEST_AMENDMENT or self._is_in_dialogue(row):
            return False
        likeness = float(row.direction @ following.direction)
        is_close = likeness >= _SAME_MATTER or (
            (likeness >= _TAKES_UP or repairs(following.text))
            and bool(answer_kind(row.text) and answer_kind(following.text))
        )
        return is_close and not self._claims_anything(following)

    def _claims_anything(self, row: Row) -> bool:
        return any(self.search.statements([row]))

    @functools.cached_property
    def _directions(self) -> Vectors:
        return np.array([row.direction for row in self.candidates])

    def _later_on_its_matter(self, row: Row) -> dict[Row, float]:
        """The same person's later statements that are at all close to a turn, the closest first."""
        shares = dict[int, float]()
        for word in row.text.split() if len(row.text) <= _LONGEST_AMENDMENT else ():
            # A writer who uses no capitals may mean any word as a name.
            if (word[0].isupper() or row.text.islower()) and not answer_kind(word):
                for token in tokens(self.search.user, terms(word)):
                    shares |= dict.fromkeys(
                        self.search.few_holders(token, _FEW_HOLDERS), _SHARED_NAME
                    )
        named = self.search.with_ids(shares, len(row.direction))
        cosines = (self._directions @ row.direction).tolist()
        cosines += [float(other.direction @ row.direction) + _SHARED_NAME for other in named]
        others, order, close = [*self.candidates, *named], row.order, dict[Row, float]()
        for at in np.argsort(cosines)[::-1].tolist():
            if len(close) == _LONGEST_CHAIN or cosines[at] <= _TAKES_UP:
                break
            other = others[at]
            if (
                other.order > order
                and other.voice == row.voice
                and len(other.text) <= _LONGEST_AMENDMENT
            ):
                close.setdefault(other, cosines[at])
        self.search.statements([row, *close])  # One query for all that `_changes` will ask.
        return {other: closeness for other, closeness in close.items() if _states(other)}

    def _successor(self, row: Row, close: dict[Row, float]) -> Row | None:
        """The later turn that is likeliest to replace this one, if any may."""
        odds = {x: self._log_odds(row, x, close[x]) for x in close if not addresses(x.text)}
        best = max(odds, key=odds.__getitem__, default=None)
        return best if best and odds[best] >= _MAY_REPLACE else None

    def _log_odds(self, row: Row, later: Row, closeness: float) -> float:
        """That a later turn replaces this one, and not another or none."""
        # Two turns that share a name may be on different matters, so the cue has a say.
        odds = _PRIOR + _BY_CLOSENESS * closeness + _BY_THE_CUE * self.cue.match(later).similarity
        if revises(later.text):
            odds += _BY_A_WORD_OF_CHANGE
        if terms(topic(later.text)) - terms(f"{row.text} {self.cue.text}"):
            odds += _BY_ANOTHER_TOPIC
        if odds < _MAY_REPLACE:  # A rival could only lower it, and finding one takes a search.
            return odds
        return odds + _BY_A_CLOSER_RIVAL * self._rivals_lead(row, later, closeness)

    def _rivals_lead(self, row: Row, later: Row, closeness: float) -> float:
        """How much closer a later turn is to another earlier statement than to this one."""
        if later not in self.neighbours and len(self.neighbours) < _MOST_SEARCHES:
            near = self.search.near(later.direction, _NEIGHBOURS).tolist()
            self.neighbours[later] = self.search.with_ids(near, len(later.direction))
        cosines = self._directions @ later.direction
        known = {
            self.candidates[at]: float(cosines[at]) for at in np.flatnonzero(cosines > closeness)
        }
        known |= {x: float(x.direction @ later.direction) for x in self.neighbours.get(later, ())}
        for other in sorted(known, key=known.__getitem__, reverse=True):
            is_earlier = other is not row and other.order < later.order
            if is_earlier and other.voice == later.voice and _states(other):
                return max(known[other] - closeness, 0)
        return 0

    def _changes(self, row: Row, later: Row, closeness: float) -> bool:
        if closeness < _RELATED:
            return False
        asked = self.cue.match(later)
        is_close = closeness + max(asked.score, asked.similarity) / 2 >= _CHANGED
        is_close &= closeness >= _SAME_MATTER or bool(asked.overlap)
        if (
            is_close
            and revises(later.text)
            and self._log_odds(row, later, closeness) >= _MAY_REPLACE
        ):
            return True
        old, new = self.search.statements([row, later])
        pairs = (pair for about in new for pair in product(new[about], old.get(about, ())))
        claims = (map(claim_of, pair) for pair in pairs if pair[0] != pair[1])
        return any(a and b and a.clearly_overrides(b) for a, b in claims) and not adds(later.text)
