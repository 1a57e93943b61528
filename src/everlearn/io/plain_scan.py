"""Replacing no-break spaces, and finding the few lines with loose accents, without decoding."""

import unicodedata
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from everlearn.io.scanning import Bytes, Offsets, copy, within
from everlearn.io.texts import Texts
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import U8x64, Vector, bitmask, load, lowest_bit

NO_BREAK_SPACES = "\xa0\u2007\u202f"

_SPACE, _ACCENT = 1, 2
_STRIDE = 64
_HANGUL_ENDINGS = slice(0x1161, 0x11C3)
_WORTH_ASKING = range(0x300, 0x3100), range(0xA600, 0xAC00), range(0xF900, 0xFE30)
"""Elsewhere in the basic plane, nothing combines or is replaced. A test checks that."""


def with_plain_spaces(text: bytes) -> tuple[Texts, Offsets]:
    """Its lines with their ends and with plain spaces, and which of them may need composing."""
    lines = Texts.lines(text)
    ends, has_accents = np.minimum(lines.ends + 1, len(text)), np.zeros(len(lines), bool)
    out = np.empty(len(lines.data), np.uint8)
    _scan(lines.array, character_kinds(), out, ends, has_accents)
    return Texts.end_to_end(out.tobytes(), ends), np.flatnonzero(has_accents)


@cache
def character_kinds() -> Bytes:
    """For each character of the basic plane, 0 if it is plain beside any other plain one."""
    kinds, codes = np.zeros(1 << 16, np.uint8), np.fromiter(chain(*_WORTH_ASKING), np.int64)
    characters = list(map(chr, codes.tolist()))
    is_mark = [kind[0] == "M" for kind in map(unicodedata.category, characters)]
    is_kept = [unicodedata.is_normalized("NFC", each) for each in characters]
    kinds[codes[np.array(is_mark) | ~np.array(is_kept)]] = kinds[_HANGUL_ENDINGS] = _ACCENT
    kinds[0xFE00:0xFE10] = 0  # Variation selectors follow emoji, and never combine.
    kinds[list(map(ord, NO_BREAK_SPACES))] = _SPACE
    return kinds


@kernel
def _scan(
    data: Bytes, kinds: Bytes, out: Bytes, ends: Offsets, has_accents: NDArray[np.bool_]
) -> None:
    """Copy the text with plain spaces, and move each line's end to where it is in the copy."""
    size, line = ends[-1], 0
    source = target = 0  # All before `source` has been copied to before `target`.
    for first in range(0, size, _STRIDE):
        leads = within(_doubtful_leads(load(U8x64, data, first)), size - first)
        while leads:
            at = first + lowest_bit(leads)
            leads &= leads - 1
            kind, width = _kind_at(data, at, kinds)
            while kind and ends[line] <= at:
                ends[line] -= source - target
                line += 1
            if kind == _ACCENT:
                has_accents[line] = True
            elif kind == _SPACE:
                target = copy(data, source, at, out, target)
                out[u64(target)] = 32
                source, target = at + width, target + 1
    copy(data, source, size, out, target)
    for later in range(line, len(ends)):
        ends[later] -= source - target


@part
def _doubtful_leads(block: Vector) -> int:
    """A bit for each byte that may start such a character. Most letters start with others."""
    russian, ideographs = bitmask(block - 0xD0 < 2), bitmask(block - 0xE4 < 6)
    return bitmask(block == 0xC2) | (bitmask(block > 0xCB) & ~(russian | ideographs))


@part
def _kind_at(data: Bytes, at: int, kinds: Bytes) -> tuple[int, int]:
    """The kind and length of the character that starts here. Broken UTF-8 has no kind."""
    lead = np.int64(data[u64(at)])
    second, third = np.int64(data[u64(at + 1)]) ^ 0x80, np.int64(data[u64(at + 2)]) ^ 0x80
    if lead >= 0xF0:  # Beyond the basic plane, only emoji are common.
        return (0 if lead == 0xF0 and second == 0x1F else _ACCENT), 4
    if lead < 0xE0 and second < 64:
        return int(kinds[u64((lead & 31) << 6 | second)]), 2
    code = (lead & 15) << 12 | second << 6 | third
    if second < 64 and third < 64 and code >= 0x800:
        return int(kinds[u64(code)]), 3
    return 0, 1
