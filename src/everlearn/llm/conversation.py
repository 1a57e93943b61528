"""What a request means for facts: which it writes, which it asks for, and which may help."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import everlearn.memory as memory
from everlearn.llm.answering import asks_just_that, sets_no_format, turns_bearing_on
from everlearn.llm.facts.book import FEED_FORWARD, Fact, Verdict
from everlearn.llm.facts.relations import SIBLING
from everlearn.llm.stores import Stores
from everlearn.memory.briefing import briefing
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.cues import revises
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.turns import Turn, read_turn
from everlearn.memory.english.words import forms, holds
from everlearn.memory.listening import REMOVED
from everlearn.memory.messages import text_of


@dataclass
class Heard(memory.Heard):
    """A stored request, with the facts that concern it."""

    verdicts: list[Verdict] = field(default_factory=list)
    """Those that are open give the whole reply."""
    notes: list[Fact] = field(default_factory=list)
    """Facts for the model to read."""
    recalled_notes: set[int] = field(default_factory=set)
    """The notes that a recalled episode states already."""
    to_write: list[tuple[Statement, str]] = field(default_factory=list)
    """Statements that are due to become facts, each with the reason."""

    @property
    def sources(self) -> list[int]:
        """The ids of the episodes and facts that the reply can draw on."""
        return [*super().sources, *(fact.id for fact in self.notes)]

    def briefing(self, limit: int | None = None) -> str:
        """The first `limit` notes and memories, for a system message."""
        notes = [fact.text for fact in self.notes if fact.id not in self.recalled_notes][:limit]
        recalled = self.recalled[: None if limit is None else limit - len(notes)]
        return "\n".join(filter(None, (briefing(recalled, notes), self.style)))


@dataclass
class Listener:
    """Takes over where `Memory.hear` ends. Facts belong to no scope, so a scope has none."""

    stores: Stores

    def hear(self, stored: memory.Heard) -> Heard:
        """Count and correct by what the user has said, and find the facts that they ask for."""
        heard, stores = Heard(**vars(stored)), self.stores
        said = [text_of(each) for each in heard.messages if each["role"] == "user"]
        cue = said[-1] if said and said[-1] != REMOVED else ""
        if heard.scope is not None or heard.forgotten is not None:
            return heard
        with stores.database.transaction(heard.user):
            # "Lyon lies in the country" reads as a statement, but asks to be completed.
            is_asking = any(each.is_open for each in stores.book.judge(heard.user, cue))
        for text in heard.news:
            turn = read_turn(text)
            if is_asking and text == cue:
                turn = replace(turn, asserted=turn.asserted[:-1])
            self._take(heard, text, turn)
        if heard.is_retry and heard.episode is not None:  # The first try may have died early.
            heard.to_write += [(each, "requested") for each in read_turn(cue).demanded]
        with stores.database.transaction(heard.user):
            heard.verdicts = stores.book.judge(heard.user, cue)
            heard.notes = stores.book.notes(heard.user, heard.verdicts)
            self._leave_out_strangers(heard, cue)
        self._decide(heard, cue)
        return heard

    def correct(self, user: str, text: str, turn: Turn) -> list[Statement]:
        """Retire the facts that a turn says have changed, within `changing`. Return their heirs.

        A bare contradiction retires none: it may be a second son, or a weekend job.
        """
        return [
            each
            for each in (turn.asserted if revises(text) else ())
            if (claim := claim_of(each))
            and self.stores.corrector.correct(user, claim, in_passing=True)
            and not claim.negated
        ]

    def _take(self, heard: Heard, text: str, turn: Turn) -> None:
        stores, user = self.stores, heard.user
        if not turn.asserted:
            return
        vectors = stores.embed([each.text for each in turn.asserted])
        with stores.changing(user):
            if stores.database.era(user) != heard.era:  # It may have been erased meanwhile.
                return
            heard.to_write += [(each, "corrected") for each in self.correct(user, text, turn)]
            counted = [
                (each, vector)
                for each, vector in zip(turn.asserted, vectors, strict=True)
                if not self._is_settled(user, each)
            ]
            due = stores.trigger.hear(user, counted) if counted else []
            heard.to_write += [(each, "repeated") for each in due]
            heard.to_write += [(each, "requested") for each in turn.demanded]
            heard.era = stores.database.era(user)

    def _is_settled(self, user: str, said: Statement) -> bool:
        """Whether a statement is a fact already, and not one that repeats would strengthen."""
        claim = claim_of(said)
        facts = self.stores.book.where(user, claim, claim.repeats) if claim else []
        return any(fact.rule != FEED_FORWARD for fact in facts)

    def _leave_out_strangers(self, heard: Heard, cue: str) -> None:
        """Shown the dog's name, a small model gives it as the cat's, or as another's dog's."""
        judged = {each.fact.id: each for each in heard.verdicts}

        def misleads(id: int) -> bool:
            if (verdict := judged.get(id)) is not None:
                return verdict.reason == SIBLING and not verdict.is_vague
            fact = self.stores.book.get(heard.user, id)
            return bool(fact and fact.subject != "I" and not _names(cue, fact))

        heard.recalled = [each for each in heard.recalled if not misleads(each.id)]

    def _decide(self, heard: Heard, cue: str) -> None:
        """Leave the gates open only if a fact is the whole answer. Otherwise it is a note."""
        asked = [each.fact for each in heard.verdicts if each.is_open]
        later = [turn for fact in asked for turn in turns_bearing_on(self.stores, fact, heard, cue)]
        if asked and (later or not asks_just_that(cue, asked[0]) or not sets_no_format(heard)):
            heard.verdicts = [replace(each, is_open=False) for each in heard.verdicts]
            heard.notes = list(dict.fromkeys([*asked, *heard.notes]))
            heard.recalled = _with(later, heard.recalled)
        ids = [each.id for each in heard.recalled]
        with self.stores.database.transaction(heard.user):
            stated = {claim.key for claim in self.stores.keeper.stated.claims(ids)}
        heard.recalled_notes = {
            fact.id
            for fact in heard.notes
            if fact.id in ids or ((claim := claim_of(fact)) and claim.key in stated)
        }


def _names(cue: str, fact: Fact) -> bool:
    """Whether a cue has a word of a fact's subject, or its answer."""
    said = forms(cue)
    return holds(said, forms(fact.answer)) or any(
        word in said for word in forms(fact.subject) if len(word) > 3
    )


def _with(
    wanted: Iterable[memory.Recalled], recalled: list[memory.Recalled]
) -> list[memory.Recalled]:
    ids = {each.id for each in recalled}
    return [*{each.id: each for each in wanted if each.id not in ids}.values(), *recalled]
