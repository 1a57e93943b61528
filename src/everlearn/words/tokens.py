"""Cutting any bytes into tokens, and hashing them.

A token is a run of letters, a run of digits, or one other character, with the space before it.
A line end takes the indentation after it. In scripts written without spaces, each character is a
token. The rules look only at neighbouring characters, so a text can be cut at any token's start and
its parts handled apart.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.kernels.simd import (
    U8x32,
    U8x64,
    bit_count,
    bitmask,
    load,
    lowest_bit,
    splat,
    store,
    where,
)

Bytes = NDArray[np.uint8]
Hashes = NDArray[np.uint64]
Offsets = NDArray[np.int64]

LONGEST = 64
"""A longer run of bytes is cut into tokens of at most this length."""
BLOCK = 4096
"""Bytes tokenised at a time: what is made of them then stays in the processor's cache."""
PADDING = b"\n" * 128
"""Follows a text, so that vector loads may run past its end."""

# The class of each byte. A SEPARATOR is the line end that is put between two texts.
_OTHER, _LETTER, _DIGIT, _SPACE, _NEWLINE, _CONTINUATION, SEPARATOR = range(7)

# Fixed here and not read from unicodedata, since stored models depend on them.
_ALPHABETS = (
    (0x00C0, 0x0DFF),  # Latin, Greek, Cyrillic, Armenian, Hebrew, Arabic and the scripts of India
    (0x10A0, 0x10FF),  # Georgian
    (0x1200, 0x135F),  # Ethiopic
    (0x1E00, 0x1FFF),  # Vietnamese and polytonic Greek
    (0x200C, 0x200D),  # The joiners within Persian and Indian words
)
_PUNCTUATION_AMONG_THEM = [0xD7, 0xF7, 0x37E, 0x589, 0x60C, 0x61B, 0x61F, 0x6D4, 0x964, 0x965]
_IS_LETTER = np.zeros(_ALPHABETS[-1][1] + 1, np.uint8)
for _first, _last in _ALPHABETS:
    _IS_LETTER[_first : _last + 1] = 1
_IS_LETTER[_PUNCTUATION_AMONG_THEM] = 0

_LOW_BYTES = np.array([(1 << 8 * min(max(n - 8, 0), 8)) - 1 for n in range(LONGEST + 9)], np.uint64)
"""At 8 + n, a mask of the first n of eight bytes."""


class Tokens(NamedTuple):
    """Room for a block's tokens. Token t is the text from `starts[t]` to `starts[t + 1]`."""

    hashes: Hashes
    starts: Offsets
    classes: Bytes
    """The class of each token's first byte."""
    byte_classes: Bytes
    cuts: Offsets

    @classmethod
    def allocate(cls, count: int) -> "Tokens":
        """Room for `count` tokens."""
        return cls(
            np.empty(count, np.uint64),
            np.empty(count + 1, np.int64),
            np.empty(count + 64, np.uint8),
            np.empty(BLOCK + 192, np.uint8),
            np.empty(BLOCK + 192, np.int64),
        )


def split(text: bytes) -> list[bytes]:
    """The tokens of a text.

    >>> split(b"It's 42 km,\\n    or so")
    [b'It', b"'", b's', b' 42', b' km', b',', b'\\n   ', b' or', b' so']
    """
    edges = token_edges(text).tolist()
    return [text[start:stop] for start, stop in pairwise(edges)]


def token_edges(text: bytes) -> Offsets:
    """Where each token starts, and then where the text ends."""
    tokens = Tokens.allocate(len(text))
    count = tokenise(padded(text), np.array([len(text)]), tokens, 0)
    return tokens.starts[: count + 1]


def padded(text: bytes) -> Bytes:
    """A text as kernels take it."""
    return np.frombuffer(text + PADDING, np.uint8)


@kernel
def tokenise(text: Bytes, separators: Offsets, tokens: Tokens, first: int) -> int:
    """Write all the tokens of one text from index `first` on, and return the index after them."""
    tokens.starts[first] = 0
    while tokens.starts[first] < separators[-1]:
        first = tokenise_block(text, separators, tokens, first)
    return first


@kernel
def tokenise_block(text: Bytes, separators: Offsets, tokens: Tokens, first: int) -> int:
    """Add the tokens of the block at `tokens.starts[first]`, and return the index after them.

    `separators` holds the offsets of the line ends between texts, and last the end of all texts.
    Those before the block are ignored.
    """
    start = tokens.starts[first]
    length = min(BLOCK, separators[-1] - start)
    classes, cuts = tokens.byte_classes, tokens.cuts
    _classify(text, start, length + 2, classes)
    for separator in separators:
        if separator > start + length + 1:
            break
        if separator >= start:
            classes[separator - start] = SEPARATOR
    count = _find_cuts(classes, length, cuts)
    cuts[count] = length + 1  # The last token may go on in the next block.
    at, index = 0, u64(first)
    for number in range(count + 1):
        cut = cuts[number]
        while cut - at > LONGEST:
            forced = at + LONGEST
            while forced > at + LONGEST - 3 and text[start + forced] & 0xC0 == 0x80:
                forced -= 1
            _add(text, start, at, forced, tokens, index)
            at, index = forced, index + u64(1)
        if number < count:
            _add(text, start, at, cut, tokens, index)
            at, index = cut, index + u64(1)
    return i64(index)


