"""A line's shape: the line with its numbers, times, ids and addresses each folded to one byte.

Model files record VERSION, since a model is only right for the folding that it learned under.
"""

import re
from itertools import accumulate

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

split = _VARIABLE.split
"""A line as pieces that are constant and variable in turn, starting and ending with a constant."""


def shape_of(pieces: list[bytes]) -> bytes:
    return PLACEHOLDER.join(pieces[::2])


def unfolded_offsets(pieces: list[bytes]) -> list[int]:
    """For each byte of the shape, and for its end, the offset in the line."""
    offsets: list[int] = []
    for number, start in enumerate(accumulate(map(len, pieces[:-1]), initial=0)):
        offsets += [start] if number % 2 else range(start, start + len(pieces[number]))
    return [*offsets, sum(map(len, pieces))]
