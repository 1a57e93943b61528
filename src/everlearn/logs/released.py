"""What a model from release 0.1 had learned, which goes on vouching for those lines.

That release kept no lines: only hashes of their shapes, a stream model of those shapes, and the
slots where codes and names stood. So they cannot become messages until each is seen again.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from everlearn.core.model_file import Snapshot
from everlearn.stream import StreamModel

# The folding and the constants are that release's, and must stay as they are.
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

_WORD = re.compile(rb"[A-Za-z0-9\x80-\xff_./+@%-]+")
_ODD_WORD_BITS, _WILD_WORDS, _LONGEST_SLOT = 12, 4, 32
_LONGEST_CODE, _MOST_CODES, _SIGHTINGS_OF_EACH_CODE = 3, 8, 50


class Released:
    """Takes the snapshot of such a model, and keeps it to be saved again."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._stream = StreamModel._restore(Snapshot(snapshot.settings["shapes"], snapshot.arrays))
        self._stream.threads = 1
        state = snapshot.array("log_state", np.uint8, None)
        lessons = snapshot.array("log_lessons", np.uint64, None, 2)
        self._arrays = {"log_state": state, "log_lessons": lessons}
        codes, wild, self._suspects = json.loads(state.tobytes())
        self._shapes = set(lessons[:, 0].tolist())
        self._wild = {_bytes(slot) for slot, words in wild if len(words) >= _WILD_WORDS}
        self._codes = {
            _bytes(slot): set(map(_bytes, seen))
            for slot, count, seen in codes
            if len(seen) <= _MOST_CODES and count >= _SIGHTINGS_OF_EACH_CODE * len(seen)
        }

    def snapshot(self) -> Snapshot:
        """What the constructor takes."""
        inner = self._stream._snapshot()
        return Snapshot({"shapes": inner.settings}, inner.arrays | self._arrays)

    def suspects(self) -> Iterator[tuple[str, list[bytes], int, int, float]]:
        """The id, lines, count, recurrences and last recurrence of each kind that was flagged."""
        for id, _, _, examples, count, recurrences, last in self._suspects:
            lines = [_bytes(line) for _, line in examples]
            yield str(id), lines, int(count), int(recurrences), float(last)

    def knows(self, line: bytes, troubled: bool) -> bool:
        """Whether it had learned a line. A troubled one must match in every word but names."""
        pieces = _VARIABLE.split(line)  # Constant and variable in turn.
        for at in range(1, len(pieces), 2):
            seen = self._codes.get(pieces[at - 1][-8:] + pieces[at + 1][:1])
            is_code = len(pieces[at]) <= _LONGEST_CODE and pieces[at].isdigit()
            if seen and is_code and pieces[at] not in seen:
                return False
        shape = b"0".join(pieces[::2])
        if xxh3_64_intdigest(shape) in self._shapes:
            return True
        text = b"\n" + shape + b"\n"
        bits, previous, after_name = self._stream.surprise(text), 0, False
        for word in _WORD.finditer(text):
            is_name = text[previous : word.start()][-_LONGEST_SLOT:] in self._wild
            # A new name makes the next word a little surprising too.
            most = _ODD_WORD_BITS * (2 if after_name and not troubled else 1)
            if not is_name and bits[word.start() + after_name : word.end()].sum() >= most:
                return False
            previous, after_name = word.start(), is_name
        return True


def _bytes(stored: Any) -> bytes:
    return str.encode(stored, "latin-1")
