"""Incidents made of known lines, and a week with none, on generated logs."""

from collections import Counter
from datetime import datetime
from typing import Any

from benchmarks.logs.methods import BASELINES, alerts, watched
from benchmarks.logs.traffic import DAY, HEARTBEAT, HOUR, INCIDENTS, START, entries, log
from everlearn.logs.model import DEFAULT_WARM_UP

_BEFORE, _LASTING, _AFTER = HOUR, 600, 900
_RATE, _WEEK_RATE = 5.0, 1.0


def _seconds(event: dict[str, Any]) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()


def caught(format: str, seed: int) -> list[dict[str, Any]]:
    """Each incident lasts ten minutes, after an hour of a morning's traffic."""
    rows, start, during = [], START + 8 * HOUR, range(_BEFORE, _BEFORE + _LASTING)
    for number, (incident, kind) in enumerate(INCIDENTS.items()):
        made = list(
            entries(100 * seed + number, start, during.stop + _AFTER, _RATE, incident, during)
        )
        events = watched(text := log(format, iter(made)))
        pages = [event for event in events if event["severity"] == "page"]
        right = [
            e for e in pages if kind in (e["kind"], "any") and _seconds(e) - start >= during.start
        ]
        row = {
            "format": format,
            "incident": incident,
            "allowed s": 5 * HEARTBEAT if incident == "heartbeat stops" else 60,
        }
        row |= {"paged after s": _seconds(right[0]) - start - during.start if right else None}
        row |= {"pages": len(pages), "ends": sum(event["state"] == "ended" for event in events)}
        for name in BASELINES:
            numbers = alerts(name, text.decode().splitlines(), DEFAULT_WARM_UP)
            row[name] = sum(int(made[n - 1].time - start) in during[:60] for n in numbers)
        rows.append(row)
    return rows


def quiet_week(format: str, seed: int) -> list[dict[str, Any]]:
    """Every page here is false. The nightly job floods a known message, and has one of its own."""
    text = log(format, entries(seed, START + 9 * HOUR, 7 * DAY, _WEEK_RATE))
    events = [event for event in watched(text) if event["state"] == "began"]
    days = Counter((_seconds(e) - START) // DAY for e in events if e["severity"] == "page")
    lines = text.decode().splitlines()
    row = {"format": format, "lines": len(lines), "pages": days.total()}
    row |= {"most in a day": max(days.values(), default=0), "notices": len(events) - days.total()}
    return [row | {name: len(alerts(name, lines, DEFAULT_WARM_UP)) for name in BASELINES}]
