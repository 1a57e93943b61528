"""Each user's facts: storing them, and finding the one that a prompt asks for."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import safetensors.numpy

from everlearn.core.errors import ModelFileError
from everlearn.llm.facts.gate import Gate
from everlearn.llm.facts.relations import Reading, plain_veto
from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.phrases import Phrase
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.subjects import Key, Subjects, phrase_about, subject_key
from everlearn.memory.english.words import split_words, with_apostrophes

LONGEST_PROMPT = 2_000
KEYED, FEED_FORWARD, TOP_K, NEGATIVE = "keyed-recall", "feed-forward", "top-k", "negative"
WEIGHTS = "weights"
"""What a user's cache calls the changes that their facts make to the model."""

_UNSURE = 0.15
_LONGEST_PATH, _MOST_NOTES, _PATH_DECAY = 3, 8, 0.9


@dataclass(frozen=True)
class Fact(Statement):
    """A statement that has been written, and by which rule."""

    id: int
    user: str
    source: str
    """One of "taught", "requested" by "remember that", "repeated", "corrected" or "imported"."""
    time: float
    rule: str


@dataclass(frozen=True)
class Verdict:
    """Whether a prompt asks for a fact, as keyed recall's gate sees it."""

    fact: Fact
    probability: float
    is_open: bool
    reason: str = ""
    """What ruled it out."""
    is_vague: bool = False
    """Whether the text names the subject without asking for any one thing."""


@dataclass
class _Held:
    """A fact in memory. What takes time to derive waits until a prompt names its subject."""

    fact: Fact
    threshold: float
    reading: Reading | None = None

    @functools.cached_property
    def phrase(self) -> Phrase:
        return phrase_of(self.fact)

    @functools.cached_property
    def claim(self) -> Claim | None:
        return None if self.fact.rule == NEGATIVE else claim_of(self.fact)

    @functools.cached_property
    def wording(self) -> list[str]:
        return _wording(self.fact.prompt)


@dataclass
class _Shelf:
    by_id: dict[int, _Held] = field(default_factory=dict)
    by_subject: dict[Key, dict[int, _Held]] = field(default_factory=dict)
    subjects: Subjects = field(default_factory=Subjects)
    answers: Subjects = field(default_factory=Subjects)

    def add(self, held: _Held) -> None:
        """Store a fact under a new id, with the arrays that its rule made."""
        key = subject_key(held.fact.subject)
        self.by_id[held.fact.id] = self.by_subject.setdefault(key, {})[held.fact.id] = held
        self.subjects.add(key)
        self.answers.add(subject_key(held.fact.answer))

    def remove(self, fact: Fact) -> None:
        """Delete facts, and with them all that they did to the model."""
        key = subject_key(fact.subject)
        del self.by_id[fact.id], self.by_subject[key][fact.id]
        self.subjects.remove(key)
        self.answers.remove(subject_key(fact.answer))


