"""The words that mean the same in every log, in a table that kernels can search.

The lists are model-written, from the conventions of common logging libraries. A word is looked up
in lower case, and so is each part of a name such as `SocketTimeoutException` or `user_id`.
"""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import part
from everlearn.kernels.scalars import Unsigned, i64, u64

NO_LEVEL, DEBUG, INFO, WARNING, ERROR, FATAL = range(6)
LEVEL_BITS = 7

(
    FAILURE,  # Something went wrong.
    GRAVE,  # Something went so wrong that the word alone is worth a page.
    NEGATION,
    CALENDAR,
    METHOD,  # An HTTP method, which a status follows.
    BEFORE_NAME,  # As a key, its value names something and measures nothing.
    INTRODUCES,  # In a sentence, a name may follow it.
    BEFORE_CODE,
    MESSAGE_KEY,
    LEVEL_KEY,
    TIME_KEY,
    EMPTY,
    DURATION,
    PERCENT,
    UNIT,
) = (8 << bit for bit in range(15))

_WORDS = {
    DEBUG: "debug dbg trace verbose fine finer finest",
    INFO: "info inf information informational notice",
    WARNING: "warn warning wrn",
    ERROR: "error err eror severe",
    FATAL: "fatal ftl crit critical panic emerg emergency alert",
    FAILURE: """abort aborted aborting bad broken cannot can't couldn't critical declined degraded
        denied down err error errors exceeded exception exhausted expired fail failed failing fails
        failure failures fault forbidden full illegal invalid killed lost missing offline overflow
        refused rejected severe stalled stuck timed timedout timeout traceback unable unauthorized
        unavailable uncaught undefined unexpected unexpectedly unhandled unhealthy unreachable
        unresponsive""",
    FAILURE | GRAVE: """corrupt corrupted corruption crash crashed deadlock dumped enospc fatal
        lockup oom oops panic panicked segfault segmentation sigabrt sigsegv""",
    NEGATION: "no not never without",
    CALENDAR: """jan feb mar apr may jun jul aug sep sept oct nov dec january february march april
        june july august september october november december mon tue wed thu fri sat sun monday
        tuesday wednesday thursday friday saturday sunday am pm utc gmt bst est edt cst cdt mst mdt
        pst pdt cet cest eet eest aest aedt""",
    METHOD: "get post put delete patch head options",
    BEFORE_NAME: """user username ruser login logname account customer tenant owner name host
        hostname rhost id uid gid pid tid ppid port thread session token key agent query url uri
        path referer referrer email line caller version""",
    INTRODUCES: "for from by as user host account customer tenant named",
    BEFORE_CODE: "status statuscode code rc errno",
    MESSAGE_KEY: "msg message event log text error err exception reason cause detail details",
    LEVEL_KEY: "level lvl severity levelname loglevel",
    TIME_KEY: "time ts timestamp datetime date asctime",
    EMPTY: "null nil none false",
    DURATION: "latency duration elapsed took",
    PERCENT: "pct percent usage used",
}
_UNITS: dict[int, dict[str, float]] = {
    DURATION: {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "secs": 1}
    | {"second": 1, "seconds": 1, "min": 60, "minute": 60, "minutes": 60},
    PERCENT: {"%": 1},
    0: {"b": 1, "byte": 1, "bytes": 1}
    | {f"{x}{b}": 1024**n for n, x in enumerate("kmgt", 1) for b in ("b", "ib")},
}

_SLOTS = 4096
_PRIME, _SHIFT = u64(0x100000001B3), u64(40)  # The prime is that of 64-bit FNV.
Table = NDArray[np.void]


@part
def extend(code: Unsigned, byte: int) -> Unsigned:
    """The hash of a word with one more byte. Case makes no difference."""
    return (code ^ u64(byte | 32)) * _PRIME


def hash_of(word: str) -> int:
    """What `extend` makes of a whole word."""
    code = 0
    for byte in word.encode():
        code = (code ^ (byte | 32)) * int(_PRIME) % 2**64
    return code


@part
def slot_of(lexicon: Table, code: Unsigned) -> int:
    """Where a word's entry is. That of an unknown word is empty."""
    slot = i64(code >> _SHIFT) % _SLOTS
    while lexicon[slot]["flags"] and lexicon[slot]["code"] != code:
        slot = (slot + 1) % _SLOTS
    return slot


def _table() -> Table:
    table = np.zeros(_SLOTS, [("code", "u8"), ("flags", "i8"), ("scale", "f8")])
    entries = [(word, flags, 0.0) for flags, words in _WORDS.items() for word in words.split()]
    entries += [(unit, UNIT | of, by) for of, units in _UNITS.items() for unit, by in units.items()]
    for word, flags, scale in entries:
        slot = ((code := hash_of(word)) >> int(_SHIFT)) % _SLOTS
        while table[slot]["flags"] and table[slot]["code"] != code:
            slot = (slot + 1) % _SLOTS
        table[slot] = code, table[slot]["flags"] | flags, scale
    return table


LEXICON = _table()
