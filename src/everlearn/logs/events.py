"""Grouping the repeats of a flagged line into one event with a count."""

from dataclasses import dataclass

_UPDATE_SECONDS, _QUIET_SECONDS = 60.0, 300.0
_QUIET_LINES = 1000


@dataclass
class Event:
    id: str
    source: str
    line: int
    text: bytes
    span: tuple[int, int]
    """The bytes of `text` that surprised."""
    score: float
    threshold: float
    time: float
    """When it began. All fields but the count describe its first line."""
    count: int = 1
    reported: int = 0
    """The count when it was last reported."""


@dataclass
class _Open:
    event: Event
    last_time: float
    last_position: int
    quiet_lines: int
    report_at: float


class Events:
    """An event ends when its line has stayed away, for a time or for many lines.

    The number of lines doubles with each return, so a line that is merely rare does not flood.
    """

    def __init__(self, gather_seconds: float) -> None:
        self._gather_seconds = gather_seconds
        self._open: dict[str, _Open] = {}
        self._ended: list[Event] = []

    def repeat(self, id: str, position: int, now: float) -> bool:
        """Count a line towards its event, unless it must begin a new one."""
        current = self._open.get(id)
        if not current or position - current.last_position > current.quiet_lines:
            return False
        current.event.count += 1
        current.last_time, current.last_position = now, position
        return True

    def begin(self, event: Event, position: int) -> None:
        quiet_lines = _QUIET_LINES
        if before := self._open.pop(event.id, None):
            self._ended.append(before.event)
            quiet_lines = 2 * before.quiet_lines
        report_at = event.time + self._gather_seconds
        self._open[event.id] = _Open(event, event.time, position, quiet_lines, report_at)

    def due(self, now: float, everything: bool = False) -> list[Event]:
        """The events to report: new ones, and now and then those whose count has risen."""
        due, self._ended = self._ended, []
        for id, current in list(self._open.items()):
            if now - current.last_time > _QUIET_SECONDS:
                due.append(self._open.pop(id).event)
            elif everything or now >= current.report_at:
                due.append(current.event)
                current.report_at = now + _UPDATE_SECONDS
        unreported = (event for event in due if event.count > event.reported)
        return sorted(unreported, key=lambda event: (event.time, event.line))