@part
def hash_token(text: Bytes, start: int, length: int) -> Unsigned:
    """A token's 64-bit hash. It reads up to 16 bytes past the token."""
    head = load(np.uint64, text, start) & _LOW_BYTES[u64(length + 8)]
    tail = load(np.uint64, text, start + 8) & _LOW_BYTES[u64(length)]
    value = mix(mix(head + u64(length) * u64(0x9E3779B97F4A7C15)) + tail)
    for at in range(16, length, 8):
        more = load(np.uint64, text, start + at) & _LOW_BYTES[u64(length - at + 8)]
        value = mix(value + more)
    return value


@part
def mix(value: Unsigned) -> Unsigned:
    """Scramble 64 bits, with the multipliers of SplitMix64."""
    value *= u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(32))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@part
def _add(text: Bytes, base: int, start: int, stop: int, tokens: Tokens, index: Unsigned) -> None:
    tokens.hashes[index] = hash_token(text, base + start, stop - start)
    tokens.classes[index] = tokens.byte_classes[u64(start)]
    tokens.starts[index + u64(1)] = base + stop


@part
def _classify(text: Bytes, start: int, length: int, classes: Bytes) -> None:
    for at in range(0, length, 32):
        raw = load(U8x32, text, start + at)
        found = where(raw == 10, splat(U8x32, _NEWLINE), _OTHER)
        found = where(raw == 32, splat(U8x32, _SPACE), found)
        found = where(raw - 48 < 10, splat(U8x32, _DIGIT), found)
        store(classes, at, where((raw | 32) - 97 < 26, splat(U8x32, _LETTER), found))
    for at in range(0, length, 32):
        leads = bitmask(load(U8x32, text, start + at) > 0xC1)
        while leads:
            lead = at + lowest_bit(leads)
            _classify_character(i64(load(np.uint32, text, start + lead)), classes, lead)
            leads &= leads - 1


@part
def _classify_character(raw: int, classes: Bytes, at: int) -> None:
    """Class the UTF-8 character that starts `raw`. Bytes that form none stay single."""
    if raw & 0xC0E0 == 0x80C0:
        size, code = 2, (raw & 0x1F) << 6 | raw >> 8 & 0x3F
    elif raw & 0xC0C0F0 == 0x8080E0:
        size, code = 3, (raw & 0xF) << 12 | (raw >> 8 & 0x3F) << 6 | raw >> 16 & 0x3F
    elif raw & 0xC0C0C0F8 == 0x808080F0:
        size, code = 4, 0
    else:
        return
    is_letter = code < len(_IS_LETTER) and _IS_LETTER[u64(code)] != 0
    if is_letter:
        classes[u64(at)] = _LETTER
    rest = _LETTER if is_letter else _CONTINUATION
    classes[u64(at + 1)] = classes[u64(at + size - 1)] = classes[u64(at + (size + 1) // 2)] = rest


@part
def _find_cuts(classes: Bytes, length: int, cuts: Offsets) -> int:
    """Write the offsets from 1 to `length` at which a token starts, and return their number."""
    count = 0
    for at in range(1, length + 1, 64):
        before, here = load(U8x64, classes, at - 1), load(U8x64, classes, at)
        after = load(U8x64, classes, at + 1)
        space, space_before = bitmask(here == _SPACE), bitmask(before == _SPACE)
        more_space = bitmask(after == _SPACE) | bitmask(after == SEPARATOR)
        joined = (
            bitmask(here == _CONTINUATION)
            | (bitmask(here == before) & bitmask(here - _LETTER < 2))  # Letters, or digits
            | (space_before & ~space & ~bitmask(here == SEPARATOR))
            | (space & more_space & (space_before | bitmask(before == _NEWLINE)))
        )
        count = list_bits(~joined, at, length + 1, cuts, count)
    return count


@part
def list_bits(bits: int, first: int, stop: int, out: Offsets, count: int) -> int:
    """Append `first` plus the position of each set bit, if below `stop`. Returns the new count."""
    if stop - first < 64:
        bits &= (1 << (stop - first)) - 1
    # Eight at a time, needed or not: a loop of the exact length would be mispredicted.
    index, count = count, count + bit_count(bits)
    while index < count:
        for step in range(8):
            out[u64(index + step)] = first + lowest_bit(bits)
            bits &= bits - 1
        index += 8
    return count
