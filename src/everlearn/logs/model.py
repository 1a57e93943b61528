"""`LogModel`: what is normal in a log, and what has been flagged as not."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.core.reading import Progress, as_bytes
from everlearn.core.sources import Ledger
from everlearn.io.documents import Documents
from everlearn.io.records import BadRecords
from everlearn.logs import learning
from everlearn.logs.following.files import Position
from everlearn.logs.groups import Groups
from everlearn.logs.knowledge import Knowledge
from everlearn.logs.messages.judge import Judge
from everlearn.logs.messages.message import DAY, Message
from everlearn.logs.messages.severity import PAGE
from everlearn.logs.reading.records import APART, Records, read_records
from everlearn.logs.traffic.gauges import GAUGE
from everlearn.logs.traffic.logs import Traffic
from everlearn.logs.traffic.series import SERIES

DEFAULT_MAX_SIZE = 64 << 20
DEFAULT_WARM_UP = 1000
DEFAULT_PATIENCE = 7 * DAY

_FOLDING, _RELEASED_FOLDING = 2, 1
"""The version of how lines are taken apart. A model is only right for the one it learned under."""
_LEAST_SIZE, _LEDGER_BYTES, _CHUNK_LINES = 1 << 20, 1 << 20, 4096

Lines = str | bytes | Iterable[str | bytes]


@dataclass(frozen=True, slots=True)
class Alarm:
    """A line that was flagged. Of a stack trace, that is the first."""

    index: int
    """Its position among the lines given."""
    id: str
    """The same for each line of its kind, and what `accept` takes."""
    score: float
    threshold: float
    line: bytes

    @property
    def severity(self) -> str:
        """ "page" from the threshold up, and otherwise "notice"."""
        return "page" if self.score >= self.threshold else "notice"


class LogModel(Learner):
    """Learns a log's messages, and flags each new one with a score for how much it matters.

    A message is a line's words, less its numbers, times, ids and names. A flagged one is not
    learned, however often it repeats, until it is accepted or keeps returning.

    >>> model = LogModel()
    >>> model.learn(f"12:00:{n % 60:02} served /cart in {n % 90} ms" for n in range(1000))
    >>> alarms = model.watch(["12:17:04 served /cart in 8 ms", "12:17:05 disk quota exceeded"])
    >>> [(alarm.line, alarm.severity) for alarm in alarms]
    [(b'12:17:05 disk quota exceeded', 'page')]

    Args:
        max_size: about the most bytes that its messages may take. None means 64 MiB.
        warm_up: how many lines are taken as normal before any is flagged.
        patience: for how many seconds something flagged must keep recurring to become normal.
    """

    kind = preset = "logs"
    threshold = PAGE
    """The score from which a new message pages."""

    def __init__(
        self,
        max_size: int | None = None,
        warm_up: int = DEFAULT_WARM_UP,
        patience: float = DEFAULT_PATIENCE,
    ) -> None:
        super().__init__()
        self.max_size = DEFAULT_MAX_SIZE if max_size is None else max_size
        self.warm_up = whole_number("warm_up", warm_up, 0)
        if not isinstance(patience, int | float) or not patience > 0:
            raise EverlearnError(f"patience must be a positive number of seconds, not {patience!r}")
        self.patience = float(patience)
        self.knowledge = Knowledge()
        self.positions: dict[str, Position] = {}
        """How far each file has been read. Kept here so that one save covers both."""
        self.undelivered: list[dict[str, Any]] = []
        """The alerts that a webhook has not yet taken."""
        self._sources = Ledger()
        self._sources.max_bytes = _LEDGER_BYTES

    @property
    def max_size(self) -> int:
        """Past this many bytes, flagged messages and then rare ones are dropped."""
        return self._max_size

    @max_size.setter
    def max_size(self, size: int) -> None:
        self._max_size = whole_number("max_size", size, _LEAST_SIZE)

    @property
    def lines_learned(self) -> int:
        """How many records were not flagged."""
        return self.knowledge.lines_learned

    @property
    def suspects(self) -> list[Message]:
        """The messages that were flagged and are not yet accepted."""
        return [each for each in self.knowledge.judge.catalogue.messages if each.score]

    def learn(self, lines: Lines) -> None:
        """Learn lines that are known to be normal: a text, or a collection of lines."""
        blocks = [b"\n".join([*chunk, b""]) for chunk in _chunks(lines)]
        with self._lock.writing():
            learning.learn(self.knowledge, [("", blocks)], self.max_size, self.patience)

    def learn_logs(
        self,
        logs: list[Documents],
        bad: BadRecords | None = None,
        again: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """Learn files that are known to be normal, less what was learned of them before."""
        with self._lock.writing():
            whole = []
            for log in logs:
                if log.format == "jsonl":  # The level and the time are in its other fields.
                    self.knowledge.field, log = log.field, replace(log, format="text")
                whole.append(replace(log, plain=False))  # `watch` takes lines as they are.
            unlearned = learning.unlearned(whole, bad, self._sources, again, progress)
            learning.learn(self.knowledge, unlearned, self.max_size, self.patience)

    def read_by(self, field: str | None = None, group_by: str | None = None) -> None:
        """From now on read only one field of JSON or logfmt lines, or judge groups of lines.

        `group_by` is a regular expression for the key that a request's lines share. None leaves a
        setting as it is, and an empty text clears it.
        """
        with self._lock.writing():
            groups = self.knowledge.groups
            if group_by is not None and not (
                groups and groups.pattern.pattern == group_by.encode()
            ):
                self.knowledge.groups = Groups(group_by) if group_by else None
            if field is not None:
                self.knowledge.field = field

    def watch(self, lines: Lines, now: float | None = None) -> list[Alarm]:
        """Flag the lines of new messages, and learn the others. `now` is a Unix time."""
        alarms, now, first = [], time.time() if now is None else now, 0
        for chunk in _chunks(lines):
            with self._lock.writing():
                knowledge = self.knowledge
                records = read_records(b"\n".join(chunk), knowledge.field)
                for part, trusted in knowledge.warming_up(records, self.warm_up):
                    taken = knowledge.judge_records(part, trusted, np.full(len(part), now))
                    items = _items_of(part, chunk, 1)
                    for message, indexes in taken.flagged.items():
                        flag = partial(Alarm, id=message.id, score=message.score, threshold=PAGE)
                        alarms += [
                            flag(first + at, line=chunk[at]) for at in items[indexes].tolist()
                        ]
                        if message.has_outlasted(self.patience, now):
                            knowledge.accept([message.id])
                knowledge.judge.tidy(self.max_size)
            first += len(chunk)
        return sorted(alarms, key=lambda alarm: alarm.index)

    def accept(self, id: str) -> None:
        """Make what an event reported normal. The id "all" stands for everything flagged."""
        with self._lock.writing():
            self.knowledge.accept([id])

    def score_many(self, lines: Lines) -> NDArray[np.float64]:
        """The score of each line: 0 if normal, and from 1 up if new. This changes nothing."""
        scores = [np.zeros(0)]
        for chunk in _chunks(lines):
            with self._lock.reading():
                records = read_records(APART.join(chunk), self.knowledge.field)
                scores.append(np.zeros(len(chunk)))
                items = _items_of(records, chunk, len(APART))
                np.maximum.at(scores[-1], items, self.knowledge.judge.look(records))
        return np.concatenate(scores)

    def span(self, line: str | bytes) -> tuple[int, int]:
        """The start and stop, in bytes, of the part of a line that is unusual."""
        with self._lock.reading():
            records = read_records(as_bytes(line), self.knowledge.field)
            if not len(records):
                return 0, 0
            start, stop = self.knowledge.judge.span(records, 0)
        return start + int(records.rows[0]["start"]), stop + int(records.rows[0]["start"])

    def describe(self) -> list[Fact]:
        """How much it has learned, what it has flagged, and the incidents that go on."""
        suspects = [
            {
                "id": each.id,
                "count": each.count,
                "severity": "page" if each.score >= PAGE else "notice",
            }
            | {"text": each.example.decode(errors="replace").partition("\n")[0]}
            for each in sorted(self.suspects, key=lambda each: each.score >= PAGE)
        ]
        incidents = [each.as_json() for each in self.knowledge.traffic.incidents.open]
        groups = self.knowledge.groups
        return [
            Fact("preset", self.preset),
            Fact("lines_learned", self.lines_learned),
            Fact("messages", len(self.knowledge.judge.catalogue.messages) - len(suspects)),
            Fact("threshold", self.threshold),
            Fact("field", self.knowledge.field or None),
            Fact("group_by", groups and groups.pattern.pattern.decode()),
            Fact.of_sources(list(self._sources)),
            Fact(
                "suspects",
                suspects,
                rows=[["{id} {severity} x{count} {text}".format(**each)] for each in suspects],
            ),
            Fact(
                "incidents",
                incidents,
                rows=[
                    ["{id} {kind} since {time} in {source}".format(**each)] for each in incidents
                ],
            ),
        ]

    def __repr__(self) -> str:
        return f"<LogModel: {self.lines_learned:,} lines learned, {len(self.suspects)} suspects>"

    def _snapshot(self) -> Snapshot:
        knowledge = self.knowledge
        traffic, rows, numbers = knowledge.traffic.stored()
        state = [
            *(knowledge.judge.stored(), traffic, knowledge.groups and knowledge.groups.stored()),
            {name: vars(position) for name, position in self.positions.items()},
            self.undelivered,
        ]
        released = knowledge.released.snapshot() if knowledge.released else Snapshot({}, {})
        settings = {
            "folding": _FOLDING,
            "max_size": self.max_size,
            "warm_up": self.warm_up,
            "patience": self.patience,
            "lines_learned": self.lines_learned,
            "field": knowledge.field,
        }
        arrays = {
            "log_knowledge": json.dumps(state, separators=(",", ":")).encode(),
            "log_series": rows.tobytes(),
            "log_gauges": numbers.tobytes(),
            "log_sources": bytes(self._sources.lines),
        }
        as_arrays = {name: np.frombuffer(data, np.uint8) for name, data in arrays.items()}
        return Snapshot(released.settings | settings, released.arrays | as_arrays)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        settings = snapshot.settings
        if settings["folding"] not in (_FOLDING, _RELEASED_FOLDING):
            raise ValueError("it folds lines in a way that this everlearn does not know")
        model = cls(settings.get("max_size"), settings["warm_up"], settings["patience"])
        knowledge = model.knowledge
        if settings["folding"] == _RELEASED_FOLDING:
            model.max_size = settings["shapes"].get("max_size", DEFAULT_MAX_SIZE)
            knowledge.keep_released(snapshot, with_suspects=True)
            upgraded = {"unknown_before": time.time()}
            positions = {
                name: each | upgraded for name, each in dict(settings["positions"]).items()
            }
        else:
            text, rows, numbers, sources = (
                snapshot.array(f"log_{name}", np.uint8, None)
                for name in ("knowledge", "series", "gauges", "sources")
            )
            judge, traffic, groups, positions, undelivered = json.loads(text.tobytes())
            knowledge.judge, knowledge.field = Judge(judge), str(settings["field"])
            knowledge.traffic = Traffic(traffic, rows.view(SERIES), numbers.view(GAUGE))
            knowledge.groups = Groups.restore(groups) if groups else None
            model.undelivered, model._sources.lines = list(undelivered), bytearray(sources)
            if "shapes" in settings:
                knowledge.keep_released(snapshot, with_suspects=False)
        knowledge.lines_learned = whole_number("lines_learned", settings["lines_learned"], 0)
        model.positions = {name: Position(**each) for name, each in dict(positions).items()}
        return model


def _items_of(records: Records, chunk: list[bytes], between: int) -> NDArray[np.int64]:
    """Which of the texts that were joined each record starts in."""
    ends = np.fromiter(accumulate(len(text) + between for text in chunk), np.int64, len(chunk))
    return np.searchsorted(ends, records.rows["start"], "right")


def _chunks(lines: Lines) -> Iterator[list[bytes]]:
    """Lines without their ends, in batches. All are checked before the first is given."""
    if isinstance(lines, str | bytes):
        lines = as_bytes(lines).splitlines()
    if not isinstance(lines, Iterable):
        raise EverlearnError(f"expected a text or lines, not {type(lines).__name__}")
    texts = [as_bytes(line).rstrip(b"\r\n") for line in lines]
    return (texts[at : at + _CHUNK_LINES] for at in range(0, len(texts), _CHUNK_LINES))
