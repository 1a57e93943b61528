"""One user's episodes in memory, in the order said: their codes, their words and their times."""

import time
from array import array
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.arrays import with_rows
from everlearn.memory.english.turns import only_asks
from everlearn.memory.english.words import terms
from everlearn.sdm import HammingIndex

_MONTHS = (
    "january february march april may june july august september october november december".split()
)
_ROW = np.dtype(
    [
        ("id", np.int64),
        ("time", np.float64),
        ("count", np.int32),
        ("speaker", np.int32),
        ("by_user", np.bool_),
        ("outdated", np.bool_),
        ("only_asks", np.bool_),
        ("removed", np.bool_),
    ]
)


class Stored(NamedTuple):
    id: int
    text: str
    time: float
    role: str
    speaker: str
    repeats: int
    outdated: bool
    code: bytes
    vector: bytes


class EpisodeIndex:
    def __init__(self, width: int) -> None:
        self.codes = HammingIndex(width, threads=1)
        self.removed = 0
        self.speakers: dict[str, int] = {"": 0}
        self._rows, self._vectors = np.zeros(1, _ROW), np.zeros((1, width), np.int8)
        self._postings: dict[str, array[int]] = {}

    @property
    def rows(self) -> NDArray[Any]:
        return self._rows[: len(self.codes)]

    def remove(self, ids: Iterable[int]) -> None:
        """They keep their positions, and count for nothing."""
        positions = list(map(self.position, ids))
        self.rows["removed"][positions] = True
        self.removed += len(positions)

    def add(self, episodes: Sequence[Stored]) -> None:
        start, stop = len(self.codes), len(self.codes) + len(episodes)
        self._rows, self._vectors = with_rows(self._rows, stop), with_rows(self._vectors, stop)
        rows = []
        for at, each in enumerate(episodes, start):
            date = time.localtime(each.time)
            for term in terms(f"{each.text} {_MONTHS[date.tm_mon - 1]} {date.tm_year}"):
                if term not in self._postings:
                    self._postings[term] = array("i")
                self._postings[term].append(at)
            speaker = self.speakers.setdefault(each.speaker, len(self.speakers))
            by_user = each.role == "user"
            rows.append(
                (
                    each.id,
                    each.time,
                    each.repeats,
                    speaker,
                    by_user,
                    each.outdated,
                    only_asks(each.text),
                    False,
                )
            )
        self._rows[start:stop] = rows
        self._vectors[start:stop] = _table(
            (each.vector for each in episodes), np.int8, len(episodes)
        )
        self.codes.add(_table((each.code for each in episodes), np.uint8, len(episodes)))

    def position(self, wanted: int) -> int:
        return int(np.searchsorted(self.rows["id"], wanted))

    def holding(self, term: str) -> NDArray[np.int32]:
        """The positions of the episodes that have a term, or were said in that month or year."""
        return np.array(self._postings.get(term, ()), np.int32)

    def holding_all(self, wanted: Iterable[str]) -> list[int]:
        """The ids of the episodes that may have every term."""
        found = np.arange(len(self.codes), dtype=np.int32)
        for term in wanted:
            found = np.intersect1d(found, self.holding(term), assume_unique=True)
        return self.rows["id"][found].tolist()

    def directions(self, positions: NDArray[np.integer]) -> NDArray[np.float32]:
        vectors = self._vectors[positions].astype(np.float32)
        return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def _table(rows: Iterable[bytes], dtype: type, count: int) -> NDArray[Any]:
    return np.frombuffer(b"".join(rows), dtype).reshape(count, -1)
