"""The watch loop: read, judge, report, and save the model together with its file positions."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from everlearn.core.atomic import locked
from everlearn.core.errors import ConflictError, EverlearnError, explaining
from everlearn.io.texts import line_ends
from everlearn.logs.events import Event, is_id
from everlearn.logs.following.files import Block
from everlearn.logs.following.logs import Follower, Logs
from everlearn.logs.following.streams import FollowedStream
from everlearn.logs.knowledge import Origin
from everlearn.logs.model import LogModel
from everlearn.logs.monitor import Monitor
from everlearn.logs.reading.records import Assembler, read_records

_POLL_SECONDS, _TICK_SECONDS, _RECORD_SECONDS = 0.1, 0.25, 1.0
_SHARE_FOR_POLLING = 0.1
_MOST_WAITING = 5000
_LEAST_TO_WARM_UP = 100
"""A file of fewer records may be nothing but a crash, so it has no warm-up of its own."""

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Log:
    assembler: Assembler
    source: str
    heard: float
    """When its last block came."""
    live: bool = False
    resumes: bool = False
    begun: bool = False
    waited: float = 0.0


@dataclass
class Watch:
    """Watches logs with a monitor, and saves its model to `path`, whose lock the caller holds."""

    monitor: Monitor
    path: Path
    report: Callable[[Event], object]
    follow: bool = True
    save_seconds: float = 60.0
    stop: threading.Event = field(default_factory=threading.Event)
    tick: Callable[["Watch"], object] = lambda _: None
    """Called a few times a second for as long as the loop runs."""
    before_saving: Callable[[bool], object] = lambda _: None
    """Told whether this save is the last."""
    lines_read: int = 0
    files: int = 0

    def run(self, locations: list[str]) -> None:
        """Watch until the inputs end or `stop` is set."""
        model = self.monitor.model
        self._knowledge, self._states = model.knowledge, dict[str, _Log]()
        self._saved_at, self._saved_lines, self._ticked, self._changed = (
            time.monotonic(),
            0,
            0.0,
            False,
        )
        self._logs = logs = Logs(
            locations, model.positions, self.follow, str(self.path), self._is_cut_short
        )
        self._prompt = self.follow or bool(logs.streams)
        self._is_new = model.lines_learned < model.warm_up
        if self._is_new:
            _log.info("Warming up on the next %d lines.", model.warm_up - model.lines_learned)
        try:
            while not (logs.ended or self.stop.is_set()):
                self._round()
            for follower, block in logs.rest():
                self._take(follower, block)
        except EverlearnError:
            self._save(last=True)  # An unreadable input takes nothing from the lines before it.
            raise
        finally:
            logs.close()
        self._release_held()
        if logs.ended:
            self._finish()
        self._take_accepted()
        self._save(last=True)
        with suppress(OSError):
            _inbox(self.path).rmdir()

    def _round(self) -> None:
        logs, before, began = self._logs, self.lines_read, time.monotonic()
        logs.arrived.clear()
        for follower, block in logs.round():
            if block:
                self._take(follower, block)
            else:
                self._note_quiet(follower)
            if self.stop.is_set():
                return
            if block:
                self._tick()
        for path in logs.forget_gone():
            self._knowledge.traffic.retire(path)
            self._states.pop(path, None)
        self._tick()
        if self.lines_read == before and not logs.ended:
            spent = time.monotonic() - began
            logs.arrived.wait(max(_POLL_SECONDS, min(spent / _SHARE_FOR_POLLING, 0.5)))

    def _state(self, follower: Follower) -> _Log:
        if not (state := self._states.get(follower.path)):
            assembler = Assembler(self._knowledge.field)
            state = self._states[follower.path] = _Log(assembler, follower.name, time.monotonic())
            # Between two runs, nobody kept a pipe's lines, or the times of unstamped ones.
            history = self._knowledge.traffic.histories.get(follower.path)
            if history and not history.stamped:
                history.detectors.resume(time.time())
            state.resumes = isinstance(follower, FollowedStream)
        return state

    def _take(self, follower: Follower, block: Block) -> None:
        state = self._state(follower)
        if block.source != state.source or block.first == 1:
            self._release(follower.path, state)
        state.source, state.heard, state.live, state.waited = (
            block.source,
            time.monotonic(),
            block.live,
            0.0,
        )
        self.lines_read += line_ends(block.text)
        self._judge(follower.path, state, block.text, block.first, block.more)

    def _judge(self, log: str, state: _Log, text: bytes, first: int, more: bool) -> None:
        records, line = state.assembler.add(text, first, more)
        if len(records):
            in_order = self.follow or len(self._logs.files) < 2
            origin = Origin(log, state.source, line, state.live, in_order)
            normal = 0 if state.begun or state.live or line > 1 else self._warm_up_of(len(records))
            self.monitor.take(records, origin, state.resumes, normal)
            state.resumes, state.begun = False, True

    def _warm_up_of(self, records: int) -> int:
        """How much of a file's first block is normal: each may be of another service."""
        if not self._is_new or records < _LEAST_TO_WARM_UP:
            return 0
        return min(self.monitor.model.warm_up, records // 2)

    def _release(self, log: str, state: _Log) -> None:
        if state.assembler.held:
            self._judge(log, state, b"", 0, more=False)

    def _release_held(self) -> None:
        for log, state in self._states.items():
            self._release(log, state)

    def _note_quiet(self, follower: Follower) -> None:
        state = self._state(follower)
        quiet = time.monotonic() - state.heard
        if quiet >= state.waited + _RECORD_SECONDS or not self._prompt:
            self._release(follower.path, state)
            state.waited = quiet
            if self._logs.is_expected(follower):
                self.monitor.wait(follower.path, follower.name, quiet)

    def _clocks(self) -> Iterator[tuple[str, _Log, float, float]]:
        """Each log with stamps or live lines, and the times of its first and last."""
        for log, state in self._states.items():
            if history := self._knowledge.traffic.histories.get(log):
                yield log, state, history.detectors.born, history.detectors.now

    def _finish(self) -> None:
        """At the end of the input, a log has been silent if another went on beside it."""
        clocks = sorted(self._clocks(), key=lambda clock: -clock[3])
        for log, state, _, last in clocks:
            latest = next((end for _, _, born, end in clocks if born < last - 60), last)
            if latest > last:
                self.monitor.wait(log, state.source, latest - last)
        self.monitor.close_groups(clocks[0][3] if clocks else 0.0, at_end=True)

    def _tick(self) -> None:
        if (now := time.monotonic()) < self._ticked + _TICK_SECONDS:
            return
        self._ticked, self.files = now, len(self._logs.files)
        if self._knowledge.groups and self._prompt and self._states:
            log, state = max(self._states.items(), key=lambda item: item[1].heard)
            if (history := self._knowledge.traffic.histories.get(log)) and state.waited:
                self.monitor.close_groups(history.detectors.now + state.waited)
        accepted = self._take_accepted()
        if self._prompt or len(self.monitor.waiting) > _MOST_WAITING:
            self._report_due()
        self.tick(self)
        changed = self._changed or self.lines_read > self._saved_lines
        if accepted or (changed and now >= self._saved_at + self.save_seconds):
            self._save()

    def _report_due(self, at_end: bool = False) -> None:
        for event in self.monitor.due(at_end):
            self._changed = True
            self.report(event)

    def _save(self, last: bool = False) -> None:
        # Reported first, so that a crash may repeat an event but never loses one.
        self._release_held()
        self._report_due(last)
        self.before_saving(last)
        self.monitor.model.save(self.path)
        self._saved_at, self._saved_lines, self._changed = time.monotonic(), self.lines_read, False

    def _is_cut_short(self, line: bytes) -> bool:
        return self._knowledge.judge.is_cut_short(read_records(line, self._knowledge.field))

    def _take_accepted(self) -> bool:
        requests = list(_inbox(self.path).glob("*"))
        for request in requests:
            try:
                self.monitor.model.accept(request.name)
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
            model.knowledge.accept(ids)
            model.save(path)
        return True
    except ConflictError:
        # Only the ids of release 0.1 have no check digits, and those are in the saved model.
        if unchecked := [id for id in ids if id != "all" and not is_id(id)]:
            (LogModel.load(path) if path.exists() else LogModel()).knowledge.accept(unchecked)
        with explaining(f"write {_inbox(path)}"):
            _inbox(path).mkdir(exist_ok=True)
            for id in ids:
                (_inbox(path) / id).touch()
        return False


def _inbox(path: Path) -> Path:
    return path.resolve().with_name(f".{path.resolve().name}.accepted")
