"""Kernels that follow how often a message comes, and notice when it floods or stops.

The constants were set on generated logs of the formats that the benchmark does not hold back.
"""

import math

import numpy as np

from everlearn.kernels.jit import part
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.traffic.signals import BEGAN, ENDED, RATE, RECHECK, SILENCE, WORSENED, give

SERIES = np.dtype(
    [
        *[("key", "u8"), ("message", "u8"), ("line", "i8"), ("count", "i8"), ("gauges", "i8")],
        *[("born", "f8"), ("last", "f8")],
        ("since", "f8"),  # The start of its present run, after its last rest.
        ("level", "f8"),  # Its lines of about the last WINDOW.
        *[("mass", "f8"), ("span", "f8")],  # Its lines and seconds of about the last _MEMORY.
        ("peak", "f8"),  # The highest level that was normal.
        ("burst", "f8"),  # The highest of late, which counts as normal once it has passed.
        *[("gap", "f8"), ("longest", "f8")],
        ("spread", "f8"),  # The variance of its gaps over their squared mean: 1 if they are random.
        *[("position", "i8"), ("others", "f8")],  # The log's count, and its usual rise in a gap.
        ("limit", "f8"),  # The gap that is a silence, or zero if it is not steady.
        ("flood", "f8"),  # The level last reported, or zero.
        *[("silent", "i4"), ("rests", "i4")],
    ]
)

WINDOW = 40.0
"""A fivefold flood shows within a minute, and a tenfold one in 16 seconds."""
_MEMORY = 1800.0
"""Short enough to follow a daily cycle."""
_WEEK = 7 * 24 * 3600.0
_YOUTH, _YOUTH_OF_A_LOG = 600.0, 60.0
_FLOOD, _SHARE_JUMP, _LEAST_SHARE = 4.0, 2.5, 0.1
_LEAST_LINES, _LEAST_TROUBLED_LINES = 30.0, 8.0
_EVIDENCE = 11.0
"""In nats. A decayed count has half the variance of a plain one, so its chance is 1 in 1e10."""
REGULAR, _BURSTY = 0.25, 2.5
"""Spreads: below the first a timer drives a message, and above the second it comes in bursts."""
_SHORTEST_SILENCE, _STEADY_RUN, _LEAST_GAPS = 45.0, 3 * 3600.0, 8
_REGULAR_GAPS = 3.5
_BY_CHANCE_ONCE_IN = 365 * 24 * 3600.0
"""How seldom a message that comes at random may be missed falsely. Five gaps pass once in 150."""
_WHEN_ALL_SLOWS = 2.5


@part
def usual_level(row: np.void) -> float:
    """The level that its recent past would give."""
    return WINDOW * row["mass"] / max(row["span"], 1.0)


@part
def arrive(
    row: np.void, log: np.void, now: float, troubled: bool, state: np.void, signals: Table
) -> None:
    """Count one line of a message. `log` is the series of all lines, which may be `row` itself."""
    gap = now - row["last"]
    row["level"] = row["level"] * math.exp(-gap / WINDOW) + 1
    row["line"] = state["line"]
    if row["silent"]:
        give(signals, state, row, SILENCE, ENDED, (now, now), (gap, row["gap"]))
        gap, row["silent"] = min(gap, _patience(row)), 0
    age = now - row["born"]
    mature = age >= _YOUTH or (age >= _YOUTH_OF_A_LOG and 2 * age >= now - log["born"])
    usual = usual_level(row)
    if row["flood"]:
        if row["level"] > 2 * row["flood"]:
            _report(row, WORSENED, now, state, signals)
    elif mature and row["key"] != log["key"] and _floods(row, log, troubled):
        _report(row, BEGAN, now, state, signals)
    else:
        # The start of a flood must not raise what it is measured against.
        ceiling = 1.5 * usual + 2 * math.sqrt(usual) + 2
        kept = math.exp(-gap / _MEMORY)
        row["mass"] = row["mass"] * kept + (min(1.0, ceiling / row["level"]) if mature else 1.0)
        row["span"] = row["span"] * kept + _MEMORY * (1 - kept)
        row["peak"] *= max(0.0, 1 - gap / _WEEK)
        if not mature:
            row["peak"] = max(row["peak"], row["level"])
        row["burst"] = max(row["burst"], row["level"])
        if row["level"] < row["burst"] / 2:
            row["peak"], row["burst"] = max(row["peak"], row["burst"]), 0.0
        if row["count"]:
            _learn_gap(row, log, now, gap)
    row["count"] += 1
    row["last"], row["position"] = now, log["count"]
    run = now - row["since"]
    if run >= _STEADY_RUN:
        row["rests"] = 0
    lasts = run >= _STEADY_RUN or (run >= _YOUTH_OF_A_LOG and 2 * run >= now - log["born"])
    steady = lasts and row["count"] > _LEAST_GAPS and not (troubled or _is_bursty(row))
    row["limit"] = max(_SHORTEST_SILENCE, _patience(row)) if steady else 0.0
    if steady:
        state["deadline"] = min(state["deadline"], now + row["limit"])


