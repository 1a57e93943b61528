"""The detectors of one log, and the kernel that takes its records through them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.hashing import bind
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.reading.records import Records
from everlearn.logs.traffic import gauges, series
from everlearn.logs.traffic.gauges import GAUGE
from everlearn.logs.traffic.series import SERIES
from everlearn.logs.traffic.signals import SIGNAL, STATE, VALUE, place

TRAIT = np.dtype([("key", "u8"), ("troubled", "?"), ("harmless", "?")], align=True)
"""Of each message. A harmless one is new and tells of no failure, so any first rate is usual."""

WHOLE_LOG = 1
"""The key of the series of all lines."""

_FIRST_ROWS, _MOST_ROWS, _GAUGES_OF_A_MESSAGE = 16, 8192, 16
_SIGNALS_AT_ONCE = 64
"""More than one record can give."""
_DISORDER = 300.0
"""A stamp this far behind the last means that the clock was set back."""


class Detectors:
    """What is usual in one log: a row for each message, and one for each of its numbers."""

    def __init__(
        self, rows: Table | None = None, numbers: Table | None = None, now: float = 0.0
    ) -> None:
        self._state = np.zeros(1, STATE)
        self._state[0] = (now, now, 0, 0, 0, 0, 0, 0)
        self._series, self._gauges = np.zeros(_FIRST_ROWS, SERIES), np.zeros(_FIRST_ROWS, GAUGE)
        if rows is not None and numbers is not None:
            self._rebuild(rows, numbers)

    @property
    def now(self) -> float:
        """The time of the last line."""
        return self._state[0]["now"]

    @property
    def deadline(self) -> float:
        """Before this time, `wait` would notice nothing."""
        return self._state[0]["deadline"]

    def rows(self) -> tuple[Table, Table]:
        """Copies of the series and gauges, which the constructor takes."""
        return _in_use(self._series), _in_use(self._gauges)

    @property
    def born(self) -> float:
        """The time of the first line."""
        return self._series["born"][self._series["key"] == WHOLE_LOG].min(initial=self.now)

    def expect_nothing(self) -> None:
        """Miss no message until it has been seen again."""
        self._series["limit"] = 0

    def take(
        self,
        records: Records,
        times: NDArray[np.float64],
        messages: NDArray[np.int64],
        traits: Table,
        first_line: int,
    ) -> list[Any]:
        """Count records, and return the signals. One with no time is counted at the last."""
        found, start = [], 0
        while start < len(records):
            signals = np.empty(
                2 * (len(self._series) + len(self._gauges)) + 2 * _SIGNALS_AT_ONCE, SIGNAL
            )
            start, shift = _take(
                self._series, self._gauges, self._state, signals,
                records.rows, records.numbers, times, messages, traits, first_line, start,
            )  # fmt: skip
            found += signals[: self._state[0]["signals"]].tolist()
            if shift:
                self.resume(self.now + shift)
            elif start < len(records) and not self._state[0]["signals"]:
                self._rebuild(*self.rows(), room=min(len(records) - start, 4))
        return found

    def wait(self, now: float) -> list[Any]:
        """Let time pass with no lines, and return the signals."""
        signals = np.empty(2 * len(self._series) + len(self._gauges), SIGNAL)
        self._state["signals"] = 0
        _wait(self._series, self._gauges, self._state, signals, now)
        return signals[: self._state[0]["signals"]].tolist()

    def resume(self, now: float) -> None:
        """Go on at another time, as if none had passed."""
        shift = now - self.now
        for table in (self._series, self._gauges):
            for name in ("born", "last", "since"):
                table[name] += shift
        self._state["now"] = self._state["deadline"] = now

    def relearn(self, kind: int, key: int) -> None:
        """Take whatever a message or a number does next as usual."""
        table = self._gauges if kind == VALUE else self._series
        for at in np.flatnonzero(table["key"] == np.uint64(key)):
            kept = {name: table[at][name] for name in ("key", "message")}
            table[at] = np.zeros((), table.dtype)
            for name, value in (kept | dict.fromkeys(("born", "last", "since"), self.now)).items():
                table[at][name] = value

    def _rebuild(self, rows: Table, numbers: Table, room: int = 0) -> None:
        self._series, used = _hashed(rows, 2 * room)
        self._gauges, measured = _hashed(numbers, 4 * room)
        self._state[0]["series"], self._state[0]["gauges"] = used, measured


def _in_use(table: Table) -> Table:
    keys = table["key"]
    return table[keys.argsort()[len(keys) - np.count_nonzero(keys) :]]


def _hashed(rows: Table, room: int) -> tuple[Table, int]:
    if 8 * len(rows) > 5 * _MOST_ROWS:
        # Rows that are seen once go first, so that a flood of new lines evicts no others.
        rows = rows[np.lexsort((rows["last"], rows["count"] > 1))[len(rows) // 2 :]]
    size = max(_FIRST_ROWS, 1 << (3 * (len(rows) + room + 1) // 2).bit_length())
    table = np.zeros(min(size, _MOST_ROWS), rows.dtype)
    if len(rows):
        _insert(rows, table)
    return table, len(rows)


@kernel
def _insert(rows: Table, table: Table) -> None:
    for at in range(len(rows)):
        table[place(table, rows[at]["key"])] = rows[at]


@kernel
def _wait(rows: Table, numbers: Table, states: Table, signals: Table, until: float) -> None:
    state, log = states[0], rows[place(rows, u64(WHOLE_LOG))]
    state["record"] = -1
    while state["deadline"] <= until:
        now = state["deadline"]
        deadline = series.check(log, log, now, state, signals)
        for at in range(len(rows)):
            if rows[at]["key"] > WHOLE_LOG:
                deadline = min(deadline, series.check(rows[at], log, now, state, signals))
        for at in range(len(numbers)):
            deadline = min(deadline, gauges.check(numbers[at], now, state, signals))
        state["deadline"] = max(deadline, now + 1)


@kernel
def _take(
    rows: Table,
    numbers: Table,
    states: Table,
    signals: Table,
    records: Table,
    samples: Table,
    times: NDArray[np.float64],
    messages: NDArray[np.int64],
    traits: Table,
    first_line: int,
    start: int,
) -> tuple[int, float]:
    """Return where it stopped for lack of room, and how far the clock was set back there."""
    state, log = states[0], rows[place(rows, u64(WHOLE_LOG))]
    state["signals"], sample = 0, _first_sample(samples, start)
    for index in range(start, len(records)):
        stop = sample
        while stop < len(samples) and samples[stop]["record"] == index:
            stop += 1
        full = 8 * (state["series"] + 2) > 7 * len(rows)
        full |= 8 * (state["gauges"] + min(stop - sample, 4)) > 7 * len(numbers)
        if full or state["signals"] > _SIGNALS_AT_ONCE:
            return index, 0.0
        now = _trusted_time(times, index, state["now"])
        if not now:
            sample = stop
            continue
        if not log["key"]:
            state["now"] = now
            _begin(log, u64(WHOLE_LOG), now, state)
        if now < state["now"] - _DISORDER:
            return index, now - state["now"]
        now = state["now"] = max(now, state["now"])
        if now >= state["deadline"]:
            _wait(rows, numbers, states, signals, now)
        if log["silent"]:
            _overlook(rows, numbers, now - log["last"])
            state["deadline"] = now
        state["record"], state["line"] = index, first_line + records[index]["line"]
        trait = traits[messages[index]]
        row = rows[place(rows, trait["key"])]
        if not row["key"]:
            _begin(row, trait["key"], now, state)
            if trait["troubled"] and not trait["harmless"]:
                # The log has done without it so far, so its usual rate is none.
                row["born"], row["span"] = log["born"], log["span"]
        for each in range(2):
            series.arrive(
                row if each else log, log, now, trait["troubled"] and each == 1, state, signals
            )
        for at in range(sample, stop):
            key = bind(trait["key"], samples[at]["slot"])
            gauge = numbers[place(numbers, key)]
            if not gauge["key"]:
                if row["gauges"] >= _GAUGES_OF_A_MESSAGE or state["gauges"] + 2 > len(numbers):
                    continue
                gauge["key"], gauge["message"] = key, trait["key"]
                row["gauges"] += 1
                state["gauges"] += 1
            state["number"] = at
            gauges.measure(gauge, samples[at], row["spread"] < series.REGULAR, now, state, signals)
        sample = stop
    return len(records), 0.0


@part
def _first_sample(samples: Table, record: int) -> int:
    low, high = 0, len(samples)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if samples[middle]["record"] < record else (low, middle)
    return low


@part
def _trusted_time(times: NDArray[np.float64], index: int, last: float) -> float:
    """A record's time, or the last one if it has none or the next record disowns it."""
    now = times[index]
    if math.isnan(now):
        return last
    if last and index + 1 < len(times) and abs(now - last) > series.WINDOW:
        following = times[index + 1]
        if abs(following - last) < abs(following - now):
            return last
    return now


@part
def _begin(row: np.void, key: int, now: float, state: np.void) -> None:
    row["key"] = row["message"] = key
    row["born"] = row["last"] = row["since"] = now
    state["series"] += 1


@part
def _overlook(rows: Table, numbers: Table, silence: float) -> None:
    """A silence of the whole log says nothing of any one message."""
    for at in range(len(rows)):
        if rows[at]["key"] > WHOLE_LOG:
            rows[at]["last"] += silence
    for at in range(len(numbers)):
        numbers[at]["last"] += silence
