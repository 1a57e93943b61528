"""All that is kept of one log: its detectors, its calendar, and the symptoms that it has shown."""

from dataclasses import astuple, dataclass, replace
from typing import Any

from everlearn.logs.messages.message import DAY
from everlearn.logs.reading.stamps import Calendar
from everlearn.logs.traffic.detectors import Detectors

_SAME_TIME_OF_DAY = 45 * 60.0
_DAYS_TO_EXPECT, _DAYS_TO_EXPECT_TROUBLE, _TIMES_A_DAY_TO_EXPECT = 2, 3, 4
_MOST_EPISODES, _MOST_EPISODES_OF_ONE = 500, 16
_LONGER, _GRACE, _STRONGER = 1.5, 600.0, 3.0


@dataclass(slots=True)
class Episode:
    """One stretch of a symptom."""

    id: str
    kind: int
    key: int
    message: int
    onset: float
    strength: float
    """The observed size over the usual one, or the reverse, at its worst."""
    trusted: bool = False
    """Whether it was in a log that is known to be good, or was accepted."""
    reported: bool = False
    line: int = 0
    longest: float = 0.0
    """While it is expected, how long it may last. Once over, how long it did."""
    strongest: float = 0.0
    """While it is expected, how strong it may get."""

    def exceeds_expectation(self, now: float) -> bool:
        """Whether it has gone beyond the earlier ones that excused it."""
        return now >= self.onset + self.longest or self.strength > self.strongest


class History:
    """`name` is that of the log, which is an absolute path for a file."""

    def __init__(self, name: str, detectors: Detectors | None = None) -> None:
        self.name, self.detectors, self.calendar = name, detectors or Detectors(), Calendar()
        self.current: dict[tuple[int, int], Episode] = {}
        self.past: list[Episode] = []
        self.stamped = False
        self.superseded = False
        """Whether a file with a like name began after its last line, as the next day's does."""

    def expect(self, episode: Episode, troubled: bool) -> None:
        """Allow for an episode as much as its like have done at this time of day, or all day."""
        alike = [each for each in self.past if (each.kind, each.key) == (episode.kind, episode.key)]
        daily = [each for each in alike if _apart_in_the_day(each, episode) <= _SAME_TIME_OF_DAY]
        days = len({round((episode.onset - each.onset) / DAY) for each in daily} - {0})
        recent = [each for each in alike if 0 <= episode.onset - each.onset <= DAY]
        needed = _DAYS_TO_EXPECT_TROUBLE if troubled else _DAYS_TO_EXPECT
        precedents = daily if days >= needed else [each for each in daily if each.trusted]
        # What a good log did several times, and briefly, it may do at any time.
        brief = [each for each in alike if each.trusted and each.longest <= _GRACE]
        if len(brief) > 1:
            precedents += brief
        if len(recent) >= _TIMES_A_DAY_TO_EXPECT and not troubled:
            precedents += recent
        if precedents:
            episode.longest = _LONGER * max(each.longest for each in precedents) + _GRACE
            episode.strongest = _STRONGER * max(each.strength for each in precedents)

    def end(self, kind: int, key: int, now: float) -> Episode | None:
        """Move a symptom's episode to the past, and return it."""
        if episode := self.current.pop((kind, key), None):
            episode.longest = now - episode.onset
            alike = [each for each in self.past if (each.kind, each.key) == (kind, key)]
            if len(alike) >= _MOST_EPISODES_OF_ONE:
                self.past.remove(alike[0])
            self.past = [*self.past[1 - _MOST_EPISODES :], episode]
        return episode

    def relearn(self, kind: int, key: int) -> Episode | None:
        """Take a symptom as the new normal. Return its episode if it was going on."""
        self.detectors.relearn(kind, key)
        return self.current.pop((kind, key), None)

    def inherit(self, other: "History", now: float) -> None:
        """Start at `now` with what is usual in another log."""
        self.detectors = Detectors(*other.detectors.rows(), other.detectors.now)
        self.past = [replace(each) for each in other.past]
        for kind, key in other.current:
            self.relearn(kind, key)
        self.detectors.resume(now)

    def stored(self) -> list[Any]:
        """All but the detectors' rows, as JSON can hold it."""
        episodes = [list(map(astuple, each)) for each in (self.current.values(), self.past)]
        return [
            self.name,
            float(self.detectors.now),
            self.stamped,
            self.superseded,
            self.calendar.stored(),
            *episodes,
        ]

    @classmethod
    def restore(cls, stored: list[Any], rows: Any, numbers: Any) -> "History":
        """The reverse of `stored`."""
        name, now, stamped, superseded, calendar, current, past = stored
        history = cls(str(name), Detectors(rows, numbers, float(now)))
        history.stamped, history.calendar = bool(stamped), Calendar(calendar)
        history.superseded = bool(superseded)
        history.current = {(each[1], each[2]): Episode(*each) for each in current}
        history.past = [Episode(*each) for each in past]
        return history


def _apart_in_the_day(one: Episode, other: Episode) -> float:
    return abs((one.onset - other.onset + DAY / 2) % DAY - DAY / 2)
