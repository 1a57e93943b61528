"""Episodes in the database."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import orjson
import xxhash
from numpy.typing import NDArray

from everlearn.memory.database import Database
from everlearn.memory.encoder import Vectors
from everlearn.memory.english.cues import points_back, repairs
from everlearn.memory.english.dates import relative_dates
from everlearn.memory.english.words import terms
from everlearn.memory.episodes.terms import holders, stored_terms, tokens
from everlearn.memory.filters import Filter
from everlearn.memory.passages import LONGEST_WHOLE
from everlearn.sdm.cosines import as_int8

CONVERSATION_GAP = 3600.0
"""Turns further apart than this many seconds are in different conversations."""

_COLUMNS = "id, text, time, role, speaker, count, outdated, scope, metadata, parent"
_PLACES = 1 << 32
_APART = 16
"""The gap in places that keeps documents, facts and summaries from being each other's context."""


@dataclass(frozen=True)
class Episode:
    """Something that was said or stored."""

    id: int
    text: str
    time: float
    """When it was last said, in seconds since 1970."""
    role: str
    """One of "user", "assistant", "document", "fact" and "summary"."""
    speaker: str
    count: int
    """How often it was said."""
    outdated: bool
    """Whether a later statement seems to have changed some of it. It is recalled all the same."""
    scope: str | None
    metadata: dict[str, Any]
    document: int | None
    """For a chunk of a long text, the id of the whole."""


@dataclass(frozen=True)
class Entry:
    """An episode to be stored, already checked. Its metadata is JSON, and no time means now."""

    text: str
    scope: str | None = None
    metadata: str = "{}"
    time: float | None = None
    role: str = "user"
    speaker: str = ""


@dataclass(frozen=True)
class Draft:
    """An entry with its chunks and their embeddings, which are made outside any transaction."""

    entry: Entry
    chunks: Sequence[str]
    vectors: Vectors


def code_of(vectors: NDArray[np.floating]) -> NDArray[np.uint8]:
    """The signs of embeddings, packed."""
    return np.packbits(vectors > 0, axis=-1)


def encoded(vector: Vectors) -> tuple[bytes, bytes]:
    """The columns `code` and `vector` for an embedding."""
    return code_of(vector).tobytes(), as_int8(vector).tobytes()


def first_place(user: str, scope: str | None, is_talk: bool = True) -> int:
    """Where the places of one scope's turns begin. Other kinds of episode do not come between."""
    return (xxhash.xxh32_intdigest(orjson.dumps([user, scope, is_talk])) >> 2) * _PLACES


