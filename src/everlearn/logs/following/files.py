"""Reading one path as it grows, and the files that rotation makes of it."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, NamedTuple, Protocol

import xxhash
from xopen import xopen

from everlearn.core.compression import COMPRESSIONS
from everlearn.core.encodings import UTF16_MARKS, normalised
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.io.texts import line_ends

EDGE = 512
_BLOCK = 1 << 19
_LONGEST_LINE = 1 << 20
"""A longer line is cut into lines of this length, since refusing it would end the watch."""
_FRESH_SECONDS, _UNFINISHED_SECONDS = 1.0, 2.0
_MOST_HEADS = 64

_log = logging.getLogger(__name__)


class Block(NamedTuple):
    """Whole lines, each with its LF."""

    source: str
    first: int
    """The number of the first, counted from 1."""
    text: bytes
    more: bool
    """Whether the last record may go on in the next block."""
    live: bool
    """Whether they were written since the reader last caught up."""


@dataclass
class Position:
    """An offset, with a mark of the bytes before it.

    The mark finds the content again under any name, compressed or not, and shows when a file was
    emptied and has grown back.
    """

    offset: int = 0
    lines: int = 0
    inode: int | None = None
    mark: str | None = None
    judged: int = 0
    """How much of the unfinished line at the offset has been given out."""
    heads: list[list[int]] = field(default_factory=list)
    """The length and hash of the start, and the inode, of each of the last files read."""
    unknown_before: float = 0.0
    """Release 0.1 kept no heads, so old copies from before this time count as read."""

    def __post_init__(self) -> None:
        whole_number("offset", self.offset, 0, 1 << 62)
        whole_number("lines", self.lines, 0)

    def has_read(self, head: bytes, inode: int | None = None) -> bool:
        """Whether it has read a file that starts so, and that has this inode if one is given."""
        return any(
            length and inode in (None, own) and xxhash.xxh3_64_intdigest(head[:length]) == digest
            for length, digest, own in self.heads
        )


class Neighbours(Protocol):
    """What a follower needs to know of the files around its own."""

    def with_inode(self, path: str, inode: int) -> list[str]:
        """The files in the same folder that have an inode."""

    def rotated(self, path: str) -> list[str]:
        """The files that are named as old copies of a path, oldest first."""

    def is_copy(self, path: str, status: os.stat_result, head: bytes) -> bool:
        """Whether a file's content was read under another name."""

    def hand_over(self, path: str, status: os.stat_result) -> bool:
        """If a file was renamed and nothing follows its old name, move the position to the new."""


