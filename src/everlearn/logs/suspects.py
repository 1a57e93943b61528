"""Kinds of line that were flagged. They stay unlearned, and so go on alarming."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any

import xxhash

from everlearn.logs.slots import as_stored, stronger_half, to_store

_MOST_SUSPECTS, _MOST_EXAMPLES, _MOST_MARKS = 2000, 8, 64
_MOST_SHARING_A_MARK = 16
_RECURRENCES = 7


@dataclass
class Suspect:
    id: str
    score: float
    marks: list[bytes]
    examples: dict[int, bytes]
    """The first few unlike lines, by the key of their shape and new codes."""
    count: int = 0
    recurrences: int = 0
    last_recurrence: float = 0.0

    @property
    def example(self) -> bytes:
        return next(iter(self.examples.values()), b"")

    def recur(self, now: float, patience: float) -> bool:
        """Count a sighting. Return whether it has come back often enough, for long enough."""
        self.count += 1
        if not self.recurrences or now - self.last_recurrence >= patience / _RECURRENCES:
            self.recurrences, self.last_recurrence = self.recurrences + 1, now
        return self.recurrences > _RECURRENCES


class Suspects:
    def __init__(self, stored: list[Any] | None = None) -> None:
        self.by_id = {
            str(id): Suspect(
                str(id),
                float(score),
                list(map(as_stored, marks)),
                {int(key): as_stored(line) for key, line in examples},
                int(count),
                int(recurrences),
                float(last),
            )
            for id, score, marks, examples, count, recurrences, last in stored or []
        }
        self._index()

    def stored(self) -> list[Any]:
        return [
            [
                *(each.id, each.score, list(map(to_store, each.marks))),
                [[key, to_store(line)] for key, line in each.examples.items()],
                *(each.count, each.recurrences, each.last_recurrence),
            ]
            for each in self.by_id.values()
        ]

    def resembling(self, marks: set[bytes]) -> Suspect | None:
        """The suspect that has most of these marks, if they are most of its own too."""
        sharing = Counter(chain.from_iterable(self._by_mark.get(mark, ()) for mark in marks))
        for id in sorted(sharing, key=lambda id: (-sharing[id], id))[:1]:
            if 2 * sharing[id] > max(min(len(marks), _MOST_MARKS), len(self.by_id[id].marks)):
                return self.by_id[id]
        return None

    def add(self, key: int, score: float, marks: set[bytes]) -> Suspect:
        if len(self.by_id) >= _MOST_SUSPECTS:
            self.by_id = stronger_half(self.by_id, lambda id: self.by_id[id].count)
            self._index()
        id = xxhash.xxh3_64_hexdigest(str(key).encode())[:10]
        self.by_id[id] = suspect = Suspect(id, score, sorted(marks)[:_MOST_MARKS], {})
        self._enter(suspect)
        return suspect

    def add_example(self, suspect: Suspect, key: int, line: bytes) -> None:
        if len(suspect.examples) < _MOST_EXAMPLES and key not in self.by_key:
            suspect.examples[key], self.by_key[key] = line, suspect

    def remove(self, id: str) -> Suspect:
        suspect = self.by_id.pop(id)
        self._index()
        return suspect

    def _index(self) -> None:
        self.by_key: dict[int, Suspect] = {}
        self._by_mark: dict[bytes, list[str]] = defaultdict(list)
        for suspect in self.by_id.values():
            self._enter(suspect)

    def _enter(self, suspect: Suspect) -> None:
        self.by_key |= dict.fromkeys(suspect.examples, suspect)
        for mark in suspect.marks:
            self._by_mark[mark].append(suspect.id)
            del self._by_mark[mark][:-_MOST_SHARING_A_MARK]
