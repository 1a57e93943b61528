"""The histories of all the logs that a model has read, and the events that their signals make."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import humanize
import numpy as np
from numpy.typing import NDArray

from everlearn.logs.events import Event, decoded, id_of
from everlearn.logs.messages.message import Message
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.reading.records import Records
from everlearn.logs.traffic.detectors import WHOLE_LOG
from everlearn.logs.traffic.gauges import GAUGE
from everlearn.logs.traffic.history import Episode, History
from everlearn.logs.traffic.incidents import Incidents
from everlearn.logs.traffic.rewording import is_reworded
from everlearn.logs.traffic.series import SERIES
from everlearn.logs.traffic.signals import CHANGED, ENDED, KINDS, RATE, SILENCE, VALUE

LEARNED = "learned:"
"""What the name of a log that was learned, and not watched, starts with."""

_MOST_LOGS, _MOST_LEARNED = 20_000, 64
_OVERLAP = 60.0
_LEAST_LIFE_TO_INHERIT = 600.0
_DIGITS = re.compile(r"\d+")

Onset = tuple[Event, float | None]
"""An event, and if it is a symptom that may page, when it set in."""


@dataclass(frozen=True)
class Context:
    """What turning one log's signals into events takes."""

    source: str
    message: Callable[[int], Message | None]
    """Finds a message by its key."""
    patience: float
    trusted: bool = False
    records: Records | None = None


class Traffic:
    """Each log has its own clock and its own usual rates. Incidents may span logs."""

    def __init__(
        self, stored: list[Any] | None = None, rows: Any = None, numbers: Any = None
    ) -> None:
        histories, incidents = stored or ([], [])
        self.incidents = Incidents(incidents)
        self.histories: dict[str, History] = {}
        self._latest: dict[str, History] = {}
        self._learned: list[History] = []
        row = number = 0
        for history, series, gauges in histories:
            own = rows[row : (row := row + series)], numbers[number : (number := number + gauges)]
            self._enter(History.restore(history, *own))

    def stored(self) -> tuple[list[Any], Table, Table]:
        """What the constructor takes."""
        tables = [each.detectors.rows() for each in self.histories.values()]
        histories = [
            [each.stored(), len(rows), len(numbers)]
            for each, (rows, numbers) in zip(self.histories.values(), tables, strict=True)
        ]
        rows, numbers = (b"".join(pair[at].tobytes() for pair in tables) for at in (0, 1))
        stored = [histories, self.incidents.stored()]
        return stored, np.frombuffer(rows, SERIES), np.frombuffer(numbers, GAUGE)

    def begin(self, history: History, now: float, keys: NDArray[np.uint64]) -> None:
        """Enter a log's new history, with what is usual in the log that it follows on from."""
        before = self._latest.get(_family(history.name))
        follows = (
            before
            and before.detectors.born + _LEAST_LIFE_TO_INHERIT
            < before.detectors.now
            <= now + _OVERLAP
        )
        if before and follows:
            history.inherit(before, now)
            history.detectors.expect_nothing()
            self.retire(before.name, forget=False)
        elif self._learned and not history.name.startswith(LEARNED):
            shares = [
                np.isin(keys, each.detectors.rows()[0]["key"]).mean() for each in self._learned
            ]
            named = [
                os.path.basename(each.name) == os.path.basename(history.name)
                for each in self._learned
            ]
            share, _, at = max(zip(np.round(shares, 1), named, range(len(named)), strict=True))
            if share >= 0.5:
                history.inherit(self._learned[at], now)
        self._enter(history)

    def distrust(self, history: History) -> None:
        """Take as the new normal whatever was still going on when the trusted lines ended."""
        for (kind, key), episode in list(history.current.items()):
            if episode.trusted:
                self._relearn(history, kind, key)

    def retire(self, name: str, forget: bool = True) -> None:
        """End the symptoms of a log that is no longer written."""
        if history := self.histories.get(name):
            history.superseded = True
            for kind, key in list(history.current):
                self._relearn(history, kind, key)
            if forget:
                del self.histories[name]
                self._learned = [each for each in self._learned if each is not history]
                if self._latest.get(_family(name)) is history:
                    del self._latest[_family(name)]

    def events(self, history: History, signals: list[Any], context: Context) -> list[Onset]:
        """What is to be reported of signals. Symptoms come with no severity yet."""
        events: list[Onset] = []
        for kind, phase, key, message, record, number, line, now, onset, observed, usual in signals:
            if phase == ENDED:
                episode = history.current.get((kind, key))
                if episode and not episode.reported and episode.exceeds_expectation(now):
                    events += self._late(episode, now, context)
                if (episode := history.end(kind, key, now)) and episode.reported:
                    events.append(
                        (Event(episode.id, "", "notice", now, "", 0, "", state="ended"), None)
                    )
                continue
            id = id_of(kind, key, history.name, onset)
            episode = Episode(id, kind, key, message, onset, 1.0, context.trusted, line=line)
            if (
                phase != CHANGED
                and (episode := history.current.setdefault((kind, key), episode)).id == id
            ):
                known = context.message(message)
                history.expect(episode, bool(known and known.troubled))
            if kind != SILENCE:
                episode.strength = math.exp(
                    abs(math.log(max(observed, 1e-9) / max(usual, 1e-9 if kind == VALUE else 1)))
                )
            if episode.reported or context.trusted or not episode.exceeds_expectation(now):
                continue
            event = _symptom(episode, now, context)
            event.reason, event.line = _reason(kind, key, observed, usual), line
            if context.records and kind != SILENCE:
                _quote(event, context.records, record, number if kind == VALUE else None)
            may_page = phase != CHANGED
            if kind == SILENCE and is_reworded(
                history.detectors.rows()[0], key, onset, now, context.message
            ):
                may_page, event.reason = False, f"seems reworded after a restart: {event.reason}"
            events.append((event, onset if may_page else None))
        return events

    def overdue(self, history: History, now: float, context: Context) -> list[Onset]:
        """Report what lasts longer than expected, and accept what outlasts the patience."""
        events: list[Onset] = []
        for (kind, key), episode in list(history.current.items()):
            if now - episode.onset > context.patience:
                self._relearn(history, kind, key, now)
            elif not (episode.reported or context.trusted) and episode.exceeds_expectation(now):
                events += self._late(episode, now, context)
        return events

    def accept(self, ids: set[str] | None, messages: set[int]) -> set[str]:
        """Take symptoms as normal, or with None all that go on. Return the ids that were found.

        Those of the keys in `messages` are taken as normal too.
        """
        found = set()
        for history in self.histories.values():
            for (kind, key), episode in list(history.current.items()):
                if ids is None or episode.id in ids or episode.message in messages:
                    found.add(episode.id)
                    self._relearn(history, kind, key)
            for episode in history.past:
                if ids and episode.id in ids:
                    found.add(episode.id)
                    episode.trusted = True
        return found

    def _late(self, episode: Episode, now: float, context: Context) -> list[Onset]:
        if context.trusted:
            return []
        event = _symptom(episode, min(now, episode.onset + episode.longest), context)
        event.reason = "has gone on for longer than it usually does"
        return [(event, event.time)]

    def _relearn(self, history: History, kind: int, key: int, now: float = 0.0) -> None:
        if episode := history.relearn(kind, key):
            self.incidents.end_symptom(episode.id, history.name, now or history.detectors.now, True)

    def _enter(self, history: History) -> None:
        self.histories[history.name] = history
        if history.name.startswith(LEARNED):
            self._learned.append(history)
            if len(self._learned) > _MOST_LEARNED:
                self.retire(self._learned[0].name)
        else:
            self._latest[_family(history.name)] = history
        if len(self.histories) > _MOST_LOGS:
            self.retire(min(self.histories.values(), key=lambda each: each.detectors.now).name)


