"""Reading text from files, folders and standard input, as a stream of bytes.

However a text was saved, it reads the same: compression is undone, a byte order mark is dropped,
UTF-16 becomes UTF-8 and every line end becomes LF. Bytes that are not UTF-8 pass through.
"""

import codecs
import io
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from xopen import xopen

from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.paths import PathLike, as_path

MAX_LINE_BYTES = 64 << 20
STANDARD_INPUT = "-"

_BLOCK = 1 << 20
_SNIFFED = 8192
_UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE

Progress = Callable[[int], object]
"""Told how many more bytes of stored input have been read."""


@dataclass(frozen=True)
class Input:
    """One file, pipe or device. The name "-" is standard input."""

    name: str

    @property
    def size(self) -> int | None:
        """The stored size, or None for a stream, which can be read only once."""
        is_file = self.name != STANDARD_INPUT and os.path.isfile(self.name)
        return os.path.getsize(self.name) if is_file else None

    def blocks(self, progress: Progress | None = None) -> Iterator[bytes]:
        """The text, in pieces of any length."""
        with self._open() as (stored, content):
            position = 0

            def pieces() -> Iterator[bytes]:
                nonlocal position
                while piece := content.read1(_BLOCK):
                    yield piece
                    advance = stored.tell() - position if stored.seekable() else len(piece)
                    position += advance
                    if progress:
                        progress(advance)

            yield from _normalised(pieces(), content.peek(2).startswith(_UTF16_MARKS))

    def lines(self) -> Iterator[list[bytes]]:
        """The lines, without their ends, in batches. From a pipe, they come as they arrive."""
        unfinished, number = bytearray(), 1
        for block in self.blocks():
            head, *rest = block.split(b"\n")
            unfinished += head
            if len(unfinished) > MAX_LINE_BYTES:
                limit = f"the limit of {MAX_LINE_BYTES >> 20} MiB"
                raise EverlearnError(f"{self.name}, line {number}: longer than {limit}")
            if rest:
                yield [bytes(unfinished), *rest[:-1]]
                unfinished, number = bytearray(rest[-1]), number + len(rest)
        if unfinished:
            yield [bytes(unfinished)]

    def is_binary(self) -> bool:
        """Whether the start holds a zero byte, which is how git and grep decide."""
        with self._open() as (_, content):
            start = content.read(_SNIFFED)
        return b"\0" in start and not start.startswith(_UTF16_MARKS)

    @contextmanager
    def _open(self) -> Iterator[tuple[io.BufferedIOBase, io.BufferedReader]]:
        """The bytes as stored, and the same with any compression undone."""
        with explaining(f"read {self.name}"):
            from_pipe = self.name == STANDARD_INPUT
            with nullcontext(sys.stdin.buffer) if from_pipe else open(self.name, "rb") as stored:
                try:
                    yield stored, xopen(stored, "rb", threads=0)  # type: ignore[misc]
                except (OSError, EverlearnError, MemoryError):
                    raise
                except Exception as error:  # Each decompressor has error types of its own.
                    raise EverlearnError(f"cannot read {self.name}: {error}") from error


def _normalised(pieces: Iterable[bytes], utf16: bool) -> Iterator[bytes]:
    encoding, errors = ("utf-16", "strict") if utf16 else ("utf-8", "surrogateescape")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    mark = "\ufeff"
    for piece in chain(pieces, [b""]):
        if text := decoder.decode(piece, final=not piece):
            yield text.removeprefix(mark).encode("utf-8", "surrogateescape")
            mark = ""


def find_inputs(paths: PathLike | Iterable[PathLike]) -> list[Input]:
    """Check that every path exists, and replace each folder with its text files, in name order."""
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        paths = [paths]
    inputs = []
    for given in paths:
        path = as_path(given)
        if given == STANDARD_INPUT:
            inputs.append(Input(STANDARD_INPUT))
        elif path.is_dir():
            inputs += _text_files(path)
        else:
            with explaining(f"read {path}"):
                path.stat()
            inputs.append(Input(os.fspath(given)))
    return inputs


def _text_files(folder: Path) -> list[Input]:
    def refuse(error: OSError) -> None:
        with explaining(f"read {error.filename}"):
            raise error

    found, hidden, binary = [], 0, 0
    for parent, folders, names in os.walk(folder, onerror=refuse):
        hidden += sum(name.startswith(".") for name in folders + names)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in names if not name.startswith(".")):
            file = Input(os.path.join(parent, name))
            if file.size is None or file.is_binary():
                binary += 1
            else:
                found.append(file)
    skipped = f"{hidden} hidden and {binary} binary or special"
    if not found:
        raise EverlearnError(f"{folder} holds no text files ({skipped} skipped)")
    if hidden or binary:
        logging.getLogger(__name__).warning("Skipped in %s: %s", folder, skipped)
    return found


def as_bytes(text: object) -> bytes:
    """A caller's text as bytes: UTF-8 for a string, and otherwise exactly as given."""
    if isinstance(text, bytes):
        return text
    if isinstance(text, bytearray | memoryview):
        return bytes(text)
    if not isinstance(text, str):
        raise EverlearnError(f"expected str or bytes, not {type(text).__name__}")
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # Half of a surrogate pair, as JSON can hold.
        return text.encode("utf-8", "surrogatepass")
