"""Kernels that follow one number of a message, and notice when it leaves its range.

They work on logarithms, since a latency has a long tail. The constants were set on generated logs
of the formats that the benchmark does not hold back.
"""

import math

import numpy as np

from everlearn.kernels.jit import part
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.traffic.signals import BEGAN, CHANGED, ENDED, RECHECK, VALUE, WORSENED, give

GAUGE = np.dtype(
    [
        *[("key", "u8"), ("message", "u8"), ("line", "i8"), ("count", "i8")],
        *[("born", "f8"), ("last", "f8"), ("gap", "f8"), ("previous", "f8")],
        *[("rises", "i4"), ("falls", "i4")],
        ("level", "f8"),  # The mean of about the last _WINDOW.
        ("noise", "f8"),  # The share of one sample's variance that is left in `level`.
        *[("mean", "f8"), ("variance", "f8")],  # Of about the last _MEMORY.
        *[("low", "f8"), ("high", "f8")],  # The range of `mean`.
        *[("least", "f8"), ("most", "f8")],  # The range of single samples.
        *[("since", "f8"), ("outside", "i8")],  # When it left the range, and samples since.
        ("excess", "f8"),  # How far outside it was when last reported, or zero.
    ]
)

_WINDOW, _MEMORY, _DAY = 15.0, 1200.0, 24 * 3600.0
_LEAST_SAMPLES, _YOUTH = 12, 60.0
_OFFSET_STEPS = 4
"""Added before the logarithm, in units of the last digit, so that 0 to 1 is a small change."""
_SIGMAS = 6.0
_LEAST_MARGIN, _WIDEST_MARGIN = math.log(1.3), math.log(2.2)
_SAMPLES_OUTSIDE, _SECONDS_OUTSIDE, _LATEST = 3, 15.0, 55.0
_CREEP = 0.1
"""After its first day, the range widens by at most this a day, so that a slow leak shows."""
_FULL, _ROOMY, _TIGHT = 90.0, 80.0, 0.1
"""A steady percentage that had room is out of range when nearly full, however slowly it rose."""
_STALE_GAPS, _LEAST_ID = 20, 1000


@part
def measure(
    row: np.void, number: np.void, polled: bool, now: float, state: np.void, signals: Table
) -> None:
    """Take one sample. It is `polled` if its message comes at regular times."""
    offset = _OFFSET_STEPS * number["step"]
    sample, gap, count = math.log(number["value"] + offset), now - row["last"], row["count"] + 1
    row["count"], row["last"], row["line"] = count, now, state["line"]
    if count == 1:
        row["born"], row["noise"], row["previous"] = now, 1.0, sample
        row["level"] = row["mean"] = row["least"] = row["most"] = sample
        return
    step, row["previous"] = sample - row["previous"], sample
    row["gap"] += (gap - row["gap"]) / min(count - 1, 32)
    # By the usual gap, or the first sample of each whole second would have all the weight.
    weight = max(1 - math.exp(-row["gap"] / _WINDOW), 1 / count, 1e-3)
    row["level"] += weight * (sample - row["level"])
    row["noise"] = (1 - weight) ** 2 * row["noise"] + weight**2
    young = count <= _LEAST_SAMPLES or now - row["born"] < _YOUTH
    if young or not _is_out(row, number, polled, sample, offset, now, state, signals):
        weight = max(1 / count, min(row["gap"] / _MEMORY, 0.1))
        row["mean"] += weight * (sample - row["mean"])
        # From one sample to the next, so that a trend does not pass for noise.
        row["variance"] += (step * step / 2 - row["variance"]) / min(count - 1, 1000)
        row["least"], row["most"] = min(row["least"], sample), max(row["most"], sample)
        row["rises"] += step > 0
        row["falls"] += step < 0
        if max(row["rises"], row["falls"]) > 1000:
            row["rises"], row["falls"] = row["rises"] // 2, row["falls"] // 2
        creep = _CREEP * gap / _DAY if now - row["born"] > _DAY and count > 200 else math.inf
        if young:
            row["low"] = row["high"] = row["mean"]
        row["high"] = max(row["high"], min(row["mean"], row["high"] + creep))
        row["low"] = min(row["low"], max(row["mean"], row["low"] - creep))