class FollowedFile:
    """Reads whole lines from `path`, which is absolute. Events call it `name`.

    `is_cut_short` says whether a line with no end looks like the start of a known one, as when a
    program flushes its buffer in the middle of a line. Such a line waits for its end.
    """

    def __init__(
        self,
        path: str,
        name: str,
        position: Position,
        neighbours: Neighbours,
        follow: bool,
        is_cut_short: Callable[[bytes], bool] = lambda _: False,
    ) -> None:
        self.path, self.name, self.position = path, name, position
        self._neighbours, self._follow, self._is_cut_short = neighbours, follow, is_cut_short
        self._file: IO[bytes] | None = None
        self._current, self._newer = path, list[str]()
        self._head = self._tail = b""
        self._seen: tuple[int, int, int] | None = None
        self._unfinished: tuple[int, float] | None = None
        self._live = False
        self.caught_up = self.missing = False

    def read(self, last: bool = False) -> Block | None:
        """The next lines, if any have arrived. The `last` time, a line needs no end."""
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            status = None
        seen = (status.st_ino, status.st_size, status.st_mtime_ns) if status else None
        self.missing = status is None
        # An open file may have been renamed, and still be written to.
        moved = self._file and (status is None or status.st_ino != self.position.inode)
        if self.caught_up and seen == self._seen and not (moved or self._unfinished):
            return None
        self._seen, self.caught_up = seen, False
        if self._file or self._find_place():
            while not (data := self._read_lines(last)) and self._file:
                if data is None and not self._move_on():
                    break
            if data:
                return self._block(data, status)
        self.caught_up = self._live = True
        return None

    @property
    def is_open(self) -> bool:
        """Whether it holds a file descriptor."""
        return self._file is not None

    @property
    def has_unfinished_line(self) -> bool:
        """Whether a line with no end is waiting."""
        return self._unfinished is not None

    def close(self) -> None:
        """Let go of the file. Reading opens it again."""
        if self._file:
            self._file.close()
        self._file = None

    def _block(self, data: bytes, status: os.stat_result | None) -> Block:
        position, ended = self.position, data.endswith((b"\n", b"\r"))
        # Copy-and-truncate leaves zero bytes where the old lines were.
        text = data.replace(b"\0", b"")
        if b"\r" in text or text.startswith(b"\xef\xbb\xbf"):
            text = b"".join(normalised([text]))
        first = position.lines + 1
        position.lines += line_ends(text) + (not ended and not position.judged)
        behind = status is None or self._current != self.path or position.offset < status.st_size
        fresh = self._follow and status and time.time() - status.st_mtime < _FRESH_SECONDS
        more = ended and bool(behind or fresh or _is_compressed(self._current))
        name = self.name if self._current == self.path else self._current
        return Block(
            name, first, text if ended else text + b"\n", more, self._live and self._follow
        )

    def _read_lines(self, last: bool) -> bytes | None:
        """None at the end of the file, and nothing where it only passed over some bytes."""
        file, position = self._file, self.position
        assert file
        data = file.read(_BLOCK)
        while data and data[-1] and len(data) < _LONGEST_LINE and b"\n" not in data[-_BLOCK:]:
            if not (further := file.read(_BLOCK)):
                break
            data += further
        if not position.offset and data.startswith(UTF16_MARKS):
            raise EverlearnError(f"{self.name} is UTF-16; pipe it in, or save it as UTF-8")
        if _is_compressed(self._current):
            data += b"" if data.endswith(b"\n") else file.readline(_LONGEST_LINE)
            return self._advance(data) or None
        # Checked after reading, since the file may be emptied at any moment.
        if position.offset and _digest(*_edges(file, position.offset)) != position.mark:
            self.close()
            self._find_place()
            return b""
        final = last or not self._follow or bool(self._newer)
        end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, None if final else -1)) + 1
        if not end and (
            len(data) >= _LONGEST_LINE or (data.startswith(b"\0") and data.count(0) == len(data))
        ):
            end = len(data)
        file.seek(position.offset + end)
        if not end:
            return self._unfinished_line(data, final)
        data, judged = self._advance(data[:end]), position.judged
        position.judged, self._unfinished = 0, None
        if judged and data[judged : judged + 1] in (b"\n", b"\r"):
            position.lines += 1  # Only its end was missing.
            return data[judged:].removeprefix(b"\r").removeprefix(b"\n")
        return data if data.strip(b"\0") else b""

    def _unfinished_line(self, data: bytes, final: bool) -> bytes | None:
        """A line with no end is given out once the file is quiet, and again if it then grows."""
        if len(data) <= self.position.judged:
            self._unfinished = None
            return None
        if not self._unfinished or self._unfinished[0] != len(data):
            self._unfinished = len(data), time.monotonic()
        if not final and time.monotonic() < self._unfinished[1] + _UNFINISHED_SECONDS:
            return None
        self._unfinished = None
        if self._follow and not self._newer and self._is_cut_short(data.replace(b"\0", b"")):
            return None
        self.position.judged = len(data)
        return data.removesuffix(b"\r")

    def _advance(self, data: bytes) -> bytes:
        position = self.position
        if len(self._head) < EDGE and data:
            self._head = (self._head + data[:EDGE])[:EDGE]
            self._note_head(replacing=position.offset > 0)
        self._tail = (self._tail + data[-EDGE:])[-EDGE:]
        position.offset, position.mark = (
            position.offset + len(data),
            _digest(self._head, self._tail),
        )
        return data

    def _note_head(self, replacing: bool) -> None:
        heads = self.position.heads[1 - _MOST_HEADS : -1 if replacing else None]
        head = [len(self._head), xxhash.xxh3_64_intdigest(self._head), self.position.inode or 0]
        self.position.heads = [*heads, head]

    def _move_on(self) -> bool:
        """At the end of one file, open the next if there is one."""
        assert self._file
        while self._newer:
            if self._start(self._newer.pop(0)):
                return True
            if not self._newer:
                return False
        # A writer keeps to the old file until it has started the new one.
        if self._seen and self._seen[0] != self.position.inode and self._seen[1]:
            self._newer = self._written_since(os.fstat(self._file.fileno()))
            return True
        return False

    def _find_place(self) -> bool:
        """Open whichever file holds the position, or else the path from its start."""
        position, self._newer = self.position, []
        if position.inode is None:
            return self._start(self.path)
        if self._seen and self._seen[0] == position.inode and self._resume(self.path):
            return True
        rotated = self._neighbours.rotated(self.path)
        moved = self._neighbours.with_inode(self.path, position.inode)
        for path in dict.fromkeys([*moved, self.path, *rotated[::-1]]):
            # An empty start fits any file, and a deleted file's inode may go to any other.
            if (position.offset or path == self.path or path in rotated) and self._resume(path):
                if path != self.path and self._file:
                    self._newer = self._written_since(os.fstat(self._file.fileno()))
                return True
        offset = position.offset
        if (started := self._start(self.path)) and offset:
            _log.warning("%s was emptied or replaced; reading it from its start", self.name)
        return started

    def _resume(self, path: str) -> bool:
        if not self.position.offset and path == self.path:
            return self._start(path, self.position.judged)
        file = None
        with suppress(OSError, EOFError):
            file = _opened(path)
            head, tail = _edges(file, self.position.offset)
            if _digest(head, tail) == self.position.mark:
                self._file, self._current, self._head, self._tail = file, path, head, tail
                self.position.inode = os.fstat(file.fileno()).st_ino
                if not self.position.heads:
                    self._note_head(replacing=False)
                return True
        if file:
            file.close()
        return False

    def _start(self, path: str, judged: int = 0) -> bool:
        try:
            file = _opened(path)
        except FileNotFoundError:
            return False
        status, position = os.fstat(file.fileno()), self.position
        self.close()
        self._file = file
        if path == self.path and self._neighbours.is_copy(path, status, file.read(EDGE)):
            self.close()
            if self._neighbours.hand_over(path, status) and self._resume(path):
                return True
            position.offset, position.inode = 0, None
            return False
        file.seek(0)
        self._current, self._head, self._tail, self._unfinished = path, b"", b"", None
        position.offset, position.lines, position.judged = 0, 0, judged
        position.inode, position.mark = status.st_ino, _digest(b"", b"")
        return True

    def _written_since(self, status: os.stat_result) -> list[str]:
        """The files that follow the one being read, in order."""
        later = []
        for path in self._neighbours.rotated(self.path):
            with suppress(OSError, EOFError), _opened(path) as file:
                own = os.fstat(file.fileno())
                if own.st_mtime_ns > status.st_mtime_ns and own.st_ino != status.st_ino:
                    head = file.read(EDGE)
                    if not (
                        self.position.has_read(head)
                        or self._neighbours.is_copy(self.path, own, head)
                    ):
                        later.append(path)
        return [*later, self.path]


def _is_compressed(path: str) -> bool:
    return path[-4:].lower().endswith(tuple(COMPRESSIONS))


def _opened(path: str) -> IO[bytes]:
    # A buffer would go on showing bytes that the file has lost.
    return xopen(path, "rb", threads=0) if _is_compressed(path) else open(path, "rb", buffering=0)


def _edges(file: IO[bytes], offset: int) -> tuple[bytes, bytes]:
    """The first and the last bytes before an offset, where the file is left."""
    length = min(EDGE, offset)
    file.seek(0)
    head = file.read(length)
    file.seek(offset - length)
    return head, file.read(length)


def _digest(head: bytes, tail: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(head + tail)
