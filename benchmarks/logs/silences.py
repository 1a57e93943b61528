"""Slow messages that come at random: how soon each is missed, and how often falsely."""

import heapq
from datetime import datetime
from itertools import pairwise
from random import Random
from statistics import median
from typing import Any

from benchmarks.logs.methods import watched
from benchmarks.logs.traffic import DAY, HOUR, START, Entry, busyness, entries, log

_GAPS = {
    "invoice sent": 30,
    "payment settled": 30,
    "parcel shipped": 60,
    "review posted": 60,
    "coupon redeemed": 120,
    "address changed": 120,
    "gift wrapped": 300,
    "account closed": 300,
    "catalogue exported": 600,
    "supplier added": 600,
}
"""Seconds. Every second message follows the daily cycle, and has this gap on average."""
_FROM = START + 9 * HOUR
_WEEK_ENDS, _RATE = _FROM + 7 * DAY, 0.5
_FIXED_GAPS = 5, 10


def _times(rng: Random, gap: float, cycles: bool, stop: float) -> list[float]:
    times, now = [], _FROM
    while (now := now + rng.expovariate(1 / (0.6 * gap))) < stop:
        if rng.random() < (busyness(now) if cycles else 0.6):
            times.append(now)
    return times


def _after_gaps(times: list[float], gaps: int) -> tuple[int, float]:
    """The false pages in the week, and the last wait, of paging at so many times the recent gap."""
    false, usual = 0, 0.0
    for count, (last, now) in enumerate(pairwise(times), 1):
        false += count > 8 and now < _WEEK_ENDS and now - last > gaps * usual
        usual += (now - last - usual) / min(count, 48)
    return false, gaps * usual


def slow_messages(format: str, seed: int) -> list[dict[str, Any]]:
    """Ten messages go on for a week among other traffic, and then stop half an hour apart."""
    rng = Random(seed)
    times = {
        message: _times(rng, gap, at % 2 == 1, _WEEK_ENDS + (at + 1) * HOUR / 2)
        for at, (message, gap) in enumerate(_GAPS.items())
    }
    slow = [
        [Entry(now, "INFO", message, {"id": f"{rng.getrandbits(64):016x}"}) for now in own]
        for message, own in times.items()
    ]
    others = entries(seed, _FROM, 7 * DAY + 12 * HOUR, _RATE)
    events = watched(log(format, heapq.merge(others, *slow, key=lambda entry: entry.time)))
    false, waits = 0, {}
    for event in events:
        message = next((each for each in _GAPS if each in event["text"]), None)
        if message and (event["kind"], event["state"]) == ("silence", "began"):
            wait = datetime.fromisoformat(event["time"]).timestamp() - times[message][-1]
            if wait > 0:
                waits[message] = wait
            else:
                false += 1
    results = {"everlearn": (false, waits)}
    for gaps in _FIXED_GAPS:
        each = {message: _after_gaps(own, gaps) for message, own in times.items()}
        waits = {message: wait for message, (_, wait) in each.items()}
        results[f"{gaps} gaps"] = sum(false for false, _ in each.values()), waits
    usual = {
        message: gap * 0.6 / busyness(times[message][-1]) if at % 2 else gap
        for at, (message, gap) in enumerate(_GAPS.items())
    }
    return [
        {"format": format, "method": name, "false in a week": false, "caught": len(waits)}
        | {"after gaps": median(waits.get(m, float("inf")) / gap for m, gap in usual.items())}
        for name, (false, waits) in results.items()
    ]
