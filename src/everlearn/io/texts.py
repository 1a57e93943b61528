"""Many texts in one buffer, so that a bulk job runs no Python code for each of them.

An object for each record would cost more than the word model takes to score a short line.
"""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from everlearn.core import reading
from everlearn.core.reading import Input, Progress
from everlearn.io import scanning
from everlearn.io.scanning import PADDING, Bytes, Offsets

Flags = NDArray[np.bool_]

_WORTH_NUMPY = 1 << 17
_SHORT_LINE = 16
"""A block of shorter lines is searched twice."""


class Texts(Sequence[bytes]):
    """A sequence of bytes objects, held as spans of `data`. Choosing among them copies no text.

    >>> lines = Texts.lines(b"one\\n two \\n\\nthree")
    >>> list(lines.stripped()[lines.sizes > 0])
    [b'one', b'two', b'three']
    >>> joined(b"<", lines[:2], b">")
    b'<one>< two >'

    Args:
        data: must go on for the length of PADDING after every span, since kernels read ahead.
    """

    def __init__(self, data: bytes, starts: Offsets, ends: Offsets) -> None:
        self.data = data
        self.starts, self.ends = (np.ascontiguousarray(each, np.int64) for each in (starts, ends))

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> "Texts":
        """Any texts in this form."""
        if isinstance(texts, Texts):
            return texts
        return cls.end_to_end(b"".join([*texts, PADDING]), sizes_of(texts).cumsum())

    @classmethod
    def end_to_end(cls, data: bytes, ends: Offsets, gap: int = 0) -> "Texts":
        """Texts that follow one another from the start of `data`, `gap` bytes apart."""
        starts = np.zeros(len(ends), np.int64)
        np.add(ends[:-1], gap, out=starts[1:])
        return cls(data, starts, ends)

    @classmethod
    def written(cls, out: Bytes, ends: Offsets) -> "Texts":
        """The texts that a kernel has written end to end."""
        size = ends[-1] if len(ends) else 0
        return cls.end_to_end(b"".join([out[:size].data, PADDING]), ends)

    @classmethod
    def lines(cls, block: bytes, end: bytes = b"\n") -> "Texts":
        """What comes before each `end`, a byte other than 0, and any text after the last."""
        ending = end if block and not block.endswith(end) else b""
        array = np.frombuffer(data := b"".join([block, ending, PADDING]), np.uint8)
        ends = np.empty(len(data) // _SHORT_LINE, np.int64)
        if (count := scanning.find_all(array, end[0], ends)) > len(ends):
            scanning.find_all(array, end[0], ends := np.empty(count, np.int64))
        return cls.end_to_end(data, ends[:count], 1)

    @property
    def array(self) -> Bytes:
        """`data`, for a kernel."""
        return np.frombuffer(self.data, np.uint8)

    @property
    def sizes(self) -> Offsets:
        """The length of each."""
        return self.ends - self.starts

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.data.__getitem__, map(slice, self.starts.tolist(), self.ends.tolist()))

    @overload
    def __getitem__(self, index: int) -> bytes: ...
    @overload
    def __getitem__(self, index: slice | NDArray[Any]) -> "Texts": ...
    def __getitem__(self, index: int | slice | NDArray[Any]) -> "bytes | Texts":
        if isinstance(index, np.ndarray) and index.dtype == bool:
            index = np.flatnonzero(index)  # Several times as quick as choosing by flags twice.
        if isinstance(index, slice | np.ndarray):
            return Texts(self.data, self.starts[index], self.ends[index])
        return self.data[self.starts[index] : self.ends[index]]

    def strings(self) -> list[str]:
        """Each one decoded. Bytes that are not UTF-8 become surrogates."""
        strings = joined(self, b"\0").decode(errors="surrogateescape").split("\0")[:-1]
        if len(strings) == len(self):
            return strings
        return [text.decode(errors="surrogateescape") for text in self]

    def stripped(self) -> "Texts":
        """Each without the ASCII white space around it."""
        starts, ends = self.starts.copy(), self.ends.copy()
        scanning.strip(self.array, starts, ends)
        return Texts(self.data, starts, ends)

    def unindented(self) -> "Texts":
        """Each on one line: without its line ends, and the white space that follows them."""
        out, ends = np.empty(self.sizes.sum() + len(PADDING), np.uint8), self.ends.copy()
        scanning.unindent(self.array, self.starts, ends, out)
        return Texts.written(out, ends)

    def containing(self, part: bytes) -> Offsets:
        """The positions of the texts that hold `part`, which must not be empty."""
        found, wanted = np.zeros(len(self), bool), np.frombuffer(part, np.uint8)
        scanning.search(self.array, self.starts, self.ends, wanted, found)
        return np.flatnonzero(found)

    def replaced(self, places: Offsets, texts: Sequence[bytes]) -> "Texts":
        """A copy with other texts at some positions. This is how Python handles the odd ones."""
        if not len(places):
            return self
        new, starts, ends = Texts.of(texts), self.starts.copy(), self.ends.copy()
        starts[places], ends[places] = new.starts + len(self.data), new.ends + len(self.data)
        return Texts(self.data + new.data, starts, ends)


