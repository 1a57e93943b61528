"""One kind of record, and what is kept of it."""

from dataclasses import dataclass, field, fields
from typing import Any

from everlearn.logs.messages.severity import PAGE
from everlearn.logs.messages.shapes import Shape
from everlearn.logs.reading.trie import Path

DAY = 24 * 3600.0
LONGEST_EXAMPLE = 400

_RECURRENCES = 7
_DAYS_OF_A_NOTICE = 3


@dataclass(slots=True, eq=False)
class Message:
    """Records that differ only in their numbers, ids and names."""

    id: str
    shape: Shape
    outline: int
    """A hash of its words that do not look like names."""
    example: bytes
    """The start of its first record."""
    troubled: bool = False
    """Whether its level or words tell of something going wrong."""
    score: float = 0.0
    """Zero if it is normal. Otherwise it is flagged, and this is its severity."""
    count: int = 0
    born: float = 0.0
    paths: list[Path] = field(default_factory=list)
    values: dict[int, list[int]] = field(default_factory=dict)
    """The first few words that were seen after each key."""
    recurrences: int = 0
    last_recurrence: float = 0.0
    pages: int = 0
    last_seen: float = 0.0

    def has_outlasted(self, patience: float, now: float) -> bool:
        """Note a sighting while flagged. Return whether it has come back for long enough."""
        # A little under a day, so that a nightly job counts every night.
        step, needed = 0.9 * DAY, _DAYS_OF_A_NOTICE
        if self.score >= PAGE or patience < _DAYS_OF_A_NOTICE * DAY:
            step, needed = patience / _RECURRENCES, _RECURRENCES + 1
        if not self.recurrences or now - self.last_recurrence >= step:
            self.recurrences, self.last_recurrence = self.recurrences + 1, now
        return self.recurrences >= needed

    def stored(self) -> list[Any]:
        """As JSON can hold it."""
        plain = {
            "shape": list(self.shape),
            "example": self.example.decode("latin-1"),
            "values": list(self.values.items()),
        }
        return [plain.get(each.name, getattr(self, each.name)) for each in fields(self)]

    @classmethod
    def restore(cls, stored: list[Any]) -> "Message":
        """The reverse of `stored`."""
        id, shape, outline, example, troubled, score, count, born, paths, values, *rest = stored
        recurrences, last_recurrence, pages, last_seen = rest
        shape = Shape(*(tuple(map(int, column)) for column in shape))
        if not len(shape.codes) == len(shape.fields) == len(shape.flags) == len(shape.gaps) - 1:
            raise ValueError("a message's words do not add up")
        message = cls(str(id), shape, int(outline), str.encode(example, "latin-1"), bool(troubled))
        message.score, message.count, message.born = float(score), int(count), float(born)
        message.paths = [tuple(map(int, path)) for path in paths]
        message.values = {int(key): list(map(int, seen)) for key, seen in values}
        message.recurrences, message.last_recurrence = int(recurrences), float(last_recurrence)
        message.pages, message.last_seen = int(pages), float(last_seen)
        return message
