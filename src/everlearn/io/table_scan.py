"""Splitting a block of a table into rows and cells, if every row is regular, as nearly all are."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.io.scanning import PADDING, STRIDE, Bytes, Offsets, copy
from everlearn.io.texts import Texts, is_utf8, line_ends
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import U8x32, bitmask, load, lowest_bit

if TYPE_CHECKING:
    from everlearn.io.records.quoting import Spelling

_QUOTE, _SPACE, _CR, _LF = b'" \r\n'
_IRREGULAR, _OPEN = -1, -2
"""In place of an offset. A cell is open if its closing quote has not arrived."""


class Rows(NamedTuple):
    """The whole rows at the start of a block."""

    stored: Texts
    """Each as it was spelled, without its line end."""
    columns: list[Texts]
    lines: Offsets
    """How many lines come before each row, and last how many they fill in all."""
    size: int
    """How many bytes they fill."""


def regular_rows(block: bytes, spelling: "Spelling", width: int, places: list[int]) -> Rows | None:
    """The rows with their cells at `places`. None if one may be bad or blank, or none is whole.

    Line ends within a cell become LF. A row whose quote is still open is left out.
    """
    if not (block.endswith((b"\n", b"\r")) and is_utf8(block)):
        return None
    array, size = np.frombuffer(data := block + PADDING, np.uint8), len(block)
    most = min(line_ends(block), size // width)
    slots, wanted = np.full(width, -1), sorted(set(places))
    slots[wanted] = np.arange(len(wanted))
    rows, cells = np.empty((3, most + 1), np.int64), np.empty((2, len(wanted), most + 1), np.int64)
    out, separator = np.empty(len(data), np.uint8), ord(spelling.separator)
    count, end = _split(
        array, size, separator, spelling.quoted, spelling.padded, slots, rows, cells, out
    )
    if count <= 0:
        return None
    (starts, ends, lines), texts = rows, b"".join([out[:end].data, PADDING])
    columns = [Texts(texts, *cells[:, slots[place], :count]) for place in places]
    stored = Texts(data, starts[:count], ends[:count])
    return Rows(stored, columns, lines[: count + 1], int(starts[count]))


@kernel
def _split(
    data: Bytes,
    size: int,
    separator: int,
    quoted: bool,
    padded: bool,
    slots: Offsets,
    rows: Offsets,
    cells: NDArray[np.int64],
    out: Bytes,
) -> tuple[int, int]:
    """Write each row's start, end and line, and the span in `out` of each cell that has a slot.

    Returns the number of rows, and how much of `out` they fill.
    """
    at = end = line = count = 0
    while True:
        rows[0, count], rows[2, count], has_text = at, line, False
        if at == size:
            return count, end
        for column in range(len(slots)):
            while padded and data[u64(at)] == _SPACE:
                at += 1
            if quoted and data[u64(at)] == _QUOTE:
                at, stop, line = _quoted_cell(data, at + 1, size, out, end, line)
            else:
                at, stop = _up_to(data, at, separator, out, end)
            if at == _OPEN:
                return count, end
            is_last, byte = column == len(slots) - 1, data[u64(at)]
            if not ((byte == _CR or byte == _LF) if is_last else byte == separator):
                return _IRREGULAR, end
            has_text = has_text or _shows_text(out, end, stop)
            slot = slots[column]
            if slot >= 0:
                cells[0, slot, count], cells[1, slot, count], end = end, stop, stop
            rows[1, count], at = at, _past(data, at)
        if not has_text:
            return _IRREGULAR, end
        count, line = count + 1, line + 1


@part
def _quoted_cell(
    data: Bytes, at: int, size: int, out: Bytes, end: int, line: int
) -> tuple[int, int, int]:
    """Append a cell's text. Returns where it ends in both, and the line that it ends on."""
    while at < size:
        at, end = _up_to(data, at, _QUOTE, out, end)
        if data[u64(at)] != _QUOTE:
            out[u64(end)] = _LF
            at, end, line = _past(data, at), end + 1, line + 1
        elif data[u64(at + 1)] == _QUOTE:
            out[u64(end)] = _QUOTE
            at, end = at + 2, end + 1
        else:
            return at + 1, end, line
    return _OPEN, end, line


@part
def _up_to(data: Bytes, at: int, byte: int, out: Bytes, end: int) -> tuple[int, int]:
    """Append what comes before `byte` or a line end. Returns where that ends in both."""
    while True:
        block = load(U8x32, data, at)
        stops = bitmask(block == byte) | bitmask(block == _CR) | bitmask(block == _LF)
        if stops:
            stop = at + lowest_bit(stops)
            return stop, copy(data, at, stop, out, end)
        at, end = at + STRIDE, copy(data, at, at + STRIDE, out, end)


@part
def _past(data: Bytes, at: int) -> int:
    """Where a separator or line end stops."""
    return at + 2 if data[u64(at)] == _CR and data[u64(at + 1)] == _LF else at + 1


@part
def _shows_text(out: Bytes, start: int, stop: int) -> bool:
    """Whether a byte starts a character that is surely not white space."""
    for at in range(start, stop):
        byte = out[u64(at)]
        if _SPACE < byte < 0x80 or 0xC2 < byte < 0xE1 or byte > 0xE3:
            return True
    return False
