"""Kernels that find one token of a line, and say what it looks like."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import part
from everlearn.kernels.scalars import Unsigned, u64
from everlearn.logs.reading.lexicon import Table, extend, slot_of

Bytes = NDArray[np.uint8]
Entry = tuple[Unsigned, int, int, int]
"""A word's hash, its flags in the lexicon, those of any of its parts, and those of its last."""

LOWER, UPPER, DIGIT, JOINER, WIDE, HEX, DOT, SLASH = (1 << bit for bit in range(8))
LETTER = LOWER | UPPER
ALPHANUMERIC = LETTER | DIGIT

NEWLINE, ESCAPE, SPACE, QUOTE, APOSTROPHE, BACKSLASH = b"\n\x1b \"'\\"
COLON, EQUALS, PERIOD, COMMA, MINUS, PLUS, ZERO, PERCENT_SIGN, SOLIDUS = b":=.,-+0%/"

_SHORTEST_HEX_ID = 8
_MOST_DIGITS = 12
"""A longer number is an id or a time, and no measurement."""


def _classes() -> Bytes:
    classes = np.zeros(256, np.uint8)
    classes[ord("a") : ord("z") + 1] = classes[0x80:] = LOWER
    classes[ord("A") : ord("Z") + 1] = UPPER
    classes[ord("0") : ord("9") + 1] = DIGIT | HEX
    classes[list(b"abcdefABCDEF")] |= HEX
    classes[list(b"_-$+%~")] = JOINER
    classes[list(b".@")] = JOINER | DOT
    classes[list(b"/")] = JOINER | SLASH
    # These start the Chinese and Japanese characters, which have no spaces around an id.
    classes[0xE3:0xEA] = WIDE
    return classes


CLASSES = _classes()


@part
def token_at(text: Bytes, start: int, stop: int, escapes: bool) -> tuple[int, int, bool]:
    """Where a token ends, the classes of its bytes, and whether it is an id, number or path."""
    at, seen, shared, slashes = start, 0, HEX, 0
    if CLASSES[text[at]] == WIDE:
        while at < stop and CLASSES[text[at]] == WIDE:
            at += 3
        return min(at, stop), LOWER, False
    rooted, end = text[start] == SOLIDUS, start
    while at < stop:
        byte = text[at]
        kind = CLASSES[byte]
        if kind & ALPHANUMERIC:
            seen |= kind
            shared &= kind
            end = at + 1
        elif kind & JOINER:
            slashes += byte == SOLIDUS
            if at + 1 < stop and CLASSES[text[at + 1]] & ALPHANUMERIC:
                seen |= kind
        else:
            after = text[at + 1] if at + 1 < stop else SPACE
            joins = CLASSES[after] != 0 and kind != WIDE
            if byte == COLON and (after == SOLIDUS or after == BACKSLASH):
                rooted = True
            elif byte == COLON and (shared or seen & DIGIT):
                if not (CLASSES[after] & HEX or after == COLON):
                    break
                slashes += 1
            elif byte == BACKSLASH and not escapes:
                rooted = True
            elif byte == APOSTROPHE and joins and seen & LETTER and not seen & DIGIT:
                pass
            elif not (rooted and byte > SPACE and _is_in_url(byte)):
                break
        at += 1
    is_hex = shared != 0 and end - start >= _SHORTEST_HEX_ID
    variable = rooted or slashes > 1 or seen & DIGIT != 0 or is_hex
    return (at if variable or end == start else end), seen, variable


@part
def _is_in_url(byte: int) -> bool:
    return byte == EQUALS or byte == ord("?") or byte == ord("&") or byte == ord("#")


@part
def look_up(text: Bytes, start: int, stop: int, lexicon: Table) -> Entry:
    """Look a word up, whole and in parts."""
    code, piece, of_any, pieces = u64(0), u64(0), 0, 0
    for at in range(start, stop):
        byte = text[at]
        kind = CLASSES[byte]
        if kind & JOINER or (
            kind & UPPER
            and at > start
            and (CLASSES[text[at - 1]] & LOWER or (at + 1 < stop and CLASSES[text[at + 1]] & LOWER))
        ):
            # The start of a dotted name is a package, which says nothing of this message.
            of_any = 0 if kind & DOT else of_any | lexicon[slot_of(lexicon, piece)]["flags"]
            piece = u64(0)
            pieces += 1
        if not kind & JOINER:
            piece = extend(piece, byte)
        code = extend(code, byte)
    whole = lexicon[slot_of(lexicon, code)]["flags"]
    of_last = lexicon[slot_of(lexicon, piece)]["flags"] if pieces else whole
    return code, whole, of_any | of_last | whole, of_last | whole


@part
def number_at(text: Bytes, start: int, stop: int) -> tuple[int, float, float]:
    """Where the number at `start` ends, its size, and the worth of its last digit."""
    at = start + (text[start] == MINUS)
    first, value, step = at, 0.0, 1.0
    while at < stop and CLASSES[text[at]] & DIGIT:
        value = 10 * value + (text[at] - ZERO)
        at += 1
    if at == first or at - first > _MOST_DIGITS or (at - first > 1 and text[first] == ZERO):
        return start, 0.0, 0.0
    if at + 1 < stop and text[at] == PERIOD and CLASSES[text[at + 1]] & DIGIT:
        at += 1
        while at < stop and CLASSES[text[at]] & DIGIT:
            step /= 10
            value += step * (text[at] - ZERO)
            at += 1
    return at, value, step


@part
def unit_at(text: Bytes, start: int, stop: int, lexicon: Table) -> tuple[int, int]:
    """The end and the lexicon's slot of the letters, or the percent sign, at `start`."""
    at, code = start, u64(0)
    while at < stop and (CLASSES[text[at]] & LETTER or (at == start and text[at] == PERCENT_SIGN)):
        code = extend(code, text[at])
        at += 1
    return at, slot_of(lexicon, code)


@part
def string_end(text: Bytes, start: int, stop: int) -> tuple[int, bool]:
    """Where the quote that closes the one before `start` is, and whether a space lies between."""
    at, spaced = start, False
    while at < stop and text[at] != QUOTE:
        spaced |= text[at] == SPACE
        at += 1 + (text[at] == BACKSLASH)
    return min(at, stop), spaced


@part
def starts_with(text: Bytes, start: int, stop: int, prefix: bytes) -> bool:
    """Whether the bytes from `start` begin so."""
    if stop - start < len(prefix):
        return False
    for at in range(len(prefix)):  # noqa: SIM110, as Numba compiles no generators
        if text[start + at] != prefix[at]:
            return False
    return True
