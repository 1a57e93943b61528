"""Replacing no-break spaces, and finding the few texts with loose accents, without decoding."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from everlearn.io.plain import NO_BREAK_SPACES
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import U8x64, Vector, bitmask, load, lowest_bit, store

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

_SPACE, _ACCENT = 1, 2
_STRIDE = 64
_HANGUL_ENDINGS = slice(0x1161, 0x11C3)
_WORTH_ASKING = range(0x300, 0x3100), range(0xA600, 0xAC00), range(0xF900, 0xFE30)
"""Elsewhere in the basic plane, nothing combines or is replaced. A test checks that."""


def changed(texts: list[bytes]) -> Iterator[tuple[int, bytes, bool]]:
    """Each doubtful text's position, its bytes with plain spaces, and if it may need composing."""
    ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
    data = np.frombuffer(bytearray().join([*texts, bytes(_STRIDE)]), np.uint8)
    found, spans = np.zeros(len(texts), np.uint8), np.empty((len(texts), 2), np.int64)
    _scan(data, ends, character_kinds(), found, spans)
    for at in np.flatnonzero(found).tolist():
        yield at, data[slice(*spans[at])].tobytes(), found[at] >= _ACCENT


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
def _scan(data: Bytes, ends: Offsets, kinds: Bytes, found: Bytes, spans: Offsets) -> None:
    """Note each text's kinds of character, and close it up around its no-break spaces."""
    start = 0
    for number in range(len(ends)):
        end, kind = ends[number], 0
        source = target = start  # All before `source` has been moved to before `target`.
        for first in range(start, end, _STRIDE):
            leads = _doubtful_leads(load(U8x64, data, first))
            while leads:
                at = first + int(lowest_bit(leads))
                leads &= leads - u64(1)
                if at >= end:
                    break
                own, width = _kind_at(data, at, kinds)
                kind |= own
                if own == _SPACE and at + width <= end:
                    target = _move(data, source, at, target)
                    data[u64(target)] = 32
                    source, target = at + width, target + 1
        found[number] = kind
        spans[number, 0], spans[number, 1] = start, _move(data, source, end, target)
        start = end


@part
def _doubtful_leads(block: Vector) -> int:
    """A bit for each byte that may start such a character. Most letters start with others."""
    russian, ideographs = bitmask(block - 0xD0 < 2), bitmask(block - 0xE4 < 6)
    return u64(bitmask(block == 0xC2) | (bitmask(block > 0xCB) & ~(russian | ideographs)))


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


@part
def _move(data: Bytes, start: int, stop: int, target: int) -> int:
    """Move bytes down to `target`, and return where they end."""
    if target < start:
        whole = stop - (stop - start) % _STRIDE
        for at in range(start, whole, _STRIDE):
            store(data, target - start + at, load(U8x64, data, at))
        for at in range(whole, stop):
            data[u64(target - start + at)] = data[u64(at)]
    return target + stop - start
