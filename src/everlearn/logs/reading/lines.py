"""The kernel that reads one line: the words that make its message, its numbers and its level.

Whatever has a digit, and any path, is a variable and no word. JSON and logfmt go through the same
loop as plain text. Their words are then sorted by field, so that the order of fields is no matter.
"""

import numpy as np

from everlearn.kernels.hashing import bind
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.logs.reading import lexicon as lex
from everlearn.logs.reading import tokens as tok
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.reading.tokens import CLASSES, Bytes
from everlearn.logs.reading.words import (
    ENCLOSED,
    FAILURE,
    FIXED,
    GRAVE,
    IN_MESSAGE,
    KEY,
    NAME,
    REFUSAL,
    SPARE_WORDS,
    VALUE,
    VERB,
)

CURSOR = np.dtype(
    [
        *[("at", "i8"), ("start", "i8"), ("stop", "i8")],
        *[("words", "i8"), ("numbers", "i8"), ("level", "i8"), ("time_at", "i8")],  # The results.
        *[("gap", "i8"), ("depth", "i8")],  # Variables since the last word, and open brackets.
        ("string_stop", "i8"),  # The end of the quoted message that is being read.
        *[("key", "i8"), ("field", "u8")],  # The flags and hash of the key whose value is next.
        ("before", "i8"),  # The flags of the last word.
        *[("anchor", "u8"), ("ordinal", "i8"), ("units", "i8")],  # These name a number's slot.
        *[("structured", "?"), ("has_message", "?"), ("has_only", "?"), ("skipped", "?")],
        *[("in_request", "?"), ("answered", "?"), ("after_zero", "?")],
    ],
    align=True,
)
"""How far the reading of one line has got."""

_HEADER_WORDS = 6
"""A level comes among the first words, after at most a host, a program and a thread."""
_LEVEL_LETTERS = np.zeros(256, np.int64)
_LEVEL_LETTERS[list(b"VDIWEF")] = lex.DEBUG, lex.DEBUG, lex.INFO, lex.WARNING, lex.ERROR, lex.FATAL
_NESTING = np.zeros(256, np.int64)
_NESTING[list(b"([<")], _NESTING[list(b")]>")] = 1, -1
_OPEN_BRACE, _CLOSE_BRACKET = b"{]"
_NO_KEY = -1
_ZERO_CODE, _OTHER_CODE = 6, 7
"""The classes of exit codes, after the five of HTTP."""


@kernel
def read_line(
    text: Bytes, lexicon: Table, only: Unsigned, line: np.void, words: Table, numbers: Table
) -> None:
    """Fill `words` and `numbers` from the bytes between the cursor's start and stop.

    `only` is the hash of the one field to read, or zero.
    """
    # The second pass is for fields with no usual key for the message, any of which may hold it.
    for all_is_message in (False, True):
        _rewind(line)
        while line["at"] < line["stop"]:
            first = line["at"]
            if not CLASSES[text[first]]:
                _pass_punctuation(text, line)
                continue
            end, seen, variable = tok.token_at(text, first, line["stop"], line["structured"])
            key, in_string = line["key"], first <= line["string_stop"]
            line["at"], line["key"] = end, _NO_KEY
            if key == _NO_KEY and not in_string:
                line["field"] = 0
            if not seen & tok.ALPHANUMERIC:
                continue
            value_at = -1 if in_string else _value_after(text, end, line["stop"])
            if variable and not (line["structured"] and value_at >= 0):
                _read_variable(text, lexicon, line, first, key, words, numbers)
                continue
            entry = tok.look_up(text, first, end, lexicon)
            if value_at >= 0:
                _read_key(text, line, first, value_at, entry, only, all_is_message, words)
            elif entry[1] & lex.CALENDAR and seen & tok.UPPER:
                line["gap"] += 1
            elif not _read_level(text, line, first, seen, entry[1], key, words):
                _read_word(text, line, first, seen, entry, key, words)
        if line["has_message"] or not (line["structured"] and line["skipped"]):
            break
    if line["structured"]:
        chosen = only if line["has_only"] else u64(0)
        line["words"] = _by_field(words, line["words"], line["has_message"], chosen)
    if line["words"] < len(words):
        words[line["words"]]["gap"] = line["gap"]


