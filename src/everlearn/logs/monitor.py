"""From blocks of lines to the events that are reported, each with its severity."""

import logging
import re
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from everlearn.core.display import printable
from everlearn.core.errors import EverlearnError
from everlearn.logs.events import Event, decoded, id_of
from everlearn.logs.knowledge import Origin, Taken
from everlearn.logs.messages.message import Message
from everlearn.logs.messages.severity import GRAVE, PAGE, URGENT
from everlearn.logs.model import LogModel
from everlearn.logs.reading import words
from everlearn.logs.reading.lexicon import ERROR
from everlearn.logs.reading.records import Records
from everlearn.logs.traffic.logs import Onset

_RETURN_SECONDS, _UPDATE_SECONDS = 300.0, 60.0
_QUIET_TO_PAGE_AGAIN = 3600.0, 12 * 3600.0
"""Before a flagged message's second page, and before each later one. A flood pages sooner."""
_STORM_PAGES, _STORM_SECONDS = 10, 60.0
_MOST_FOLLOWED, _LONGEST_TEXT = 5000, 64 << 10
_MOST_EXCUSED, _SHOWN_BYTES = 10, 200

_log = logging.getLogger(__name__)


@dataclass
class _Repeats:
    event: Event
    last: float
    pages: bool
    reported: int = 0
    reported_at: float = 0.0


def compiled(option: str, patterns: Iterable[str]) -> list[re.Pattern[bytes]]:
    """Regular expressions to search records with, or an error that names the option."""
    try:
        return [
            re.compile(pattern.encode(errors="surrogateescape"), re.MULTILINE)
            for pattern in patterns
        ]
    except re.error as error:
        raise EverlearnError(f"{option} is not a regular expression: {error}") from error


def matching(records: Records, patterns: list[re.Pattern[bytes]]) -> NDArray[np.bool_]:
    """Which records any of the patterns is found in."""
    found, rows = np.zeros(len(records), bool), records.rows
    for pattern in patterns:
        texts = [records.text] * len(records)
        matches = map(pattern.search, texts, rows["start"].tolist(), rows["stop"].tolist())
        found |= np.fromiter(map(bool, matches), bool, len(records))
    return found


