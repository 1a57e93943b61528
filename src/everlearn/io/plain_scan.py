"""Finding the few texts that may not be in their plain form, without decoding the rest."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from everlearn.io.plain import NO_BREAK_SPACES
from everlearn.kernels.jit import kernel

Bytes = NDArray[np.uint8]

_SPACE, _ACCENT = 1, 2
_STRIDE = 32
_HANGUL_ENDINGS = slice(0x1161, 0x11C3)
_WORTH_ASKING = range(0x300, 0x3100), range(0xA600, 0xAC00), range(0xF900, 0xFE30)
"""Elsewhere in the basic plane, nothing combines or is replaced. A test checks that."""


def doubtful(texts: list[bytes]) -> Iterator[tuple[int, bool]]:
    """The position of each text that may need changing, and whether more than its spaces may."""
    ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
    data, found = b"".join([*texts, bytes(_STRIDE)]), np.zeros(len(texts), np.uint8)
    _scan(np.frombuffer(data, np.uint8), ends, character_kinds(), found)
    places = np.flatnonzero(found)
    return zip(places.tolist(), (found[places] >= _ACCENT).tolist(), strict=True)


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
def _scan(data: Bytes, ends: NDArray[np.int64], kinds: Bytes, found: Bytes) -> None:
    start = 0
    for number in range(len(ends)):
        end, kind = ends[number], 0
        for first in range(start, end, _STRIDE):
            highest = np.uint8(0)
            for offset in range(_STRIDE):
                highest = max(highest, data[np.uint64(first + offset)])
            if highest < 0xC2:
                continue
            for at in range(first, min(first + _STRIDE, end)):
                lead = np.int64(data[np.uint64(at)])
                if lead < 0xC2:
                    continue
                second = np.int64(data[np.uint64(at + 1)]) & 63
                if lead < 0xE0:
                    kind |= kinds[np.uint64((lead & 31) << 6 | second)]
                elif lead < 0xF0:
                    third = np.int64(data[np.uint64(at + 2)]) & 63
                    kind |= kinds[np.uint64((lead & 15) << 12 | second << 6 | third)]
                elif lead > 0xF0 or second != 0x1F:  # Beyond the basic plane, and not an emoji.
                    kind |= _ACCENT
        found[number], start = kind, end