@part
def _is_out(
    row: np.void,
    number: np.void,
    polled: bool,
    sample: float,
    offset: float,
    now: float,
    state: np.void,
    signals: Table,
) -> bool:
    """Judge the level, and say whether the sample is to be kept out of what is usual."""
    sigma, level = math.sqrt(row["variance"]), row["level"]
    if row["rises"] > 5 + 10 * row["falls"] and not (number["is_percent"] or number["is_duration"]):
        return False  # A counter.
    if row["rises"] > 5 + 10 * row["falls"] and number["is_duration"] and sigma < _TIGHT:
        return False  # An uptime.
    least = min(max(_LEAST_MARGIN, 3 * sigma), _WIDEST_MARGIN)
    unsure = 1 + 10 / row["count"]
    margin = max(least, _SIGMAS * unsure * sigma * math.sqrt(row["noise"]))
    top, bottom = row["high"] + margin, row["low"] - margin
    fills = number["is_percent"] and sigma < _TIGHT and number["value"] <= 100
    if fills and row["low"] < math.log(_ROOMY + offset) and row["most"] < math.log(100 + offset):
        full = math.log(_FULL + offset)
        top = min(top, max(full, row["low"] + _SIGMAS * sigma)) if row["high"] < full else top
    if number["is_duration"]:
        bottom = -math.inf  # Nobody is woken for an answer that comes sooner.
    excess = max(level - top, bottom - level)
    sizes = math.exp(level) - offset, math.exp(row["mean"]) - offset
    if row["excess"]:
        if excess < -min(margin, top - row["high"]) / 2:
            row["excess"] = row["outside"] = 0
            give(signals, state, row, VALUE, ENDED, (now, now), sizes)
        elif excess > row["excess"] + math.log(2):
            row["excess"] = excess
            give(signals, state, row, VALUE, WORSENED, (now, now), sizes)
        return True
    beyond = sample > min(top, row["high"] + least) or sample < max(bottom, row["low"] - least)
    if excess <= 0:
        row["outside"] = 0
    if excess <= 0 or not beyond:
        return False
    if not row["outside"]:
        row["since"] = now
    row["outside"] += 1
    lasted = now - row["since"]
    confirmed = row["outside"] >= _SAMPLES_OUTSIDE and lasted >= _SECONDS_OUTSIDE
    # A number that is logged seldom cannot wait to be confirmed, so it must be beyond all others.
    unheard_of = sample > row["most"] + least / 2 or sample < row["least"] - least / 2
    last_chance = lasted + 2 * row["gap"] >= _LATEST
    if not polled and row["outside"] == 1:
        last_chance = False  # One odd request is no incident, as one odd reading of a disk is.
    if confirmed or (unheard_of and last_chance):
        _report(row, number, offset, excess, now, state, signals)
    return True


@part
def _report(
    row: np.void,
    number: np.void,
    offset: float,
    excess: float,
    now: float,
    state: np.void,
    signals: Table,
) -> None:
    """A number that may be an id or a setting pages nobody, and is learned afresh."""
    usual = math.exp(row["mean"]) - offset
    is_setting = row["variance"] == 0 and usual > offset / 8 and not number["has_unit"]
    is_id = number["may_be_id"] and usual >= _LEAST_ID and row["variance"] < _TIGHT
    if not is_id:
        phase = CHANGED if is_setting else BEGAN
        give(signals, state, row, VALUE, phase, (now, row["since"]), (number["value"], usual))
    row["excess"] = excess
    if is_setting or is_id:
        row["count"] = row["excess"] = row["outside"] = 0


@part
def check(row: np.void, now: float, state: np.void, signals: Table) -> float:
    """End the symptom of a number that is no longer logged. Return when to look again."""
    if not row["excess"]:
        return math.inf
    stale = row["last"] + max(_MEMORY, _STALE_GAPS * row["gap"])
    if now < stale:
        return max(stale, now + RECHECK)
    row["excess"] = row["outside"] = 0
    give(signals, state, row, VALUE, ENDED, (now, now), (0.0, 0.0))
    return math.inf