@part
def _rewind(line: np.void) -> None:
    line["at"], line["key"] = line["start"], _NO_KEY
    line["time_at"] = line["string_stop"] = -1
    line["words"] = line["numbers"] = line["level"] = line["gap"] = line["depth"] = 0
    line["field"] = line["before"] = line["anchor"] = line["ordinal"] = line["units"] = 0
    line["structured"] = line["has_message"] = line["has_only"] = line["skipped"] = False
    line["in_request"] = line["answered"] = line["after_zero"] = False


@part
def _pass_punctuation(text: Bytes, line: np.void) -> None:
    byte, at, stop = text[line["at"]], line["at"] + 1, line["stop"]
    if byte == tok.SPACE:
        line["key"] = _NO_KEY
    elif byte == tok.ESCAPE:  # A colour.
        while at < stop and not CLASSES[text[at - 1]] & tok.LETTER:
            at += 1
    elif byte == tok.BACKSLASH and at < line["string_stop"]:
        # What follows a line end in a string is a stack trace.
        at = line["string_stop"] if text[at] == ord("n") and line["words"] else at + 1
    elif byte == _OPEN_BRACE and at < stop and text[at] == tok.QUOTE:
        line["structured"] |= line["words"] < _HEADER_WORDS
    elif byte == tok.QUOTE and line["answered"] and not line["structured"]:
        if at > line["string_stop"] + 1 and text[at - 2] == tok.SPACE:
            at = tok.string_end(text, at, stop)[0] + 1  # A referrer or a user agent.
    else:
        line["depth"] = max(0, line["depth"] + _NESTING[byte])
    line["at"] = at


