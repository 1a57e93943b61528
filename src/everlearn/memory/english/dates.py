"""Dates in text, resolved against the day on which it was said."""

import calendar
import re
from dataclasses import dataclass
from datetime import date, timedelta

_MONTHS = (
    "january february march april may june july august september october november december".split()
)
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_COUNTS = {
    word: number
    for number, words in enumerate(
        "a,an,one two three four five six seven eight nine ten eleven twelve".split(), 1
    )
    for word in words.split(",")
}
_NAMED = {
    "the day before yesterday": -2,
    "the day after tomorrow": 2,
    "yesterday": -1,
    "last night": -1,
    "tomorrow": 1,
    **dict.fromkeys(("today", "tonight", "this morning", "this afternoon", "this evening"), 0),
}
_STEPS = {"last": -1, "this": 0, "next": 1}
_COUNT, _UNIT = rf"\d{{1,3}}|{'|'.join(_COUNTS)}", "day|week|month|year"
_RELATIVE = re.compile(
    rf"\b(?:(?P<named>{'|'.join(_NAMED)})"
    rf"|(?<!the )(?<!my )(?<!our )(?P<step>last|this|next) "
    rf"(?P<what>weekend|week|month|year|{'|'.join(_DAYS)})"
    rf"|(?P<back>{_COUNT}) (?P<back_unit>{_UNIT})s? ago"
    rf"|in (?P<on>{_COUNT}) (?P<on_unit>{_UNIT})s?['\u2019]? time)\b",
    re.IGNORECASE | re.ASCII,
)
_ABSOLUTE = re.compile(
    r"\b(?:(?P<iso>\d{4}-\d\d-\d\d)|(?:(?P<day>\d\d?)(?:st|nd|rd|th)? (?:of )?)?"
    rf"(?P<month>{'|'.join(_MONTHS)})(?: (?P<late_day>\d\d?)(?:st|nd|rd|th)?\b)?"
    r"(?:,? ?(?P<year>\d{4}))?|(?P<only_year>(?:19|20)\d\d))\b",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Period:
    """A run of days, with both ends included."""

    first: date
    last: date

    def __str__(self) -> str:
        if self.first == self.last:
            return str(self.first)
        if (self.last - self.first).days < 7:
            return f"{self.first} to {self.last}"
        if self.first.month == self.last.month:
            return f"{_MONTHS[self.first.month - 1].title()} {self.first.year}"
        return str(self.first.year)

    def keys(self) -> list[str]:
        """Search terms for it: each of its days, or else its month or its year."""
        length = (self.last - self.first).days + 1
        if length <= 7:
            return [str(self.first + timedelta(step)) for step in range(length)]
        return [str(self.first)[: 7 if length <= 31 else 4]]


def relative_dates(text: str, said: date) -> dict[str, Period]:
    """What "last Tuesday" and the like meant on the day when they were said."""
    return {found[0]: _resolve(found, said) for found in _RELATIVE.finditer(text)}


def tells_when(text: str) -> bool:
    """Whether a text has a date, relative or not."""
    return bool(_RELATIVE.search(text) or _ABSOLUTE.search(text))


def date_keys(text: str, said: date) -> set[str]:
    """The days, months and years under which a turn is found."""
    keys = {str(said)}.union(*(each.keys() for each in relative_dates(text, said).values()))
    months = {key[4:7] for key in keys}  # "-05" is May of any year.
    return (keys | months | {key[:length] for key in keys for length in (4, 7)}) - {""}


def asked_keys(query: str, today: date) -> list[set[str]]:
    """The keys of the dates that a query names, and then those of their months."""
    exact = {key for each in relative_dates(query, today).values() for key in each.keys()}  # noqa: SIM118
    for found in _ABSOLUTE.finditer(query):
        day, year = found["day"] or found["late_day"], found["year"]
        if not found["month"]:
            exact.add(found[0])
        elif day or year or (found.start() and found["month"].istitle()):  # Not "may" the verb.
            month = f"-{_MONTHS.index(found['month'].lower()) + 1:02}"
            exact.add(f"{year}{month}-{int(day):02}" if day and year else f"{year or ''}{month}")
    return [exact, {key[:7] for key in exact}]


def _resolve(found: re.Match[str], said: date) -> Period:
    if found["named"]:
        return _shifted(said, "day", _NAMED[found["named"].lower()])
    if count := (found["back"] or found["on"] or "").lower():
        steps, unit = _COUNTS.get(count) or int(count), found["back_unit"] or found["on_unit"]
        return _shifted(said, unit.lower(), -steps if found["back"] else steps)
    step, what = _STEPS[found["step"].lower()], found["what"].lower()
    if what not in _DAYS:
        return _shifted(said, what, step)
    ahead = _DAYS.index(what) - said.weekday()
    if step:
        ahead = step * (step * ahead % 7 or 7)
    return _shifted(said, "day", ahead)


def _shifted(said: date, unit: str, steps: int) -> Period:
    if unit == "day":
        return Period(said + timedelta(steps), said + timedelta(steps))
    if unit in ("week", "weekend"):
        sunday = said + timedelta(7 * steps + 6 - said.weekday())
        return Period(sunday - timedelta(6 if unit == "week" else 1), sunday)
    if unit == "year":
        return Period(date(said.year + steps, 1, 1), date(said.year + steps, 12, 31))
    year, month = divmod(12 * said.year + said.month - 1 + steps, 12)
    days = calendar.monthrange(year, month + 1)[1]
    return Period(date(year, month + 1, 1), date(year, month + 1, days))
