"""Places in a line, each named by the text beside it, and how much what fills them varies.

Folding goes by a word's looks, and is wrong in two ways. A status code looks like a number, but
takes few values, so a new one is news. A user name looks like a word, but is always new.
"""

import heapq
import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

Key = TypeVar("Key")
Places = list[tuple[bytes, int, int]]
"""The slot, start and stop of each short number in a line."""

WORD_BYTES = rb"A-Za-z0-9\x80-\xff_./+@%-"

_MOST_SLOTS, _MOST_CODES = 10_000, 8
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

    def surprises(self, line: bytes, places: Places) -> list[tuple[bytes, int, int, float]]:
        """The places whose code is new, though their slot seldom has a new one, with their bits."""
        return [
            (slot, start, stop, _CODE_WEIGHT * math.log2(each))
            for slot, start, stop in places
            if 0 < len(seen := self._values.get(slot, ())) <= _MOST_CODES
            and line[start:stop] not in seen
            and (each := self._counts[slot] / len(seen)) >= _LEAST_SIGHTINGS_OF_EACH
        ]

    def learn(self, line: bytes, places: Places) -> None:
        for slot, start, stop in places:
            if (seen := self._values.get(slot)) is None:
                if len(self._counts) >= _MOST_SLOTS:
                    self._counts = stronger_half(self._counts, self._counts.__getitem__)
                    self._values = {slot: self._values[slot] for slot in self._counts}
                self._counts[slot], self._values[slot] = 1, {line[start:stop]}
            elif len(seen) <= _MOST_CODES:
                self._counts[slot] += 1
                seen.add(line[start:stop])


class Wildcards:
    """The slots that keep being filled with words never seen before."""

    def __init__(self, stored: list[Any] | None = None) -> None:
        self._recent = {
            as_stored(slot): {as_stored(word): int(line) for word, line in words}
            for slot, words in stored or []
        }
        self._filled = {slot for slot, words in self._recent.items() if len(words) == _WILD_WORDS}

    def stored(self) -> list[Any]:
        return [
            [to_store(slot), [[to_store(word), line] for word, line in words.items()]]
            for slot, words in self._recent.items()
        ]

    def is_wild(self, slot: bytes, now: int, within: int = _WILD_WITHIN_LINES) -> bool:
        words = self._recent.get(slot, {})
        return len(words) == _WILD_WORDS and now - next(iter(words.values())) < within

    def pattern(self, now: int) -> re.Pattern[bytes] | None:
        """Matches a wild slot and its word, so that most such lines need no scoring.

        A slot leaves the pattern well before it would lapse, so that its words are seen again.
        """
        within = _WILD_WITHIN_LINES // 4
        slots = sorted(slot for slot in self._filled if slot and self.is_wild(slot, now, within))
        either = b"|".join(map(re.escape, slots))
        return re.compile(b"(%b)([%b]+)" % (either, WORD_BYTES)) if slots else None

    def learn(self, slot: bytes, word: bytes, now: int) -> None:
        if len(self._recent) >= _MOST_SLOTS:
            self._recent = stronger_half(self._recent, lambda slot: len(self._recent[slot]))
            self._filled &= self._recent.keys()
        words = self._recent.setdefault(slot, {})
        words.setdefault(word, now)
        if len(words) == _WILD_WORDS:
            self._filled.add(slot)
        elif len(words) > _WILD_WORDS:
            del words[next(iter(words))]


def stronger_half(table: dict[Key, Any], strength: Callable[[Key], float]) -> dict[Key, Any]:
    """The half of a table that is worth keeping. Of equals, the later entries stay."""
    kept = set(heapq.nlargest(len(table) // 2, reversed(table), strength))
    return {key: value for key, value in table.items() if key in kept}


def to_store(text: bytes) -> str:
    return text.decode("latin-1")


def as_stored(text: str) -> bytes:
    return str.encode(text, "latin-1")
