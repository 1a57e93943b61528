"""How alike two wordings of a relation are, judged against a catalogue of known relations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.facts.whitening import whitener
from everlearn.memory.english.lexicon import DISTINGUISHING, VAGUE, VERBS, Relation
from everlearn.memory.english.phrases import Kind, Phrase, answer_kind, read_wording
from everlearn.memory.english.words import meaning
from everlearn.sdm.encoders.hashing import unit_rows

Vector = NDArray[np.float32]

SIBLING = "one word is put for another"

_DIRECTIONS = 96
_ANSWER_WEIGHT = 0.6
_SAME_QUESTION = 0.85
_CLEAR_GAP = 0.35
_DISTINGUISHING = frozenset(map(meaning, DISTINGUISHING))
_VERBS = frozenset(map(meaning, VERBS))
_VAGUE = frozenset(map(meaning, VAGUE))


@dataclass(frozen=True)
class Reading:
    """A phrase, and where it lies among the known relations."""

    phrase: Phrase
    raw: Vector
    whitened: Vector
    profile: Vector
    """For each known relation, the cosine to its nearest wording."""
    fit: Vector | None = None
    """For a fact: how much its answer is like the answers of each known relation."""
    answer_kind: Kind = ""


@dataclass(frozen=True)
class Comparison:
    """What the gate decides by, for one fact and one question."""

    features: list[float]
    veto: str
    """Why the question cannot be asking for the fact, whatever the features say."""


class RelationSpace:
    """Sentence embeddings, whitened so that rewording moves a phrase little."""

    def __init__(self, relations: Sequence[Relation], vectors: Mapping[str, Vector]) -> None:
        self.relations, self._vectors = relations, vectors
        phrases = [list(map(read_wording, relation.wordings)) for relation in relations]
        groups = [np.stack([vectors[phrase.text] for phrase in group]) for group in phrases]
        everything = np.vstack(groups)
        within = np.vstack([group - group.mean(0) for group in groups])
        self._centre = everything.mean(0)
        whitening = whitener(within.T @ within / len(within), 1.0)
        spread = (everything - self._centre) @ whitening
        self._projection = whitening @ np.linalg.eigh(spread.T @ spread)[1][:, -_DIRECTIONS:]
        fullest = (
            max(group, key=lambda each: (each.is_question, len(each.content))) for group in phrases
        )
        self._questions = {
            relation: (each, vectors[each.text])
            for relation, each in zip(relations, fullest, strict=True)
        }
        self._wordings = self._whitened(everything)
        self._wording_starts = _starts(groups)
        answers = [[vectors[answer] for answer in relation.answers] for relation in relations]
        self._answers, self._answer_starts = np.vstack(answers), _starts(answers)
        self._words = [frozenset[str]().union(*(each.content for each in g)) for g in phrases]
        self._endings = [set(map(_ending, group)) for group in phrases]
        self._known = frozenset[str]().union(*self._words)

    def read(self, phrase: Phrase, vector: Vector) -> Reading:
        """Place a phrase among the known relations, given its embedding."""
        whitened = self._whitened(vector[None])[0]
        profile = np.maximum.reduceat(self._wordings @ whitened, self._wording_starts)
        return Reading(phrase, vector, whitened, profile)

    def read_fact(self, phrase: Phrase, vector: Vector, answer: str, meant: Vector) -> Reading:
        """As `read`, and with how well its answer, embedded as `meant`, suits each relation."""
        reading = self.read(phrase, vector)
        fit = np.maximum.reduceat(self._answers @ meant, self._answer_starts)
        return Reading(phrase, vector, reading.whitened, reading.profile, fit, answer_kind(answer))

    def nearest(self, fact: Reading) -> Relation | None:
        """The known relation that a fact states, if it has no word foreign to that relation."""
        best = int(np.argmax(_stated(fact)))
        sure = fact.profile[best] > 0.7 and fact.phrase.content <= self._words[best]
        return self.relations[best] if sure and not fact.phrase.negated else None

    def read_known(self, wording: str) -> Reading:
        """The reading of one of the catalogue's own wordings."""
        phrase = read_wording(wording)
        return self.read(phrase, self._vectors[phrase.text])

    def likeliest(self, fact: Reading) -> list[Relation]:
        """The known relations, starting with the one that a fact most likely states."""
        return [self.relations[at] for at in np.argsort(-_stated(fact))]

    def rivals(self, fact: Reading) -> list[Relation]:
        """The relations that a fact clearly does not state, the nearest first."""
        stated = _stated(fact)
        # "X is in" can state a country or a county, so neither is a near miss of the other.
        likely = np.flatnonzero(stated >= stated.max() - _CLEAR_GAP)
        shared = {wording for at in likely.tolist() for wording in self.relations[at].wordings}
        return [each for each in self.likeliest(fact) if shared.isdisjoint(each.wordings)]

    def near_misses(self, fact: Reading, count: int) -> list[Reading]:
        """A question for each of a fact's nearest rivals."""
        return [self.read(*self._questions[each]) for each in self.rivals(fact)[:count]]

    def compare(self, fact: Reading, question: Reading) -> Comparison:
        """The gate's features for a fact and a question."""
        assert fact.fit is not None
        stated = _stated(fact)
        shared = int(np.argmax(stated + question.profile))
        taught, asked = fact.phrase.content, question.phrase.content
        # Two wordings of one known relation may use any of its words.
        near = min(fact.profile[shared], question.profile[shared]) > 0.5
        excused = self._words[shared] if near else frozenset()
        missing, extra = taught - asked - excused, asked - taught - excused
        direct = float(fact.whitened @ question.whitened)
        fact_gap = float(stated.max() - stated[shared])
        question_gap = float(question.profile.max() - question.profile[shared])
        features = [
            float(fact.raw @ question.raw),
            direct,
            float(min(fact.profile[shared], question.profile[shared])),
            fact_gap + question_gap,
            max(fact_gap, question_gap) < 0.02,
            float(fact.fit.max() - fact.fit[shared]),
            min(len(extra & self._known), 2),
            min(len(extra - self._known), 2),
            min(len(missing), 2),
            bool(missing and extra),
            bool(taught & asked) and bool(missing or extra),
            not missing and not extra,
            taught == asked and bool(taught),
            len(taught & asked) / max(len(taught | asked), 1),
            not taught or not asked,
            _kinds_differ(fact, question.phrase),
        ]
        veto = _veto(fact, question.phrase, missing, extra, nearness=features[0])
        endings = {_ending(fact.phrase), _ending(question.phrase)}
        are_alternatives = near and endings <= self._endings[shared]
        if taught and taught == asked and len(endings - {None}) > 1 and not are_alternatives:
            veto = veto or "it asks for another part in the event"
        return Comparison(features, veto)

    def _whitened(self, vectors: Vector) -> Vector:
        return unit_rows((vectors - self._centre) @ self._projection).astype(np.float32)


