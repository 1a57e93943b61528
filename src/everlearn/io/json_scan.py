"""Taking one string from each of many JSON objects, without building the objects.

The kernels check all of the syntax. They stop at anything unusual, and leave it to a full
parser, which knows what to make of it and how to word the fault.
"""

from typing import NamedTuple

import numpy as np

from everlearn.io.scanning import PADDING, STRIDE, Bytes, Offsets, copy, starts_with, within
from everlearn.io.texts import Texts, is_utf8
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import U8x32, bit_count, bitmask, load, lowest_bit

_QUOTE, _BACKSLASH, _COMMA, _COLON, _POINT, _PLUS, _MINUS, _ZERO, _E, _U = b'"\\,:.+-0eu'
_OBJECT, _OBJECT_END, _ARRAY, _ARRAY_END = b"{}[]"
_TRUE, _NULL, _ALSE = (int.from_bytes(word, "little") for word in (b"true", b"null", b"alse"))
_F = ord("f")

_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1, np.int64)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]

_FIRST_HALF, _SECOND_HALF = 0xD800 >> 10, 0xDC00 >> 10
"""The top bits of the two halves of a surrogate pair."""
_UNUSUAL = -1
"""In place of an offset."""
_MOST_DIGITS = 100
"""Python refuses a whole number of some thousands."""
_DEEPEST = 1 << 60
_SHORTEST = len('{"":""}')


class Items(NamedTuple):
    """The objects at the start of some JSON."""

    stored: Texts
    strings: Texts
    lines: Offsets
    """How many line ends come before each."""
    in_array: bool
    """Whether the last of them is within an array."""


def strings_named(name: str, lines: Texts) -> Texts | None:
    """A member of each line's object, as UTF-8. None unless all have it, and it is a string."""
    out, ends = np.empty(len(lines.data), np.uint8), np.empty(len(lines), np.int64)
    is_usual = _take_from_lines(lines.array, lines.starts, lines.ends, _key(name), out, ends)
    return Texts.written(out, ends) if is_usual and is_utf8(lines.data) else None


