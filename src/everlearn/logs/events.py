"""What the watcher reports."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import xxhash

Severity = Literal["page", "notice"]
State = Literal["began", "ongoing", "ended"]

_ID_DIGITS = 10


def id_of(*parts: object) -> str:
    """An id that depends only on `parts`. Its last two digits check the others."""
    return _checked(xxhash.xxh3_64_hexdigest(repr(parts).encode())[:_ID_DIGITS])


def is_id(text: str) -> bool:
    """Whether `id_of` could have made a text, which a slip in typing one seldom is."""
    return text.isascii() and text == _checked(text[:_ID_DIGITS])


def _checked(digits: str) -> str:
    return digits + xxhash.xxh3_64_hexdigest(digits.encode())[:2]


@dataclass
class Event:
    """A new message, a symptom of an incident, or later word of either."""

    id: str
    kind: str
    """new, rate, silence or value."""
    severity: Severity
    time: float
    """By the log's own clock, if it has one."""
    source: str
    line: int
    text: str
    span: tuple[int, int] = (0, 0)
    """The characters of `text` that are unusual."""
    reason: str = ""
    score: float = 0.0
    threshold: float = 0.0
    incident: str = ""
    """The id of the event that began the incident, which may be this one."""
    count: int = 1
    new: bool = True
    """Whether this is the first event with its id."""
    state: State = "began"
    cause: str = ""
    """The last exception that its stack trace names."""
    group: str = ""

    def as_json(self) -> dict[str, Any]:
        """The fields that `--json` prints."""
        return vars(self) | {
            "time": datetime.fromtimestamp(self.time).astimezone().isoformat(timespec="seconds"),
            "surprising": self.text[slice(*self.span)],
            "score": round(self.score, 1),
            "threshold": round(self.threshold, 1),
            "incident": self.incident or self.id,
        }

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Event":
        """An event from its `vars`, after they have been through JSON."""
        start, stop = stored["span"]
        return replace(cls(**stored), span=(int(start), int(stop)), time=float(stored["time"]))


def decoded(text: bytes, start: int = 0, stop: int = 0) -> tuple[str, tuple[int, int]]:
    """A record as text, with a span of its bytes as one of characters."""
    before, odd, after = (
        piece.decode(errors="replace") for piece in (text[:start], text[start:stop], text[stop:])
    )
    return before + odd + after, (len(before), len(before) + len(odd))
