"""Facts on their way in: checked, committed, or queued for an idle moment."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from everlearn.core.errors import EverlearnError
from everlearn.llm.conversation import Heard
from everlearn.llm.facts.book import FEED_FORWARD, LONGEST_PROMPT, TOP_K, Fact
from everlearn.llm.settings import FeedForward
from everlearn.llm.stores import Stores
from everlearn.memory.checks import as_text
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.subjects import guess_subject, subject_key
from everlearn.memory.english.turns import read_turn
from everlearn.memory.english.words import with_apostrophes

if TYPE_CHECKING:
    from everlearn.llm.engine import Engine
    from everlearn.llm.facts.writer import Write

_log = logging.getLogger(__name__)


def as_statement(text: object, answer: object = None, subject: object = None) -> Statement:
    """A prompt and its answer, or a plain sentence alone."""
    prompt = with_apostrophes(as_text("the text", text, LONGEST_PROMPT).strip())
    named = None if subject is None else as_text("subject", subject, LONGEST_PROMPT).strip()
    if answer is None:
        found = read_turn(prompt).asserted
        if len(found) > 1:
            raise EverlearnError(f"that states {len(found)} facts; teach them one at a time")
        if not found:
            raise EverlearnError(
                f"cannot find a stated fact in {prompt!r:.80}; give a prompt and its answer, as in "
                "'Orla Finch works as a' and 'glassblower'"
            )
        prompt, answer, named = found[0].prompt, found[0].answer, named or found[0].subject
    named = named or guess_subject(prompt)
    if named is None:
        raise EverlearnError(f"cannot tell who or what {prompt!r:.80} is about; name its subject")
    said = Statement(
        "I" if subject_key(named) == ("i",) else named,
        prompt,
        as_text("the answer", answer, LONGEST_PROMPT).strip(),
    )
    if claim_of(said) is None:
        raise EverlearnError(f"the subject {named!r:.80} is not in the prompt, as whole words")
    return said


@dataclass
class Teacher:
    """Has the engine prepare each write outside any transaction, and then commits it."""

    memory: Stores
    engine: Callable[[], "Engine"]

    def teach(self, user: str, said: Statement, source: str, replacing: Fact | None = None) -> Fact:
        """Write a fact now. One that replaces feed-forward neurons is such neurons too."""
        rule = self.memory.settings.rule
        if rule is None and replacing and replacing.rule == FEED_FORWARD:
            rule = FeedForward()
        write = self.engine().prepare(user, said, rule)
        with self.memory.changing(user):
            if replacing and self.memory.book.get(user, replacing.id):
                self.memory.corrector.retire(user, [replacing])
            return self._commit(user, said, source, write)

    def weaken(self, user: str, said: Statement) -> Fact:
        """Make the paper's negative write."""
        write = self.engine().prepare_negative(user, said)
        with self.memory.changing(user):
            return self.memory.book.add(
                user, said, "taught", write.rule, write.threshold, write.arrays
            )

    def write_heard(self, heard: Heard) -> list[Fact]:
        """Write what a turn made due. One that cannot be written is still an episode."""
        written = []
        for said, source in dict(heard.to_write).items():
            try:
                write = self.engine().prepare(heard.user, said, self.memory.settings.rule)
            except EverlearnError as error:
                _log.warning("A fact was not written: %s", error)
                continue
            with self.memory.changing(heard.user):
                if not self.memory.marks.of(heard.user, b"", [said]):  # Not taken back meanwhile.
                    unchanged = self.memory.database.era(heard.user) == heard.era
                    written.append(self._commit(heard.user, said, source, write, has_turn=True))
                    heard.era = self.memory.database.era(heard.user) if unchanged else heard.era
        return written

    def queue(self, user: str, statements: Iterable[Statement]) -> None:
        """Keep statements to be written later."""
        rows = [(user, each.subject, each.prompt, each.answer) for each in statements]
        with self.memory.changing(user):
            self.memory.database.run_many("INSERT INTO queue VALUES (NULL, ?, ?, ?, ?)", rows)

    def write_queued(self) -> bool:
        """Write the oldest queued fact of any user, and say whether there was one."""
        database = self.memory.database
        with database.transaction():
            row = database.run("SELECT * FROM queue ORDER BY id LIMIT 1").fetchone()
        if row is None:
            return False
        (id, user, *parts), write, engine = row, None, self.engine()
        try:
            write = engine.prepare(user, said := Statement(*parts), self.memory.settings.rule)
        except EverlearnError as error:
            _log.warning("A queued fact was not written: %s", error)
        with self.memory.changing(user):
            # It may have been forgotten meanwhile, or written by another process.
            if database.run("DELETE FROM queue WHERE id = ?", id).rowcount and write:
                self._commit(user, said, "imported", write)
        return True

    def _commit(
        self, user: str, said: Statement, source: str, write: "Write", has_turn: bool = False
    ) -> Fact:
        memory, claim = self.memory, claim_of(said)
        assert claim
        memory.corrector.correct(user, claim)
        memory.trigger.clear(
            user, lambda each: bool((other := claim_of(each)) and claim.repeats(other))
        )
        # The paper's rule keeps each write apart, and keyed recall has nothing to strengthen.
        if write.rule != TOP_K and (twin := memory.book.twin(user, said, write.rule)):
            if write.rule == FEED_FORWARD:
                memory.book.rewrite(twin, write.arrays)
            return twin
        fact = memory.book.add(user, said, source, write.rule, write.threshold, write.arrays)
        if not has_turn:
            memory.keep_words(fact)
        return fact
