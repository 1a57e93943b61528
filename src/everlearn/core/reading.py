"""Reading text from a file, a URL or standard input, as a stream of bytes.

However a text was saved, it reads the same: compression is undone, a byte order mark is dropped,
UTF-16 becomes UTF-8 and every line end becomes LF. Bytes that are not UTF-8 pass through.
"""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from everlearn.core.errors import EverlearnError, explaining

MAX_LINE_BYTES = 64 << 20
STANDARD_INPUT = "-"

UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
COMPRESSIONS = {".gz": b"\x1f\x8b", ".bz2": b"BZh", ".xz": b"\xfd7zXZ", ".zst": b"\x28\xb5\x2f\xfd"}
"""The suffix of each, and the bytes that its files start with."""

_BLOCK = 1 << 20
_SNIFFED = 8192
_LONG_LINE = 1024
_UNMARKED_UTF16 = re.compile(rb"([^\0]\0){4}|(\0[^\0]){4}")
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")

Progress = Callable[[int], object]
"""Told how many more bytes of stored input have been read."""


def is_url(location: str) -> bool:
    return "://" in location


def suffix_of(name: str) -> str:
    """A file's extension in lower case, looking past that of its compression."""
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in COMPRESSIONS else suffix


@dataclass(frozen=True)
class Input:
    """One file, pipe, device or fsspec URL. The location "-" is standard input."""

    location: str
    alias: str = ""
    """What to call it, if its location would mean nothing to the user."""
    in_folder: bool = False
    """Whether it was found in a folder, and not named by the user."""

    @cached_property
    def name(self) -> str:
        """What messages and models call it. A URL's password and query are left out."""
        if is_url(self.location):
            return self.alias or _URL_SECRETS.sub("", self.location)
        return self.alias or self.location

    @cached_property
    def size(self) -> int | None:
        """The stored size, or None for a stream, which can be read only once."""
        if is_url(self.location):
            return self.details.get("size") or 0
        is_file = self.location != STANDARD_INPUT and os.path.isfile(self.location)
        return os.path.getsize(self.location) if is_file else None

    @property
    def details(self) -> dict[str, Any]:
        """What the storage says of the file. It changes when the content does."""
        with self.explaining():
            if is_url(self.location):
                files, path = file_system(self.location)
                return files.info(path)
            status = os.stat(self.location)
        return {"size": status.st_size, "times": [status.st_mtime_ns, status.st_ctime_ns]}

    def blocks(self, progress: Progress | None = None) -> Iterator[bytes]:
        """The text, in pieces of any length."""
        with self.open() as stored:
            content, position = decompressed(stored), 0

            def pieces() -> Iterator[bytes]:
                nonlocal position
                # Decompressors give little at a time, and only a pipe's reader must not wait.
                read = content.read1 if self.size is None else content.read
                while piece := read(_BLOCK):
                    yield piece
                    advance = stored.tell() - position if stored.seekable() else len(piece)
                    position += advance
                    if progress:
                        progress(advance)

            start = content.peek(8)
            if _UNMARKED_UTF16.match(start) or start.startswith(codecs.BOM_UTF32_LE):
                raise EverlearnError(
                    f"{self.name} seems to be UTF-16 with no byte order mark, or UTF-32; "
                    "save it as UTF-8"
                )
            yield from normalised(pieces(), start.startswith(UTF16_MARKS))

    def lines(self, progress: Progress | None = None) -> Iterator[list[bytes]]:
        """The lines, without their ends, in batches. From a pipe, they come as they arrive."""
        unfinished, number = bytearray(), 1
        for block in self.blocks(progress):
            head, *rest = _split_lines(block)
            unfinished += head
            if len(unfinished) > MAX_LINE_BYTES:
                raise self.too_long(number)
            if rest:
                yield [bytes(unfinished), *rest[:-1]]
                unfinished, number = bytearray(rest[-1]), number + len(rest)
        if unfinished:
            yield [bytes(unfinished)]

    def is_binary(self) -> bool:
        """Whether the start holds a zero byte, which is how git and grep decide."""
        with self.open() as stored:
            start = decompressed(stored).read(_SNIFFED)
        return b"\0" in start and not start.startswith(UTF16_MARKS)

    def too_long(self, line: int) -> EverlearnError:
        limit = f"the limit of {MAX_LINE_BYTES >> 20} MiB"
        return EverlearnError(f"{self.name}, line {line}: longer than {limit}")

    @contextmanager
    def open(self, seekable: bool = False) -> Iterator[io.BufferedReader]:
        """The bytes as stored."""
        with self.explaining(), self._open(seekable) as stored:
            yield stored if hasattr(stored, "peek") else io.BufferedReader(stored, _BLOCK)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Blame this input for any failure."""
        try:
            with explaining(f"read {self.name}") if not is_url(self.location) else nullcontext():
                yield
        except (EverlearnError, MemoryError):
            raise
        except Exception as error:  # Each decompressor and file system has error types of its own.
            reason = error.__cause__ or error
            told = "not found" if isinstance(reason, FileNotFoundError) else str(reason)
            told = re.sub(r"\w+://\S+", lambda url: _URL_SECRETS.sub("", url[0]), told)
            raise EverlearnError(f"cannot read {self.name}: {told}") from error

    def _open(self, seekable: bool) -> AbstractContextManager[Any]:
        if self.location == STANDARD_INPUT:
            if sys.stdin is None:
                raise EverlearnError("standard input is closed")
            return nullcontext(sys.stdin.buffer)
        if not is_url(self.location):
            return open(self.location, "rb")
        files, path = file_system(self.location)
        # With no blocks, HTTP streams one response, which even a server without ranges can give.
        streams = "http" in files.protocol and not seekable
        return files.open(path, "rb", **({"block_size": 0} if streams else {}))


def _split_lines(block: bytes) -> list[bytes]:
    """`split` looks at each byte in turn, and `find` at many at once, which repays long lines."""
    if block.count(b"\n", 0, _SNIFFED) > _SNIFFED // _LONG_LINE:
        return block.split(b"\n")
    lines, start = [], 0
    while (stop := block.find(b"\n", start)) >= 0:
        lines.append(block[start:stop])
        start = stop + 1
    return [*lines, block[start:]]


def file_system(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path within it."""
    import fsspec  # Only URLs pay for this import.

    return fsspec.url_to_fs(url)


