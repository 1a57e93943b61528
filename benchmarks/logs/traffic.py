"""Generated logs of a web shop, with a daily cycle, a nightly job, and incidents on request."""

import json
import math
import string
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

START = datetime(2031, 3, 3, tzinfo=UTC).timestamp()
HOUR, DAY = 3600, 24 * 3600
HEARTBEAT = 30

INCIDENTS = {
    "flood": "rate",  # One known message becomes ten times as common.
    "warning flood": "rate",  # A rare warning comes every second.
    "503s": "rate",  # A third of the 200s become 503s.
    "heartbeat stops": "silence",
    "logins stop": "silence",
    "file stops": "silence",
    "latency": "value",  # Eight times the usual.
    "disk": "value",  # From about 45% to 96%.
    "outage": "any",  # The warning, the 503s and the latency at once.
}


class Entry(NamedTuple):
    """One thing that is logged."""

    time: float
    level: str
    message: str
    fields: dict[str, object]


def busyness(now: float) -> float:
    """The daily cycle: 1 at noon, 0.2 at midnight, and 0.6 on average."""
    return 0.6 - 0.4 * math.cos(2 * math.pi * (now % DAY) / DAY)


def entries(
    seed: int, start: float, seconds: int, rate: float, incident: str = "", during: range = range(0)
) -> Iterator[Entry]:
    """`rate` is the lines a second at noon, and a fifth of it at night. `during` is in seconds."""
    rng = Random(seed)
    for second in range(seconds):
        now, fault = start + second, incident if second in during else ""
        if fault == "file stops":
            continue
        load = rate * busyness(now)
        made = [*_requests(rng, load, rate, fault), *_background(rng, now, load, fault)]
        for at, (level, message, fields) in enumerate(made):
            yield Entry(now + (at + rng.random()) / len(made), level, message, fields)


_Made = Iterator[tuple[str, str, dict[str, object]]]


def _count(rng: Random, mean: float) -> int:
    count, waited = 0, rng.expovariate(1)
    while waited < mean:
        count, waited = count + 1, waited + rng.expovariate(1)
    return count


def _requests(rng: Random, load: float, rate: float, fault: str) -> _Made:
    for _ in range(_count(rng, 0.6 * load)):
        status = rng.choices([200, 304, 404, 503], [92, 5, 2.7, 0.3])[0]
        if fault in ("503s", "outage") and rng.random() < 1 / 3:
            status = 503
        # A busy server is slower, and one request in 500 is very slow.
        took = rng.lognormvariate(3.2 + 0.4 * load / rate, 0.5) * rng.choices([1, 30], [499, 1])[0]
        fields = {
            "method": rng.choices(["GET", "POST"], [4, 1])[0],
            "path": f"/api/{rng.choice(['cart', 'items', 'orders'])}/{rng.randrange(10**5)}",
            "status": status,
            "bytes": round(rng.lognormvariate(7, 1)),
            "duration_ms": round(took * (8 if fault in ("latency", "outage") else 1), 1),
        }
        yield "INFO", "request served", fields


def _background(rng: Random, now: float, load: float, fault: str) -> _Made:
    for _ in range(_count(rng, 0.3 * load * (fault != "logins stop"))):
        user = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(4, 9)))
        yield "INFO", "session opened", {"user": user, "trace": f"{rng.getrandbits(64):016x}"}
    for _ in range(_count(rng, 0.1 * load * (10 if fault == "flood" else 1))):
        yield "INFO", "cache refilled", {"items": rng.randrange(1, 200)}
    for _ in range(_count(rng, 1 if fault in ("warning flood", "outage") else 0.004 * load)):
        yield "WARN", "query was retried", {"shard": rng.randrange(8)}
    if now % HEARTBEAT == 0 and fault != "heartbeat stops":
        disk = 96 if fault == "disk" else 43 + round(3 * math.sin(now / DAY) + rng.random())
        yield "INFO", "health checked", {"disk_percent": disk, "uptime": int(now - START) + 9000}
    if 2 * HOUR <= now % DAY < 2 * HOUR + 600:
        yield "INFO", "backup wrote a chunk", {"size": rng.randrange(10**6, 10**7)}
        for _ in range(_count(rng, 2)):
            yield "INFO", "cache refilled", {"items": rng.randrange(1, 200)}


def _moment(entry: Entry) -> datetime:
    return datetime.fromtimestamp(entry.time, UTC)


def _pairs(entry: Entry) -> str:
    return " ".join(f"{key}={value}" for key, value in entry.fields.items())


def _plain(entry: Entry) -> str:
    stamp = _moment(entry).isoformat(" ", "milliseconds")
    return f"{stamp} {entry.level} [main] {entry.message}: {_pairs(entry)}"


def _json(entry: Entry) -> str:
    head = {"level": entry.level.lower(), "ts": round(entry.time, 3), "msg": entry.message}
    return json.dumps(head | entry.fields)


def _logfmt(entry: Entry) -> str:
    stamp = f"{_moment(entry):%Y-%m-%dT%H:%M:%SZ}"
    return f'time={stamp} level={entry.level.lower()} msg="{entry.message}" {_pairs(entry)}'


def _nginx(entry: Entry) -> str:
    """Requests as a web server logs them, and the rest as sentences."""
    stamp, fields = f"[{_moment(entry):%d/%b/%Y:%H:%M:%S %z}]", entry.fields
    if "method" in fields:
        request = '"{method} {path} HTTP/1.1" {status} {bytes}'.format(**fields)
        took = float(str(fields["duration_ms"])) / 1000
        return f'10.0.3.{int(entry.time) % 250} - - {stamp} {request} "-" "curl/8.1" {took:.3f}'
    said = ", ".join(f"{key.replace('_', ' ')} {value}" for key, value in fields.items())
    return f"{stamp} [{entry.level.lower()}] {entry.message} with {said}"


FORMATS: dict[str, Callable[[Entry], str]] = {
    "plain": _plain,
    "json": _json,
    "logfmt": _logfmt,
    "nginx": _nginx,
}
HELD_BACK_FORMAT = "nginx"


def log(format: str, made: Iterator[Entry]) -> bytes:
    """Entries as the text of a log."""
    return "".join(f"{FORMATS[format](entry)}\n" for entry in made).encode()
