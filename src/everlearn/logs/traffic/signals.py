"""What the detectors' kernels share: their tables' search, and the signals that they give."""

import numpy as np

from everlearn.kernels.jit import part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.logs.reading.lexicon import Table

RATE, SILENCE, VALUE = range(3)
KINDS = "rate", "silence", "value"
BEGAN, CHANGED, WORSENED, ENDED = range(4)
"""CHANGED is for a number that never varied before, and is no measurement for all we know."""

SIGNAL = np.dtype(
    [
        *[("kind", "i8"), ("phase", "i8"), ("key", "u8"), ("message", "u8")],
        *[("record", "i8"), ("number", "i8"), ("line", "i8")],
        *[("time", "f8"), ("onset", "f8"), ("observed", "f8"), ("usual", "f8")],
    ]
)
STATE = np.dtype(
    [
        *[("now", "f8"), ("deadline", "f8"), ("series", "i8"), ("gauges", "i8")],
        *[("signals", "i8"), ("record", "i8"), ("number", "i8"), ("line", "i8")],
    ]
)
"""Of one log: its clock, when to look at it next, the rows in use, and the record being taken."""

RECHECK = 10.0
"""Seconds between two looks at a symptom that goes on."""


@part
def place(table: Table, key: Unsigned) -> int:
    """The row of a key in a hash table, or the empty row where it would go."""
    at = i64(key >> u64(8)) & (len(table) - 1)
    while table[at]["key"] and table[at]["key"] != key:
        at = (at + 1) & (len(table) - 1)
    return at


@part
def give(
    signals: Table,
    state: np.void,
    row: np.void,
    kind: int,
    phase: int,
    times: tuple[float, float],
    sizes: tuple[float, float],
) -> None:
    """Add a signal, with its time and onset, and the observed and usual sizes."""
    signal = signals[state["signals"]]
    signal["kind"], signal["phase"] = kind, phase
    signal["key"], signal["message"], signal["line"] = row["key"], row["message"], row["line"]
    signal["record"], signal["number"] = state["record"], state["number"]
    signal["time"], signal["onset"] = times
    signal["observed"], signal["usual"] = sizes
    state["signals"] += 1
    state["deadline"] = min(state["deadline"], times[0] + RECHECK)