@dataclass
class Monitor:
    """Takes records through a model, and keeps the events until they are asked for."""

    model: LogModel
    ignore: list[re.Pattern[bytes]] = field(default_factory=list)
    page_on: list[re.Pattern[bytes]] = field(default_factory=list)
    lines_flagged: int = 0
    pages: int = 0
    waiting: list[Event] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._knowledge = self.model.knowledge
        self._repeats: dict[str, _Repeats] = {}
        self._pages: deque[float] = deque(maxlen=_STORM_PAGES)
        self._paged_on: set[str] = set()
        self._excused: set[str] = set()

    def take(
        self, records: Records, origin: Origin, resumes: bool = False, normal: int = 0
    ) -> None:
        """Judge the next records of one log. The first `normal` are trusted, as a warm-up is."""
        knowledge, model = self._knowledge, self.model
        if self.ignore:
            records = records.only(
                ~matching(records, self.ignore) | matching(records, self.page_on)
            )
        warm_up = max(model.warm_up, model.lines_learned + normal)
        for part, trusted in knowledge.warming_up(records, warm_up):
            taken = knowledge.take(part, origin, trusted, model.patience, resumes)
            if trusted:
                self._tell_of_errors(part, taken)
            if taken.flagged or taken.events or self.page_on:
                taken.times = np.where(taken.times == 0, time.time(), taken.times)
                self._report([*self._of_messages(part, origin, taken), *taken.events], origin.log)
            resumes = False
        if history := knowledge.traffic.histories.get(origin.log):
            self.waiting += knowledge.traffic.incidents.ended(origin.log, history.detectors.now)
        knowledge.judge.tidy(model.max_size)

    def wait(self, log: str, source: str, seconds: float) -> None:
        """Note that a log has had no lines for so long."""
        history = self._knowledge.traffic.histories.get(log)
        if history and not history.superseded and self.model.lines_learned >= self.model.warm_up:
            now = history.detectors.now + seconds
            if events := self._knowledge.wait(history, source, now, self.model.patience):
                self._report(events, log)
            self.waiting += self._knowledge.traffic.incidents.ended(log, now)

    def close_groups(self, now: float, at_end: bool = False) -> None:
        """Judge the groups that are over by `now`, or all at the end of the input."""
        self._report(self._knowledge.close_groups(now, self.model.patience, at_end), "")

    def due(self, at_end: bool = False) -> list[Event]:
        """The events that wait, and word of the flagged messages whose count has risen."""
        events, self.waiting, now = self.waiting, [], time.monotonic()
        events += self._knowledge.traffic.incidents.ended(None if at_end else "")
        for each in self._repeats.values():
            enough = each.reported + 1 if each.pages else 10 * each.reported
            if not each.reported:
                each.reported, each.reported_at = each.event.count, now
            elif each.event.count >= enough and (
                at_end or now >= each.reported_at + _UPDATE_SECONDS
            ):
                events.append(replace(each.event, severity="notice", state="ongoing", new=False))
                each.reported, each.reported_at = each.event.count, now
        if len(self._repeats) > _MOST_FOLLOWED:
            self._repeats = dict(list(self._repeats.items())[-_MOST_FOLLOWED // 2 :])
        return events

    def _report(self, events: list[Onset], log: str) -> None:
        incidents = self._knowledge.traffic.incidents
        for event, onset in sorted(events, key=lambda pair: pair[0].time):
            event.time = event.time or time.time()
            self.waiting += incidents.ended(log, event.time)
            if event.state == "ended":
                incidents.end_symptom(event.id, log, event.time)
                continue
            if onset is not None:
                incidents.add_symptom(event, onset)
            elif event.severity == "page":
                pages = self._pages
                storm = len(pages) == _STORM_PAGES and abs(event.time - pages[0]) < _STORM_SECONDS
                if storm and event.score < URGENT:
                    event.severity = "notice"
                elif event.score < URGENT:
                    pages.append(event.time)
                incidents.note_page(event)
            if event.severity == "page":
                self.pages += 1
            self.waiting.append(event)

    def _tell_of_errors(self, records: Records, taken: Taken) -> None:
        """Only the user can know whether a warm-up fell in an outage."""
        rows, messages = records.rows, self._knowledge.judge.catalogue.messages
        errors = np.flatnonzero((rows["level"] >= ERROR) | (rows["flags"] & words.GRAVE > 0))
        for index in np.sort(errors[np.unique(taken.numbers[errors], return_index=True)[1]]):
            id = messages[taken.numbers[index]].id
            if id not in self._excused and len(self._excused) < _MOST_EXCUSED:
                if not self._excused:
                    _log.warning(
                        "The warm-up takes these errors as normal. If they are not, begin a new "
                        "model with `everlearn learn --preset logs` on a good log."
                    )
                self._excused.add(id)
                head = records.text_of(index).partition(b"\n")[0]
                _log.warning("  %s", printable(head[:_SHOWN_BYTES]))

    def _of_messages(self, records: Records, origin: Origin, taken: Taken) -> list[Onset]:
        events, flagged = list[tuple[int, Event]](), taken.flagged
        if self.page_on and (asked := matching(records, self.page_on)).any():
            flagged = {
                message: left for message, at in flagged.items() if len(left := at[~asked[at]])
            }
            for number in np.unique(taken.numbers[asked]).tolist():
                message = self._knowledge.judge.catalogue.messages[number]
                indexes = np.flatnonzero(asked & (taken.numbers == number))
                events += self._sightings(message, indexes, records, origin, taken, asked=True)
        for message, indexes in flagged.items():
            events += self._sightings(message, indexes, records, origin, taken)
        return [(event, None) for _, event in sorted(events, key=lambda pair: pair[0])]

    def _sightings(
        self,
        message: Message,
        indexes: NDArray[np.int64],
        records: Records,
        origin: Origin,
        taken: Taken,
        asked: bool = False,
    ) -> list[tuple[int, Event]]:
        """Count a message's records towards its event, and begin another when it has been away."""
        id = id_of("page-on", message.id) if asked else message.id
        pages, events = asked or message.score >= PAGE, []
        away = _RETURN_SECONDS if asked or message.score >= URGENT else _QUIET_TO_PAGE_AGAIN[0]
        self.lines_flagged += len(indexes)
        for index, now in zip(indexes.tolist(), taken.times[indexes].tolist(), strict=True):
            repeats = self._repeats.get(id)
            if repeats and (not pages or now - repeats.last <= away):
                repeats.event.count += 1
            else:
                event = self._event(message, index, records, origin, taken)
                if asked:
                    event.id, event.kind, event.severity, event.score = id, "new", "page", URGENT
                    event.new, event.reason = id not in self._paged_on, "matches --page-on"
                    self._paged_on.add(id)
                repeats = self._repeats[id] = _Repeats(event, now, pages)
                events.append((index, event))
            repeats.last = message.last_seen = now
            if not asked and message.has_outlasted(self.model.patience, now):
                self._knowledge.accept([id])
                break
        return events

    def _event(
        self, message: Message, index: int, records: Records, origin: Origin, taken: Taken
    ) -> Event:
        span = taken.first.get(index) or self._knowledge.judge.span(records, index)
        text, span = decoded(records.text_of(index)[:_LONGEST_TEXT], *span)
        now, line = float(taken.times[index]), origin.first_line + int(records.rows[index]["line"])
        event = Event(message.id, "new", "notice", now, origin.source, line, text, span)
        event.score, event.threshold, event.new = message.score, PAGE, not message.last_seen
        event.cause = records.cause_of(index).decode(errors="replace").strip()
        if message.score >= PAGE:
            quiet = _QUIET_TO_PAGE_AGAIN[message.pages > 1]
            # A line that only speaks of failure is too often harmless to page for it twice.
            is_grave = records.rows[index]["level"] >= ERROR or message.score >= GRAVE
            is_back = is_grave and abs(now - message.last_seen) >= quiet
            if event.new or is_back or message.score >= URGENT:
                event.severity, message.pages = "page", message.pages + 1
            if not event.new:
                event.kind, event.reason = "rate", "back again, and not accepted"
        return event
