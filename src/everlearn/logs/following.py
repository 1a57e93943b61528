"""Following logs as they grow, through rotation, truncation and restarts."""

import logging
import os
import queue
import re
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import xxhash
from xopen import xopen

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import COMPRESSIONS, UTF16_MARKS, Input, is_url, normalised

_BLOCK = 1 << 18
_LONGEST_LINE = 1 << 20
"""A longer line is cut into lines of this length, since refusing it would end the watch."""
_EDGE = 512
_ROTATED = r"[-._](\d[-\d._T]*|old)(\.(gz|bz2|xz|zst))?"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lines:
    source: str
    first: int
    """The number of the first, counted from 1."""
    lines: list[bytes]


class FollowedFile:
    """Reads whole lines from a path, and from the files that rotation has made of it.

    A position is an offset with a mark of the bytes before it. That finds the content again under
    any name, compressed or not, and shows when a file was emptied and has grown back.
    """

    def __init__(self, source: Input, positions: dict[str, Any], follow: bool) -> None:
        self._source, self._follow = source, follow
        self._path = Path(os.path.abspath(source.location))
        start = {"offset": 0, "lines": 0, "inode": None, "mark": None}
        self._position = positions.setdefault(str(self._path), start)
        self._file: IO[bytes] | None = None
        self._current, self._newer = self._path, list[Path]()
        self._head = self._tail = b""
        self.ended = False

    def read(self) -> Lines | None:
        """The next lines, if any have arrived."""
        with self._source.explaining():
            if self._file is None:
                self._find_place()
            while not (data := self._read_lines()):
                if not self._move_on():
                    self.ended = not self._follow
                    return None
        lines = b"".join(normalised([data])).removesuffix(b"\n").split(b"\n")
        self._position["lines"] += len(lines)
        name = self._source.name if self._current == self._path else str(self._current)
        return Lines(name, self._position["lines"] - len(lines) + 1, lines)

    def stop(self) -> list[Lines]:
        if self._file:
            self._file.close()
        return []

    def _read_lines(self) -> bytes:
        file, offset = self._file, self._position["offset"]
        assert file
        data = file.read(_BLOCK)
        if not data.endswith(b"\n"):
            data += file.readline(_LONGEST_LINE)
        if not offset and data.startswith(UTF16_MARKS):
            raise EverlearnError(f"{self._source.name} is UTF-16; pipe it in, or save it as UTF-8")
        if not _is_compressed(self._current):
            # Checked after reading, since the file may be emptied at any moment.
            if _mark(file, offset) != self._position["mark"]:
                self._find_place()
                return self._read_lines()
            growing = self._follow and not self._newer
            if growing and len(data) < _LONGEST_LINE:
                data = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1]
            file.seek(offset + len(data))
        self._head = (self._head + data[:_EDGE])[:_EDGE]
        self._tail = (self._tail + data[-_EDGE:])[-_EDGE:]
        self._position.update(offset=offset + len(data), mark=_digest(self._head, self._tail))
        return data

    def _move_on(self) -> bool:
        """At the end of one file, open the next if there is one."""
        assert self._file
        if self._newer:
            self._open(self._newer.pop(0))
            return True
        with suppress(FileNotFoundError):
            status = self._path.stat()
            # A writer keeps to the old file until it has started the new one.
            if status.st_ino != self._position["inode"] and status.st_size:
                self._newer = self._written_since(os.fstat(self._file.fileno()))
                return True
        return False

    def _find_place(self) -> None:
        """Open whichever file holds the position, or else the path from its start."""
        offset, inode = self._position["offset"], self._position["inode"]
        moved = [Path(entry) for entry in os.scandir(self._path.parent) if entry.inode() == inode]
        for path in [*moved, self._path, *self._rotated()[::-1]] if inode is not None else []:
            # An empty start fits any file, and a deleted file's inode may go to any other.
            if (offset or path == self._path or path in self._rotated()) and self._holds_place(
                path
            ):
                self._newer = [] if path == self._path else self._written_since(path.stat())
                self._open(path, offset, self._position["lines"])
                return
        if offset:
            _log.warning("%s was emptied or replaced; reading it from its start", self._source.name)
        self._open(self._path)

    def _holds_place(self, path: Path) -> bool:
        with suppress(OSError, EOFError), _opened(path) as file:
            return _mark(file, self._position["offset"]) == self._position["mark"]
        return False

    def _written_since(self, status: os.stat_result) -> list[Path]:
        """The files that follow the one being read, in order."""
        later = [
            path
            for path in self._rotated()
            if path.stat().st_mtime_ns > status.st_mtime_ns
            and path.stat().st_ino != status.st_ino
            and not (self._position["offset"] and self._holds_place(path))
        ]
        return [*later, self._path]

    def _rotated(self) -> list[Path]:
        """Oldest first."""
        paths = [path for path in self._path.parent.iterdir() if is_rotation(path, self._path)]
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns)

    def _open(self, path: Path, offset: int = 0, lines: int = 0) -> None:
        self.stop()
        self._file, self._current = _opened(path), path
        self._head, self._tail = _edges(self._file, offset)
        inode, mark = os.fstat(self._file.fileno()).st_ino, _digest(self._head, self._tail)
        self._position.update(offset=offset, lines=lines, inode=inode, mark=mark)


