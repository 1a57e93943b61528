"""A line's shape: the line with its numbers, times, ids and addresses each folded to one byte.

Model files record VERSION, since a model is only right for the folding that it learned under.
"""

import re
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

VERSION = 1
PLACEHOLDER = b"0"

_MONTH = (
    "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    "|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_CALENDAR_WORD = (
    "(?:Mon|Fri|Sun)(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Sat(?:urday)?"
    "|[AP]M|UTC|GMT|BST|[ECMP][SD]T|[CEW]ES?T|AE[SD]T"
)
_WITH_DIGIT = "[A-Za-z]*+[0-9][A-Za-z0-9]*+"
_FURTHER_PART = rf"[-.:/,+_]++(?:{_WITH_DIGIT}|(?:[A-Z]{{1,2}}|[a-fA-F]++|{_MONTH})\b)"
_VARIABLE = re.compile(
    rf"""(?<![A-Za-z0-9])(
        \d\d?[ ]{_MONTH}\b
        | (?:[-+]?{_WITH_DIGIT} | [a-fA-F]{{2,}}+(?=[-:][0-9a-fA-F]++[-:])) (?:{_FURTHER_PART})*+
        | (?=[A-W]) (?:{_MONTH}(?:[ ]+\d\d?)? | {_CALENDAR_WORD})\b
    )""".encode(),
    re.VERBOSE,
)

_LONGEST_CODE = 3
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


class Folded(NamedTuple):
    shape: bytes
    key: int
    """A hash of the shape."""
    codes: list[tuple[bytes, int, int]]
    """The slot, start and stop of each short number."""


def fold(line: bytes) -> Folded:
    # Folding does not tell one digit from another, so most lines are repeats to it.
    return _fold(line.translate(_DIGITS_TO_ZERO))


@lru_cache(2048)
def _fold(line: bytes) -> Folded:
    pieces = _VARIABLE.split(line)  # Constant and variable in turn.
    shape, ends = PLACEHOLDER.join(pieces[::2]), list(accumulate(map(len, pieces)))
    codes = [
        (pieces[at - 1][-8:] + pieces[at + 1][:1], ends[at - 1], ends[at])
        for at in range(1, len(pieces), 2)
        if len(pieces[at]) <= _LONGEST_CODE and pieces[at].isdigit()
    ]
    return Folded(shape, xxh3_64_intdigest(shape), codes)


def unfolded_offsets(line: bytes) -> list[int]:
    """For each byte of the line's shape, and for its end, the offset in the line."""
    offsets, start = list[int](), 0
    for variable in _VARIABLE.finditer(line):
        offsets += range(start, variable.start() + 1)
        start = variable.end()
    return [*offsets, *range(start, len(line) + 1)]
