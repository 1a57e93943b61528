"""Replacing no-break spaces, and finding the few lines with loose accents, without decoding.

This is the quick check of Unicode Standard Annex 15, except that it also looks at the character
before a mark that may compose. That settles most of them in the scripts of India.
"""

import unicodedata
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from everlearn.io.scanning import Bytes, Offsets, copy, within
from everlearn.io.texts import Texts
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.kernels.simd import U8x64, Vector, bitmask, load, lowest_bit

NO_BREAK_SPACES = "\xa0\u2007\u202f"

Kinds = NDArray[np.uint16]

# A character's kind is its combining class, and any of these.
_CLASS = 0xFF
_SPACE = 1 << 8
_CHANGES = 1 << 9
"""It may not be plain even by itself."""
_JOINS = 1 << 10
"""It composes with some character before it."""
_INERT = 1 << 11
"""Nothing after it composes with it."""

_STRIDE = 64
_HANGUL_LETTERS, _HANGUL_ENDINGS = slice(0x1100, 0x1200), slice(0x1161, 0x11C3)
_WORTH_ASKING = range(0xC0, 0x3100), range(0xA600, 0xAC00), range(0xF900, 0xFE30)
"""Elsewhere in the basic plane, nothing combines or is replaced. A test checks that."""


def with_plain_spaces(text: bytes) -> tuple[Texts, Offsets]:
    """Its lines with their ends and with plain spaces, and which of them may need composing."""
    lines = Texts.lines(text)
    ends, has_accents = np.minimum(lines.ends + 1, len(text)), np.zeros(len(lines), bool)
    out = np.empty(len(lines.data), np.uint8)
    _scan(lines.array, character_kinds(), out, ends, has_accents)
    return Texts.written(out, ends), np.flatnonzero(has_accents)


@cache
def character_kinds() -> Kinds:
    """The kind of each character of the basic plane."""
    kinds, codes = np.zeros(1 << 16, np.uint16), np.fromiter(chain(*_WORTH_ASKING), np.int64)
    characters = list(map(chr, codes.tolist()))
    classes = np.array(list(map(unicodedata.combining, characters)))
    kinds[codes] = np.where(classes, classes, _INERT)
    kinds[_HANGUL_LETTERS], kinds[_HANGUL_ENDINGS] = 0, _JOINS
    for character in filter(unicodedata.decomposition, characters):
        parts = unicodedata.decomposition(character).split()
        if not unicodedata.is_normalized("NFC", character):
            kinds[ord(character)] |= _CHANGES
        elif not parts[0].startswith("<"):  # A tag marks a form that NFC leaves alone.
            for code in (ord(character), int(parts[0], 16)):
                kinds[code] &= ~np.uint16(_INERT)
            kinds[int(parts[1], 16)] |= _JOINS
    kinds[list(map(ord, NO_BREAK_SPACES))] = _SPACE
    return kinds


@kernel
def _scan(
    data: Bytes, kinds: Kinds, out: Bytes, ends: Offsets, has_accents: NDArray[np.bool_]
) -> None:
    """Copy the text with plain spaces, and move each line's end to where it is in the copy."""
    size, line = ends[-1], 0
    source = target = 0  # All before `source` has been copied to before `target`.
    before = before_end = 0  # The kind and the end of the last character that was looked at
    for first in range(0, size, _STRIDE):
        leads = within(_doubtful_leads(load(U8x64, data, first)), size - first)
        while leads:
            at = first + lowest_bit(leads)
            leads &= leads - 1
            kind, width = _kind_at(data, at, kinds)
            is_doubtful = _is_doubtful(before if before_end == at else 0, kind)
            before, before_end = kind, at + width
            while (is_doubtful or kind == _SPACE) and ends[line] <= at:
                ends[line] -= source - target
                line += 1
            if is_doubtful:
                has_accents[line] = True
            elif kind == _SPACE:
                target = copy(data, source, at, out, target)
                out[u64(target)] = 32
                source, target = at + width, target + 1
    copy(data, source, size, out, target)
    for later in range(line, len(ends)):
        ends[later] -= source - target


@part
def _is_doubtful(before: int, kind: int) -> bool:
    """Whether composing may change a character, given the kind of the one before it."""
    may_join = (kind & _JOINS != 0) & (before & _INERT == 0)
    is_out_of_order = (kind & _CLASS != 0) & (kind & _CLASS < before & _CLASS)
    return (kind & _CHANGES != 0) | may_join | is_out_of_order


@part
def _doubtful_leads(block: Vector) -> int:
    """A bit for each byte that may start such a character. Most letters start with others."""
    russian, ideographs = bitmask(block - 0xD0 < 2), bitmask(block - 0xE4 < 6)
    return bitmask(block == 0xC2) | (bitmask(block > 0xCB) & ~(russian | ideographs))


@part
def _kind_at(data: Bytes, at: int, kinds: Kinds) -> tuple[int, int]:
    """The kind and length of the character that starts here. Broken UTF-8 has no kind."""
    lead = np.int64(data[u64(at)])
    second, third = np.int64(data[u64(at + 1)]) ^ 0x80, np.int64(data[u64(at + 2)]) ^ 0x80
    if lead >= 0xF0:  # Beyond the basic plane, only emoji are common.
        return (0 if lead == 0xF0 and second == 0x1F else _CHANGES), 4
    if lead < 0xE0 and second < 64:
        return i64(kinds[u64((lead & 31) << 6 | second)]), 2
    code = (lead & 15) << 12 | second << 6 | third
    if second < 64 and third < 64 and code >= 0x800:
        return i64(kinds[u64(code)]), 3
    return 0, 1
