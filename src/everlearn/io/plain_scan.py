"""Replacing no-break spaces, and finding the few texts with loose accents, without decoding.

This is the quick check of Unicode Standard Annex 15, except that it also looks at the character
before a mark that may compose. That settles most of them in the scripts of India.
"""

import unicodedata
from functools import cache
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from everlearn.io.scanning import PADDING, Bytes, Offsets, copy, within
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


def doubtful(texts: Texts) -> tuple[Offsets, list[bytes], Offsets]:
    """Where the texts that may change are, each with plain spaces, and which may need composing."""
    out = np.empty(texts.sizes.sum() + len(PADDING), np.uint8)
    ends, found = texts.ends.copy(), np.zeros(len(texts), np.uint16)
    _scan(texts.array, texts.starts, ends, character_kinds(), out, found)
    places = np.flatnonzero(found)
    spaced = [out[start:end].tobytes() for start, end in pairwise([0, *ends[places].tolist()])]
    return places, spaced, np.flatnonzero(found[places] & _CHANGES)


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
    data: Bytes, starts: Offsets, ends: Offsets, kinds: Kinds, out: Bytes, found: Kinds
) -> None:
    """Copy each doubtful text with plain spaces, and note why and where it ends in `out`."""
    target = 0
    for number in range(len(starts)):
        source, end, reasons = starts[number], ends[number], 0
        before = before_end = 0  # The kind and the end of the last character that was looked at
        for first in range(source, end, _STRIDE):
            leads = within(_doubtful_leads(load(U8x64, data, first)), end - first)
            while leads:
                at = first + lowest_bit(leads)
                leads &= leads - 1
                kind, width = _kind_at(data, at, kinds)
                if _is_doubtful(before if before_end == at else 0, kind):
                    reasons |= _CHANGES
                elif kind == _SPACE and at + width <= end:
                    target = copy(data, source, at, out, target)
                    out[u64(target)] = 32
                    source, target, reasons = at + width, target + 1, reasons | _SPACE
                before, before_end = kind, at + width
        if reasons:
            target = copy(data, source, end, out, target)
            ends[number], found[number] = target, reasons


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
