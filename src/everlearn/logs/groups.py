"""Judging each request, job or block by its mix of messages."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from typing import Any

from everlearn.core.errors import EverlearnError
from everlearn.logs.events import Event, id_of

Mix = tuple[tuple[str, int], ...]
"""The id and count of each message, in the order of the ids."""

THRESHOLD = 1.0
"""One message more or less than the nearest normal group has."""
LEAST_GROUPS = 100
"""The first so many are taken as normal, however few lines the warm-up has."""

_VARYING_COUNT = 0.2
"""What a count that differs weighs, if it also does among normal groups. Set on HDFS blocks."""
_LEAST_PAUSE, _UNFINISHED, _QUIET_AFTER_A_PAGE = 60.0, 60.0, 300.0
_MOST_OPEN, _MOST_MIXES, _LONGEST_KEY, _LONGEST_TEXT = 100_000, 2000, 200, 1000


@dataclass(slots=True)
class Group:
    """The records so far that share a key. The place and text are those of the last."""

    trusted: bool
    last: float
    source: str = ""
    line: int = 0
    text: str = ""
    counts: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class _Flagged:
    mix: Mix
    first: float
    paged: float = -math.inf
    count: int = 0


class Groups:
    """A group is over when it has paused twice as long as any normal group did."""

    def __init__(self, pattern: str) -> None:
        try:
            self.pattern = re.compile(pattern.encode())
        except re.error as error:
            raise EverlearnError(f"--group-by is not a regular expression: {error}") from error
        self.learned, self._pause = 0, 0.0
        self._open: dict[str, Group] = {}
        self._mixes: dict[Mix, int] = {}
        self._flagged: dict[str, _Flagged] = {}
        self._verdicts: dict[Mix, tuple[float, Mix]] = {}
        self._counts_seen: dict[str, set[int]] = {}

    def add(
        self, text: bytes, message: str, source: str, line: int, now: float, trusted: bool
    ) -> None:
        """Count a record towards each group that it names."""
        found = self.pattern.finditer(text)
        for key in dict.fromkeys(match[match.lastindex or 0] for match in found):
            name = key[:_LONGEST_KEY].decode(errors="replace")
            # Taken out and put back, which keeps the groups in the order of their last lines.
            if not (group := self._open.pop(name, None)):
                group = Group(trusted or self.learned < LEAST_GROUPS, now)
                self.learned += group.trusted
            if group.trusted:
                self._pause = max(self._pause, now - group.last)
            group.last, group.source, group.line = now, source, line
            group.text = text[:_LONGEST_TEXT].decode(errors="replace")
            group.counts[message] = group.counts.get(message, 0) + 1
            self._open[name] = group

    def due(
        self, now: float, patience: float, at_end: bool = False
    ) -> Iterator[tuple[Event, Mix, Mix]]:
        """Close the groups that are over. Yield each odd one, with its mix and the nearest."""
        idle, over = max(_LEAST_PAUSE, 2 * self._pause), list[tuple[str, Group]]()
        for name, group in self._open.items():
            crowded = len(self._open) - len(over) > _MOST_OPEN
            if not (at_end or crowded or now - group.last > idle):
                break
            over.append((name, group))
        for name, group in sorted(over, key=lambda pair: not pair[1].trusted):
            mix = tuple(sorted(group.counts.items()))
            # The end of the input may cut a request short, and the next run may see the rest.
            recent = now and now - group.last <= min(_UNFINISHED, 2 * self._pause)
            if at_end and recent and self._could_go_on(group.counts):
                continue
            del self._open[name]
            if group.trusted:
                self._learn(mix)
            elif (verdict := self._judge(mix))[0] >= THRESHOLD:
                event = self._event(name, group, mix, verdict[0], patience)
                yield event, mix, verdict[1]

    def forget_open(self) -> None:
        """Drop the groups that learned logs left unfinished, and trust no later ones."""
        self.learned = max(self.learned, LEAST_GROUPS if self._mixes else 0)
        self._open = {name: group for name, group in self._open.items() if not group.trusted}

    @property
    def flagged(self) -> list[str]:
        """The ids of the mixes that were reported."""
        return list(self._flagged)

    def accept(self, id: str) -> None:
        """Take a mix that was reported as normal."""
        self._learn(self._flagged.pop(id).mix)

    def _event(self, name: str, group: Group, mix: Mix, distance: float, patience: float) -> Event:
        id, now = id_of("group", mix), group.last
        if id not in self._flagged and len(self._flagged) >= _MOST_MIXES:
            del self._flagged[next(iter(self._flagged))]
        flagged = self._flagged.setdefault(id, _Flagged(mix, now, now - 2 * _QUIET_AFTER_A_PAGE))
        flagged.count += 1
        event = Event(id, "new", "notice", now, group.source, group.line, group.text, group=name)
        event.score, event.threshold = distance, THRESHOLD
        event.count, event.new = flagged.count, flagged.count == 1
        if abs(now - flagged.paged) > _QUIET_AFTER_A_PAGE:
            event.severity = "page"
        flagged.paged = now
        if now - flagged.first > patience and flagged.count > LEAST_GROUPS:
            self.accept(id)
        return event

    def _learn(self, mix: Mix) -> None:
        if mix not in self._mixes:
            if len(self._mixes) >= _MOST_MIXES:
                self._mixes = dict(Counter(self._mixes).most_common(_MOST_MIXES // 2))
            self._verdicts.clear()
            for message, count in mix:
                self._counts_seen.setdefault(message, set()).add(count)
        self._mixes[mix] = self._mixes.get(mix, 0) + 1

    def _could_go_on(self, counts: dict[str, int]) -> bool:
        return any(
            counts != other and all(other.get(message, 0) >= n for message, n in counts.items())
            for other in map(dict, self._mixes)
        )

    def _judge(self, mix: Mix) -> tuple[float, Mix]:
        if mix in self._mixes or not self._mixes:
            return 0.0, mix
        if mix not in self._verdicts:
            if len(self._verdicts) >= _MOST_OPEN // 10:
                self._verdicts.clear()
            counts = dict(mix)
            self._verdicts[mix] = min((self._distance(counts, dict(n)), n) for n in self._mixes)
        return self._verdicts[mix]

    def _distance(self, counts: dict[str, int], normal: dict[str, int]) -> float:
        total = float(len(counts.keys() ^ normal.keys()))
        for message in counts.keys() & normal.keys():
            if counts[message] != normal[message]:
                varies = len(self._counts_seen[message]) > 1
                ratio = abs(math.log2(counts[message] / normal[message]))
                total += _VARYING_COUNT * ratio if varies else 1.0
        return total

    def stored(self) -> list[Any]:
        """As JSON can hold it."""
        return [
            *(self.pattern.pattern.decode(), self.learned, self._pause, list(self._mixes.items())),
            {id: astuple(each) for id, each in self._flagged.items()},
            {name: astuple(each) for name, each in self._open.items()},
        ]

    @classmethod
    def restore(cls, stored: list[Any]) -> "Groups":
        """The reverse of `stored`."""
        pattern, learned, pause, mixes, flagged, unfinished = stored
        groups = cls(str(pattern))
        groups.learned, groups._pause = int(learned), float(pause)
        for mix, count in mixes:
            groups._learn(_as_mix(mix))
            groups._mixes[_as_mix(mix)] = int(count)
        groups._flagged = {
            id: _Flagged(_as_mix(mix), *rest) for id, (mix, *rest) in dict(flagged).items()
        }
        groups._open = {name: Group(*each) for name, each in dict(unfinished).items()}
        return groups


def _as_mix(stored: list[Any]) -> Mix:
    return tuple((str(message), int(count)) for message, count in stored)
