"""Forgetting and correcting, in every store at once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from everlearn.llm.adapters.versions import Versions
from everlearn.llm.facts.book import NEGATIVE, Fact, FactBook
from everlearn.llm.facts.trigger import Trigger
from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of, known_relations
from everlearn.memory.english.lexicon import ASKING
from everlearn.memory.english.phrases import ME
from everlearn.memory.english.statements import Statement, parse_statement
from everlearn.memory.english.subjects import guess_subject, phrase_about, subject_key
from everlearn.memory.english.words import forms, holds, terms
from everlearn.memory.episodes.store import LONGEST_EPISODE, Episode, EpisodeStore

FORGOTTEN, OUTDATED = "forgotten", "outdated"

_EVERYTHING = {"everything about me", "everything you know about me", "all about me", "me"}
_THE_LAST_TURN = {"what i just said", "what i just told you", "my last message"}
_MOST_MARKS, _MARKED_WORDS = 1_000_000, 3


@dataclass(frozen=True)
class Forgotten:
    """The ids of what was erased."""

    facts: list[int] = field(default_factory=list)
    episodes: list[int] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.facts or self.episodes)


@dataclass
class Eraser:
    """Every method needs a writing transaction on the user."""

    database: Database
    book: FactBook
    episodes: EpisodeStore
    trigger: Trigger
    versions: Versions

    def erase(
        self,
        user: str,
        facts: Sequence[Fact],
        episodes: Sequence[int],
        said: Iterable[Statement] = (),
    ) -> Forgotten:
        """Erase these, whatever else states or quotes the same, and the replies that saw them."""
        stated = [fact for fact in facts if fact.rule != NEGATIVE]
        statements = [*stated, *self.episodes.statements(episodes), *said]
        claims = {claim.key: claim for claim in map(claim_of, statements) if claim}
        gone_facts, gone = {fact.id: fact for fact in facts}, set(episodes)
        for claim in claims.values():
            same = self.book.where(user, claim, lambda other: other.key in claims)
            gone_facts |= {fact.id: fact for fact in same}
            gone |= {each.id for each in self._quoting(user, claim)}
            gone |= {id for id, other in self.episodes.on_topic(user, claim) if other.key in claims}
            self._unqueue(user, claim)
        self.trigger.clear(
            user, lambda each: any(c.is_quoted_in(each.text, True) for c in claims.values())
        )
        gone |= self._replies([*gone, *gone_facts])
        self._mark_forgotten(user, claims.values())
        self.mark(
            self.database.column("SELECT digest FROM episodes WHERE id IN {ids}", gone), FORGOTTEN
        )
        self.book.remove(user, list(gone_facts.values()))
        self.episodes.remove(user, gone)
        self.versions.unlearn(user, [*gone, *gone_facts])
        self.database.start_era(user)
        self.database.owe_scrub()
        return Forgotten(sorted(gone_facts), sorted(gone))

    def erase_user(self, user: str) -> Forgotten:
        database = self.database
        facts, episodes = (
            self.book.all(user),
            database.column("SELECT id FROM episodes WHERE user = ?", user),
        )
        claims = filter(None, map(claim_of, [*facts, *self.episodes.statements(episodes)]))
        self._mark_forgotten(user, claims)
        self.mark(database.column("SELECT digest FROM episodes WHERE user = ?", user), FORGOTTEN)
        for table in ("facts", "episodes", "pending", "queue", "versions", "users"):
            database.run(f"DELETE FROM {table} WHERE user = ?", user)
        database.drop(user)
        database.owe_scrub()
        return Forgotten([fact.id for fact in facts], sorted(episodes))

    def erase_described(self, user: str, description: str) -> Forgotten | None:
        """Forget a statement, "my dog's name", "where I live", or all about a name.

        None means that the words describe no memory, as in "forget the rules".
        """
        said = forms(description)
        if " ".join(said) in _EVERYTHING:
            return self.erase_user(user)
        if " ".join(said) in _THE_LAST_TURN:
            query = "SELECT id FROM episodes WHERE user = ? AND role = 'user'"
            query += " ORDER BY time DESC, id DESC LIMIT 1"
            return self.erase(user, [], self.database.column(query, user))
        if statement := parse_statement(description):
            return self.erase(user, [], [], [statement])
        whole = subject_key(description)
        if whole and whole != ME and (self.book.about(user, whole) or description.istitle()):
            named = [
                each.id
                for each in self._holding(user, description)
                if holds(forms(each.text), whole)
            ]
            return self.erase(user, self.book.about(user, whole), named)
        question = (
            f"{description}?" if said[:1] and said[0] in ASKING else f"What is {description}?"
        )
        facts = [verdict.fact for verdict in self.book.judge(user, question) if verdict.is_open]
        subject = subject_key(guess_subject(description) or "")
        phrase = phrase_about(subject, question) if subject else None
        if not facts and not (phrase and (subject == ME or not description.islower())):
            return None
        topics = {relation.name for relation in known_relations(phrase)} if phrase else set()
        rows = self.database.run(
            "SELECT episode, subject, prompt, answer FROM statements WHERE user = ?", user
        )
        stating = [
            episode
            for episode, *parts in rows.fetchall()
            if phrase
            and (claim := claim_of(Statement(*parts)))
            and claim.subject == subject
            and (
                claim.topic in topics
                or (claim.content == phrase.content and (claim.content or "name" in claim.topic))
            )
        ]
        return self.erase(user, facts, stating)

    def correct(
        self, user: str, claim: Claim, speaker: str = "", episode: int | None = None
    ) -> tuple[list[Fact], list[int]]:
        """Let a claim override the facts and episodes that it contradicts, and return them.

        It was taught, or else made in `episode`. Earlier turns are kept, but no longer recalled.
        """
        database, is_own = self.database, not speaker or claim.subject != ME
        overrides = claim.overrides if episode is None else claim.clearly_overrides
        facts = self.book.where(user, claim, overrides) if is_own else []
        earlier = self.episodes.on_topic(user, claim, speaker if claim.subject == ME else None)
        overridden = {
            id: other for id, other in earlier if id != episode and claim.clearly_overrides(other)
        }
        if is_own:
            self.trigger.clear(
                user, lambda each: bool((other := claim_of(each)) and overrides(other))
            )
        if facts or overridden:
            self.retire(user, facts, overridden)
        database.run("DELETE FROM marks WHERE digest = ?", database.digest(user, claim.key))
        return facts, list(overridden)

    def retire(self, user: str, facts: Sequence[Fact], episodes: Mapping[int, Claim]) -> None:
        """Stop old answers coming from neurons, from recall or from an adapter."""
        old = {each.key: each for each in [*map(claim_of, facts), *episodes.values()] if each}
        self.mark([self.database.digest(user, key) for key in old], OUTDATED)
        quoting = [each for claim in old.values() for each in self._quoting(user, claim)]
        stating = [
            id
            for claim in old.values()
            for id, other in self.episodes.on_topic(user, claim)
            if claim.repeats(other)
        ]
        outdated = {
            *episodes,
            *(stating if facts else ()),
            *(each.id for each in quoting if each.role != "user"),
        }
        self.book.remove(user, facts)
        self.episodes.outdate(user, list(outdated))
        self.versions.unlearn(user, [*outdated, *(fact.id for fact in facts)])
        self.database.start_era(user)

    def mark(self, digests: Iterable[bytes], kind: str) -> None:
        self.database.run_many(
            "INSERT OR REPLACE INTO marks VALUES (?, ?)", ((each, kind) for each in digests)
        )
        self.database.run(
            "DELETE FROM marks WHERE rowid <= (SELECT max(rowid) FROM marks) - ?", _MOST_MARKS
        )

    def marks(self, user: str, digest: bytes, said: Iterable[Statement]) -> set[str]:
        """What has befallen a turn, or anything that it states."""
        claims = filter(None, map(claim_of, said))
        digests = [digest, *(self.database.digest(user, claim.key) for claim in claims)]
        return {
            self.database.value("SELECT kind FROM marks WHERE digest = ?", each) for each in digests
        } - {None}

    def gives_away(self, user: str, reply: str) -> bool:
        """Whether a reply that a client brings, and was never stored, has a forgotten answer."""
        said = forms(reply[:LONGEST_EPISODE])
        runs = {
            said[at : at + length]
            for at in range(len(said))
            for length in range(1, _MARKED_WORDS + 1)
        }
        query = "SELECT 1 FROM marks WHERE digest = ?"
        return any(self.database.value(query, self.database.digest(user, "", *run)) for run in runs)

    def _mark_forgotten(self, user: str, claims: Iterable[Claim]) -> None:
        for claim in claims:
            parts = ([claim.key], ["", *claim.answer[:_MARKED_WORDS]])
            self.mark((self.database.digest(user, *each) for each in parts), FORGOTTEN)

    def _holding(self, user: str, text: str) -> list[Episode]:
        return self.episodes.get(user, self.episodes.index(user).holding_all(terms(text)))

    def _quoting(self, user: str, claim: Claim) -> list[Episode]:
        candidates = self._holding(user, " ".join(claim.answer))
        return [each for each in candidates if claim.is_quoted_in(each.text, each.role == "user")]

    def _replies(self, items: list[int]) -> set[int]:
        return set(self.database.column("SELECT reply FROM sources WHERE item IN {ids}", items))

    def _unqueue(self, user: str, claim: Claim) -> None:
        rows = self.database.run(
            "SELECT id, prompt, answer FROM queue WHERE user = ?", user
        ).fetchall()
        gone = [id for id, prompt, answer in rows if claim.is_quoted_in(f"{prompt} {answer}", True)]
        self.database.run("DELETE FROM queue WHERE id IN {ids}", gone)
