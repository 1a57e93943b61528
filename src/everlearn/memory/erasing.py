"""Erasing, from every store at once. A statement goes, and the rest of its turn stays."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from everlearn.memory.derived import drop_unwritten, stored_facts
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.turns import read_turn
from everlearn.memory.english.words import forms
from everlearn.memory.episodes.store import Episode
from everlearn.memory.filters import Filter
from everlearn.memory.keeper import Keeper
from everlearn.memory.marks import FORGOTTEN
from everlearn.memory.passages import Span, bare, clauses, without

_USER_TABLES = ("facts", "episodes", "pending", "queue", "versions", "users")


@dataclass(frozen=True)
class Erased:
    """The words that went from one fact or episode, and those that are left of it."""

    id: int
    role: str
    text: str
    kept: str = ""


@dataclass(frozen=True)
class Forgotten:
    """All that was erased, or in a dry run would be. It is false if that is nothing."""

    facts: list[int] = field(default_factory=list)
    episodes: list[int] = field(default_factory=list)
    """Those that went whole."""
    shortened: list[int] = field(default_factory=list)
    """The episodes that lost a statement, and keep the rest."""
    erased: list[Erased] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.erased)


@dataclass
class Plan:
    """What is to go."""

    whole: set[int] = field(default_factory=set)
    """Facts and episodes."""
    cuts: dict[int, set[Span]] = field(default_factory=dict)
    """Clauses of episodes."""
    claims: set[Claim] = field(default_factory=set)
    everything: bool = False
    """Whether the user goes too."""

    def __bool__(self) -> bool:
        return bool(self.whole or self.cuts or self.everything)

    def cut(self, id: int, spans: Iterable[Span]) -> None:
        """Add some clauses of an episode."""
        if found := set(spans):
            self.cuts.setdefault(id, set()).update(found)

    def add(self, other: "Plan") -> None:
        """Add all of another plan."""
        self.whole |= other.whole
        self.claims |= other.claims
        self.everything |= other.everything
        for id, spans in other.cuts.items():
            self.cut(id, spans)


def claims_in(clause: str) -> list[Claim]:
    """What one clause states."""
    return list(filter(None, map(claim_of, read_turn(bare(clause)).asserted)))


@dataclass
class Eraser:
    """Every method needs a transaction on the user, and `erase` a writing one."""

    keeper: Keeper

    def plan_for_user(self, user: str) -> Plan:
        """All that a user has."""
        query = "SELECT id FROM facts WHERE user = ?1 UNION SELECT id FROM episodes WHERE user = ?1"
        return Plan(set(self.keeper.database.column(query, user)), everything=True)

    def plan_for_filter(self, user: str, only: Filter) -> Plan:
        """The episodes that pass a filter, and the facts that were written from them."""
        keeper = self.keeper
        plan = Plan(keeper.episodes.ids(user, only))
        plan.claims.update(keeper.stated.claims(plan.whole))
        for id, fact in stored_facts(keeper.database, user).items():
            if claim_of(fact) in plan.claims and not keeper.episodes.get(user, [id]):
                plan.whole.add(id)
        return plan

    def plan_for_id(self, user: str, id: int) -> Plan | None:
        """A fact or an episode, and its statements where they recur. None if there is no such id.

        Episodes with another scope or other metadata are other records, and are left alone.
        """
        keeper, plan = self.keeper, Plan({id})
        episodes = keeper.episodes.get(user, [id])
        if id in self._fact_texts(user, [id]):
            fact = stored_facts(keeper.database, user).get(id)
            plan.claims.update(filter(None, [claim_of(fact)] if fact else []))
            return self.with_repeats(user, plan, None)
        if not episodes:
            return None
        (episode,), plan.claims = episodes, set(keeper.stated.claims([id]))
        return self.with_repeats(user, plan, episode.scope, episode)

    def with_repeats(
        self, user: str, plan: Plan, scope: str | None, like: Episode | None = None
    ) -> Plan:
        """Add the facts that state a plan's claims, and the clauses that give them away."""
        answers = {claim.answer for claim in plan.claims}
        keys = {claim.key for claim in plan.claims}
        for id, fact in stored_facts(self.keeper.database, user).items() if answers else ():
            if forms(fact.answer) in answers and (claim := claim_of(fact)) and claim.key in keys:
                plan.whole.add(id)
        for claim in plan.claims:
            for each in self.keeper.episodes.holding(user, " ".join(claim.answer), scope):
                if each.role != "fact" and (like is None or _is_fellow(each, like, claim)):
                    plan.cut(each.id, _giving_away(each, claim))
        return plan

    def preview(self, user: str, plan: Plan) -> Forgotten:
        """What `erase` would return."""
        facts = self._fact_texts(user, plan.whole)
        erased = [Erased(id, "fact", text) for id, text in facts.items()]
        derived = self._derived(user, plan)
        for each in self.keeper.episodes.get(user, sorted({*plan.whole, *plan.cuts, *derived})):
            if each.id in facts or each.document in plan.whole:
                continue
            spans = sorted(plan.cuts.get(each.id, ()))
            if (
                each.id in plan.whole
                or each.id in derived
                or not (kept := without(each.text, spans))
            ):
                erased.append(Erased(each.id, each.role, each.text))
            else:
                text = " ".join(bare(each.text[start:stop]) for start, stop in spans)
                erased.append(Erased(each.id, each.role, text, kept))
        others = erased[len(facts) :]
        return Forgotten(
            sorted(facts),
            [each.id for each in others if not each.kept],
            [each.id for each in others if each.kept],
            erased,
        )

    def erase(self, user: str, plan: Plan) -> Forgotten:
        """Carry out a plan, with the replies, summaries and adapters made from what goes."""
        keeper, database, gone = self.keeper, self.keeper.database, self.preview(user, plan)
        claims = {*plan.claims}
        drop_unwritten(database, user, lambda said: _is_given_away(said, claims))
        if plan.everything:
            facts = stored_facts(database, user).values()
            claims.update(filter(None, map(claim_of, facts)), keeper.stated.claims(gone.episodes))
        keeper.marks.add_forgotten(user, claims)
        ids = [each.id for each in gone.erased]
        documents = database.column(
            "SELECT DISTINCT parent FROM episodes WHERE id IN {ids} AND parent IS NOT NULL", ids
        )
        query = "SELECT digest FROM episodes WHERE id IN {ids}"
        keeper.marks.add(database.column(query, ids + documents), FORGOTTEN)
        database.run("DELETE FROM facts WHERE id IN {ids}", gone.facts)
        database.run("DELETE FROM episodes WHERE id IN {ids}", gone.facts + gone.episodes)
        self._shorten(user, {each.id: each.kept for each in gone.erased if each.kept})
        for document in documents:
            keeper.episodes.rejoin(user, document)
            for left in keeper.episodes.get(user, [document]):
                self._restate(user, left, left.text)
        keeper.adapters.unlearn(user, ids + documents)
        if plan.everything:
            for table in _USER_TABLES:
                database.run(f"DELETE FROM {table} WHERE user = ?", user)
        if gone or claims or plan.everything:
            database.start_era(user)
            database.drop(user)
            database.owe_scrub()
        return gone

    def _shorten(self, user: str, kept: dict[int, str]) -> None:
        episodes = self.keeper.episodes.get(user, kept)
        vectors = self.keeper.embed([*kept.values()], [each.speaker for each in episodes])
        for episode, vector in zip(episodes, vectors, strict=True):
            self.keeper.episodes.shorten(user, episode, kept[episode.id], vector)
            if episode.document is None:
                self._restate(user, episode, kept[episode.id])

    def _restate(self, user: str, episode: Episode, text: str) -> None:
        if episode.role == "user":
            self.keeper.stated.note(user, episode.id, read_turn(text).asserted)

    def _derived(self, user: str, plan: Plan) -> set[int]:
        """The replies and summaries that were made from what goes, or from a text that held it."""
        database, ids = self.keeper.database, [*plan.whole, *plan.cuts]
        ids += database.column("SELECT id FROM episodes WHERE parent IN {ids}", plan.whole)
        ids += database.column("SELECT parent FROM episodes WHERE id IN {ids} AND parent", ids)
        query = "SELECT reply FROM sources WHERE item IN {ids}"
        found = database.column(query, ids)
        summaries = [
            x.id for x in self.keeper.episodes.get(user, set(found)) if x.role == "summary"
        ]
        return {*found, *database.column(query, summaries)}

    def _fact_texts(self, user: str, ids: Iterable[int]) -> dict[int, str]:
        query = "SELECT id, prompt || ' ' || answer FROM facts WHERE id IN {ids} AND +user = ?"
        return dict(self.keeper.database.run(query, list(ids), user))


def _is_fellow(other: Episode, episode: Episode, claim: Claim) -> bool:
    """Whether another episode belongs to the same record, and is not the same event another day."""
    if (other.scope, other.metadata) != (episode.scope, episode.metadata):
        return False
    if other.role == "user" and other.speaker != episode.speaker:
        return False
    return claim.exclusive or other.text != episode.text


def _giving_away(episode: Episode, claim: Claim) -> list[Span]:
    text, by_user = episode.text, episode.role != "assistant"
    return [span for span in clauses(text) if claim.is_quoted_in(text[slice(*span)], by_user)]


def _is_given_away(said: Statement, claims: Iterable[Claim]) -> bool:
    return any(claim.is_quoted_in(said.text, True) for claim in claims)