def leading_items(name: str, text: bytes, in_array: bool) -> Items | None:
    """The objects, in arrays or not, before the first that is unfinished or lacks such a string."""
    array = np.frombuffer(data := text + PADDING, np.uint8)
    out, found = np.empty(len(data), np.uint8), np.empty((4, len(text) // _SHORTEST), np.int64)
    count, in_array = _take_from_items(array, in_array, _key(name), out, found)
    starts, ends, string_ends, lines = found[:, :count]
    if not (count and is_utf8(text[: ends[-1]])):
        return None
    return Items(Texts(data, starts, ends), Texts.written(out, string_ends), lines, in_array)


def _key(name: str) -> Bytes:
    return np.frombuffer(name.encode(errors="surrogatepass"), np.uint8)


@kernel
def _take_from_lines(
    data: Bytes, starts: Offsets, stops: Offsets, key: Bytes, out: Bytes, ends: Offsets
) -> bool:
    end = 0
    for number in range(len(starts)):
        at, end = _take(data, _past_spaces(data, starts[number]), key, out, end)
        if end == _UNUSUAL or at > stops[number] or _past_spaces(data, at) < stops[number]:
            return False
        ends[number] = end
    return True


@kernel
def _take_from_items(
    data: Bytes, in_array: bool, key: Bytes, out: Bytes, found: Offsets
) -> tuple[int, bool]:
    """Write where each object starts and ends, where its string ends in `out`, and its line."""
    at = end = count = line = counted = 0
    is_open = in_array
    while True:
        start = _past_spaces(data, at)
        byte = data[u64(start)]
        if (byte == _COMMA or byte == _ARRAY_END) if is_open else byte == _ARRAY:
            at, is_open = start + 1, byte != _ARRAY_END
            continue
        at, end = _take(data, start, key, out, end)
        if end == _UNUSUAL:
            return count, in_array
        for first in range(counted, start, STRIDE):
            line += bit_count(within(bitmask(load(U8x32, data, first) == 10), start - first))
        found[0, count], found[1, count], found[2, count], found[3, count] = start, at, end, line
        counted = start
        count, in_array = count + 1, is_open


@part
def _take(data: Bytes, at: int, key: Bytes, out: Bytes, start: int) -> tuple[int, int]:
    """Write the member of the object at `at` to `out[start:]`, and return where both end."""
    end = _UNUSUAL
    if data[u64(at)] != _OBJECT:
        return at, _UNUSUAL
    # After a leading 1, a bit for each container that is open: 1 for an object, 0 for an array.
    at, nesting = at + 1, 0b11
    while nesting < _DEEPEST:
        at, is_wanted = _past_spaces(data, at), False
        # Other strings are written after the wanted one, where they do no harm.
        spare = max(start, end)
        if nesting & 1:
            at, stop = _string(data, at, out, spare)
            if at == _UNUSUAL:
                return at, _UNUSUAL
            at = _past_spaces(data, at)
            if data[u64(at)] != _COLON:
                return at, _UNUSUAL
            is_wanted = nesting == 0b11 and stop - spare == len(key)
            is_wanted = is_wanted and starts_with(out, spare, key)
            at = _past_spaces(data, at + 1)
        byte = data[u64(at)]
        if is_wanted or byte == _QUOTE:
            at, stop = _string(data, at, out, start if is_wanted else spare)
            end = stop if is_wanted else end
        elif byte == _OBJECT or byte == _ARRAY:
            at = _past_spaces(data, at + 1)
            if data[u64(at)] != (_OBJECT_END if byte == _OBJECT else _ARRAY_END):
                nesting = nesting << 1 | i64(byte == _OBJECT)
                continue
            at += 1
        else:
            at = _past_scalar(data, at)
        if at == _UNUSUAL:
            return at, _UNUSUAL
        at = _past_spaces(data, at)
        while data[u64(at)] == (_OBJECT_END if nesting & 1 else _ARRAY_END):
            if nesting == 0b11:
                return at + 1, end
            at, nesting = _past_spaces(data, at + 1), nesting >> 1
        if data[u64(at)] != _COMMA:
            return at, _UNUSUAL
        at += 1
    return at, _UNUSUAL


@part
def _string(data: Bytes, at: int, out: Bytes, end: int) -> tuple[int, int]:
    """Append the string at `at` to `out`. Returns where it ends in both."""
    if data[u64(at)] != _QUOTE:
        return _UNUSUAL, end
    at += 1
    while True:
        block = load(U8x32, data, at)
        stops = bitmask(block == _QUOTE) | bitmask(block == _BACKSLASH) | bitmask(block < 32)
        if not stops:
            at, end = at + STRIDE, copy(data, at, at + STRIDE, out, end)
            continue
        stop = at + lowest_bit(stops)
        at, end = stop, copy(data, at, stop, out, end)
        if data[u64(at)] != _BACKSLASH:
            return (at + 1 if data[u64(at)] == _QUOTE else _UNUSUAL), end
        escaped = _ESCAPED[data[u64(at + 1)]]
        if escaped:
            out[u64(end)] = escaped
            at, end = at + 2, end + 1
            continue
        code = _code_unit(data, at)
        if code >> 10 == _FIRST_HALF and _code_unit(data, at + 6) >> 10 == _SECOND_HALF:
            at += 6
            code = 0x10000 + ((code & 0x3FF) << 10 | _code_unit(data, at) & 0x3FF)
        if code < 0 or code >> 10 == _FIRST_HALF or code >> 10 == _SECOND_HALF:
            return _UNUSUAL, end
        at, end = at + 6, _encode(code, out, end)


@part
def _code_unit(data: Bytes, at: int) -> int:
    """The value of the escape of four hexadecimal digits at `at`, or else a negative number."""
    code = 0 if data[u64(at)] == _BACKSLASH and data[u64(at + 1)] == _U else -1
    for digit in range(2, 6):
        code = code << 4 | _HEX[data[u64(at + digit)]]
    return code


@part
def _encode(code: int, out: Bytes, end: int) -> int:
    """Append a character as UTF-8, and return the new end."""
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    out[u64(end)] = (0xFF80 >> more | code >> 6 * more) & 0xFF if more else code
    for place in range(1, more + 1):
        out[u64(end + place)] = 0x80 | code >> 6 * (more - place) & 0x3F
    return end + more + 1


@part
def _past_scalar(data: Bytes, at: int) -> int:
    """Where a number, true, false or null ends."""
    word = i64(load(np.uint32, data, at))
    if word == _TRUE or word == _NULL:
        return at + 4
    if word & 0xFF == _F:
        return at + 5 if load(np.uint32, data, at + 1) == _ALSE else _UNUSUAL
    at += data[u64(at)] == _MINUS
    at = at + 1 if data[u64(at)] == _ZERO else _past_digits(data, at)
    if at != _UNUSUAL and data[u64(at)] == _POINT:
        at = _past_digits(data, at + 1)
    if at != _UNUSUAL and data[u64(at)] | 32 == _E:
        sign = data[u64(at + 1)]
        at = _past_digits(data, at + 2 if sign == _PLUS or sign == _MINUS else at + 1)
    return at


@part
def _past_digits(data: Bytes, start: int) -> int:
    at = start
    while u64(i64(data[u64(at)]) - _ZERO) < u64(10):
        at += 1
    return at if 0 < at - start <= _MOST_DIGITS else _UNUSUAL


@part
def _past_spaces(data: Bytes, at: int) -> int:
    while data[u64(at)] == 32 or u64(i64(data[u64(at)]) - 9) < u64(2):  # Or a tab or LF
        at += 1
    return at