class EpisodeStore:
    """Every method needs a transaction on the user."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def digest(self, user: str, role: str, text: str, speaker: str = "") -> bytes:
        """What recognises the same words from the same mouth."""
        return self._database.digest(user, role, speaker, " ".join(text.split()))

    def find(self, user: str, digest: bytes, scope: str | None) -> int | None:
        """The latest episode of a scope that has this digest."""
        return self._database.value(
            "SELECT max(id) FROM episodes INDEXED BY episodes_by_digest"
            " WHERE user = ? AND digest = ? AND scope IS ? AND parent IS NULL",
            *(user, digest, scope),
        )

    def add(self, user: str, drafts: Iterable[Draft]) -> list[tuple[int, bool]]:
        """Return each one's id, and whether it is new and not a repeat."""
        before, added = self._database.get("last_id"), []
        for draft in drafts:
            entry = draft.entry
            when = time.time() if entry.time is None else entry.time
            if (known := self._repeat(user, entry, when, before)) is not None:
                added.append((known, False))
                continue
            added.append((id := self._database.new_id(), True))
            self._insert(user, id, draft, when)
        self._index_words("id > ?", before)
        return added

    def add_fact(self, user: str, id: int, draft: Draft) -> None:
        """Keep a fact's words under the fact's own id."""
        self._insert(user, id, draft, draft.entry.time or 0)
        self._index_words("id = ? OR parent = ?", id, id)

    def replace(self, user: str, id: int, draft: Draft) -> None:
        """Give an episode other words or other fields. It keeps its place within its scope."""
        database, query = self._database, "SELECT {} FROM episodes WHERE id = ? OR parent = ?"
        place, scope, count, outdated = database.run(
            query.format("min(place), scope, max(count), max(outdated)"), id, id
        ).fetchone()
        sources = self.sources(id)
        database.run("DELETE FROM episodes WHERE id = ?", id)
        stays = scope == draft.entry.scope and len(draft.chunks) == 1
        self._insert(user, id, draft, draft.entry.time or 0, place if stays else None)
        self._index_words("id = ? OR parent = ?", id, id)
        database.run(
            "UPDATE episodes SET count = ?, outdated = ? WHERE id = ?", count, outdated, id
        )
        self.link(id, sources)

    def shorten(self, user: str, episode: Episode, text: str, vector: Vectors) -> None:
        """Keep only some words of a turn or a chunk."""
        self._database.run(
            "UPDATE episodes SET text = ?, digest = ?, terms = ?, code = ?, vector = ?"
            " WHERE id = ?",
            *(text, self.digest(user, episode.role, text, episode.speaker)),
            *(stored_terms(user, text, episode.time), *encoded(vector), episode.id),
        )

    def rejoin(self, user: str, id: int) -> None:
        """Make a long text agree with what is left of its chunks."""
        database = self._database
        text = "".join(
            database.column("SELECT text FROM episodes WHERE parent = ? ORDER BY id", id)
        )
        for whole in self.get(user, [id]):
            digest = self.digest(user, whole.role, text, whole.speaker)
            database.run("UPDATE episodes SET text = ?, digest = ? WHERE id = ?", text, digest, id)
        if not text:
            database.run("DELETE FROM episodes WHERE id = ?", id)

    def link(self, derived: int, sources: Iterable[int]) -> None:
        """Record what a reply or a summary was made from."""
        self._database.run_many(
            "INSERT OR IGNORE INTO sources VALUES (?, ?)", ((derived, each) for each in sources)
        )

    def sources(self, derived: int) -> tuple[int, ...]:
        """What a reply or a summary was made from."""
        return tuple(self._database.column("SELECT item FROM sources WHERE reply = ?", derived))

    def get(self, user: str, ids: Iterable[int]) -> list[Episode]:
        """In the order of `ids`, without those that are not this user's."""
        wanted = list(ids)
        query = f"SELECT {_COLUMNS} FROM episodes WHERE id IN {{ids}} AND +user = ?"
        found = {row[0]: _episode(row) for row in self._database.run(query, wanted, user)}
        return [found[each] for each in wanted if each in found]

    def select(self, user: str, only: Filter, order: str, limit: int | None) -> list[Episode]:
        """Whole texts, and not their chunks."""
        query = f"SELECT {_COLUMNS} FROM episodes WHERE user = ? AND parent IS NULL{only.sql}"
        rows = self._database.run(
            f"{query} ORDER BY {order} LIMIT ?", user, *only.values, limit or -1
        )
        return [_episode(row) for row in rows]

    def ids(self, user: str, only: Filter) -> set[int]:
        """Those of the whole texts that pass a filter."""
        query = f"SELECT id FROM episodes WHERE user = ? AND parent IS NULL{only.sql}"
        return set(self._database.column(query, user, *only.values))

    def holding(self, user: str, text: str, scope: str | None) -> list[Episode]:
        """The turns and chunks that have every word of a text, in one scope or in all."""
        if not (wanted := tokens(user, terms(text))):
            return []
        found = self.get(user, holders(self._database, wanted).tolist())
        return [each for each in found if scope in (None, each.scope)]

    def last_turn(self, user: str, scope: str | None, without: Collection[int]) -> int | None:
        """The id of what the user said last in a scope."""
        return self._database.value(
            "SELECT id FROM episodes WHERE user = ? AND +scope IS ? AND role = 'user' AND"
            " parent IS NULL AND id NOT IN {ids} ORDER BY time DESC, id DESC LIMIT 1",
            *(user, scope, list(without)),
        )

    def count(self, user: str, only: Filter) -> int:
        """How many whole texts pass a filter."""
        query = f"SELECT count(*) FROM episodes WHERE user = ? AND parent IS NULL{only.sql}"
        return self._database.value(query, user, *only.values)

    def _repeat(self, user: str, entry: Entry, when: float, indexed: int) -> int | None:
        """Count the same words again as one episode, unless that loses a date or a context."""
        database = self._database
        row = database.run(
            "SELECT id, time FROM episodes INDEXED BY episodes_by_digest WHERE user = ?"
            " AND digest = ? AND scope IS ? AND metadata = ? AND parent IS NULL"
            " ORDER BY abs(time - ?) LIMIT 1",
            *(user, self.digest(user, entry.role, entry.text, entry.speaker)),
            *(entry.scope, entry.metadata, when),
        ).fetchone()
        if row is None:
            return None
        (id, last), day = row, date.fromtimestamp(when)
        is_turn = entry.role == "user" and len(entry.text) <= LONGEST_WHOLE
        if is_turn and when != last and (repairs(entry.text) or points_back(entry.text)):
            return None  # "Sorry, Friday" may amend another turn this time.
        if date.fromtimestamp(last) != day:
            if (
                entry.time is not None
                or id > indexed
                or (is_turn and relative_dates(entry.text, day))
            ):
                return None
            database.run(  # It is now part of today's conversation.
                "UPDATE episodes SET place = ?, terms = ? WHERE id = ? AND place IS NOT NULL",
                *(self._next_place(user, entry), stored_terms(user, entry.text, when), id),
            )
        database.run(
            "UPDATE episodes SET count = count + 1, outdated = outdated AND time >= ?,"
            " time = max(time, ?) WHERE id = ? OR parent = ?",
            *(when, when, id, id),
        )
        return id

    def _insert(
        self, user: str, id: int, draft: Draft, when: float, place: int | None = None
    ) -> None:
        database, entry = self._database, draft.entry
        is_split = len(draft.chunks) > 1
        # Each is an id, a text, a parent, a place, terms, a code and a vector.
        rows: list[tuple[Any, ...]] = (
            [(id, entry.text, None, None, "", b"", b"")] if is_split else []
        )
        start = self._next_place(user, entry) if place is None else place
        for at, (text, vector) in enumerate(zip(draft.chunks, draft.vectors, strict=True), start):
            own, parent = (database.new_id(), id) if is_split else (id, None)
            rows.append((own, text, parent, at, stored_terms(user, text, when), *encoded(vector)))
        shared = user, when, entry.role, entry.speaker, entry.scope, entry.metadata
        database.run_many(
            "INSERT INTO episodes (id, text, parent, place, terms, code, vector, digest,"
            f" user, time, role, speaker, scope, metadata) VALUES (?{', ?' * 13})",
            ((*row, self.digest(user, entry.role, row[1], entry.speaker), *shared) for row in rows),
        )

    def _next_place(self, user: str, entry: Entry) -> int:
        is_talk = entry.role in ("user", "assistant")
        first = first_place(user, entry.scope, is_talk)
        last = self._database.value(
            "SELECT max(place) FROM episodes WHERE place BETWEEN ? AND ?",
            first,
            first + _PLACES - 1,
        )
        return first if last is None else last + (1 if is_talk else _APART)

    def _index_words(self, test: str, *values: object) -> None:
        self._database.run(
            f"INSERT INTO words (rowid, terms) SELECT id, terms FROM episodes WHERE {test}", *values
        )


def _episode(row: Sequence[Any]) -> Episode:
    id, text, time, role, speaker, count, outdated, scope, metadata, parent = row
    return Episode(
        id, text, time, role, speaker, count, bool(outdated), scope, orjson.loads(metadata), parent
    )