@part
def _read_variable(
    text: Bytes, lexicon: Table, line: np.void, first: int, key: int, words: Table, numbers: Table
) -> None:
    """A status becomes a word, for its class, and a measurement a number. The rest is dropped."""
    at, stop, is_value = line["at"], line["stop"], key != _NO_KEY
    cue, last = key if is_value else line["before"], at - (text[at - 1] == tok.PERIOD)
    end, value, step = tok.number_at(text, first, at)
    unit_start = end + (end == at and _spaced(text, at, stop))
    unit_stop, unit = tok.unit_at(text, unit_start, stop, lexicon)
    of_unit = lexicon[unit]["flags"] if end > first else 0
    has_unit = of_unit & lex.UNIT != 0 and unit_stop >= last and not _is_key(text, unit_stop, stop)
    bare = end > first and not has_unit and end >= last
    whole = bare and step == 1
    is_status = whole and 100 <= value < 600
    line["before"], line["after_zero"] = 0, whole and value == 0
    if whole and is_value and key & lex.LEVEL_KEY and value >= 10:
        line["level"] = min(max(i64(value) // 10 - 1, lex.DEBUG), lex.FATAL)  # As pino has it.
        return
    if (is_status and line["in_request"] and not is_value) or (whole and cue & lex.BEFORE_CODE):
        family = i64(value) // 100 if is_status else _OTHER_CODE if value else _ZERO_CODE
        flags = FIXED | FAILURE * (family == 5 or family == _OTHER_CODE) | REFUSAL * (family == 4)
        line["in_request"], line["answered"] = False, is_status
        _add(words, line, bind(u64(1), u64(family)), flags, first)
        return
    line["gap"] += 1
    if first == line["start"] and at - first == 5:
        line["level"] = _LEVEL_LETTERS[text[first]]  # As glog has it: E0102.
    if has_unit:
        line["at"] = max(at, unit_stop)
    elif not (bare and line["words"]) or cue & lex.BEFORE_NAME:
        return
    elif (cue & lex.TIME_KEY and value > 1e9) or (not is_value and _NESTING[text[first - 1]]):
        return  # A Unix time, a process id or an index.
    if line["numbers"] < len(numbers):
        number, scale = numbers[line["numbers"]], lexicon[unit]["scale"] if has_unit else 1.0
        number["slot"] = bind(line["anchor"], u64(line["ordinal"]))
        if has_unit and not is_value:
            number["slot"] = bind(u64(of_unit), u64(line["units"]))
            line["units"] += 1
        number["value"], number["step"] = value * scale, step * scale
        flags = of_unit if has_unit else cue
        number["has_unit"] = flags & (lex.UNIT | lex.DURATION | lex.PERCENT) != 0
        number["is_duration"] = flags & lex.DURATION != 0
        number["is_percent"] = flags & lex.PERCENT != 0
        number["may_be_id"] = not (number["has_unit"] or is_value or step < 1)
        number["start"], number["stop"] = first, line["at"]
        line["numbers"] += 1
        line["ordinal"] += 1


@part
def _read_key(
    text: Bytes,
    line: np.void,
    first: int,
    at: int,
    entry: tok.Entry,
    only: Unsigned,
    all_is_message: bool,
    words: Table,
) -> None:
    """Move on to the value at `at`, or past it if it is a quoted text that is not the message."""
    code, of_word, of_any, of_last = entry
    line["structured"] |= first == line["start"]
    key = of_last & ~lex.MESSAGE_KEY | of_word & lex.MESSAGE_KEY
    key |= of_any & (lex.DURATION | lex.PERCENT)
    if only and line["structured"]:
        key = key | lex.MESSAGE_KEY if code == only else key & ~lex.MESSAGE_KEY
        line["has_only"] |= code == only
    line["anchor"], line["field"], line["ordinal"], line["before"] = code, code, 0, 0
    if key & lex.TIME_KEY and line["time_at"] < 0 and line["structured"]:
        line["time_at"] = at
    flags, line["key"] = KEY, key
    if at < line["stop"] and text[at] == tok.QUOTE:
        at += 1
        end, spaced = tok.string_end(text, at, line["stop"])
        is_text = all_is_message and spaced and not key & lex.BEFORE_NAME
        if (key & lex.MESSAGE_KEY or is_text) and end > at:
            line["has_message"] |= not of_word & lex.FAILURE
            flags |= (FIXED | FAILURE) * (of_word & lex.FAILURE != 0)
            line["string_stop"], line["key"] = end, _NO_KEY
        elif spaced or end == at:
            at, line["key"] = end + 1, _NO_KEY
            line["skipped"] |= spaced
    if not key & lex.LEVEL_KEY:
        _add(words, line, code, flags, first)
    line["at"] = at


@part
def _read_level(
    text: Bytes, line: np.void, first: int, seen: int, of_word: int, key: int, words: Table
) -> bool:
    """Take a word as the line's level, if it stands where one does."""
    at, count, stated = line["at"], line["words"], of_word & lex.LEVEL_BITS
    if at - first == 1 and not count and line["gap"]:
        stated = _LEVEL_LETTERS[text[first]]  # As Android has it.
    if not stated:
        return False
    if key != _NO_KEY:
        is_level = key & lex.LEVEL_KEY != 0
    else:
        after = text[at] if at < line["stop"] else tok.SPACE
        marked = not seen & tok.LOWER or after == tok.COLON or after == _CLOSE_BRACKET
        early = count - _enclosed(words, count) < _HEADER_WORDS
        is_level = not line["level"] and (not count or (marked and early))
    if is_level:
        line["level"] = stated
    return is_level


@part
def _read_word(
    text: Bytes, line: np.void, first: int, seen: int, entry: tok.Entry, key: int, words: Table
) -> None:
    code, of_word, of_any, of_last = entry
    is_value, before = key != _NO_KEY, line["before"]
    cue = key if is_value else before
    if is_value and key & lex.MESSAGE_KEY:
        if of_word & lex.EMPTY:
            return
        line["has_message"] |= not key & lex.FAILURE
        is_value = False
    if not is_value and (of_word or text[max(first - 2, 0)] != tok.COLON):
        # In a sentence, "token" names nothing, and "login" after "user" is no name.
        cue &= ~(lex.BEFORE_NAME | lex.INTRODUCES * (of_word & lex.BEFORE_NAME != 0))
    flags = _role(text, first, line["at"], line["stop"], seen, cue, line["depth"])
    if of_any & lex.FAILURE and not (is_value and key & lex.BEFORE_NAME):
        if line["after_zero"] or before & lex.NEGATION:
            code = bind(code, u64(0))  # "0 failed" is another message than "3 failed".
        elif of_last & lex.FAILURE or not seen & tok.DOT:
            flags |= FIXED | FAILURE | GRAVE * (of_any & lex.GRAVE != 0)
    elif of_word & lex.NEGATION:
        flags |= FIXED
    line["in_request"] = of_word & lex.METHOD != 0 and not seen & tok.LOWER
    if not (is_value or flags & (NAME | ENCLOSED)):
        line["anchor"], line["ordinal"] = code, 0
    line["before"], line["after_zero"] = of_last, False
    if flags & NAME and not of_last & lex.BEFORE_NAME:
        line["before"] = 0
    _add(words, line, code, flags | (VALUE if is_value else IN_MESSAGE), first)


@part
def _add(words: Table, line: np.void, code: Unsigned, flags: int, first: int) -> None:
    if line["words"] < len(words) - (0 if flags & FAILURE else SPARE_WORDS):
        _put(words[line["words"]], code, line["field"], flags, line["gap"], first, line["at"])
        line["words"] += 1
        line["gap"] = 0


@part
def _put(
    word: np.void, code: Unsigned, field: Unsigned, flags: int, gap: int, start: int, stop: int
) -> None:
    word["code"], word["field"], word["flags"] = code, field, flags
    word["gap"], word["start"], word["stop"] = gap, start, stop


@part
def _spaced(text: Bytes, at: int, stop: int) -> bool:
    return at < stop and text[at] == tok.SPACE


@part
def _is_key(text: Bytes, at: int, stop: int) -> bool:
    return at < stop and (text[at] == tok.EQUALS or text[at] == ord("_"))


@part
def _value_after(text: Bytes, at: int, stop: int) -> int:
    """Where the value starts, if the token that ends at `at` is a key. Otherwise -1."""
    if at < stop and text[at] == tok.EQUALS:
        return at + 1
    if at + 1 < stop and text[at] == tok.QUOTE and text[at + 1] == tok.COLON:
        return at + 2 + _spaced(text, at + 2, stop)
    if at + 2 < stop and text[at] == tok.SPACE and text[at + 1] == tok.EQUALS:
        return at + 3 if text[at + 2] == tok.SPACE else -1
    return -1


@part
def _enclosed(words: Table, count: int) -> int:
    total = 0
    for at in range(min(count, 2 * _HEADER_WORDS)):
        total += words[at]["flags"] & ENCLOSED != 0
    return total


@part
def _role(text: Bytes, first: int, end: int, stop: int, seen: int, cue: int, depth: int) -> int:
    """What a word's looks and neighbours say of it."""
    opener = text[first - 1]
    quoted = (
        end < stop and text[end] == opener and (opener == tok.QUOTE or opener == tok.APOSTROPHE)
    )
    # "user alice" names someone, and "user logged in" does not.
    is_verb = end - first > 4 and (
        tok.starts_with(text, end - 2, end, b"ed") or tok.starts_with(text, end - 3, end, b"ing")
    )
    is_name = cue & (lex.BEFORE_NAME | lex.INTRODUCES) != 0 and (not is_verb or opener != tok.SPACE)
    is_name |= seen & tok.DOT != 0 and not seen & tok.UPPER
    return NAME * is_name | VERB * is_verb | ENCLOSED * (quoted or depth > 0)


@part
def _by_field(words: Table, count: int, has_message: bool, only: Unsigned) -> int:
    """Sort the words by field, the message first. Beside a message, keys make no difference."""
    kept = 0
    for at in range(count):
        word = words[at]
        code, field, flags = word["code"], word["field"], word["flags"]
        gap, start, stop = word["gap"], word["start"], word["stop"]
        if (only and field != only) or (flags == KEY and has_message):
            continue
        if flags & IN_MESSAGE:
            field = u64(0)
        elif flags & VALUE:
            code, gap = bind(field, code), 0
        place = kept
        while place and words[place - 1]["field"] > field:
            words[place] = words[place - 1]
            place -= 1
        _put(words[place], code, field, flags, gap, start, stop)
        kept += 1
    return kept
