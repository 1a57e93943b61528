"""All that a log model knows, and the path that records take through it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.core.model_file import Snapshot
from everlearn.core.reading import as_bytes
from everlearn.logs.events import Event, is_id
from everlearn.logs.groups import Groups, Mix
from everlearn.logs.messages.judge import Judge, key_of
from everlearn.logs.messages.message import Message
from everlearn.logs.reading.records import Records, read_records
from everlearn.logs.traffic.detectors import WHOLE_LOG
from everlearn.logs.traffic.history import History
from everlearn.logs.traffic.logs import Context, Onset, Traffic
from everlearn.logs.traffic.signals import BEGAN, SIGNAL, SILENCE

if TYPE_CHECKING:
    from everlearn.logs.released import Released

_SHOWN_DIFFERENCES, _SHOWN_BYTES = 3, 160
_YOUNG_LOG = 300.0
"""A pause that is already over says little in a log of fewer seconds than this."""


class Origin(NamedTuple):
    """Where records are from."""

    log: str
    """The name of the log's history."""
    source: str
    """What events call the file."""
    first_line: int = 1
    live: bool = False
    """Whether they were written just now, so that their arrival can stand for their time."""
    in_order: bool = True
    """False if a file that is read later may have earlier lines of the same group."""


@dataclass
class Taken:
    """What became of a batch of records."""

    numbers: NDArray[np.int64]
    times: NDArray[np.float64]
    first: dict[int, tuple[int, int]]
    """The records that are the first of a flagged message, with the bytes that are unusual."""
    flagged: dict[Message, NDArray[np.int64]]
    """The records of each flagged message."""
    events: list[Onset] = field(default_factory=list)
    """The symptoms, and the odd groups."""


