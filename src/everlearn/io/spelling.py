"""Whole columns as the bytes that are written for them."""

import json
from typing import Any

import numpy as np
import pydantic_core
from numpy.typing import NDArray

from everlearn.core.display import printable
from everlearn.io.scanning import PADDING, STRIDE, Bytes, Offsets, within
from everlearn.io.texts import Texts, is_utf8
from everlearn.kernels.jit import kernel
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import U8x32, bitmask, load

Column = NDArray[Any]
"""A value for each record: floats, or objects that are strings. NaN and None are absent values."""

_MOST_DIGITS = 20
_NEAR_TIE = 1e-6
"""Far more than the error of multiplying a score by 1,000."""


def is_numeric(values: Column) -> bool:
    """Whether a column holds floats, and not strings."""
    return values.dtype.kind == "f"


def to_json(value: Any) -> bytes:
    """Bytes that were not UTF-8 come out as escapes, which keeps the line valid JSON."""
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace")


def spelled(values: Column, absent: bytes) -> Texts:
    """Values as JSON. Numbers are in full, so that cutting again decides as the first cut did."""
    if not is_numeric(values):
        return Texts.of([absent if value is None else to_json(value) for value in values])
    numbers = Texts.lines(pydantic_core.to_json(values.tolist())[1:-1], b",")
    missing = np.flatnonzero(~np.isfinite(values))
    return numbers.replaced(missing, [absent] * len(missing))


def whole_numbers(values: Offsets) -> Texts:
    """Numbers from 0 up, in decimal."""
    out, starts = np.empty(len(values) * _MOST_DIGITS + len(PADDING), np.uint8), values.copy()
    _write_digits(starts, out)
    return Texts(out.tobytes(), starts, np.arange(1, len(values) + 1) * _MOST_DIGITS)


def rounded(values: NDArray[np.float64]) -> Texts:
    """Each number as the format `%6.3f` gives it."""
    scaled = np.where((values > 0) & (values < 99), values, 0) * 1000
    thousandths = np.rint(scaled)
    characters = np.empty((len(values), 6), np.uint8)
    rest = thousandths.astype(np.uint32)
    for place in (5, 4, 3, 1):
        characters[:, place] = rest - (rest := rest // 10) * 10 + ord("0")
    characters[:, 0], characters[:, 2] = np.where(rest, rest + ord("0"), ord(" ")), ord(".")
    texts = Texts.end_to_end(characters.tobytes() + PADDING, np.arange(1, len(values) + 1) * 6)
    odd = np.flatnonzero((scaled == 0) | (abs(scaled - thousandths) > 0.5 - _NEAR_TIE))
    return texts.replaced(odd, [b"%6.3f" % value for value in values[odd].tolist()])


def printable_texts(texts: Texts) -> Texts:
    """Each text as `printable` gives it, in UTF-8."""
    doubtful = np.zeros(len(texts), bool)
    _find_unprintable(texts.array, texts.starts, texts.ends, is_utf8(texts.data), doubtful)
    places = np.flatnonzero(doubtful)
    return texts.replaced(places, [printable(text).encode() for text in texts[places]])


@kernel
def _write_digits(values: Offsets, out: Bytes) -> None:
    """Write each number at the end of its own slot, and replace it with where it starts."""
    for number in range(len(values)):
        rest = u64(values[number])
        end = at = (number + 1) * _MOST_DIGITS
        while rest or at == end:
            at -= 1
            out[u64(at)] = rest % u64(10) + u64(48)
            rest //= u64(10)
        values[number] = at


@kernel
def _find_unprintable(
    data: Bytes, starts: Offsets, ends: Offsets, is_valid: bool, doubtful: NDArray[np.bool_]
) -> None:
    """Mark each text that `printable` may change. A test checks that none is missed."""
    for number in range(len(starts)):
        end, bits = ends[number], 0
        for at in range(starts[number], end, STRIDE):
            first = load(U8x32, data, at)
            found = bitmask(first - 32 > 94) & ~bitmask(first == 9)
            beyond_ascii = bitmask(first > 127)
            if is_valid and beyond_ascii:
                second, third = load(U8x32, data, at + 1), load(U8x32, data, at + 2)
                controls = bitmask(first == 0xC2) & bitmask(second < 0xA0)
                reordering = (
                    bitmask(first == 0xE2) & bitmask(second < 0x82) & bitmask(third - 0xA6 < 9)
                )
                found = found & ~beyond_ascii | controls | reordering
            bits |= within(found, end - at)
        doubtful[number] = bits != 0
