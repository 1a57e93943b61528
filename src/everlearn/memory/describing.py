"""Finding the memories that words such as "my PIN", "where I live" or a name describe."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from everlearn.memory.derived import stored_facts
from everlearn.memory.english.claims import Claim, claim_of, known_relations
from everlearn.memory.english.cues import tells_something
from everlearn.memory.english.lexicon import ASKING, FIRST_PERSON
from everlearn.memory.english.phrases import ME
from everlearn.memory.english.statements import Statement, parse_statement
from everlearn.memory.english.subjects import guess_subject, phrase_about, subject_key
from everlearn.memory.english.words import forms, holds, mentions, terms
from everlearn.memory.episodes.store import Episode
from everlearn.memory.erasing import Eraser, Plan, claims_in
from everlearn.memory.filters import as_filter
from everlearn.memory.passages import clauses

_EVERYTHING = re.compile(r"(?:(?:everything|all)(?: you know)? about )?me|everything(?: you know)?")
_THE_LAST_TURN = re.compile(r"what i (?:just )?(?:said|told you)|my last message|that|this")
_SUREST_GUESS = 0.45
"""The least cosine for offering a memory that has other words. Chosen on the tuning talks."""


@dataclass
class Describer:
    """Looks within one scope, or all. Every method needs a transaction on the user."""

    eraser: Eraser
    user: str
    scope: str | None
    without: Collection[int] = ()

    def plan(self, description: str) -> Plan:
        """What a description plainly names: the first kind of reading that finds anything."""
        description, keeper = description.strip().rstrip(".!?"), self.eraser.keeper
        said = " ".join(forms(description))
        if _EVERYTHING.fullmatch(said):
            if self.scope is None:
                return self.eraser.plan_for_user(self.user)
            return self.eraser.plan_for_filter(self.user, as_filter(self.scope))
        if _THE_LAST_TURN.fullmatch(said):
            last = keeper.episodes.last_turn(self.user, self.scope, self.without)
            return self.eraser.plan_for_id(self.user, last or 0) or Plan()
        if (statement := parse_statement(description)) and (claim := claim_of(statement)):
            plan = self.eraser.with_repeats(self.user, Plan(claims={claim}), self.scope)
            if self._finds_any(plan):
                return plan
        plan = self._by_topic(description)
        if not self._finds_any(plan):
            plan = self._by_words(description)
        return self.eraser.with_repeats(self.user, plan, self.scope)

    def likely_plan(self, description: str) -> Plan:
        """As `plan`, with a guess by meaning where that finds nothing, and with amendments.

        It is for offers, which the user sees before anything goes.
        """
        plan, keeper = self.plan(description), self.eraser.keeper
        is_personal = not FIRST_PERSON.isdisjoint(forms(description)) or not description.isascii()
        if plan.everything or not terms(description) or not (self._finds_any(plan) or is_personal):
            return plan if self._finds_any(plan) else Plan()
        matters = keeper.recall(
            *(self.user, description, 5, as_filter(self.scope)),
            without=self.without,
            skipped_roles=("assistant", "summary"),
        )
        found = [each for matter in matters for each in matter if tells_something(each.text)]
        if not self._finds_any(plan):
            best = max(found, key=lambda each: each.similarity, default=None)
            if best is None or best.similarity < _SUREST_GUESS:
                return Plan()
            plan = self.eraser.plan_for_id(self.user, best.id) or Plan()
        for each in found[::-1]:  # A matter's earliest turn is its last.
            if each.updated_by and (each.id in plan.whole or each.id in plan.cuts):
                plan.whole.update(
                    x.id for x in found if (x.id, x.follows) == (each.updated_by, each.id)
                )
        return plan

    def _finds_any(self, plan: Plan) -> bool:
        ids = {*plan.whole, *plan.cuts} - {*self.without}
        episodes = self.eraser.keeper.episodes.get(self.user, ids)
        return len(episodes) < len(ids) or any(
            each.role != "assistant" and tells_something(each.text) for each in episodes
        )

    def _by_topic(self, description: str) -> Plan:
        """The statements that answer "my dog's name" or "where I live", in whatever words."""
        keeper, opening = self.eraser.keeper, "".join(forms(description)[:1])
        question = f"{description}?" if opening in ASKING else f"What is {description}?"
        subject = subject_key(guess_subject(description) or "")
        if not subject or not (phrase := phrase_about(subject, question)):
            return Plan()
        topics = {relation.name for relation in known_relations(phrase)}
        if not phrase.content and forms(description)[-1:] != ("name",):
            return Plan()

        def answers(claim: Claim) -> bool:
            is_same = claim.content == phrase.content and bool(
                claim.content or "name" in claim.topic
            )
            if {"name", "called", "named"} & {*forms(description)}:
                is_same &= "name" in claim.topic
            return claim.subject == subject and (claim.topic in topics or is_same)

        plan = self._facts(lambda fact: any(map(answers, filter(None, [claim_of(fact)]))))
        label = " ".join(sorted(phrase.content))
        ids = {
            id
            for topic in (*topics, f"{label} name".strip())
            for id in keeper.stated.about(self.user, f"{' '.join(subject)}|{topic}")
        }
        stating = [x for x in keeper.episodes.get(self.user, ids) if self.scope in (None, x.scope)]
        for each in (*stating, *keeper.episodes.holding(self.user, description, self.scope)):
            for start, stop in clauses(each.text) if each.role == "user" else ():
                plan.claims.update(filter(answers, claims_in(each.text[start:stop])))
        return self.eraser.with_repeats(self.user, plan, self.scope)

    def _by_words(self, description: str) -> Plan:
        """The clauses that mention a name, or have all the words of another description."""
        wanted, said = terms(description), forms(description)
        is_name = description[:1].isupper() and FIRST_PERSON.isdisjoint(said)
        is_name &= description == description.title() or len(said) == 1
        is_own = not FIRST_PERSON.isdisjoint(said)
        if not wanted:
            return Plan()

        def is_described(clause: str) -> bool:
            if is_name or len(said) == 1:
                return mentions(clause, said, is_name)
            if holds(forms(clause), said):
                return True
            # "Tom's PIN" is not "my PIN", and "my sister lives" is not "I live".
            is_anothers = is_own and any(
                claim.subject != ME or (opening in ASKING and not claim.content <= wanted)
                for claim in claims_in(clause)
            )
            return wanted <= terms(clause) and not is_anothers

        opening, plan = said[0], self._facts(lambda fact: is_described(fact.text))
        for each in self.eraser.keeper.episodes.holding(self.user, description, self.scope):
            if each.role != "fact":
                self._cut(plan, each, is_described)
        return plan

    def _cut(self, plan: Plan, episode: Episode, test: Callable[[str], bool]) -> None:
        for span in clauses(episode.text):
            if test(clause := episode.text[slice(*span)]):
                plan.cut(episode.id, [span])
                if episode.role == "user":
                    plan.claims.update(claims_in(clause))

    def _facts(self, test: Callable[[Statement], bool]) -> Plan:
        if self.scope is not None:
            return Plan()
        facts = stored_facts(self.eraser.keeper.database, self.user)
        found = {id: fact for id, fact in facts.items() if test(fact)}
        return Plan(set(found), claims=set(filter(None, map(claim_of, found.values()))))