def decompressed(stored: io.BufferedReader) -> io.BufferedReader:
    return xopen(stored, "rb", threads=0)  # type: ignore[return-value]


def compression_of(path: Path) -> str | None:
    """The suffix of the compression that a file has, whatever its name says."""
    with path.open("rb") as file:
        start = file.read(8)
    return next((suffix for suffix, magic in COMPRESSIONS.items() if start.startswith(magic)), None)


@contextmanager
def compressing(path: Path, suffix: str) -> Iterator[IO[bytes]]:
    """Open a file for writing, through the compression that `suffix` names, if it names one."""
    with path.open("wb") as file:
        if suffix.lower() not in COMPRESSIONS:
            yield file
            return
        with xopen(file, "wb", format=suffix.lower()[1:], threads=0) as compressor:
            yield compressor


def normalised(pieces: Iterable[bytes], utf16: bool = False) -> Iterator[bytes]:
    """Text as UTF-8, with no byte order mark and with LF line ends."""
    encoding, errors = ("utf-16", "strict") if utf16 else ("utf-8", "surrogateescape")
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    mark = "\ufeff"
    for piece in chain(pieces, [b""]):
        if piece and not (utf16 or mark or b"\r" in piece) and decoder.getstate() == (b"", 0):
            yield piece  # Decoding and encoding would give the same bytes.
        elif text := decoder.decode(piece, final=not piece):
            yield text.removeprefix(mark).encode("utf-8", "surrogateescape")
            mark = ""


def as_bytes(text: object) -> bytes:
    """A caller's text as bytes: UTF-8 for a string, and otherwise exactly as given."""
    if isinstance(text, bytes):
        return text
    if not isinstance(text, str):
        if isinstance(text, bytearray | memoryview):
            return bytes(text)
        raise EverlearnError(f"expected str or bytes, not {type(text).__name__}")
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:  # Half of a surrogate pair, as JSON can hold.
        return text.encode("utf-8", "surrogatepass")


def as_texts(items: object) -> Iterator[bytes]:
    """A caller's collection of texts, each as bytes."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise EverlearnError("expected a collection of texts; for one text, use score or surprise")
    return map(as_bytes, items)
