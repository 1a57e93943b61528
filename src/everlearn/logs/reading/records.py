"""Records: a line together with the stack trace, or other lines, that belong to it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from everlearn.kernels.hashing import bind
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, u64
from everlearn.logs.reading import lexicon as lex
from everlearn.logs.reading import tokens as tok
from everlearn.logs.reading import words as word
from everlearn.logs.reading.lexicon import LEXICON, Table, hash_of
from everlearn.logs.reading.lines import CURSOR, read_line
from everlearn.logs.reading.stamps import NO_STAMP, find_stamp
from everlearn.logs.reading.tokens import CLASSES, Bytes, starts_with
from everlearn.logs.reading.words import MOST_NUMBERS, MOST_WORDS, NUMBER, WORD

RECORD = np.dtype(
    [
        *[("hour", "u8"), ("seconds", "f8"), ("clock", "i4")],  # As `find_stamp` returns them.
        *[("start", "i4"), ("stop", "i4"), ("line", "i4"), ("lines", "i4"), ("cause", "i4")],
        *[("first_word", "i4"), ("words", "i4"), ("level", "i4"), ("flags", "i4")],
    ],
    align=True,
)
"""`cause` is where its stack trace names the last exception, and `flags` are those of its words."""

LONGEST_JUDGED = 16 << 10
MOST_LINES = 2000
"""In one record. A stack overflow in Java prints 1,024 frames."""

APART = b"\n\f\n"
"""Between two texts, this keeps them out of one record."""

_MOST_HELD, _LONGEST_TAG = 1 << 20, 100
_FORM_FEED = ord("\f")
_OWN, _BLANK, _INDENTED, _FRAME, _LINK, _TRACEBACK, _EXCEPTION, _CAUSE = range(8)


@dataclass(frozen=True, slots=True)
class Records:
    """The records of a block of text, as arrays that kernels go through."""

    text: bytes
    rows: Table
    words: Table
    numbers: Table

    def __len__(self) -> int:
        return len(self.rows)

    def text_of(self, index: int) -> bytes:
        """All of one record's lines."""
        row = self.rows[index]
        return self.text[row["start"] : row["stop"]]

    def words_of(self, index: int) -> Table:
        """One record's words, and an entry after them for the variables at its end."""
        row = self.rows[index]
        return self.words[row["first_word"] : row["first_word"] + row["words"] + 1]

    def cause_of(self, index: int) -> bytes:
        """The line of a stack trace that names its last exception, if it has one."""
        row = self.rows[index]
        return self.text[row["cause"] : row["stop"]].partition(b"\n")[0] if row["cause"] else b""

    def only(self, kept: np.ndarray) -> "Records":
        """Those that a mask keeps."""
        numbers = self.numbers[kept[self.numbers["record"]]]
        numbers["record"] = (kept.cumsum() - 1)[numbers["record"]]
        return Records(self.text, self.rows[kept], self.words, numbers)


class Assembler:
    """Makes records of one log's blocks, holding back the last while more of it may come."""

    def __init__(self, field: str = "") -> None:
        self._field, self.held, self._first_held = field, b"", 1

    def add(self, text: bytes, first_line: int, more: bool) -> tuple[Records, int]:
        """The records that are whole, and the number of the line that their text starts with."""
        if self.held:
            text, first_line = self.held + text, self._first_held
        records, self.held = read_records(text, self._field), b""
        rows, whole = records.rows, len(records) - 1
        # Only the line after it shows that a line is a function in a stack trace of Go.
        if whole > 0 and rows[whole]["lines"] == 1 and rows[whole - 1]["lines"] > 1:
            whole -= 1
        if more and len(rows) and len(text) - (start := rows[whole]["start"]) < _MOST_HELD:
            self.held, self._first_held = text[start:], first_line + int(rows[whole]["line"])
            numbers = records.numbers[: records.numbers["record"].searchsorted(whole)]
            records = Records(text, rows[:whole], records.words, numbers)
        return records, first_line


def whole_records(blocks: Iterable[bytes], field: str = "") -> Iterator[tuple[Records, int]]:
    """The records of a text that comes in pieces of any length, as `Assembler.add` gives them."""
    assembler, unfinished, line = Assembler(field), b"", 1
    for block in blocks:
        text = unfinished + block.replace(b"\0", b"")
        end = text.rfind(b"\n") + 1
        text, unfinished = text[:end], text[end : end + _MOST_HELD]
        yield assembler.add(text, line, more=True)
        line += text.count(b"\n")
    yield assembler.add(unfinished, line, more=False)