def _family(name: str) -> str:
    return _DIGITS.sub("0", name)


def _symptom(episode: Episode, now: float, context: Context) -> Event:
    episode.reported, known = True, context.message(episode.message)
    text = decoded(known.example)[0] if known else ""
    if episode.key == WHOLE_LOG:
        text = f"{context.source} has stopped"
    event = Event(
        episode.id, KINDS[episode.kind], "notice", now, context.source, episode.line, text
    )
    event.score = min(episode.strength, 1e6)
    return event


def _quote(event: Event, records: Records, index: int, number: int | None) -> None:
    start = stop = offset = int(records.rows[index]["start"])
    if number is not None:
        start, stop = (int(records.numbers[number][end]) for end in ("start", "stop"))
    event.text, event.span = decoded(records.text_of(index), start - offset, stop - offset)


def _reason(kind: int, key: int, observed: float, usual: float) -> str:
    if kind == RATE:
        return f"{observed:,.0f} lines a minute, where {usual:,.1f} are usual"
    if kind == VALUE:
        return f"{observed / usual:,.2f} times its usual value" if usual > 1e-9 else "usually zero"
    what = "no lines at all" if key == WHOLE_LOG else "no line like this"
    gap = f"{usual:.2g}" if usual < 10 else f"{usual:,.0f}"
    return f"{what} for {humanize.precisedelta(round(observed))}, where the usual gap is {gap} s"
