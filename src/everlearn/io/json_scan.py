"""Taking one string from each line of JSON Lines, without building the objects.

The kernel checks all of a line's syntax. It gives up at anything unusual, and leaves the block to
a full parser, which knows what to make of it and how to word the fault.
"""

import numpy as np

from everlearn.io.scanning import PADDING, STRIDE, Bytes, Offsets, copy, starts_with
from everlearn.io.texts import Texts, is_utf8
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import U8x32, bitmask, load, lowest_bit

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


def strings_named(name: str, lines: Texts) -> Texts | None:
    """A member of each line's object, as UTF-8. None unless all have it, and it is a string.

    `lines` must come from `Texts.lines`, so that a line end follows each.
    """
    key = np.frombuffer(name.encode(errors="surrogatepass"), np.uint8)
    out, ends = np.empty(len(lines.data) + len(PADDING), np.uint8), np.empty(len(lines), np.int64)
    size = _take_all(lines.array, lines.starts, key, out, ends)
    if size == _UNUSUAL or not is_utf8(lines.data):
        return None
    return Texts.end_to_end(b"".join([out[:size].data, PADDING]), ends)


@kernel
def _take_all(data: Bytes, starts: Offsets, key: Bytes, out: Bytes, ends: Offsets) -> int:
    end = 0
    for number in range(len(starts)):
        end = _take(data, starts[number], key, out, end)
        if end == _UNUSUAL:
            break
        ends[number] = end
    return end


@part
def _take(data: Bytes, at: int, key: Bytes, out: Bytes, start: int) -> int:
    """Write the member of the object at `at` to `out[start:]`, and return where it ends."""
    at, end = _past_spaces(data, at), _UNUSUAL
    if data[u64(at)] != _OBJECT:
        return _UNUSUAL
    # After a leading 1, a bit for each container that is open: 1 for an object, 0 for an array.
    at, nesting = at + 1, 0b11
    while nesting < _DEEPEST:
        at, is_wanted = _past_spaces(data, at), False
        # Other strings are written after the wanted one, where they do no harm.
        spare = max(start, end)
        if nesting & 1:
            at, stop = _string(data, at, out, spare)
            if at == _UNUSUAL:
                return _UNUSUAL
            at = _past_spaces(data, at)
            if data[u64(at)] != _COLON:
                return _UNUSUAL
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
            return _UNUSUAL
        at = _past_spaces(data, at)
        while data[u64(at)] == (_OBJECT_END if nesting & 1 else _ARRAY_END):
            at, nesting = _past_spaces(data, at + 1), nesting >> 1
            if nesting == 1:
                return end if data[u64(at)] == 10 else _UNUSUAL
        if data[u64(at)] != _COMMA:
            return _UNUSUAL
        at += 1
    return _UNUSUAL


@part
def _string(data: Bytes, at: int, out: Bytes, end: int) -> tuple[int, int]:
    """Append the string at `at` to `out`. Returns where it ends in both."""
    if data[u64(at)] != _QUOTE:
        return _UNUSUAL, end
    at += 1
    while True:
        block = load(U8x32, data, at)
        stops = bitmask(block == _QUOTE) | bitmask(block == _BACKSLASH) | bitmask(block == 10)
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
    while data[u64(at)] == 32 or data[u64(at)] == 9:
        at += 1
    return at
