"""Taking in a request: what in it is new, what it asks of the memory, and what it calls to mind."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from everlearn.core.errors import EverlearnError
from everlearn.llm.checks import as_text
from everlearn.llm.facts.book import Fact, Verdict
from everlearn.llm.facts.relations import SIBLING
from everlearn.llm.forgetting import Forgotten
from everlearn.llm.marks import FORGOTTEN
from everlearn.llm.memory import Memory, Vector
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.turns import Turn, only_asks, read_turn
from everlearn.memory.episodes.recall import Recalled

Message = Mapping[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
MOST_MESSAGES = 2_000

_RELEVANT = 0.17
_RETRY_MEMORY = 3600.0
_SHOWN_CHARACTERS = 600
_REMOVED = "[forgotten]"


@dataclass
class Heard:
    """A request, once its memories are safely stored."""

    user: str
    messages: list[Message]
    """As sent, but with forgotten turns blanked."""
    episode: int | None = None
    era: int | None = None
    recalled: list[Recalled] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[Fact] = field(default_factory=list)
    to_write: list[tuple[Statement, str]] = field(default_factory=list)
    """Statements that are due to become facts, each with the reason."""
    forgotten: Forgotten | None = None
    is_retry: bool = False
    style: str = ""

    @property
    def confirmation(self) -> str | None:
        """The whole reply to a request to forget. A model would repeat what it was told to drop."""
        if self.forgotten is None:
            return None
        return (
            "I have forgotten that."
            if self.forgotten or self.is_retry
            else "I had no memory of that."
        )

    def briefing(self, limit: int | None = None) -> str:
        """The first `limit` memories, for a system message."""
        lines = [f'"{fact.text}"' for fact in self.notes]
        for each in self.recalled:
            source = [str(datetime.fromtimestamp(each.time).date()), each.speaker]
            source += ["your own reply"] * (each.role != "user") + ["a guess"] * each.guess
            lines.append(f'"{each.text[:_SHOWN_CHARACTERS]}" ({", ".join(filter(None, source))})')
        # One line each, so that a memory cannot pose as more of the system message.
        shown = "".join(f"\n- {' '.join(line.split())}" for line in lines[:limit])
        heading = "What the user has told you before, which may help you answer:"
        return "\n".join(filter(None, (shown and heading + shown, self.style)))


def text_of(message: Message) -> str:
    """A message's content, or the text parts of it."""
    content = message.get("content")
    if isinstance(content, list):
        parts = [
            part for part in content if isinstance(part, Mapping) and part.get("type") == "text"
        ]
        content = "\n".join(
            as_text("a message's text", part.get("text"), empty=True) for part in parts
        )
    return as_text("a message's content", "" if content is None else content, empty=True)


def as_messages(messages: object) -> list[Message]:
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not isinstance(messages, Sequence) or not 0 < len(messages) <= MOST_MESSAGES:
        raise EverlearnError(
            f"messages must be a text, or a list of 1 to {MOST_MESSAGES:,} messages"
        )
    for message in messages:
        if not isinstance(message, Mapping) or message.get("role") not in ROLES:
            raise EverlearnError(
                f"each message needs content and a role: one of {', '.join(ROLES)}"
            )
        text_of(message)
    return list(messages)


def with_briefing(messages: Sequence[Message], briefing: str) -> list[Message]:
    if not briefing:
        return list(messages)
    if messages[0]["role"] not in ("system", "developer"):
        return [{"role": "system", "content": briefing}, *messages]
    return [{**messages[0], "content": f"{text_of(messages[0])}\n\n{briefing}"}, *messages[1:]]


