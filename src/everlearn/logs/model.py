"""`LogModel`: what is normal in a log, and what has been flagged as not."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot
from everlearn.core.reading import as_bytes
from everlearn.logs import folding
from everlearn.logs.lines import Line
from everlearn.logs.slots import Codes, Wildcards, stronger_half
from everlearn.logs.surprise import Verdict, judge
from everlearn.logs.suspects import Suspect, Suspects
from everlearn.logs.threshold import BLOCK_LINES, FLOOR, Threshold
from everlearn.stream import StreamModel

DEFAULT_MAX_SIZE = 64 << 20
DEFAULT_WARM_UP = 1000
DEFAULT_PATIENCE = 7 * 24 * 3600.0

_MOST_SHAPES = 100_000
_LESSONS_PER_SHAPE = 4
"""Learning a shape only this often makes a rare normal line as familiar as a common one."""
_WORTH_LEARNING = 4.0
_MOST_BITS = 1e9

Lines = str | bytes | Iterable[str | bytes]


@dataclass(frozen=True, slots=True)
class Alarm:
    """A line that was flagged."""

    index: int
    """Its position among the lines given."""
    id: str
    """The same for each line of its kind, and what `accept` takes."""
    score: float
    threshold: float
    line: bytes


class LogModel(Learner):
    """Learns what a log's lines are like, and flags those that are not.

    A stream model learns each line's shape, with numbers, times, ids and addresses folded away.
    Scores are bits: those of the most surprising eight bytes, and more for words of failure. A
    flagged line is not learned, however often it repeats, until it is accepted or keeps returning.

    >>> model = LogModel()
    >>> model.learn(f"12:00:{n % 60:02} served /cart in {n % 90} ms" for n in range(1000))
    >>> alarms = model.watch(["12:17:04 served /cart in 8 ms", "12:17:05 disk quota exceeded"])
    >>> [alarm.line for alarm in alarms]
    [b'12:17:05 disk quota exceeded']

    Args:
        max_size: the most bytes that its stream model may take. None means 64 MiB.
        warm_up: how many lines are taken as normal before any is flagged.
        patience: for how many seconds a flagged line must keep recurring to become normal.
    """

    kind = preset = "logs"

    def __init__(
        self,
        max_size: int | None = None,
        warm_up: int = DEFAULT_WARM_UP,
        patience: float = DEFAULT_PATIENCE,
    ) -> None:
        super().__init__()
        self.shapes = StreamModel("fast", DEFAULT_MAX_SIZE if max_size is None else max_size, 1)
        self.warm_up = whole_number("warm_up", warm_up, 0)
        if not isinstance(patience, int | float) or not patience > 0:
            raise EverlearnError(f"patience must be a positive number of seconds, not {patience!r}")
        self.patience = patience
        self.lines_learned = 0
        self.positions: dict[str, Any] = {}
        """How far each file has been read. Kept here so that one save covers both."""
        self._lessons: dict[int, int] = {}
        self._codes, self._wildcards = Codes(), Wildcards()
        self._suspects, self._threshold = Suspects(), Threshold()

    @property
    def max_size(self) -> int:
        return self.shapes.max_size

    @max_size.setter
    def max_size(self, size: int) -> None:
        self.shapes.max_size = size

    @property
    def threshold(self) -> float:
        """The score above which a new kind of line is flagged now."""
        return self._threshold.value

    @property
    def suspects(self) -> list[Suspect]:
        """The kinds of line that were flagged and are not yet accepted."""
        return list(self._suspects.by_id.values())

    def learn(self, lines: Lines) -> None:
        """Learn lines that are known to be normal: a text, or a collection of lines."""
        for chunk in _chunks(lines):
            with self._lock.writing():
                self._take(chunk, trusted=True)

    def watch(self, lines: Lines, now: float | None = None) -> list[Alarm]:
        """Flag the lines that are surprising, and learn the others. `now` is a Unix time."""
        alarms, now = [], time.time() if now is None else now
        for number, chunk in enumerate(_chunks(lines)):
            with self._lock.writing():
                alarms += self._take(chunk, first=number * BLOCK_LINES, now=now)
        return alarms

    def accept(self, id: str) -> None:
        """Learn a kind of line that was flagged, so that it alarms no more."""
        with self._lock.writing():
            if id not in self._suspects.by_id:
                raise EverlearnError(f"no event has the id {id!r}")
            self._accept(id)

    def score_many(self, lines: Lines) -> NDArray[np.float64]:
        """The score of each line. Scoring never changes the model."""
        scores: list[float] = []
        for chunk in _chunks(lines):
            with self._lock.reading():
                taken = [Line(text, self._codes) for text in chunk]
                verdicts = self._judge(taken)
            scores += [line.verdict(verdicts[line.key]).score for line in taken]
        return np.array(scores)

    def span(self, line: str | bytes) -> tuple[int, int]:
        """The start and stop, in bytes, of the part of a line that is most surprising."""
        with self._lock.reading():
            taken = Line(as_bytes(line), self._codes)
            return taken.span(self._judge([taken])[taken.key])

    def describe(self) -> list[Fact]:
        """How much it has learned, and what it has flagged."""
        suspects = [
            {"id": each.id, "count": each.count, "text": each.example.decode(errors="replace")}
            for each in self.suspects
        ]
        rows = [["{id} x{count} {text}".format(**suspect)] for suspect in suspects]
        return [
            Fact("preset", self.preset),
            Fact("lines_learned", self.lines_learned),
            Fact("threshold", self.threshold, f"{self.threshold:.1f} bits"),
            Fact("suspects", suspects, rows=rows),
        ]

    def __repr__(self) -> str:
        return f"<LogModel: {self.lines_learned:,} lines learned, {len(self.suspects)} suspects>"

    def _judge(self, lines: Iterable[Line]) -> dict[int, Verdict]:
        shapes = {line.key: line.shape for line in lines}
        verdicts = judge(self.shapes, list(shapes.values()), self._wildcards, self.lines_learned)
        return dict(zip(shapes, verdicts, strict=True))

    def _take(
        self, chunk: list[bytes], trusted: bool = False, first: int = 0, now: float = 0.0
    ) -> list[Alarm]:
        wild = self._wildcards.pattern(self.lines_learned)
        lines = [Line(text, self._codes, wild) for text in chunk]
        self._forget_shapes()
        lessons, suspects = self._lessons, self._suspects
        verdicts = self._judge(
            line
            for line in lines
            if line.loose_key not in lessons and line.key not in suspects.by_key
        )
        flagged, to_learn, familiar = [], [], Verdict()
        for at, line in enumerate(lines):
            verdict = line.verdict(verdicts.get(line.key, familiar))
            for slot, word in verdict.values:
                self._wildcards.learn(slot, word, self.lines_learned)
            suspect = suspects.by_key.get(line.exact_key)
            if trusted or self.lines_learned < self.warm_up:
                if suspect:
                    self._accept(suspect.id)
            elif suspect or (verdict.score > FLOOR and (suspect := self._suspect(line, verdict))):
                score = verdict.score or suspect.score
                flagged.append(Alarm(first + at, suspect.id, score, self.threshold, chunk[at]))
                if suspect.recur(now, self.patience):
                    self._accept(suspect.id)
                    verdicts.pop(line.key, None)
                continue
            # In the first half of the warm-up everything is new, which says nothing of the log.
            if 2 * self.lines_learned >= self.warm_up:
                self._threshold.observe(verdict.score)
            self.lines_learned += 1
            self._codes.learn(line.text, line.codes)
            taught = lessons.setdefault(line.loose_key, 0)
            if taught < _LESSONS_PER_SHAPE and (taught or verdict.score > _WORTH_LEARNING):
                lessons[line.loose_key] = taught + 1
                to_learn.append(line.shape)
                verdicts.pop(line.key, None)
        self._learn_shapes(to_learn)
        return flagged

    def _suspect(self, line: Line, verdict: Verdict) -> Suspect | None:
        """The kind of flagged line that a surprising line is one of, if it is to be flagged."""
        # A variant of a suspect need not pass the threshold, or each learned would excuse the next.
        suspect = self._suspects.resembling(verdict.marks)
        if not suspect and verdict.score > self.threshold:
            suspect = self._suspects.add(line.exact_key, verdict.score, verdict.marks)
            if not verdict.troubled:
                self._threshold.observe_alarm()
        if suspect:
            self._suspects.add_example(suspect, line.exact_key, line.text)
        return suspect

    def _accept(self, id: str) -> None:
        lines = [Line(text, self._codes) for text in self._suspects.remove(id).examples.values()]
        for line in lines:
            self._codes.learn(line.text, line.codes)
            self._lessons[line.key] = _LESSONS_PER_SHAPE
        self._learn_shapes([line.shape for line in lines] * _LESSONS_PER_SHAPE)

    def _learn_shapes(self, shapes: list[bytes]) -> None:
        if shapes:
            self.shapes.learn(b"\n".join([*shapes, b""]))

    def _forget_shapes(self) -> None:
        """Known shapes only save scoring them again, so they may be dropped."""
        if len(self._lessons) > _MOST_SHAPES:
            self._lessons = stronger_half(self._lessons, self._lessons.__getitem__)

    def _snapshot(self) -> Snapshot:
        inner = self.shapes._snapshot()
        state = [self._codes.stored(), self._wildcards.stored(), self._suspects.stored()]
        settings = {
            "shapes": inner.settings,
            "folding": folding.VERSION,
            "warm_up": self.warm_up,
            "patience": self.patience,
            "lines_learned": self.lines_learned,
            "lines_calibrated": self._threshold.lines,
            "positions": self.positions,
        }
        arrays: dict[str, NDArray[Any]] = {
            "log_state": np.frombuffer(json.dumps(state).encode(), np.uint8),
            "log_lessons": np.array(list(self._lessons.items()), np.uint64).reshape(-1, 2),
            "log_peaks": np.array(self._threshold.peaks),
        }
        return Snapshot(settings, inner.arrays | arrays)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        settings, model = snapshot.settings, cls()
        if settings["folding"] != folding.VERSION:
            raise ValueError("it folds lines in a way that this everlearn does not know")
        model.shapes = StreamModel._restore(Snapshot(settings["shapes"], snapshot.arrays))
        model.shapes.threads = 1
        model.warm_up, model.patience = int(settings["warm_up"]), float(settings["patience"])
        model.lines_learned = int(settings["lines_learned"])
        model.positions = {
            name: _as_position(**position) for name, position in dict(settings["positions"]).items()
        }
        codes, wild, suspects = json.loads(snapshot.array("log_state", np.uint8, None).tobytes())
        model._codes, model._wildcards = Codes(codes), Wildcards(wild)
        model._suspects = Suspects(suspects)
        model._lessons = dict(snapshot.array("log_lessons", np.uint64, None, 2).tolist())
        peaks = snapshot.array("log_peaks", np.float64, None).tolist() or [0.0]
        model._threshold = Threshold(peaks, int(settings["lines_calibrated"]))
        if not model.threshold < _MOST_BITS or not model.patience > 0:
            raise ValueError("its threshold or patience is out of range")
        return model


def _as_position(offset: int, lines: int, inode: int | None, mark: str | None) -> dict[str, Any]:
    offset, lines = whole_number("offset", offset, 0, 1 << 62), whole_number("lines", lines, 0)
    return {"offset": offset, "lines": lines, "inode": inode, "mark": mark}


def _chunks(lines: Lines) -> Iterator[list[bytes]]:
    """Lines without their ends, in groups that are judged together before any is learned."""
    if isinstance(lines, str | bytes):
        lines = as_bytes(lines).splitlines()
    if not isinstance(lines, Iterable):
        raise EverlearnError(f"expected a text or lines, not {type(lines).__name__}")
    texts = [as_bytes(line).rstrip(b"\r\n") for line in lines]
    return (texts[at : at + BLOCK_LINES] for at in range(0, len(texts), BLOCK_LINES))
