"""Taking in a request: what in it is new, what it may ask to erase, and what it calls to mind."""

import time
from dataclasses import dataclass, field

from everlearn.memory.briefing import briefing, for_prompt
from everlearn.memory.checks import as_text
from everlearn.memory.encoder import Vectors
from everlearn.memory.english.cues import says_yes
from everlearn.memory.english.turns import read_turn
from everlearn.memory.episodes.recall import Recalled
from everlearn.memory.episodes.store import Draft, Entry
from everlearn.memory.erasing import Eraser, Forgotten
from everlearn.memory.filters import as_filter
from everlearn.memory.keeper import Keeper
from everlearn.memory.marks import FORGOTTEN, OUTDATED
from everlearn.memory.messages import Message, text_of, without_thinking
from everlearn.memory.offers import NOTICE, Offers, offer_notice

REMOVED = "[forgotten]"

_RETRY_MEMORY = 3600.0


@dataclass
class Heard:
    """A request, once its memories are safely stored."""

    user: str
    messages: list[Message]
    """As sent, but with forgotten turns blanked and the memory's own notices taken out."""
    scope: str | None = None
    metadata: str = "{}"
    episode: int | None = None
    """That of the user's last turn."""
    era: int | None = None
    recalled: list[Recalled] = field(default_factory=list)
    offer: Forgotten | None = None
    """What a yes in the next turn would erase."""
    forgotten: Forgotten | None = None
    """What went, because this turn was that yes."""
    news: list[str] = field(default_factory=list)
    """The user's turns that this request stored."""
    is_retry: bool = False
    is_full: bool = False
    """Whether `max_episodes` kept the request from being stored."""
    style: str = ""

    @property
    def notice(self) -> str:
        """What to put after the model's reply. Usually nothing."""
        if self.offer:
            return offer_notice(self.offer, self.episode)
        if self.forgotten is not None:
            return f"{NOTICE}That has been erased."
        return f"{NOTICE}The memory is full, so this was not kept." if self.is_full else ""

    @property
    def sources(self) -> list[int]:
        """The ids of all that the reply can draw on. It is erased with any of them."""
        return [*filter(None, [self.episode]), *(each.id for each in self.recalled)]

    def briefing(self, limit: int | None = None) -> str:
        """The first `limit` memories, for a system message."""
        return "\n".join(filter(None, (briefing(self.recalled[:limit]), self.style)))


@dataclass
class _History:
    present: list[int] = field(default_factory=list)
    unseen: list[Entry] = field(default_factory=list)
    outdated: set[Entry] = field(default_factory=set)
    blanked: list[int] = field(default_factory=list)


