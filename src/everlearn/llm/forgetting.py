"""Forgetting, in every store at once."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from everlearn.llm.adapters.versions import Versions
from everlearn.llm.facts.book import NEGATIVE, Fact, FactBook
from everlearn.llm.facts.trigger import Trigger
from everlearn.llm.marks import FORGOTTEN, Marks
from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of, known_relations
from everlearn.memory.english.lexicon import ASKING
from everlearn.memory.english.phrases import ME
from everlearn.memory.english.statements import Statement, parse_statement
from everlearn.memory.english.subjects import guess_subject, phrase_about, subject_key
from everlearn.memory.english.words import forms, holds
from everlearn.memory.episodes.store import EpisodeStore

_EVERYTHING = {"everything about me", "everything you know about me", "all about me", "me"}
_THE_LAST_TURN = {"what i just said", "what i just told you", "my last message"}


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
    marks: Marks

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
            gone |= {each.id for each in self.episodes.quoting(user, claim)}
            gone |= {id for id, other in self.episodes.on_topic(user, claim) if other.key in claims}
            self._unqueue(user, claim)
        self.trigger.clear(
            user, lambda each: any(c.is_quoted_in(each.text, True) for c in claims.values())
        )
        gone |= self._replies([*gone, *gone_facts])
        self.marks.add_forgotten(user, claims.values())
        self.marks.add(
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
        self.marks.add_forgotten(user, claims)
        self.marks.add(
            database.column("SELECT digest FROM episodes WHERE user = ?", user), FORGOTTEN
        )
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
                for each in self.episodes.holding(user, description)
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

    def _replies(self, items: list[int]) -> set[int]:
        return set(self.database.column("SELECT reply FROM sources WHERE item IN {ids}", items))

    def _unqueue(self, user: str, claim: Claim) -> None:
        rows = self.database.run(
            "SELECT id, prompt, answer FROM queue WHERE user = ?", user
        ).fetchall()
        gone = [id for id, prompt, answer in rows if claim.is_quoted_in(f"{prompt} {answer}", True)]
        self.database.run("DELETE FROM queue WHERE id IN {ids}", gone)
