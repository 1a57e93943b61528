"""The watch loop: read, flag, report, and save the model together with its file positions."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from everlearn.core.atomic import locked
from everlearn.core.errors import ConflictError, EverlearnError, explaining
from everlearn.core.reading import Input, as_bytes
from everlearn.io.records.lines import parse_object, value_of
from everlearn.logs.events import Event, Events
from everlearn.logs.following import FollowedStream, Lines, followers
from everlearn.logs.model import LogModel

_POLL_SECONDS, _GATHER_SECONDS = 0.1, 1.0

_log = logging.getLogger(__name__)


@dataclass
class Watch:
    """Watches logs with `model`, and saves it to `path`, whose lock the caller holds."""

    model: LogModel
    path: Path
    report: Callable[[Event], object]
    """Called when an event is new, and again as its count rises."""
    follow: bool = True
    save_seconds: float = 60.0
    field_name: str | None = None
    """In a log of JSON objects, watch only this field."""
    stop: threading.Event = field(default_factory=threading.Event)
    lines_read: int = 0
    lines_flagged: int = 0

    def run(self, inputs: list[Input]) -> None:
        """Watch until the inputs end or `stop` is set."""
        active = everyone = followers(inputs, self.model.positions, self.follow)
        live = self.follow or any(isinstance(each, FollowedStream) for each in active)
        self._events = Events(_GATHER_SECONDS if live else math.inf)
        saved_at, saved_lines = time.monotonic(), 0
        try:
            while active and not self.stop.is_set():
                before = self.lines_read
                for follower in active:
                    self._take(follower.read())
                if self.lines_read == before and not any(each.ended for each in active):
                    self._wait(active[0])
                active = [follower for follower in active if not follower.ended]
                accepted = self._take_accepted()
                self._report_due()
                overdue = time.monotonic() - saved_at >= self.save_seconds
                if accepted or (overdue and self.lines_read > saved_lines):
                    self._save()
                    saved_at, saved_lines = time.monotonic(), self.lines_read
        except EverlearnError:
            self._save()  # An unreadable input takes nothing from the lines before it.
            raise
        finally:
            leftovers = [lines for follower in everyone for lines in follower.stop()]
        for lines in leftovers:
            self._take(lines)
        self._take_accepted()
        self._save()
        with suppress(OSError):
            _inbox(self.path).rmdir()

    def _wait(self, follower: object) -> None:
        if isinstance(follower, FollowedStream):
            self._take(follower.read(_POLL_SECONDS))
        else:
            time.sleep(_POLL_SECONDS)

    def _take(self, batch: Lines | None) -> None:
        if not batch:
            return
        texts = list(map(self._field, batch.lines)) if self.field_name else batch.lines
        if self.field_name and not self.lines_read and texts == batch.lines:
            _log.warning(
                "%s starts with no JSON object that has the field %r; such lines are watched whole",
                *(batch.source, self.field_name),
            )
        now = time.time()
        for alarm in self.model.watch(texts, now):
            position = self.lines_read + alarm.index
            self.lines_flagged += 1
            if not self._events.repeat(alarm.id, position, now):
                place, span = (batch.source, batch.first + alarm.index), self.model.span(alarm.line)
                event = Event(alarm.id, *place, alarm.line, span, alarm.score, alarm.threshold, now)
                self._events.begin(event, position)
        self.lines_read += len(texts)

    def _field(self, line: bytes) -> bytes:
        """A line that is no such record, as a crash may print, is watched whole."""
        with suppress(EverlearnError):
            return as_bytes(value_of(self.field_name or "", parse_object(line)))
        return line

    def _report_due(self, everything: bool = False) -> None:
        for event in self._events.due(time.time(), everything):
            self.report(event)
            event.reported = event.count

    def _save(self) -> None:
        # Reported first, so that a crash may repeat an event but never loses one.
        self._report_due(everything=True)
        self.model.save(self.path)

    def _take_accepted(self) -> bool:
        requests = list(_inbox(self.path).glob("*"))
        for request in requests:
            try:
                self.model.accept(request.name)
                _log.info("Accepted %s", request.name)
            except EverlearnError as error:
                _log.warning("Cannot accept: %s", error)
            request.unlink()
        return bool(requests)


def accept(path: Path, ids: list[str]) -> bool:
    """Accept events in a saved model. Return False if they were left for a running watcher."""
    try:
        with locked(path, wait=False):
            model = LogModel.load(path)
            for id in dict.fromkeys(ids):
                model.accept(id)
            model.save(path)
        return True
    except ConflictError:
        if wrong := [id for id in ids if not id.isalnum()]:
            raise EverlearnError(f"no event has the id {wrong[0]!r}") from None
        with explaining(f"write {_inbox(path)}"):
            _inbox(path).mkdir(exist_ok=True)
            for id in ids:
                (_inbox(path) / id).touch()
        return False


def _inbox(path: Path) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.accepted")