def read_records(text: bytes, field: str = "") -> Records:
    """Take whole lines apart. With `field`, only that field of a JSON or logfmt line is read."""
    lines, only = text.count(b"\n") + 1, u64(hash_of(field.rpartition(".")[2]))
    # Pages that the kernel does not reach are never touched, so this room costs nothing.
    rows = np.empty(lines, RECORD)
    words = np.empty(len(text) // 2 + 3 * lines + MOST_WORDS, WORD)
    numbers = np.empty(min(len(text) // 2, MOST_NUMBERS * lines) + MOST_NUMBERS, NUMBER)
    data, cursor = np.frombuffer(text, np.uint8), np.empty(1, CURSOR)
    count, found = _read(data, LEXICON, only, cursor, rows, words, numbers)
    return Records(text, rows[:count], words, numbers[:found])


@kernel
def _read(
    text: Bytes,
    lexicon: Table,
    only: Unsigned,
    cursors: Table,
    rows: Table,
    words: Table,
    numbers: Table,
) -> tuple[int, int]:
    count = free = found = start = line = 0
    in_trace = awaited = False
    apart, cursor = True, cursors[0]
    while start < len(text):
        end = start
        while end < len(text) and text[end] != tok.NEWLINE:
            end += 1
        stop = min(end, start + LONGEST_JUDGED)
        own = _after_stream(text, start, stop)
        body, role = own, _role(text, own, stop, end, in_trace, awaited)
        if role == _OWN and (in_trace or (count and _is_troubled(rows[count - 1]))):
            body = _after_tag(text, own, stop)
            role = _role(text, body, stop, end, in_trace, awaited) if body > own else _OWN
            if role == _BLANK or (role == _INDENTED and not in_trace):
                role = _OWN
        if role != _BLANK:
            stamp = find_stamp(text, start, stop, False)
            own_stamp = stamp[2] != NO_STAMP and body == start
            joins = not apart and _joins(rows[count - 1], role, own_stamp, in_trace, awaited)
            if not joins:
                _begin(rows[count], words, start, line, free, stamp)
                count, body, in_trace, awaited = count + 1, own, False, False
            row = rows[count - 1]
            row["stop"], row["lines"] = end, line - row["line"] + 1
            if not (role == _FRAME or role == _LINK or (in_trace and role == _INDENTED)):
                cursor["start"], cursor["stop"] = body, stop
                # The first word is kept for the level.
                first = row["first_word"] + (row["words"] if joins else 1)
                room = words[first : row["first_word"] + MOST_WORDS - 1]
                read_line(text, lexicon, only, cursor, room, numbers[found : found + MOST_NUMBERS])
                if joins:
                    _extend(row, room, cursor, role)
                else:
                    _head(text, row, words, cursor)
                    for at in range(found, found + cursor["numbers"]):
                        numbers[at]["record"] = count - 1
                    found += cursor["numbers"]
            free = row["first_word"] + row["words"] + 1
            in_trace |= role == _FRAME or role == _TRACEBACK or role == _LINK
            if role != _FRAME and role != _INDENTED:
                awaited = role == _TRACEBACK or role == _LINK
        apart = (apart and role == _BLANK) or (end - start == 1 and text[start] == _FORM_FEED)
        start, line = end + 1, line + 1
    return count, found


@part
def _is_troubled(row: np.void) -> bool:
    return row["level"] >= lex.WARNING or row["flags"] & word.FAILURE != 0


@part
def _joins(head: np.void, role: int, own_stamp: bool, in_trace: bool, awaited: bool) -> bool:
    """Whether a line belongs to the record before it. `awaited` is for Python's last line."""
    if role == _OWN or head["lines"] >= MOST_LINES:
        return False
    if role == _INDENTED:
        return in_trace or (head["clock"] != NO_STAMP and not own_stamp)
    if role == _TRACEBACK or role == _EXCEPTION:
        # A crash has nothing to do with the harmless line that happens to be before it.
        return _is_troubled(head) and (awaited or not in_trace)
    return True


@part
def _begin(
    row: np.void, words: Table, start: int, line: int, free: int, stamp: tuple[Unsigned, float, int]
) -> None:
    row["hour"], row["seconds"], row["clock"] = stamp
    row["start"], row["line"], row["first_word"] = start, line, free
    row["words"] = row["level"] = row["flags"] = row["cause"] = words[free]["gap"] = 0


@part
def _flags_of(words: Table, first: int, count: int) -> int:
    flags = 0
    for at in range(first, first + count):
        flags |= words[at]["flags"]
    return flags


@part
def _head(text: Bytes, row: np.void, words: Table, cursor: np.void) -> None:
    """Take in a record's first line."""
    row["flags"] = _flags_of(words, row["first_word"] + 1, cursor["words"])
    row["words"] = _with_level(words, row["first_word"], cursor["words"], cursor["level"])
    row["level"] = cursor["level"]
    if cursor["time_at"] >= 0:
        stamp = find_stamp(text, cursor["time_at"], cursor["stop"], True)
        if stamp[2] != NO_STAMP:
            row["hour"], row["seconds"], row["clock"] = stamp


@part
def _extend(row: np.void, room: Table, cursor: np.void, role: int) -> None:
    """Take in a further line. One that is merely indented counts only if it tells of failure."""
    flags = _flags_of(room, 0, cursor["words"])
    if role != _INDENTED or flags & word.FAILURE or cursor["level"] >= lex.ERROR:
        row["words"] += cursor["words"]
        row["flags"] |= flags
    if role == _INDENTED and cursor["level"] >= lex.ERROR:
        row["level"] = max(row["level"], cursor["level"])
    if role == _EXCEPTION or role == _CAUSE:
        row["cause"] = cursor["start"]


@part
def _after_tag(text: Bytes, start: int, stop: int) -> int:
    """Where a line's own text starts, after the `program[pid]: ` that syslog puts on each."""
    for at in range(start, min(stop, start + _LONGEST_TAG)):
        if starts_with(text, at, stop, b"]: "):
            return at + len(b"]: ")
    return start


@part
def _with_level(words: Table, first: int, count: int, level: int) -> int:
    """Make the level the first word, or close the place kept for it. INFO is as good as none."""
    if level == lex.NO_LEVEL or level == lex.INFO:
        for at in range(first, first + count + 1):
            words[at] = words[at + 1]
        return count
    entry = words[first]
    entry["code"], entry["flags"] = bind(u64(2), u64(level)), word.FIXED | word.LEVEL
    entry["field"] = entry["gap"] = entry["start"] = entry["stop"] = 0
    return count + 1


@part
def _after_stream(text: Bytes, start: int, stop: int) -> int:
    """Where a line's own text starts, after the stamp and stream that Kubernetes puts first."""
    if start < stop and CLASSES[text[start]] & tok.DIGIT:
        at = start
        while at < stop and text[at] != tok.SPACE:
            at += 1
        if starts_with(text, at, stop, b" stdout F") or starts_with(text, at, stop, b" stderr F"):
            return min(at + len(b" stdout F "), stop)
    return start


@part
def _role(text: Bytes, start: int, stop: int, end: int, in_trace: bool, awaited: bool) -> int:
    """The part that a line has in a stack trace of Java, Python, Go, Node, .NET, Ruby or Rust."""
    at = start
    while at < stop and text[at] <= tok.SPACE and text[at] != tok.ESCAPE:
        at += 1
    if at == stop:
        return _BLANK
    if starts_with(text, at, stop, b"Caused by:"):
        return _CAUSE
    if at > start:
        framed = starts_with(text, at, stop, b"at ") or starts_with(text, at, stop, b'File "')
        framed |= starts_with(text, at, stop, b"... ") or starts_with(text, at, stop, b"from ")
        return _FRAME if framed else _INDENTED
    if starts_with(text, at, stop, b"Traceback (most"):
        return _TRACEBACK
    if starts_with(text, at, stop, b"During handling of") or starts_with(
        text, at, stop, b"The above exception"
    ):
        return _LINK
    if starts_with(text, at, stop, b"goroutine ") or starts_with(text, at, stop, b"[signal "):
        return _FRAME
    if starts_with(text, at, stop, b"stack backtrace:") or (in_trace and stop - at == 1):
        return _FRAME
    # Go names a function on one line, and its file on the next.
    if in_trace and starts_with(text, end, len(text), b"\n\t/"):
        return _FRAME
    while at < stop and CLASSES[text[at]] and text[at] != tok.MINUS:
        at += 1
    if CLASSES[text[start]] & tok.LETTER and (at == stop or text[at] == tok.COLON):
        named = at - start > 5 and starts_with(text, at - 5, at, b"Error")
        named |= at - start >= 9 and starts_with(text, at - 9, at, b"Exception")
        if named or awaited or starts_with(text, end, len(text), b"\n    at "):
            return _EXCEPTION
    return _OWN