def sizes_of(texts: Sequence[bytes]) -> Offsets:
    """The length of each text."""
    if isinstance(texts, Texts):
        return texts.sizes
    return np.fromiter(map(len, texts), np.int64, len(texts))


def as_lines(texts: Sequence[bytes]) -> bytes:
    """The texts, with a line end after each."""
    return joined(texts, b"\n") if isinstance(texts, Texts) else b"\n".join([*texts, b""])


def joined(*parts: Texts | bytes) -> bytes:
    """Rows end to end, each made of one item of every Texts, and all of every bytes object."""
    (count,) = {len(part) for part in parts if isinstance(part, Texts)}
    # The kernel has only the addresses of these arrays, and this list keeps them alive.
    arrays, table, total = [], [], 0
    for part in parts:
        if isinstance(part, Texts):
            arrays.append(part.array)
            table.append((arrays[-1].ctypes.data, part.starts.ctypes.data, part.ends.ctypes.data))
            total += int(part.ends.sum() - part.starts.sum())
        else:
            arrays.append(np.frombuffer(part + PADDING, np.uint8))
            table.append((arrays[-1].ctypes.data, 0, len(part)))
            total += count * len(part)
    out = np.empty(total + len(PADDING), np.uint8)
    scanning.gather(np.array(table, np.int64), count, out)
    return out[:total].tobytes()


def whole_lines(
    source: Input, progress: Progress | None = None, keep_ends: bool = False
) -> Iterator[tuple[int, bytes]]:
    """Blocks of whole lines, each with its first line's number. From a pipe, as they arrive."""
    unfinished, number, most = bytearray(), 1, reading.MAX_LINE_BYTES
    for block in source.blocks(progress, keep_ends):
        may_be_long = len(unfinished) + len(block) > most
        if may_be_long and len(unfinished) + len(block.splitlines(keep_ends)[0]) > most:
            raise source.too_long(number)
        last = block.rfind(b"\n")
        if whole := max(last, block.rfind(b"\r", last + 1)) + 1:
            yield number, b"".join([unfinished, memoryview(block)[:whole]])
            unfinished, number = bytearray(), number + line_ends(block)
        unfinished += block[whole:]
    if unfinished:
        yield number, bytes(unfinished)


def line_ends(block: bytes) -> int:
    """How many of LF, CRLF and CR there are."""
    return scanning.count_line_ends(np.frombuffer(block, np.uint8))


def is_ascii(data: bytes) -> bool:
    """As `bytes.isascii`, which takes three times as long for a block."""
    if len(data) < _WORTH_NUMPY:
        return data.isascii()
    return bool(np.frombuffer(data, np.uint8).max() < 128)


def is_utf8(data: bytes) -> bool:
    """Whether decoding would succeed."""
    try:
        if not is_ascii(data):
            data.decode()
    except UnicodeError:
        return False
    return True
