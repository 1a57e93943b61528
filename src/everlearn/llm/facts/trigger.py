"""The short-term cache and its counters: which statements have been made often enough to write."""

import enum
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from everlearn.llm.facts.book import FactBook
from everlearn.llm.facts.relations import Vector
from everlearn.llm.settings import Settings
from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.lexicon import GRAMMAR
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.words import meaning

CAPACITY, LIFETIME = 256, 3600.0
LEAST_ASSOCIATION = 0.8
_WEIGHTS = (0.4, 0.35, 0.25)
_NEARLY = 2.0
"""A count that outlives its conversation."""


class Level(enum.Enum):
    """How a statement repeats an earlier one on its subject. It indexes `level_weights`."""

    EXACT = 0
    MODIFIED = 1  # "red apples" after "apples"
    EVENT = 2  # "I bought apples" after "I like apples"
    DERIVATIVE = 3  # "apple juice" after "apples": it gets a counter of its own


def level(new: Claim, old: Claim) -> Level | None:
    """How a claim repeats an earlier one, if it does."""
    if new.subject != old.subject or new.negated != old.negated:
        return None
    ours, theirs = (
        [meaning(form) for form in claim.answer if form not in GRAMMAR] or [""]
        for claim in (new, old)
    )
    if new.topic == old.topic and ours == theirs:
        return Level.EXACT
    shorter = min(len(ours), len(theirs))
    if ours[-shorter:] == theirs[-shorter:]:
        return Level.MODIFIED if new.topic == old.topic else Level.EVENT
    return Level.DERIVATIVE if ours[: len(theirs)] == theirs else None


def score(frequency: float, association: float, inference: float | None) -> float:
    """`0.4 F + 0.35 A + 0.25 I`. With no path the weights are rescaled, or it could never pass."""
    terms = [frequency, association] + ([] if inference is None else [inference])
    return float(np.average(terms, weights=_WEIGHTS[: len(terms)]))


@dataclass
class Record:
    """A statement that is waiting in the cache."""

    id: int
    statement: Statement
    count: float
    said: int
    """How often it was said itself, and not as an event."""
    vector: Vector


class Trigger:
    """Every method needs a writing transaction on the user."""

    def __init__(self, database: Database, book: FactBook, settings: Settings) -> None:
        self._database, self._book, self._settings = database, book, settings

    def hear(self, user: str, heard: list[tuple[Statement, Vector]]) -> list[Statement]:
        """Count one turn's statements, and return those that are now due to be written."""
        database, now, due, counted = self._database, time.time(), [], set[int]()
        database.run("DELETE FROM pending WHERE user = ? AND time < ?", user, now - LIFETIME)
        for statement, vector in heard:
            claim = claim_of(statement)
            if claim is None:
                continue
            related = [
                (record, found)
                for record in self.records(user)
                if (other := claim_of(record.statement)) and (found := level(claim, other))
            ]
            for record, found in related:
                if found is Level.DERIVATIVE or record.id in counted:
                    continue
                counted.add(record.id)
                weight = self._settings.level_weights[found.value]
                self._add(record, weight, said=found is not Level.EVENT)
                association = 1.0 if found is Level.EXACT else float(record.vector @ vector)
                if self._is_due(user, record, association):
                    due += [record.statement, *self._warmed(user, record)]
            if not any(found is Level.EXACT for _, found in related):
                counted.add(self._insert(user, statement, vector))
        kept = "SELECT id FROM pending WHERE user = ? ORDER BY time DESC LIMIT ?"
        database.run(
            f"DELETE FROM pending WHERE user = ? AND id NOT IN ({kept})", user, user, CAPACITY
        )
        return due

    def records(self, user: str) -> list[Record]:
        """All that is waiting for a user."""
        query = (
            "SELECT id, subject, prompt, answer, count, said, vector FROM pending WHERE user = ?"
        )
        return [
            Record(
                id,
                Statement(subject, prompt, answer),
                count,
                said,
                np.frombuffer(vector, np.float32),
            )
            for id, subject, prompt, answer, count, said, vector in self._database.run(query, user)
        ]

    def clear(self, user: str, test: Callable[[Statement], bool]) -> None:
        """Drop the waiting statements that pass a test."""
        gone = [record.id for record in self.records(user) if test(record.statement)]
        self._database.run("DELETE FROM pending WHERE id IN {ids}", gone)

    def end_conversation(self, user: str) -> None:
        """Drop all but the statements that are nearly due."""
        self._database.run("DELETE FROM pending WHERE user = ? AND count < ?", user, _NEARLY)

    def _is_due(self, user: str, record: Record, association: float) -> bool:
        if record.count < self._settings.write_count or record.said < 2:
            return False
        claim = claim_of(record.statement)
        written = self._book.about(user, claim.subject)[-CAPACITY:] if claim else []
        if association < LEAST_ASSOCIATION:
            sentences = (self._book.arrays(fact)["embeddings"][2] for fact in written)
            association = max([association, *(float(each @ record.vector) for each in sentences)])
        inference = self._book.path_confidence(user, record.statement)
        frequency = min(record.count / self._settings.write_count, 1.0)
        return (
            association >= LEAST_ASSOCIATION
            and score(frequency, association, inference) > self._settings.write_threshold
        )

    def _warmed(self, user: str, written: Record) -> list[Statement]:
        """Pass heat from a derivative to its stems, and return those that are then due."""
        claim, due = claim_of(written.statement), []
        for stem in self.records(user) if self._settings.stem_heat and claim else ():
            other = claim_of(stem.statement)
            if claim and other and level(claim, other) is Level.DERIVATIVE:
                self._add(stem, float(stem.vector @ written.vector) * written.count, said=False)
                if stem.count >= self._settings.write_count:
                    due.append(stem.statement)
        return due

    def _add(self, record: Record, weight: float, said: bool) -> None:
        record.count, record.said = record.count + weight, record.said + said
        self._database.run(
            "UPDATE pending SET count = ?, said = ?, time = ? WHERE id = ?",
            *(record.count, record.said, time.time(), record.id),
        )

    def _insert(self, user: str, said: Statement, vector: Vector) -> int:
        return self._database.value(
            "INSERT INTO pending VALUES (NULL, ?, ?, ?, ?, 1, 1, ?, ?) RETURNING id",
            *(user, said.subject, said.prompt, said.answer, time.time(), vector.tobytes()),
        )