class FactBook:
    """Every method needs a transaction on the user."""

    def __init__(self, database: Database, gate: Callable[[], Gate]) -> None:
        self._database, self._gate = database, gate

    def all(self, user: str) -> list[Fact]:
        """The oldest first."""
        return [held.fact for held in self._shelf(user).by_id.values()]

    def get(self, user: str, wanted: int) -> Fact | None:
        """The fact with an id, if it is this user's."""
        held = self._shelf(user).by_id.get(wanted)
        return held.fact if held else None

    def about(self, user: str, subject: Key) -> list[Fact]:
        """The facts on one subject."""
        return [held.fact for held in self._shelf(user).by_subject.get(subject, {}).values()]

    def where(self, user: str, claim: Claim, test: Callable[[Claim], bool]) -> list[Fact]:
        """The facts on a claim's subject whose own claims pass a test."""
        shelved = self._shelf(user).by_subject.get(claim.subject, {}).values()
        return [held.fact for held in shelved if held.claim and test(held.claim)]

    def add(
        self, user: str, said: Statement, source: str, rule: str, threshold: float, arrays: Any
    ) -> Fact:
        """Store a fact under a new id, with the arrays that its rule made."""
        database, shelf = self._database, self._shelf(user)
        row = (
            said.subject,
            said.prompt,
            said.answer,
            database.new_id(),
            user,
            source,
            time.time(),
            rule,
        )
        database.run(
            f"INSERT INTO facts ({_COLUMNS}, arrays) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(*row, threshold, safetensors.numpy.save(arrays)),
        )
        shelf.add(_Held(fact := Fact(*row), threshold))
        if rule != KEYED:
            database.drop(user, WEIGHTS)
        return fact

    def rewrite(self, fact: Fact, arrays: Any) -> None:
        """Replace what is stored for a fact that a repeat has strengthened."""
        stored = safetensors.numpy.save(arrays)
        self._database.run("UPDATE facts SET arrays = ? WHERE id = ?", stored, fact.id)
        self._database.drop(fact.user, WEIGHTS)

    def twin(self, user: str, said: Statement, rule: str) -> Fact | None:
        """The fact that a rule has already written for this prompt and answer."""
        wanted = (said.prompt.lower(), said.answer, rule)
        others = self.about(user, subject_key(said.subject))
        return next((e for e in others if (e.prompt.lower(), e.answer, e.rule) == wanted), None)

    def remove(self, user: str, facts: Sequence[Fact]) -> None:
        """Delete facts, and with them all that they did to the model."""
        shelf = self._shelf(user)
        self._database.run("DELETE FROM facts WHERE id IN {ids}", [fact.id for fact in facts])
        for fact in facts:
            shelf.remove(fact)
        self._database.drop(user, WEIGHTS)

    def arrays(self, fact: Fact) -> dict[str, Any]:
        """What the fact's rule stored for it."""
        stored = self._database.value("SELECT arrays FROM facts WHERE id = ?", fact.id)
        try:
            return safetensors.numpy.load(stored)
        except safetensors.SafetensorError as error:
            raise ModelFileError(f"fact {fact.id} is damaged; forget it: {error}") from error

    def reading(self, fact: Fact) -> Reading:
        """Where a fact lies among the known relations."""
        held = self._shelf(fact.user).by_id[fact.id]
        if held.reading is None:
            relation, answer, _ = self.arrays(fact)["embeddings"]
            held.reading = self._gate().space.read_fact(held.phrase, relation, fact.answer, answer)
        return held.reading

    def judge(self, user: str, text: str) -> list[Verdict]:
        """A verdict on each fact whose subject the text names, the best first."""
        shelf, text = self._shelf(user), with_apostrophes(text[-LONGEST_PROMPT:])
        wording, ranked = _wording(text), []
        for subject, phrase in shelf.subjects.phrases(text) if shelf.by_id else ():
            question = functools.cache(functools.partial(self._read, phrase))
            for held in shelf.by_subject[subject].values():
                if held.fact.rule != KEYED:
                    continue
                exact, probability, reason = held.wording == wording, 1.0, ""
                if not exact and (reason := plain_veto(held.phrase, phrase)):
                    probability = 0.0
                elif not exact and held.phrase.text.lower() != phrase.text.lower():
                    probability, reason = self._gate().judge(self.reading(held.fact), question())
                vague = not (phrase.is_question and phrase.content)
                verdict = Verdict(
                    held.fact, probability, probability >= held.threshold, reason, vague
                )
                ranked.append(((verdict.is_open, exact, probability, held.fact.id), verdict))
        return [verdict for _, verdict in sorted(ranked, key=lambda each: each[0], reverse=True)]

    def notes(self, user: str, verdicts: Sequence[Verdict]) -> list[Fact]:
        """Facts to show the model when no gate opens: inference paths, and those that may help.

        A fact that was ruled out as the answer to a plain question would only mislead.
        """
        found = []
        for verdict in verdicts[: 4 * _MOST_NOTES]:
            own = verdict.fact.subject == "I"  # "I" is in most turns, whatever they are about.
            path = list(self._path(user, verdict.fact))
            if verdict.probability >= _UNSURE or (verdict.is_vague and not own) or len(path) > 1:
                found += path
        return list(dict.fromkeys(found))[:_MOST_NOTES]

    def path_confidence(self, user: str, said: Statement) -> float | None:
        """How surely facts lead to a statement's subject or on from its answer, if any do."""
        onward = self.about(user, subject_key(said.answer))
        links = len(list(self._path(user, onward[-1]))) if onward else 0
        links = links or int(subject_key(said.subject) in self._shelf(user).answers)
        return _PATH_DECAY**links if links else None

    def _path(self, user: str, fact: Fact) -> Iterator[Fact]:
        """A fact, then those whose subject is its answer, and so on."""
        step, seen = [fact], {fact}
        for _ in range(_LONGEST_PATH):
            yield from step
            onward = (new for old in step for new in self.about(user, subject_key(old.answer)))
            step = [new for new in onward if new not in seen][-3:]
            seen.update(step)

    def _read(self, phrase: Phrase) -> Reading:
        gate = self._gate()
        return gate.space.read(phrase, gate.encoder.encode([phrase.text])[0])

    def _shelf(self, user: str) -> _Shelf:
        def load() -> _Shelf:
            shelf, query = _Shelf(), f"SELECT {_COLUMNS} FROM facts WHERE user = ? ORDER BY id"
            for *row, threshold in self._database.run(query, user):
                shelf.add(_Held(Fact(*row), threshold))
            return shelf

        return self._database.cached(user, _Shelf, load)


_COLUMNS = "subject, prompt, answer, id, user, source, time, rule, threshold"


def phrase_of(said: Statement) -> Phrase:
    """A statement's prompt, with an X for its subject."""
    phrase = phrase_about(subject_key(said.subject), with_apostrophes(said.prompt))
    assert phrase, "a statement's prompt names its subject"
    return phrase


def _wording(text: str) -> list[str]:
    return [word.form for word in split_words(with_apostrophes(text).strip())]