@part
def _is_bursty(row: np.void) -> bool:
    return row["rests"] != 0 or row["spread"] > _BURSTY


@part
def _patience(row: np.void) -> float:
    return max(_longest_by_chance(row), 1.5 * row["longest"])


@part
def _longest_by_chance(row: np.void) -> float:
    # A slow message has fewer gaps in a year, so the longest of them is fewer times the usual.
    at_random = math.log(_BY_CHANCE_ONCE_IN / max(row["gap"], 0.1))
    gaps = _REGULAR_GAPS + (at_random - _REGULAR_GAPS) * row["spread"]
    unsure = 1 + 20 * min(row["spread"], 1.0) / max(row["count"], 1)
    return gaps * unsure * row["gap"]


@part
def _learn_gap(row: np.void, log: np.void, now: float, gap: float) -> None:
    count = row["count"]
    rested = gap > max(_SHORTEST_SILENCE, _longest_by_chance(row))
    if rested and count > _LEAST_GAPS and not row["limit"]:
        row["rests"], row["since"] = 1, now
    if count > 1:
        # Stamps may count whole seconds, so that gaps shorter than one say nothing.
        error = (gap - row["gap"]) / max(row["gap"], 1.0)
        # No gap is more than `count` times a mean that includes it. Without that bound, two first
        # lines that happen to be close make a message look bursty for hundreds more.
        error = min(error, count, 20.0)
        row["spread"] += (error * error - row["spread"]) / min(count - 1, 256)
    row["gap"] += (gap - row["gap"]) / min(count, 48)
    row["others"] += (log["count"] - row["position"] - 1 - row["others"]) / min(count, 48)
    row["longest"] = max(gap, row["longest"] * (1 - gap / max(1200.0, 30 * row["longest"])))


@part
def _floods(row: np.void, log: np.void, troubled: bool) -> bool:
    level, usual = row["level"], usual_level(row)
    if level < (_LEAST_TROUBLED_LINES if troubled else _LEAST_LINES) or level < 1.5 * usual:
        return False
    if _is_bursty(row) and level < 2 * row["peak"]:
        return False
    expected = usual
    if level < _FLOOD * usual:
        expected = log["level"] * usual / max(usual_level(log), 1e-9)
        if level < _SHARE_JUMP * expected or level - expected < _LEAST_SHARE * log["level"]:
            return False
        if not troubled and level < 2 * usual:
            return False
    expected = max(expected, 0.01)
    evidence = level * math.log(level / expected) - level + expected
    return evidence > _EVIDENCE * min(max(1.0, row["spread"]), _BURSTY)


@part
def _report(row: np.void, phase: int, now: float, state: np.void, signals: Table) -> None:
    row["flood"] = row["level"]
    per_minute = 60 / WINDOW
    sizes = row["level"] * per_minute, usual_level(row) * per_minute
    give(signals, state, row, RATE, phase, (now, now), sizes)


@part
def check(row: np.void, log: np.void, now: float, state: np.void, signals: Table) -> float:
    """Notice what time alone has changed. Return when to look again."""
    if row["flood"]:
        level, usual = row["level"] * math.exp((row["last"] - now) / WINDOW), usual_level(row)
        if level > max(1.5 * usual + 2 * math.sqrt(usual) + 2, row["peak"] * _is_bursty(row)):
            return now + RECHECK
        give(signals, state, row, RATE, ENDED, (now, now), (level, usual))
        row["flood"] = row["burst"] = 0
    if row["silent"] or log["silent"] or not row["limit"]:
        return math.inf
    gap = now - row["last"]
    if now < row["last"] + row["limit"]:
        return row["last"] + row["limit"]
    if row["key"] != log["key"] and 0 < log["last"] + log["limit"] - now <= RECHECK:
        return now + RECHECK  # The whole log is about to be missed, which says more.
    # If the rest of the log has slowed as well, it may only be evening.
    flowed = log["count"] - row["position"] >= 0.5 * row["others"] * _patience(row) / max(
        row["gap"], 1e-6
    )
    if not flowed and row["spread"] > REGULAR and gap < _WHEN_ALL_SLOWS * _patience(row):
        return now + max(RECHECK / 2, row["gap"])
    row["silent"] = 1
    give(signals, state, row, SILENCE, BEGAN, (now, row["last"] + row["gap"]), (gap, row["gap"]))
    return math.inf
