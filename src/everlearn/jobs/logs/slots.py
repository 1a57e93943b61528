"""Places in a line, each named by the text beside it, and how much what fills them varies.

Folding goes by a word's looks, and is wrong in two ways. A status code looks like a number, but
takes few values, so a new one is news. A user name looks like a word, but is always new.
"""

import heapq
import math
from collections.abc import Callable
from typing import Any, TypeVar

Key = TypeVar("Key")
Code = tuple[bytes, bytes, int]
"""A slot, the short number in it, and which of the line's pieces that is."""

_MOST_SLOTS = 10_000
_LONGEST_CODE, _MOST_CODES = 3, 8
_LEAST_SIGHTINGS_OF_EACH = 50
_CODE_WEIGHT = 6
"""A new code is one rare event, and must weigh as much as the several bytes of a new word."""
_WILD_WORDS, _WILD_WITHIN_LINES = 4, 20_000


class Codes:
    """The values of short numbers, in the slots where there are only a few."""

    def __init__(self, stored: list[Any] | None = None) -> None:
        self._counts = {as_stored(slot): int(count) for slot, count, _ in stored or []}
        self._values = {
            as_stored(slot): set(map(as_stored, seen)) for slot, _, seen in stored or []
        }

    def stored(self) -> list[Any]:
        return [
            [to_store(slot), count, sorted(map(to_store, self._values[slot]))]
            for slot, count in self._counts.items()
        ]

    @staticmethod
    def find(pieces: list[bytes]) -> list[Code]:
        return [
            (pieces[at - 1][-8:] + pieces[at + 1][:1], pieces[at], at)
            for at in range(1, len(pieces), 2)
            if len(pieces[at]) <= _LONGEST_CODE and pieces[at].isdigit()
        ]

    def surprises(self, codes: list[Code]) -> list[tuple[Code, float]]:
        """The codes that are new in a slot which seldom has a new one, each with its bits."""
        return [
            (code, _CODE_WEIGHT * math.log2(each))
            for code in codes
            if (seen := self._values.get(code[0]))
            and code[1] not in seen
            and len(seen) <= _MOST_CODES
            and (each := self._counts[code[0]] / len(seen)) >= _LEAST_SIGHTINGS_OF_EACH
        ]

    def learn(self, codes: list[Code]) -> None:
        for slot, value, _ in codes:
            if (seen := self._values.get(slot)) is None:
                if len(self._counts) >= _MOST_SLOTS:
                    self._counts = stronger_half(self._counts, self._counts.__getitem__)
                    self._values = {slot: self._values[slot] for slot in self._counts}
                self._counts[slot], self._values[slot] = 1, {value}
            elif len(seen) <= _MOST_CODES:
                self._counts[slot] += 1
                seen.add(value)


class Wildcards:
    """The slots that keep being filled with words never seen before."""

    def __init__(self, stored: list[Any] | None = None) -> None:
        self._recent = {
            as_stored(slot): {as_stored(word): int(line) for word, line in words}
            for slot, words in stored or []
        }

    def stored(self) -> list[Any]:
        return [
            [to_store(slot), [[to_store(word), line] for word, line in words.items()]]
            for slot, words in self._recent.items()
        ]

    def is_wild(self, slot: bytes, now: int) -> bool:
        words = self._recent.get(slot, {})
        return len(words) == _WILD_WORDS and now - next(iter(words.values())) < _WILD_WITHIN_LINES

    def learn(self, slot: bytes, word: bytes, now: int) -> None:
        if len(self._recent) >= _MOST_SLOTS:
            self._recent = stronger_half(self._recent, lambda slot: len(self._recent[slot]))
        words = self._recent.setdefault(slot, {})
        words.setdefault(word, now)
        if len(words) > _WILD_WORDS:
            del words[next(iter(words))]


def stronger_half(table: dict[Key, Any], strength: Callable[[Key], float]) -> dict[Key, Any]:
    """The half of a table that is worth keeping. Of equals, the later entries stay."""
    kept = set(heapq.nlargest(len(table) // 2, reversed(table), strength))
    return {key: value for key, value in table.items() if key in kept}


def to_store(text: bytes) -> str:
    return text.decode("latin-1")


def as_stored(text: str) -> bytes:
    return str.encode(text, "latin-1")