def plain_veto(taught: Phrase, asked: Phrase) -> str:
    """The reasons to stay silent that need no embedding."""
    if not asked.asks:
        return "nothing is asked"
    if asked.negated != taught.negated:
        return "one is negated"
    if asked.attached - taught.attached - taught.content:
        return "the subject is part of another name"
    if asked.bygone and not taught.past:
        return "it asks what used to be"
    if taught.does & asked.undergoes or taught.undergoes & asked.does:
        return "the roles are reversed"
    if asked.asides - taught.asides:
        return "the subject is only mentioned"
    return ""


def _stated(fact: Reading) -> Vector:
    """How well each known relation suits a fact's wording and its answer."""
    assert fact.fit is not None
    return fact.profile + _ANSWER_WEIGHT * fact.fit


def _veto(
    fact: Reading, asked: Phrase, missing: frozenset[str], extra: frozenset[str], nearness: float
) -> str:
    taught = fact.phrase
    if reason := plain_veto(taught, asked):
        return reason
    if extra & asked.names or missing & taught.names:
        return "one names something that the other does not"
    owned = (extra & asked.owned | missing & taught.owned) - _VAGUE
    if owned or (extra | missing) & _DISTINGUISHING:
        return SIBLING if extra and missing else "it is about something else of the subject's"
    # Between two whole questions, a word that hardly moves the embedding is only phrasing.
    is_phrasing = taught.is_question and asked.is_question and nearness > _SAME_QUESTION
    telling = frozenset() if is_phrasing else extra - _VAGUE
    # An unknown word may be a synonym, which the embeddings can tell. A known verb is not.
    swapped = (
        missing and telling
        if taught.content & asked.content
        else taught.content and telling & _VERBS
    )
    if swapped or len({taught.spouse, asked.spouse} - {""}) > 1:
        return SIBLING
    if taught.content and taught.content <= asked.content and telling:
        return "it asks for something narrower"
    if asked.last in extra:
        return "the sentence has moved on"
    wrong = {
        "reason": True,
        "time": not fact.answer_kind,
        "amount": not fact.answer_kind,
        "place": fact.answer_kind == "time",
        "person": fact.answer_kind == "time",
    }
    only_in_kind = taught.content == asked.content and _kinds_differ(fact, asked)
    if asked.kind != taught.kind and (wrong.get(asked.kind) or only_in_kind):
        return "it asks for another kind of answer"
    return ""


def _kinds_differ(fact: Reading, asked: Phrase) -> bool:
    given = fact.phrase.kind
    if given == "setting":
        given = "time" if fact.answer_kind == "time" else "place"
    kinds = {given or fact.answer_kind, asked.kind} - {""}
    if "setting" in kinds:
        return "person" in kinds
    # "1999" and "nine" can each be a time or an amount, so only the wording tells those apart.
    return len(kinds) > 1 and (bool(given) or kinds != {"time", "amount"})


def _ending(phrase: Phrase) -> str | None:
    """What tells "travels by" from "travels to". After a noun, it tells nothing."""
    if phrase.is_question or re.search(r"(?i)\b(the|an?) \w|'s|after$", phrase.text):
        return None
    return "in" if phrase.ending == "at" else phrase.ending


def _starts(groups: Sequence[Sequence[object] | Vector]) -> NDArray[np.intp]:
    return np.cumsum([0, *map(len, groups[:-1])])
