"""Gathering symptoms into incidents, each of which pages once and says when it ends."""

from dataclasses import dataclass, field, replace
from typing import Any

import humanize

from everlearn.logs.events import Event

_TOGETHER, _AFTER_A_NEW_MESSAGE = 300.0, 120.0
"""A symptom that begins within so many seconds of a page is taken to have the same cause."""
_HOLD = 120.0
"""An incident ends when its symptoms have stayed away so long, so that it does not flap."""
_MOST_ENDED = 100


@dataclass
class Incident:
    """`page` began it. It is kept after it ends, for a log that is read later than the others."""

    page: Event
    onset: float
    symptoms: list[str] = field(default_factory=list)
    """The ids of those that go on."""
    joined: int = 0
    calm_since: float = 0.0
    clock: str = ""
    """The log whose time `calm_since` is in."""
    over: bool = False
    accepted: bool = False

    def explains(self, onset: float) -> bool:
        """Whether a symptom that began then belongs to it."""
        if not self.joined:
            return abs(onset - self.onset) <= _AFTER_A_NEW_MESSAGE
        if (
            not (self.over or self.accepted)
            and self.calm_since
            and 0 <= onset - self.calm_since <= _HOLD
        ):
            return True
        return -_AFTER_A_NEW_MESSAGE <= onset - self.onset <= _TOGETHER and not (
            self.over and onset > self.calm_since
        )


class Incidents:
    """The incidents of all the logs that one model watches."""

    def __init__(self, stored: list[dict[str, Any]] | None = None) -> None:
        self._all = [
            replace(Incident(**each), page=Event.restore(each["page"])) for each in stored or []
        ]

    def stored(self) -> list[dict[str, Any]]:
        """What the constructor takes."""
        return [vars(each) | {"page": vars(each.page)} for each in self._all]

    @property
    def open(self) -> list[Event]:
        """The pages of the incidents that have not ended."""
        return [each.page for each in self._all if each.joined and not each.over]

    def note_page(self, event: Event) -> None:
        """Take in the page of a new message, which keeps its severity."""
        if incident := self._explaining(event.time):
            event.incident = incident.page.id
        else:
            self._add(Incident(replace(event), event.time))

    def add_symptom(self, event: Event, onset: float) -> None:
        """Make a symptom a page that begins an incident, or a notice within one."""
        if incident := self._explaining(onset):
            event.severity, event.incident = "notice", incident.page.id
        else:
            event.severity = "page"
            self._add(incident := Incident(replace(event), onset))
        incident.symptoms.append(event.id)
        incident.joined, incident.over = incident.joined + 1, False

    def end_symptom(self, id: str, clock: str, now: float, accepted: bool = False) -> None:
        """Note that a symptom is over, by the time of the log named `clock`."""
        for incident in self._all:
            if id in incident.symptoms:
                incident.symptoms.remove(id)
                incident.calm_since, incident.clock, incident.accepted = now, clock, accepted

    def ended(self, clock: str | None = None, now: float = 0.0) -> list[Event]:
        """End the incidents that have been calm for long enough, or with no clock all calm ones."""
        events = []
        for each in self._all:
            if each.over or each.symptoms or not each.joined:
                continue
            if (
                clock is None
                or each.accepted
                or (clock == each.clock and now >= each.calm_since + _HOLD)
            ):
                each.over, time = True, max(each.calm_since, each.page.time)
                how = "taken as normal" if each.accepted else "over"
                reason = f"{how} after {humanize.naturaldelta(time - each.onset)}"
                kind = "rate" if each.page.kind == "new" else each.page.kind
                ending = replace(each.page, kind=kind, severity="notice", state="ended", new=False)
                events.append(replace(ending, time=time, reason=reason))
        return events

    def _explaining(self, onset: float) -> Incident | None:
        return next((each for each in reversed(self._all) if each.explains(onset)), None)

    def _add(self, incident: Incident) -> None:
        closed = [each for each in self._all if each.over or not each.joined]
        if len(closed) >= _MOST_ENDED:
            self._all.remove(closed[0])
        self._all.append(incident)