@dataclass
class Listener:
    memory: Memory

    def hear(self, user: str, messages: list[Message], retry: bool, retry_seconds: float) -> Heard:
        """A request seen before counts no more if it is a retry, or came within `retry_seconds`."""
        memory, heard = self.memory, Heard(user, list(messages))
        turns = [(each["role"], text_of(each)) for each in messages]
        last = max((at for at, (role, _) in enumerate(turns) if role == "user"), default=-1)
        cue = turns[last][1] if last >= 0 else ""
        if not cue.strip():
            with memory.changing(user):
                self._take_history(heard, turns, len(turns))
            return heard
        turn = read_turn(cue)
        if turn.asserted:
            with memory.database.transaction(user):
                # "Lyon lies in the country" reads as a statement, but asks to be completed.
                if any(verdict.is_open for verdict in memory.book.judge(user, cue)):
                    turn = Turn(turn.asserted[:-1], turn.demanded, turn.to_forget)
        vector, *vectors = memory.embed([cue, *(each.text for each in turn.asserted)])
        with memory.changing(user):
            # With a tool's result after it or turns before it, the same request was resent.
            resent = retry or last < len(turns) - 1 or sum(role == "user" for role, _ in turns) > 1
            heard.is_retry = self._was_seen(
                user, turns[: last + 1], _RETRY_MEMORY if resent else retry_seconds
            )
            present = self._take_history(heard, turns, last)
            digest = memory.episodes.digest(user, "user", cue)
            if not self._obey(heard, turn, digest):
                self._take_turn(heard, last, turn, digest, [vector, *vectors])
                self._call_to_mind(heard, cue, vector, present)
            heard.era = memory.database.era(user)
        return heard

    def keep_reply(self, heard: Heard, text: str) -> None:
        """Store what the model said, unless something that it may quote was erased meanwhile."""
        memory, user = self.memory, heard.user
        if not text.strip() or heard.episode is None:
            return
        text = as_text("the reply", text)
        vector = memory.embed([text])[0]
        seen = [
            heard.episode,
            *(each.id for each in heard.recalled),
            *(fact.id for fact in heard.notes),
        ]
        with memory.database.transaction(user):
            if memory.database.era(user) is None:
                return
        with memory.changing(user):
            digest = memory.episodes.digest(user, "assistant", text)
            if memory.database.era(user) != heard.era:
                memory.marks.add([digest], FORGOTTEN)
            elif not (heard.is_retry and memory.episodes.find(user, digest)):
                reply = memory.store(user, text, vector, role="assistant")[0]
                memory.database.run_many(
                    "INSERT OR IGNORE INTO sources VALUES (?, ?)", ((reply, each) for each in seen)
                )

    def _was_seen(self, user: str, turns: list[tuple[str, str]], seconds: float) -> bool:
        database, now = self.memory.database, time.time()
        digest = database.digest(user, *(part for turn in turns for part in turn))
        database.run("DELETE FROM requests WHERE time < ?", now - _RETRY_MEMORY)
        earlier = database.value("SELECT time FROM requests WHERE digest = ?", digest)
        database.run("INSERT OR REPLACE INTO requests VALUES (?, ?)", digest, now)
        return earlier is not None and now - earlier < seconds

    def _take_history(self, heard: Heard, turns: list[tuple[str, str]], stop: int) -> list[int]:
        """Store the earlier turns that are new to us, blank the forgotten, and return the ids."""
        memory, user, present, unseen = self.memory, heard.user, [], {}
        after_blank = False
        for at, (role, text) in enumerate(turns[:stop]):
            if role not in ("user", "assistant") or not text.strip():
                continue
            digest = memory.episodes.digest(user, role, text)
            if (known := memory.episodes.find(user, digest)) is not None:
                present.append(known)
                after_blank = False
                continue
            turn = read_turn(text) if role == "user" else Turn()
            marks = memory.marks.of(user, digest, turn.asserted)
            echoes = role == "assistant" and (after_blank or memory.marks.gives_away(user, text))
            after_blank = FORGOTTEN in marks or echoes
            if after_blank:
                heard.messages[at] = {**heard.messages[at], "content": _REMOVED}
            elif not marks and not turn.to_forget:
                unseen[digest] = (role, text, turn)
        vectors = memory.embed([text for _, text, _ in unseen.values()])
        for (role, text, turn), vector in zip(unseen.values(), vectors, strict=True):
            said = memory.embed([each.text for each in turn.asserted])
            present.append(self._store(heard, role, text, turn, [vector, *said]))
        return present

    def _obey(self, heard: Heard, turn: Turn, digest: bytes) -> bool:
        """Forget what the turn asks to have forgotten. The turn names it, so it goes too."""
        eraser = self.memory.eraser
        if heard.is_retry and turn.to_forget and self.memory.marks.of(heard.user, digest, ()):
            heard.forgotten = Forgotten()
            return True
        results = [eraser.erase_described(heard.user, each) for each in turn.to_forget]
        if done := [each for each in results if each is not None]:
            heard.forgotten = Forgotten(
                *(
                    [id for each in done for id in getattr(each, kind)]
                    for kind in ("facts", "episodes")
                )
            )
            self.memory.marks.add([digest], FORGOTTEN)
        return bool(done)

    def _take_turn(
        self, heard: Heard, at: int, turn: Turn, digest: bytes, vectors: list[Vector]
    ) -> None:
        memory = self.memory
        if not heard.is_retry:
            heard.episode = self._store(heard, "user", text_of(heard.messages[at]), turn, vectors)
            return
        heard.episode = memory.episodes.find(heard.user, digest)
        marks = memory.marks.of(heard.user, digest, turn.asserted)
        if FORGOTTEN in marks:
            heard.messages[at] = {**heard.messages[at], "content": _REMOVED}
        elif not marks:  # The first try may have died before it wrote them.
            heard.to_write += [(each, "requested") for each in turn.demanded]

    def _store(self, heard: Heard, role: str, text: str, turn: Turn, vectors: list[Vector]) -> int:
        memory, user = self.memory, heard.user
        episode, overridden = memory.store(user, text, vectors[0], turn.asserted, role=role)
        counted = [
            pair
            for pair in zip(turn.asserted, vectors[1:], strict=True)
            if not self._is_fact(user, pair[0])
        ]
        heard.to_write += (
            [(each, "repeated") for each in memory.trigger.hear(user, counted)] if counted else []
        )
        heard.to_write += [(each, "requested") for each in turn.demanded]
        for statement, _ in overridden:
            if (claim := claim_of(statement)) and not claim.negated:
                heard.to_write.append((statement, "corrected"))
        return episode

    def _is_fact(self, user: str, said: Statement) -> bool:
        claim = claim_of(said)
        return bool(claim and self.memory.book.where(user, claim, claim.repeats))

    def _call_to_mind(self, heard: Heard, cue: str, vector: Vector, present: list[int]) -> None:
        memory, user = self.memory, heard.user
        heard.verdicts = memory.book.judge(user, cue)
        heard.notes = memory.book.notes(user, heard.verdicts)
        own = [] if heard.episode is None else [heard.episode]
        found = memory.recall(user, cue, vector, 2 * memory.settings.recalled + len(present), own)
        # Shown the dog's name, a small model gives it as the cat's.
        misleading = {
            claim_of(each.fact)
            for each in heard.verdicts
            if each.reason == SIBLING and not each.is_vague
        }
        relevant = [
            each
            for each in found
            if each.score >= _RELEVANT
            and each.id not in present
            and not only_asks(each.text)
            and misleading.isdisjoint(map(claim_of, memory.episodes.statements([each.id])))
        ]
        heard.recalled = relevant[: memory.settings.recalled]
        using = memory.settings.heuristics
        if "framing" in using or "halo" in using:
            from everlearn.memory.episodes.heuristics import style_instruction

            tone = sum(each.tone or 0 for each in heard.recalled)
            heard.style = style_instruction(cue, tone, "framing" in using)
