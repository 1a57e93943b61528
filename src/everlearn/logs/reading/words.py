"""The words and numbers of a record, as the rows of arrays."""

import numpy as np

WORD = np.dtype(
    [
        ("code", "u8"),
        ("field", "u8"),
        ("flags", "i4"),
        ("gap", "i4"),
        ("start", "i4"),
        ("stop", "i4"),
    ]
)
"""`gap` counts the variables between a word and the one before it."""
NUMBER = np.dtype(
    [
        *[("slot", "u8"), ("value", "f8"), ("step", "f8")],
        *[("record", "i4"), ("start", "i4"), ("stop", "i4")],
        *[("has_unit", "?"), ("is_duration", "?"), ("is_percent", "?"), ("may_be_id", "?")],
    ]
)
"""`slot` names its place in the message, and `step` is the worth of its last digit."""
MOST_WORDS, MOST_NUMBERS = 128, 16
"""For one record. Any further word counts only if it speaks of failure."""
SPARE_WORDS = 16

(
    FIXED,  # A level, a status or a word of failure, which no wildcard may stand for.
    FAILURE,
    GRAVE,
    NAME,  # Its place or its looks say that it names something.
    VALUE,  # It follows a key.
    ENCLOSED,
    KEY,
    LEVEL,
    REFUSAL,  # A status of 4xx.
    VERB,
    IN_MESSAGE,
) = (1 << bit for bit in range(11))