class Knowledge:
    """The caller holds the model's lock."""

    def __init__(self) -> None:
        self.judge, self.traffic = Judge(), Traffic()
        self.groups: Groups | None = None
        self.released: Released | None = None
        self.field, self.lines_learned = "", 0

    def warming_up(self, records: Records, warm_up: int) -> Iterator[tuple[Records, bool]]:
        """The records that are still taken as normal, and the rest, each with which they are."""
        left = warm_up - self.lines_learned
        if 0 < left < len(records):
            trusted = np.arange(len(records)) < left
            yield from ((records.only(trusted), True), (records.only(~trusted), False))
        elif len(records):
            yield records, left > 0

    def judge_records(self, records: Records, trusted: bool, times: NDArray[np.float64]) -> Taken:
        """Find each record's message, and nothing of rates or groups."""
        numbers, first = self.judge.take(records, trusted, times)
        messages, present = self.judge.catalogue.messages, set(numbers.tolist())
        suspects = sorted(number for number in present if messages[number].score)
        flagged = {}
        if suspects and trusted:
            self.accept([messages[number].id for number in suspects])
        elif suspects:
            order = numbers.argsort(kind="stable")
            starts, stops = (
                numbers[order].searchsorted(suspects, side) for side in ("left", "right")
            )
            flagged = {
                messages[n]: order[a:b] for n, a, b in zip(suspects, starts, stops, strict=True)
            }
        self.lines_learned += len(records) - sum(map(len, flagged.values()))
        return Taken(numbers, times, first, flagged)

    def take(
        self,
        records: Records,
        origin: Origin,
        trusted: bool,
        patience: float,
        resumes: bool = False,
    ) -> Taken:
        """Judge records and count them. If the log `resumes`, the time before is no silence."""
        known = self.traffic.histories.get(origin.log)
        history = known or History(origin.log)
        stamps = history.calendar.times(records.text, records.rows)
        missing = np.isnan(stamps)
        unstamped = np.count_nonzero(missing)
        if not history.stamped and 2 * unstamped <= len(records):
            history.stamped = resumes = True
        if not history.stamped:
            stamps = np.full(len(records), time.time() if origin.live else 0.0)
        elif unstamped:
            # A record with no stamp has the time of the one before it.
            before = np.maximum.accumulate(np.where(missing, -1, np.arange(len(records))))
            earlier = history.detectors.now if known else stamps[missing.argmin()]
            stamps = np.where(before < 0, earlier, stamps[before])
        taken = self.judge_records(records, trusted, stamps)
        if history.stamped or origin.live:
            traits, history.superseded = self.judge.traits(), False
            if not known:
                self.traffic.begin(history, stamps[0], traits["key"][taken.numbers])
            elif resumes:
                history.detectors.resume(stamps[0])
            if history.current and not trusted:
                self.traffic.distrust(history)
            signals = history.detectors.take(
                records, stamps, taken.numbers, traits, origin.first_line
            )
            taken.events = self._events(
                history,
                signals,
                history.detectors.now,
                Context(origin.source, self._message, patience, trusted, records),
            )
        if self.groups:
            taken.events += self._group(self.groups, records, taken, origin, trusted, patience)
        return taken

    def wait(self, history: History, source: str, now: float, patience: float) -> list[Onset]:
        """Let a log's clock run on to `now` with no lines."""
        self.traffic.distrust(history)
        signals = history.detectors.wait(now) if now >= history.detectors.deadline else []
        return self._events(history, signals, now, Context(source, self._message, patience))

    def close_groups(self, now: float, patience: float, at_end: bool = False) -> list[Onset]:
        """The events of the odd groups among those that are over."""
        due = self.groups.due(now, patience, at_end) if self.groups else ()
        return [(self._explained(*odd), None) for odd in due]

    def accept(self, ids: list[str]) -> None:
        """Make normal what these events reported. If an id is none, nothing changes."""
        catalogue, groups = self.judge.catalogue, self.groups.flagged if self.groups else []
        for id in ids:
            if not (id == "all" or is_id(id) or id in catalogue.by_id):
                raise EverlearnError(f"no event has the id {id!r}")
        everything, wanted = "all" in ids, dict.fromkeys(id for id in ids if id != "all")
        if everything:
            wanted |= dict.fromkeys(
                [*groups, *(each.id for each in catalogue.messages if each.score)]
            )
        for id in groups:
            if self.groups and id in wanted:
                self.groups.accept(id)
        keys = {key_of(message) for id in wanted if (message := self.judge.accept(id))}
        self.traffic.accept(None if everything else set(wanted), keys)

    def keep_released(self, snapshot: Snapshot, with_suspects: bool) -> None:
        """Let a model of release 0.1 vouch for what it learned, and take over what it flagged."""
        from everlearn.logs.released import Released  # Only these models need the stream model.

        self.released = released = Released(snapshot)
        for id, lines, count, recurrences, last in released.suspects() if with_suspects else ():
            for line in lines:
                records = read_records(line)
                numbers, first = self.judge.take(records, False, np.full(len(records), last))
                for number in numbers[list(first)].tolist():
                    message = self.judge.catalogue.messages[number]
                    message.recurrences, message.last_recurrence = recurrences, last
                    if id not in self.judge.catalogue.by_id:
                        self.judge.catalogue.rename(number, id)
                        message.count = count
        self.judge.vouches = lambda line, troubled: any(
            released.knows(text, troubled) for text in _readings(line, self.field)
        )

    def _events(
        self, history: History, signals: list[Any], now: float, context: Context
    ) -> list[Onset]:
        if signals and context.records:
            grown = history.detectors.born + _YOUNG_LOG
            signals = [each for each in signals if not _is_pause_before(each, grown)]
        events = self.traffic.events(history, signals, context) if signals else []
        return events + self.traffic.overdue(history, now, context) if history.current else events

    def _message(self, key: int) -> Message | None:
        catalogue = self.judge.catalogue
        # An id from release 0.1 has ten digits.
        ids = (f"{key >> 12:0{digits}x}" for digits in (12, 10))
        return next(
            (catalogue.messages[catalogue.by_id[id]] for id in ids if id in catalogue.by_id), None
        )

    def _group(
        self,
        groups: Groups,
        records: Records,
        taken: Taken,
        origin: Origin,
        trusted: bool,
        patience: float,
    ) -> list[Onset]:
        messages, rows = self.judge.catalogue.messages, records.rows[["start", "stop", "line"]]
        events, checked = [], 0.0
        for (start, stop, line), number, now in zip(
            rows.tolist(), taken.numbers.tolist(), taken.times.tolist(), strict=True
        ):
            if now != checked and origin.in_order:
                events += self.close_groups(checked := now, patience)
            groups.add(
                records.text[start:stop],
                messages[number].id,
                origin.source,
                origin.first_line + line,
                now,
                trusted,
            )
        return events + self.close_groups(-np.inf, patience)

    def _explained(self, event: Event, mix: Mix, nearest: Mix) -> Event:
        counts, usual, catalogue = dict(mix), dict(nearest), self.judge.catalogue
        differences = []
        for id in sorted(usual | counts, key=lambda id: id in usual and id in counts):
            if counts.get(id) != usual.get(id) and id in catalogue.by_id:
                example = catalogue.messages[catalogue.by_id[id]].example[:_SHOWN_BYTES]
                text = example.decode(errors="replace").partition("\n")[0]
                differences.append(f'{counts.get(id, 0)} and not {usual.get(id, 0)} like "{text}"')
        event.reason = f"{event.group} has " + "; ".join(differences[:_SHOWN_DIFFERENCES])
        return event


def _is_pause_before(signal: tuple[Any, ...], moment: float) -> bool:
    fields = dict(zip(SIGNAL.names or (), signal, strict=True))
    is_pause = (fields["kind"], fields["phase"], fields["key"]) == (SILENCE, BEGAN, WHOLE_LOG)
    return is_pause and fields["onset"] < moment


def _readings(line: bytes, field: str) -> Iterator[bytes]:
    """A line, and the field of it that release 0.1 would have watched."""
    from everlearn.io.records.lines import parse_object, value_of

    yield line
    with suppress(EverlearnError):
        yield as_bytes(value_of(field or "text", parse_object(line)))
