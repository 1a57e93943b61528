"""The first decision: which message each record is of, and whether it is a new one."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.logs.messages import severity
from everlearn.logs.messages.catalogue import Catalogue, Nearest, is_free_text
from everlearn.logs.messages.message import Message
from everlearn.logs.messages.severity import PAGE
from everlearn.logs.messages.shapes import Shape
from everlearn.logs.reading.lexicon import WARNING
from everlearn.logs.reading.records import Records
from everlearn.logs.reading.words import FAILURE, GRAVE, LEVEL, REFUSAL
from everlearn.logs.traffic.detectors import TRAIT

_REVIEW_LINES, _LEAST_FREE_TEXT = 20_000, 10
"""A frame for free text is dropped if so many lines have fewer of it, as after a boot."""
_MOST_ACCEPTED = 10_000


class Judged(NamedTuple):
    """What became of a batch of records."""

    numbers: NDArray[np.int64]
    """The message of each."""
    first: dict[int, tuple[int, int]]
    """The records that are the first of a flagged message, with the bytes that are unusual."""


class Judge:
    """Enters every record's message in the catalogue, flagged unless it is vouched for."""

    def __init__(self, stored: list[Any] | None = None) -> None:
        messages, reviewed, accepted, lines, free = stored or ([], 0, [], 0, {})
        self.catalogue = Catalogue(map(Message.restore, messages), int(reviewed))
        self.vouches: Callable[[bytes, bool], bool] | None = None
        """Says whether a line, troubled or not, was learned by an earlier release."""
        self._accepted = dict.fromkeys(map(str, accepted))
        self._lines_since_review = int(lines)
        self._free_text_counts = {str(id): int(count) for id, count in dict(free).items()}
        self._traits, self._described = np.zeros(64, TRAIT), 0

    def stored(self) -> list[Any]:
        """What the constructor takes."""
        messages = [each.stored() for each in self.catalogue.messages]
        rest = list(self._accepted), self._lines_since_review, self._free_text_counts
        return [messages, self.catalogue.reviewed, *rest]

    def take(self, records: Records, trusted: bool, times: NDArray[np.float64]) -> Judged:
        """Judge records in order. If they are `trusted`, their messages become normal."""
        catalogue, start = self.catalogue, 0
        judged = Judged(np.empty(len(records), np.int64), {})
        while start < len(records):
            stop = catalogue.trie.match(records, start, judged.numbers)
            if stop > start:
                for number, count in Counter(judged.numbers[start:stop].tolist()).items():
                    catalogue.messages[number].count += count
            if stop < len(records):
                self._take_unknown(records, stop, trusted, float(times[stop]), judged)
            start = stop + 1
        self._lines_since_review += len(records)
        return judged

    def look(self, records: Records) -> NDArray[np.float64]:
        """The score of each record, which is zero for a normal one. This changes nothing."""
        catalogue, start = self.catalogue, 0
        numbers, scores = np.empty(len(records), np.int64), np.zeros(len(records))
        while start < len(records):
            stop = catalogue.trie.match(records, start, numbers)
            scores[start:stop] = [catalogue.messages[n].score for n in numbers[start:stop].tolist()]
            if stop < len(records):
                shape = Shape.of(records, stop)
                nearest = catalogue.nearest(shape, trusted=False)
                # One line of a known stack trace is known too.
                in_trace = nearest.similar and b"\n" in nearest.similar.example
                if nearest.message is not None:
                    scores[stop] = catalogue.messages[nearest.message].score
                elif shape.codes and not (in_trace and not nearest.unusual):
                    scores[stop] = self._score(records, stop, shape, nearest)
            start = stop + 1
        return scores

    def span(self, records: Records, index: int) -> tuple[int, int]:
        """The bytes of a record from its first unusual word to its last."""
        shape = Shape.of(records, index)
        return _span(records, index, self.catalogue.unusual(shape))

    def is_cut_short(self, records: Records) -> bool:
        """Whether a line, but for a last word that may be cut, is the start of a known message."""
        if len(records) != 1:
            return False
        codes, _, flags, _ = Shape.of(records, 0)
        if records.text.startswith(b"{") and not records.text.rstrip().endswith(b"}"):
            return not records.rows[0]["flags"] & GRAVE
        whole = codes and flags[-1] & (FAILURE | LEVEL)
        return self.catalogue.trie.leads_on(codes if whole else codes[:-1])

    def traits(self) -> NDArray[np.void]:
        """What the detectors need to know of each message."""
        messages = self.catalogue.messages
        if len(messages) > len(self._traits):
            self._traits = np.resize(self._traits, 2 * len(messages))
        for number in range(self._described, len(messages)):
            each = messages[number]
            fails = any(flags & (FAILURE | REFUSAL) for flags in each.shape.flags)
            self._traits[number] = key_of(each), each.troubled, 0 < each.score < PAGE and not fails
        self._described = len(messages)
        return self._traits

    def accept(self, id: str) -> Message | None:
        """Make a message normal and return it, or note its id in case it has been dropped."""
        if (number := self.catalogue.by_id.get(id)) is None:
            self._accepted[id] = None
            if len(self._accepted) > _MOST_ACCEPTED:
                del self._accepted[next(iter(self._accepted))]
            return None
        message = self.catalogue.messages[number]
        message.score = 0.0
        return message

    def tidy(self, max_size: int) -> None:
        """Keep within a size. Messages may get other numbers."""
        catalogue, faded = self.catalogue, []
        if self._lines_since_review >= _REVIEW_LINES:
            frames, before = list(filter(is_free_text, catalogue.messages)), self._free_text_counts
            faded = [
                e for e in frames if e.id in before and e.count < before[e.id] + _LEAST_FREE_TEXT
            ]
            self._free_text_counts = {each.id: each.count for each in frames if each not in faded}
            self._lines_since_review = 0
        if faded or catalogue.size > max_size:
            catalogue.tidy(max_size, faded)
            self._described = 0

    def _take_unknown(
        self, records: Records, index: int, trusted: bool, now: float, judged: Judged
    ) -> None:
        catalogue, shape = self.catalogue, Shape.of(records, index)
        nearest, known = catalogue.nearest(shape, trusted), len(catalogue.messages)
        if (number := nearest.message) is not None:
            catalogue.add_variant(number, shape, nearest.places)
        else:
            score = 0.0 if trusted else self._score(records, index, shape, nearest)
            row, text = records.rows[index], records.text_of(index)
            troubled = (
                row["level"] >= WARNING or row["flags"] & (FAILURE | REFUSAL) or score >= PAGE
            )
            number = catalogue.add(shape.with_wildcards(nearest.places), text, bool(troubled), now)
            message = catalogue.messages[number]
            if number == known and score and message.id not in self._accepted:
                message.score = score
                judged.first[index] = _span(records, index, nearest.unusual)
        catalogue.messages[number].count += 1
        judged.numbers[index] = number
        catalogue.find_free_text(trusted, now)

    def _score(self, records: Records, index: int, shape: Shape, nearest: Nearest) -> float:
        row, text = records.rows[index], records.text_of(index)
        if nearest.places and nearest.similar and _only_names(nearest):
            return 0.0  # Only another name, in a message that is normal.
        if self.vouches and all(
            self.vouches(line, bool(row["flags"] & FAILURE)) for line in text.split(b"\n")
        ):
            return 0.0
        oddness = len(nearest.unusual) / max(len(shape.codes), 1)
        head = text.partition(b"\n")[0] + b"\n" + records.cause_of(index)
        return max(severity.score(row["level"], row["flags"], head, oddness), severity.LEAST)


def _only_names(nearest: Nearest) -> bool:
    """Whether all that is unusual in a record stands where names do."""
    return set(nearest.unusual) <= set(nearest.places)


def key_of(message: Message) -> int:
    """What the detectors know a message by."""
    return int(message.id, 16) << 12 | 0xFFF


def _span(records: Records, index: int, unusual: list[int]) -> tuple[int, int]:
    row, words = records.rows[index], records.words_of(index).tolist()
    start, head = int(row["start"]), len(records.text_of(index).partition(b"\n")[0])
    spans = [
        (words[at][4] - start, words[at][5] - start) for at in unusual if not words[at][2] & LEVEL
    ]
    spans = [span for span in spans if span[1] <= head] or spans[-1:]
    return (min(spans)[0], max(spans)[1]) if spans else (0, head)