@dataclass
class Listener:
    """Stores the turns of conversations that a model answers."""

    keeper: Keeper

    def hear(self, heard: Heard, retry: bool, retry_seconds: float) -> None:
        """Fill in `heard`. A retry, or a repeat within `retry_seconds`, counts no more."""
        keeper, user = self.keeper, heard.user
        heard.messages = list(map(_without_notice, heard.messages))
        turns = [
            Entry(_said(each), heard.scope, heard.metadata, role=each["role"])
            for each in heard.messages
        ]
        asking = [at for at, turn in enumerate(turns) if turn.role == "user"]
        has_cue = bool(asking and turns[asking[-1]].text.strip())
        last = asking[-1] if has_cue else len(turns)
        with keeper.database.transaction(user):
            wanted = [*self._sort(user, turns[:last]).unseen, *turns[last : last + 1]]
        drafts = dict(zip(wanted, keeper.draft(wanted), strict=True))
        with keeper.changing(user):
            if has_cue:
                # With a tool's result after it or turns before it, the same request was resent.
                resent = retry or last < len(turns) - 1 or len(asking) > 1
                seconds = _RETRY_MEMORY if resent else retry_seconds
                heard.is_retry = self._was_seen(heard, turns[: last + 1], seconds)
                self._settle_offer(heard, turns[last], turns[asking[-2]] if asking[1:] else None)
            history = self._sort(user, turns[:last])
            heard.is_full = not keeper.has_room(user, len(history.unseen) + 1)
            self._take_history(heard, history, drafts)
            if has_cue and heard.forgotten is None:
                self._take_turn(heard, last, drafts[turns[last]])
            heard.era = keeper.database.era(user)
        if has_cue and heard.forgotten is None:
            self._call_to_mind(heard, turns[last].text, drafts[turns[last]].vectors[0], history)

    def keep_reply(self, heard: Heard, text: str) -> None:
        """Store what the model said, unless something that it may quote was erased meanwhile."""
        keeper, user = self.keeper, heard.user
        text = without_thinking(as_text("the reply", text, empty=True))
        text = text.partition(NOTICE.lstrip())[0].rstrip()
        if not text or heard.episode is None:
            return
        (draft,) = keeper.draft([Entry(text, heard.scope, heard.metadata, role="assistant")])
        with keeper.database.transaction(user):
            if keeper.database.era(user) is None:
                return
        with keeper.changing(user):
            digest = self._digest(user, draft.entry)
            if keeper.database.era(user) != heard.era:
                keeper.marks.add([digest], FORGOTTEN)
            elif keeper.has_room(user, 1) and not (
                heard.is_retry and keeper.episodes.find(user, digest, heard.scope)
            ):
                keeper.episodes.link(keeper.store(user, [draft])[0], heard.sources)

    def _digest(self, user: str, turn: Entry) -> bytes:
        return self.keeper.episodes.digest(user, turn.role, turn.text)

    def _was_seen(self, heard: Heard, turns: list[Entry], seconds: float) -> bool:
        database, now = self.keeper.database, time.time()
        parts = [part for turn in turns for part in (turn.role, turn.text)]
        digest = database.digest(heard.user, *filter(None, [heard.scope]), *parts)
        database.run("DELETE FROM requests WHERE time < ?", now - _RETRY_MEMORY)
        earlier = database.value("SELECT time FROM requests WHERE digest = ?", digest)
        database.run("INSERT OR REPLACE INTO requests VALUES (?, ?)", digest, now)
        return earlier is not None and now - earlier < seconds

    def _settle_offer(self, heard: Heard, turn: Entry, before: Entry | None) -> None:
        """A yes that follows another turn in its own conversation is a yes to something else."""
        eraser = Eraser(self.keeper)
        after = None if before is None else self._digest(heard.user, before)
        plan = Offers(eraser, heard.user, heard.scope).take(after)
        if plan is not None and says_yes(turn.text):
            heard.forgotten = eraser.erase(heard.user, plan)

    def _sort(self, user: str, turns: list[Entry]) -> _History:
        """Sort earlier turns into those that are stored, new to us, and forgotten."""
        keeper, history, after_blank = self.keeper, _History(), False
        for at, turn in enumerate(turns):
            if turn.role not in ("user", "assistant") or turn.text.strip() in ("", REMOVED):
                continue
            digest = self._digest(user, turn)
            if (known := keeper.episodes.find(user, digest, turn.scope)) is not None:
                history.present.append(known)
                after_blank = False
                continue
            is_reply = turn.role == "assistant"
            marks = keeper.marks.of(user, digest, () if is_reply else read_turn(turn.text).asserted)
            echoes = is_reply and (after_blank or keeper.marks.gives_away(user, turn.text))
            after_blank = FORGOTTEN in marks or echoes
            if after_blank:
                history.blanked.append(at)
            elif turn not in history.unseen:
                history.unseen.append(turn)
                if OUTDATED in marks:
                    history.outdated.add(turn)
        return history

    def _take_history(self, heard: Heard, history: _History, drafts: dict[Entry, Draft]) -> None:
        keeper, user = self.keeper, heard.user
        for at in history.blanked:
            heard.messages[at] = {**heard.messages[at], "content": REMOVED}
        if heard.is_full or heard.forgotten is not None:
            return
        for turn in history.unseen:
            is_news = turn not in history.outdated
            (id,) = keeper.store(
                user, [drafts.get(turn) or keeper.draft([turn])[0]], is_news=is_news
            )
            if turn.role == "assistant":
                keeper.episodes.link(id, history.present[-1:])
            elif is_news:
                heard.news.append(turn.text)
            else:
                keeper.outdate(user, [id])
            history.present.append(id)

    def _take_turn(self, heard: Heard, at: int, draft: Draft) -> None:
        keeper, user, turn = self.keeper, heard.user, draft.entry
        digest = self._digest(user, turn)
        if heard.is_retry:
            heard.episode = keeper.episodes.find(user, digest, heard.scope)
            if FORGOTTEN in keeper.marks.of(user, digest, read_turn(turn.text).asserted):
                heard.messages[at] = {**heard.messages[at], "content": REMOVED}
                return
        if heard.episode is None and not heard.is_full:
            (heard.episode,) = keeper.store(user, [draft])
            heard.news.append(turn.text)
        heard.offer = Offers(Eraser(keeper), user, heard.scope).make(
            turn.text, digest, heard.episode
        )

    def _call_to_mind(self, heard: Heard, cue: str, vector: Vectors, history: _History) -> None:
        heard.recalled = for_prompt(
            *(self.keeper, heard.user, cue, as_filter(heard.scope)),
            vector=vector,
            without=[heard.episode or 0],
            present=set(history.present),
        )
        using = self.keeper.options.heuristics
        if "framing" in using or "halo" in using:
            from everlearn.memory.episodes.heuristics import style_instruction

            tone = sum(each.tone or 0 for each in heard.recalled)
            heard.style = style_instruction(cue, tone, "framing" in using)


def _said(message: Message) -> str:
    """A reply as `keep_reply` stores it, so that it is known again when a client resends it."""
    text = text_of(message)
    return without_thinking(text).rstrip() if message["role"] == "assistant" else text


def _without_notice(message: Message) -> Message:
    """A notice quotes what may since have been erased, and a model would imitate it."""
    if message["role"] != "assistant" or NOTICE.lstrip() not in (text := text_of(message)):
        return message
    return {**message, "content": text.partition(NOTICE.lstrip())[0].rstrip()}
