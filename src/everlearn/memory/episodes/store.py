"""Episodes in the database, kept in step with each user's index."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import ModelFileError
from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.words import terms
from everlearn.memory.episodes.index import EpisodeIndex, Stored
from everlearn.sdm.encoders import Encoder

LONGEST_EPISODE = 20_000
WIDTH = 384

_COLUMNS = "id, text, time, role, speaker, count, outdated"
_ROWS_AT_ONCE = 10_000
_DAYS_FOR_A_REPEAT = 30
_MOST_REMOVED = 0.1
"""Past this share of an index, it is built anew."""


@dataclass(frozen=True)
class Episode:
    id: int
    text: str
    time: float
    """When it was last said, in seconds since 1970."""
    role: str
    speaker: str
    count: int
    """How often it was said."""
    outdated: bool
    """Whether a later statement has overridden it. Recall then skips it."""


@functools.cache
def _encoder() -> Encoder:
    return Encoder(WIDTH, method="threshold")


def code_of(vectors: NDArray[np.floating]) -> NDArray[np.uint8]:
    return _encoder().encode(vectors)


class EpisodeStore:
    """Every method needs a transaction on the user."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def digest(self, user: str, role: str, text: str, speaker: str = "") -> bytes:
        return self._database.digest(user, role, speaker, " ".join(text.split()))

    def find(self, user: str, digest: bytes) -> int | None:
        return self._database.value(
            "SELECT id FROM episodes WHERE user = ? AND digest = ?", user, digest
        )

    def add(
        self,
        user: str,
        text: str,
        time: float,
        role: str,
        speaker: str,
        vector: NDArray[np.float32],
    ) -> tuple[int, bool]:
        """Return the episode's id, and whether it is new. The same words again are a repeat."""
        database, digest = self._database, self.digest(user, role, text, speaker)
        index: EpisodeIndex | None = database.loaded(user, EpisodeIndex)
        if (known := self.find(user, digest)) is not None:
            repeat = "SET count = count + 1, time = max(time, ?), outdated = 0 WHERE id = ?"
            query = f"UPDATE episodes {repeat} RETURNING count, time, outdated"
            (values,) = database.run(query, time, known).fetchall()
            if index:
                index.rows[["count", "time", "outdated"]][index.position(known)] = values
            return known, False
        small = np.round(vector / abs(vector).max() * 127).astype(np.int8).tobytes()
        text, code = text[:LONGEST_EPISODE], code_of(vector).tobytes()
        row = Stored(database.new_id(), text, time, role, speaker, 1, False, code, small)
        database.run(
            f"INSERT INTO episodes ({_COLUMNS}, code, vector, user, digest) VALUES (?{', ?' * 10})",
            *(*row, user, digest),
        )
        if index:
            index.add([row])
        return row.id, True

    def note(self, user: str, episode: int, said: Statement, claim: Claim) -> None:
        self._database.run(
            "INSERT INTO statements VALUES (?, ?, ?, ?, ?, ?)",
            *(episode, user, claim.key, said.subject, said.prompt, said.answer),
        )

    def get(self, user: str, ids: Iterable[int]) -> list[Episode]:
        """In the order of `ids`, without those that are not this user's."""
        wanted = list(ids)
        query = f"SELECT {_COLUMNS} FROM episodes WHERE id IN {{ids}} AND +user = ?"
        found = {row[0]: _episode(row) for row in self._database.run(query, wanted, user)}
        return [found[each] for each in wanted if each in found]

    def latest(self, user: str, count: int | None) -> list[Episode]:
        query = f"SELECT {_COLUMNS} FROM episodes WHERE user = ? ORDER BY id DESC LIMIT ?"
        return [_episode(row) for row in self._database.run(query, user, count or -1)]

    def statements(self, episodes: Sequence[int]) -> list[Statement]:
        query = "SELECT subject, prompt, answer FROM statements WHERE episode IN {ids}"
        return [Statement(*row) for row in self._database.run(query, list(episodes))]

    def on_topic(
        self, user: str, claim: Claim, speaker: str | None = None
    ) -> list[tuple[int, Claim]]:
        """The claims of current episodes that this one could repeat or override."""
        low, high = (
            (claim.about + "|", claim.about + "}")
            if claim.exclusive and claim.definite
            else (claim.key, claim.key)
        )
        rows = self._database.run(
            "SELECT episode, speaker, subject, prompt, answer FROM statements CROSS JOIN episodes"
            " ON id = episode WHERE statements.user = ? AND claim BETWEEN ? AND ? AND NOT outdated",
            *(user, low, high),
        )
        claims = (
            (id, claim_of(Statement(*said))) for id, by, *said in rows if speaker in (None, by)
        )
        return [(id, claim) for id, claim in claims if claim]

    def holding(self, user: str, text: str) -> list[Episode]:
        """The episodes that may have every word of a text."""
        return self.get(user, self.index(user).holding_all(terms(text)))

    def quoting(self, user: str, claim: Claim) -> list[Episode]:
        """The episodes that quote a claim's answer."""
        candidates = self.holding(user, " ".join(claim.answer))
        return [each for each in candidates if claim.is_quoted_in(each.text, each.role == "user")]

    def outdate(self, user: str, ids: list[int]) -> None:
        self._database.run("UPDATE episodes SET outdated = 1 WHERE id IN {ids}", ids)
        if index := self._database.loaded(user, EpisodeIndex):
            index.rows["outdated"][list(map(index.position, ids))] = True

    def remove(self, user: str, ids: Iterable[int]) -> None:
        gone = self._database.column(
            "DELETE FROM episodes WHERE id IN {ids} RETURNING id", list(ids)
        )
        if index := self._database.loaded(user, EpisodeIndex):
            index.remove(gone)
            if index.removed > len(index.codes) * _MOST_REMOVED:
                self._database.drop(user, EpisodeIndex)

    def surplus(self, user: str, most: int) -> list[int]:
        """What to remove if there are more than `most`: the oldest that no adapter has learned."""
        held = len(self.index(user).codes) - self.index(user).removed
        age = f"time + (count - 1) * {_DAYS_FOR_A_REPEAT * 86400}, id"
        order = f"id IN (SELECT item FROM learned), {age}"
        query = f"SELECT id FROM episodes WHERE user = ? ORDER BY {order} LIMIT ?"
        return self._database.column(query, user, held - most + most // 20) if held > most else []

    def index(self, user: str) -> EpisodeIndex:
        def load() -> EpisodeIndex:
            index = EpisodeIndex(WIDTH)
            query = f"SELECT {_COLUMNS}, code, vector FROM episodes WHERE user = ? ORDER BY id"
            cursor = self._database.run(query, user)
            while rows := [Stored(*row) for row in cursor.fetchmany(_ROWS_AT_ONCE)]:
                if any((len(row.code), len(row.vector)) != (WIDTH // 8, WIDTH) for row in rows):
                    raise ModelFileError(f"{self._database.path} has a damaged episode")
                index.add(rows)
            return index

        return self._database.cached(user, EpisodeIndex, load)


def _episode(row: Sequence[Any]) -> Episode:
    id, text, time, role, speaker, count, outdated = row
    return Episode(id, text, time, role, speaker, count, bool(outdated))
