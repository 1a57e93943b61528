"""One search's view of a user's episodes: their rows, and who holds which word."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import ModelFileError
from everlearn.memory.database import Database
from everlearn.memory.encoder import Vectors
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.turns import read_turn
from everlearn.memory.episodes.index import UserIndex
from everlearn.memory.episodes.store import CONVERSATION_GAP, code_of
from everlearn.memory.episodes.terms import Ids, as_ids, holders
from everlearn.memory.filters import Filter
from everlearn.sdm.cosines import cosines, directions

_MOST_HOLDERS = 1_500
"""A word that more episodes hold says little, so only its latest are read."""
_NAMED = re.compile(r"(?:\[[^\]]{1,40}\] )?([A-Z]\w{1,20}(?: [A-Z]\w{1,20})?): ")


@dataclass(slots=True, eq=False)
class Row:
    """What ranking needs of an episode."""

    id: int
    place: int
    time: float
    role: str
    speaker: str
    """Its speaker, or the name before the colon in a line of a transcript."""
    count: int
    text: str
    terms: str
    direction: Vectors

    @property
    def voice(self) -> tuple[str, bool]:
        """Equal for the turns of one person, and the facts that they taught."""
        return self.speaker, self.role == "assistant"

    @property
    def order(self) -> tuple[float, int]:
        """Greater for what was said later."""
        return self.time, self.id


class Search:
    """Lives within one transaction. It sees only what passes its filter and is not left out."""

    def __init__(
        self,
        database: Database,
        user: str,
        index: UserIndex,
        only: Filter,
        without: Collection[int],
    ) -> None:
        self.user, self.size = user, index.size
        self._database, self._index, self._only, self._without = database, index, only, without
        self._allowed: Ids | None = None
        if only.sql:
            query = f"SELECT group_concat(id) FROM episodes WHERE user = ?{only.sql}"
            self._allowed = as_ids(database.value(query, user, *only.values))
        self._by_place: dict[int, Row | None] = {}
        self._statements: dict[int, dict[str, list[Statement]]] = {}
        self._holders: dict[str, tuple[Ids, float]] = {}

    def near(self, vector: Vectors, count: int) -> Ids:
        """Candidates by meaning."""
        return self._index.codes.search(code_of(vector), count, self._allowed)

    def holders(self, token: str) -> tuple[Ids, float]:
        """The episodes that have a token, and its rarity as BM25 reckons it."""
        if token not in self._holders:
            index, ids = self._index, holders(self._database, [token], _MOST_HOLDERS)
            count = float(len(ids))
            if count == _MOST_HOLDERS:  # The rest are taken to be as dense as those read.
                count *= (index.last_id - index.first_id + 1) / (index.last_id - ids[-1] + 1)
            rarity = np.log1p((max(self.size - count, 0) + 0.5) / (count + 0.5))
            if self._allowed is not None:
                ids = ids[np.isin(ids, self._allowed)]
            self._holders[token] = ids, float(rarity)
        return self._holders[token]

    def few_holders(self, token: str, most: int) -> list[int]:
        """The episodes that have a token, or none if more than `most` do."""
        if (token, most) not in self._index.common:
            if len(ids := holders(self._database, [token], most + 1)) <= most:
                return ids.tolist()
            self._index.common.add((token, most))
        return []

    def statements(self, rows: list[Row]) -> list[dict[str, list[Statement]]]:
        """What each row states, by `Claim.about`. A user's turns were parsed when stored."""
        unread = {row.id: row for row in rows if row.id not in self._statements}
        for id, row in unread.items():
            found = self._statements.setdefault(id, {})
            for each in read_turn(row.text).asserted if row.role != "user" else ():
                if claim := claim_of(each):
                    found.setdefault(claim.about, []).append(each)
        query = (
            "SELECT id, claim, subject, prompt, answer FROM episodes"
            " CROSS JOIN statements ON episode = coalesce(parent, id) WHERE id IN {ids}"
        )
        for id, key, *said in self._database.run(query, list(unread)) if unread else ():
            self._statements[id].setdefault(key.rpartition("|")[0], []).append(Statement(*said))
        return [self._statements[row.id] for row in rows]

    def cosines(self, ids: Ids, vector: Vectors) -> tuple[list[tuple[int, int, str]], Vectors]:
        """The id, place and role of each that is seen, and its cosine with a vector."""
        rows = self._select("id, place, role, vector", "id", ids.tolist())
        return [row[:3] for row in rows], cosines(self._vectors(rows, len(vector)), vector)

    def with_ids(self, ids: Iterable[int], width: int) -> list[Row]:
        """The rows with these ids."""
        if not (wanted := list(ids)):
            return []
        return self.at([row[1] for row in self._select("id, place", "id", wanted)], width)

    def at(self, places: Iterable[int], width: int) -> list[Row]:
        """The rows at these places, which are read once."""
        wanted = list(dict.fromkeys(places))
        if unread := [place for place in wanted if place not in self._by_place]:
            columns = "id, place, time, role, speaker, count, text, terms, vector"
            rows = self._select(columns, "place", unread)
            self._by_place |= dict.fromkeys(unread)
            for row, direction in zip(rows, directions(self._vectors(rows, width)), strict=True):
                id, place, time, role, speaker, count, text, terms, _ = row
                speaker = speaker or (named[1] if (named := _NAMED.match(text)) else "")
                self._by_place[place] = Row(
                    id, place, time, role, speaker, count, text, terms, direction
                )
        return [found for place in wanted if (found := self._by_place[place])]

    def beside(self, row: Row, offset: int) -> Row | None:
        """The turn so many places on, if it has been read and is in the same conversation."""
        other = self._by_place.get(row.place + offset)
        return other if other and abs(other.time - row.time) < CONVERSATION_GAP else None

    def _select(self, columns: str, key: str, wanted: list[int]) -> list[tuple]:  # type: ignore[type-arg]
        # CROSS JOIN makes SQLite look each one up, where it might scan the filter's index.
        rows = self._database.run(
            f"SELECT {columns} FROM (SELECT value AS wanted FROM json_each(?)) CROSS JOIN episodes"
            f" ON {key} = wanted WHERE +user = ? AND +place IS NOT NULL{self._only.sql}",
            *(wanted, self.user, *self._only.values),
        )
        return [row for row in rows if row[0] not in self._without]

    def _vectors(self, rows: list[tuple], width: int) -> NDArray[np.int8]:  # type: ignore[type-arg]
        joined = b"".join(row[-1] for row in rows)
        if len(joined) != width * len(rows):
            raise ModelFileError(
                f"{self._database.path} has a damaged episode; re-encode the folder"
            )
        return np.frombuffer(joined, np.int8).reshape(-1, width)
