"""Time stamps. A kernel finds each one, and dateutil parses one for every hour of the log."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from everlearn.kernels.hashing import bind
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, u64
from everlearn.logs.reading import tokens as tok
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.reading.tokens import CLASSES, Bytes

NO_STAMP, EPOCH = -1, -2

_HEADER_BYTES = 160
"""A clock further into a line than this is part of its message."""
_DATE_BYTES = 13
_EARLIEST, _LATEST = 1e9, 2.2e9  # 2001 and 2039
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATE = re.compile(
    rf"""(?: (?<!\d) (?P<full> \d{{1,4}} [-/. ] (?:\d\d?|{_MONTH}) [-/. ] \d{{1,4}}
                | {_MONTH} [ ]+ \d\d? (?:,?[ ]\d{{4}})? | \d\d? [ ] {_MONTH} | \d{{8}} | \d{{6}} )
           | (?<!\d) (?P<month>\d\d) [-/.]? (?P<day>\d\d) ) [-T_:, ]{{1,3}} $""",
    re.VERBOSE | re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(\d\d?)(?::\d\d?:\d\d?|\d{4})(?:[.,:]\d+)?( ?[AP]M\b)?(Z| ?UTC| ?[-+]\d\d:?\d\d)?"
)
_DAY = timedelta(days=1)


@kernel
def find_stamp(text: Bytes, start: int, stop: int, keyed: bool) -> tuple[Unsigned, float, int]:
    """A hash of a stamp's date, hour and zone, the seconds into that hour, and where its clock is.

    For a Unix time, the place is EPOCH and the seconds are that time. It counts only as the first
    thing in a line, or if it is `keyed` as the time.
    """
    at = start
    while at < min(stop, start + 3) and not CLASSES[text[at]] & tok.ALPHANUMERIC:
        at += 1
    end, value = _digits(text, at, stop, 19)
    if end - at >= 10 and (end - at) % 3 == 1:
        seconds = value / 10.0 ** (end - at - 10) + _fraction(text, end, stop)[1] * (end - at == 10)
        if _EARLIEST < seconds < _LATEST:
            return u64(0), seconds, EPOCH
    if end - at == 6 and end < stop and text[end] == tok.SPACE:  # 081109 203615
        after, clock = _digits(text, end + 1, stop, 7)
        if after - end == 7:
            return _hash(text, at, end + 3), clock // 100 % 100 * 60 + clock % 100, end + 1
    found = u64(0), 0.0, NO_STAMP
    for colon in range(start + 1, min(stop - 3, start + (40 if keyed else _HEADER_BYTES))):
        if text[colon] != tok.COLON or not CLASSES[text[colon - 1]] & tok.DIGIT:
            continue
        first = colon - 1 - (colon - 2 >= start and CLASSES[text[colon - 2]] & tok.DIGIT != 0)
        middle, minutes = _digits(text, colon + 1, stop, 2)
        if middle == colon + 1 or middle >= stop or text[middle] != tok.COLON:
            continue
        end, seconds = _digits(text, middle + 1, stop, 2)
        if end == middle + 1 or (first > start and CLASSES[text[first - 1]] & tok.DIGIT):
            continue
        end, fraction = _fraction(text, end, stop)
        code = _hash(text, max(start, first - _DATE_BYTES), colon)
        end += end < stop and text[end] == tok.SPACE
        if end + 1 < stop and (text[end] == tok.PLUS or text[end] == tok.MINUS):
            code = bind(code, _hash(text, end, min(stop, end + 5)))
        elif end + 1 < stop and text[end + 1] == ord("M"):
            code = bind(code, u64(text[end]))
        found = code, 60 * minutes + seconds + fraction, first
        if first == start or text[first - 1] != ord("_"):  # That may be part of a file's name.
            break
    return found


@part
def _digits(text: Bytes, start: int, stop: int, most: int) -> tuple[int, float]:
    at, value = start, 0.0
    while at < min(stop, start + most) and CLASSES[text[at]] & tok.DIGIT:
        value = 10 * value + (text[at] - tok.ZERO)
        at += 1
    return at, value


@part
def _fraction(text: Bytes, at: int, stop: int) -> tuple[int, float]:
    if at < stop and (text[at] == tok.PERIOD or text[at] == tok.COMMA):
        end, value = _digits(text, at + 1, stop, 9)
        return end, value / 10.0 ** (end - at - 1)
    return at, 0.0


@part
def _hash(text: Bytes, start: int, stop: int) -> Unsigned:
    code = u64(1)
    for at in range(start, stop):
        code = bind(code, u64(text[at]))
    return code


class Calendar:
    """Turns one log's stamps into Unix times. A stamp with no zone is in local time.

    A stamp may leave out the year or the date, or have day and month in either order. The one
    before it settles that, since a log moves on by little from line to line.
    """

    def __init__(self, stored: list[str] | None = None) -> None:
        self._date, day, hour = stored or ("", "", "0")
        self._day, self._hour = datetime.fromisoformat(day) if day else None, int(hour)

    def stored(self) -> list[str]:
        """What the constructor takes to go on from here."""
        return [self._date, self._day.isoformat() if self._day else "", str(self._hour)]

    def times(self, text: bytes, rows: Table) -> NDArray[np.float64]:
        """The time of each record, or NaN for one with no stamp."""
        times, hours, clocks = rows["seconds"].copy(), rows["hour"], rows["clock"]
        starts = [0, *((hours[1:] != hours[:-1]).nonzero()[0] + 1).tolist()][: len(rows)]
        for first, stop in zip(starts, [*starts[1:], len(rows)], strict=False):
            if (clock := int(clocks[first])) >= 0:
                before = text[max(rows[first]["start"], clock - 24) : clock].decode("latin-1")
                times[first:stop] += self._start_of_hour(before, text[clock : clock + 32])
        times[clocks == NO_STAMP] = np.nan
        return times

    def _start_of_hour(self, before: str, clock: bytes) -> float:
        found = _CLOCK.match(clock.decode("latin-1"))
        if not found or (hour := int(found[1])) > 23:
            return np.nan
        if found[2]:
            hour = hour % 12 + 12 * ("P" in found[2])
        date = _DATE.search(before)
        if date and _readings(text := date["full"] or f"{date['month']}/{date['day']}"):
            self._turn_to(text)
        elif len(before) > 16 or self._date:
            return np.nan  # A clock with no date is a stamp only at the start of a line.
        elif not self._day:
            self._day = datetime.fromisoformat(time.strftime("%Y-%m-%d"))
        elif hour < self._hour - 12:
            self._day += _DAY
        assert self._day
        self._hour = hour
        return self._day.replace(hour=hour, tzinfo=_zone(found[3])).timestamp()

    def _turn_to(self, date: str) -> None:
        if date == self._date:
            return
        readings, near = _readings(date), self._day or datetime.now()
        steps = [now - before for now in readings for before in _readings(self._date)]
        step = min(steps, key=abs, default=2 * _DAY)
        if self._day and abs(step) <= _DAY:
            self._day += step
        else:
            self._day = min(readings, key=lambda reading: abs(reading - near))
        self._date = date


@lru_cache(256)
def _readings(date: str) -> tuple[datetime, ...]:
    """Each day that a date could mean."""
    with suppress(ValueError):
        return (datetime.fromisoformat(date),)
    found, year = dict[datetime, None](), time.localtime().tm_year
    orders = [(False, False), (True, False), (False, True)]
    if re.search("[A-Za-z]", date) or re.match(r"\d{4}\D|\d\d/\d\d$", date):
        orders = orders[:1]
    for day_first, year_first in orders:
        for default in (datetime(year + step, 1, 1) for step in (0, -1, 1)):
            with suppress(ValueError, OverflowError):
                day = parser.parse(date, default=default, dayfirst=day_first, yearfirst=year_first)
                if 1971 <= day.year <= 2200 and day.tzinfo is None:
                    found[day] = None
    return tuple(found)


@lru_cache(64)
def _zone(text: str | None) -> tzinfo | None:
    with suppress(ValueError):
        return datetime.strptime((text or "").strip().replace("UTC", "Z"), "%z").tzinfo
    return None