class FollowedStream:
    """A pipe or URL. A thread reads it, so that waiting for a line holds up no save or event."""

    def __init__(self, source: Input) -> None:
        self._arrived: queue.Queue[Lines | Exception | None] = queue.Queue(4)
        self.ended = False
        # Holding standard input keeps Python from closing it at exit, under the blocked thread.
        threading.Thread(target=self._pump, args=[source, sys.stdin], daemon=True).start()

    def read(self, wait: float = 0.0) -> Lines | None:
        try:
            item = self._arrived.get(timeout=wait)
        except queue.Empty:
            return None
        self.ended = not isinstance(item, Lines)
        if isinstance(item, Exception):
            raise item
        return item

    def stop(self) -> list[Lines]:
        """The lines already taken from the pipe, which no restart could get back."""
        return list(filter(None, (self.read() for _ in range(self._arrived.qsize()))))

    def _pump(self, source: Input, _held: object) -> None:
        first = 1
        try:
            for lines in source.lines():
                self._arrived.put(Lines(source.name, first, lines))
                first += len(lines)
            self._arrived.put(None)
        except Exception as error:
            self._arrived.put(error)


def followers(
    inputs: list[Input], positions: dict[str, Any], follow: bool
) -> list[FollowedFile | FollowedStream]:
    paths = {Path(os.path.abspath(source.location)): source for source in inputs}
    found: list[FollowedFile | FollowedStream] = []
    for path, source in paths.items():
        if source.size is None or is_url(source.location):
            found.append(FollowedStream(source))
        elif any(is_rotation(path, other) for other in paths):
            _log.warning("Skipped %s: it is an old copy of a log that is watched", source.name)
        else:
            found.append(FollowedFile(source, positions, follow))
    return found


def is_rotation(path: Path, of: Path) -> bool:
    return bool(re.fullmatch(re.escape(str(of)) + _ROTATED, str(path)))


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def _opened(path: Path) -> IO[bytes]:
    # A buffer would go on showing bytes that the file has lost.
    return xopen(path, "rb", threads=0) if _is_compressed(path) else path.open("rb", buffering=0)


def _edges(file: IO[bytes], offset: int) -> tuple[bytes, bytes]:
    """The first and the last bytes before an offset, where the file is left."""
    length = min(_EDGE, offset)
    file.seek(0)
    head = file.read(length)
    file.seek(offset - length)
    return head, file.read(length)


def _mark(file: IO[bytes], offset: int) -> str:
    return _digest(*_edges(file, offset))


def _digest(head: bytes, tail: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(head + tail)
