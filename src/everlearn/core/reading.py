"""Reading text from a file, a URL, an archive or standard input, as a stream of bytes.

However a text was saved, it reads the same: compression is undone, a byte order mark is dropped,
another encoding becomes UTF-8 and every line end becomes LF. Other bytes pass through.
"""

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, dropwhile, islice
from typing import Any

from everlearn.core.compression import COMPRESSIONS, decompressed
from everlearn.core.encodings import marked_encoding, normalised, shows_utf8
from everlearn.core.errors import DamagedInputError, EverlearnError, one_of, whole_number
from everlearn.core.storage import Guarded, OpenArchive, Pipe, Replay, check_unpacked, file_system

MAX_LINE_BYTES = 64 << 20
STANDARD_INPUT = "-"

ENCODING_ADVICE = "name its encoding, such as --encoding cp1252 for Excel on Windows"

_BLOCK = 1 << 20
_SNIFFED = 8192
_MARK_BYTES = 8
_UNMARKED_WIDE = re.compile(rb"([^\0]\0){4}|(\0[^\0]){4}")
_URL_SECRETS = re.compile(r"(?<=://)[^/]*@|\?.*")

Progress = Callable[[int], object]
"""Told how many more bytes of stored input have been read."""


def is_url(location: str) -> bool:
    """Whether fsspec, and not the operating system, opens this."""
    return "://" in location


def suffix_of(name: str) -> str:
    """A file's extension in lower case, looking past that of its compression."""
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in COMPRESSIONS else suffix


@dataclass(frozen=True)
class Dialect:
    """What the user says of how files were saved. What is None is taken from each file."""

    encoding: str | None = None
    """Of files that have no byte order mark, and are not UTF-8."""
    quoting: str | None = None
    """"csv" if quotation marks enclose a table's cells, and "none" if they are text."""
    header: int | None = None
    """The line of a table's header, or 0 if it has none."""
    sheet: str | None = None
    any_bytes: bool = False
    """Whether to take bytes that are not text, and not refuse them."""

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, TypeError, ValueError):
            raise EverlearnError(f"unknown encoding {self.encoding!r:.60}") from None
        one_of("quoting", self.quoting or "csv", ("csv", "none"))
        whole_number("header", self.header or 0, 0)


@dataclass(frozen=True)
class Member:
    """Where a file lies in an archive."""

    archive: "Input"
    version: str
    """The archive's details when it was listed."""
    path: str
    size: int


@dataclass(frozen=True)
class Input:
    """One file, pipe, device, fsspec URL or member of an archive. "-" is standard input."""

    location: str
    alias: str = ""
    """What to call it, if its location would mean nothing to the user."""
    in_folder: bool = False
    """Whether it was found in a folder or archive, and not named by the user."""
    root: str = ""
    """The name of the folder or archive that the user gave, or of the one where a glob starts."""
    dialect: Dialect = Dialect()
    member: Member | None = None
    _pipe: list[Pipe] = field(default_factory=list, compare=False, repr=False)
    """Holds a stream once its start has been looked at. Copies of this input share it."""
    _finding: object = field(default_factory=object, compare=False, repr=False)
    """Keys what is remembered of the file, so that finding it again looks at it again."""

    @cached_property
    def name(self) -> str:
        """What messages and models call it. A URL's password and query are left out."""
        if is_url(self.location):
            return self.alias or _URL_SECRETS.sub("", self.location)
        return self.alias or self.location

    @property
    def holder(self) -> str:
        """The location of the file that holds it: its archive's, or else its own."""
        return self.member.archive.location if self.member else self.location

    @cached_property
    def size(self) -> int | None:
        """The stored size, or None for a stream, which can be read only once."""
        if self.member:
            return self.member.size
        if is_url(self.location):
            return self.details.get("size") or 0
        is_file = self.location != STANDARD_INPUT and os.path.isfile(self.location)
        return os.path.getsize(self.location) if is_file else None

    @property
    def details(self) -> dict[str, Any]:
        """What the storage says of the file. It changes when the content does."""
        if self.member:
            return {"archive": self.member.version}
        with self.explaining():
            if not is_url(self.location):
                status = os.stat(self.location)
                return {"size": status.st_size, "times": [status.st_mtime_ns, status.st_ctime_ns]}
            files, path = file_system(self.location)
            details = dict(files.info(path))
        # A redirect may be signed anew for each request, so its address is the last resort.
        target = details.pop("url", None)
        if target and not details.keys() & {"ETag", "Last-Modified"}:
            details["url"] = _URL_SECRETS.sub("", target)
        return details

    @property
    def start(self) -> bytes:
        """The first 8 KiB, decompressed. Of a pipe, at least its first line that is not blank."""
        return _start_of(self, self._finding)

    @property
    def encoding(self) -> str | None:
        """That of its byte order mark, or else the dialect's. None is UTF-8 with no mark."""
        return marked_encoding(self.start) or self._unmarked_encoding

    @cached_property
    def _unmarked_encoding(self) -> str | None:
        """One option covers all of a job's files, and must not garble those that are UTF-8."""
        if self.dialect.encoding and self.size is not None:
            with suppress(DamagedInputError), closing(self.pieces()) as pieces:
                rest = dropwhile(lambda piece: piece.isascii(), pieces)
                # Two pieces, since the first may end within its only such character.
                if shows_utf8(b"".join(islice(rest, 2))):
                    return None
        return self.dialect.encoding

    @property
    def first_text(self) -> str:
        """`start` as text. Bytes that are not text become surrogates, or U+FFFD."""
        named = None if shows_utf8(start := self.start) else self.dialect.encoding
        encoding = marked_encoding(start) or named or "utf-8"
        errors = "surrogateescape" if encoding == "utf-8" else "replace"
        is_whole = len(start) < _SNIFFED and self.size is not None
        with self.explaining():
            text = codecs.getincrementaldecoder(encoding)(errors).decode(start, is_whole)
        return text.removeprefix("\ufeff")

    def is_binary(self) -> bool:
        """Whether the start holds a zero character, which is how git and grep decide."""
        return "\0" in self.first_text and not _UNMARKED_WIDE.match(self.start)

    def blocks(self, progress: Progress | None = None, keep_ends: bool = False) -> Iterator[bytes]:
        """The text, in pieces of any length. With `keep_ends`, line ends stay as they are."""
        pieces = self.pieces(progress)
        start = b""
        while len(start) < _MARK_BYTES and b"\n" not in start:
            if not (piece := next(pieces, b"")):
                break
            start += piece
        encoding = marked_encoding(start) or self._unmarked_encoding
        if not encoding and _UNMARKED_WIDE.match(start):
            raise EverlearnError(
                f"{self.name} seems to be UTF-16 with no byte order mark; "
                "name its encoding, such as --encoding utf-16-le"
            )
        try:
            yield from normalised(chain(filter(None, [start]), pieces), encoding, keep_ends)
        except UnicodeError as error:
            reason = getattr(error, "reason", error)
            raise EverlearnError(f"{self.name} is not valid {encoding}: {reason}") from None

    def pieces(self, progress: Progress | None = None) -> Generator[bytes, None, None]:
        """The bytes, decompressed and otherwise as they are, up to any cut."""
        with self.open() as stored:
            content, position, total = decompressed(stored), 0, 0
            # Only a pipe's reader must not wait for a whole block.
            is_pipe = self.size is None
            for piece in (
                iter(lambda: content.read1(_BLOCK), b"") if is_pipe else self._whole(content)
            ):
                total += len(piece)
                if self.member:
                    check_unpacked(self.name, self.member.archive.size or 0, total)
                advance = len(piece) if self.size is None else stored.tell() - position
                position += advance
                if progress:
                    progress(advance)
                yield piece

    def _whole(self, content: io.BufferedReader) -> Iterator[bytes]:
        """A file's blocks. A read that meets a cut loses what it had, so that is read again."""
        count = 0
        try:
            while block := content.read(_BLOCK):
                count += 1
                yield block
        except EOFError:
            rest = bytearray()
            with suppress(DamagedInputError), self.open() as stored:
                content = decompressed(stored)
                for _ in range(count):
                    content.read(_BLOCK)
                while byte := content.read1(1):
                    rest += byte
            if rest:
                yield bytes(rest)
            raise

    def too_long(self, line: int) -> EverlearnError:
        """The error for a record past the limit."""
        limit = f"the limit of {MAX_LINE_BYTES >> 20} MiB"
        return EverlearnError(f"{self.name}, line {line}: longer than {limit}")

    @contextmanager
    def peeking(self) -> Iterator[None]:
        """Let a pipe be read without using it up. What is read meanwhile stays in memory."""
        if self.size is not None:
            yield
            return
        if not self._pipe:
            with self.explaining():
                self._pipe.append(Pipe(self._open(False)))
        pipe = self._pipe[0]
        before, pipe.remembers = pipe.remembers, True
        try:
            yield
        finally:
            pipe.remembers = before

    @contextmanager
    def open(self, seekable: bool = False) -> Iterator[io.BufferedReader]:
        """The bytes as stored. A failure to make sense of them becomes a DamagedInputError."""
        with self.explaining():
            opened = self._open(seekable)
        with self.explaining(DamagedInputError), opened as stored:
            if self.member:
                archive = open_archive(self.member.archive, self.member.version)
                stored = Guarded(stored, lambda: _holding(archive))
            elif is_url(self.location):
                stored = Guarded(stored, self.explaining)
            yield stored if hasattr(stored, "peek") else io.BufferedReader(stored, _SNIFFED * 8)

    @contextmanager
    def explaining(self, kind: type[EverlearnError] = EverlearnError) -> Iterator[None]:
        """Blame this input for any failure. One of the operating system's is never a `kind`."""
        try:
            yield
        except (EverlearnError, MemoryError):
            raise
        except Exception as error:  # Each decompressor and file system has error types of its own.
            reason = error.__cause__ or error
            if isinstance(reason, OSError) and reason.errno and not is_url(self.location):
                raise EverlearnError(f"cannot read {self.name}: {reason.strerror}") from error
            told = str(reason) or type(reason).__name__
            if isinstance(reason, FileNotFoundError | TimeoutError):
                told = "not found" if isinstance(reason, FileNotFoundError) else "it timed out"
            told = re.sub(r"\w+://\S+", lambda url: _URL_SECRETS.sub("", url[0]), told)
            raise kind(f"cannot read {self.name}: {' '.join(told.split()):.300}") from error

    def _open(self, seekable: bool) -> AbstractContextManager[Any]:
        if self._pipe:
            return Replay(self._pipe[0])
        if self.member:
            return open_archive(self.member.archive, self.member.version).open(self.member.path)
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


@lru_cache(4)
def _start_of(source: Input, finding: object) -> bytes:
    start = b""
    # Damage is reported when the input is read, where it can be set aside.
    with suppress(DamagedInputError), source.peeking(), source.open() as stored:
        content = decompressed(stored)
        try:
            while len(start) < _SNIFFED and (piece := content.read1(_SNIFFED - len(start))):
                start += piece
                if source.size is None and b"\n" in start.lstrip():
                    break
        except EOFError:
            start = next(source.pieces(), b"") if source.size else start
    return start


@lru_cache(2)
def open_archive(source: Input, version: str) -> OpenArchive:
    """An archive as it was when its details were `version`. Its members share one opening."""
    if repr(source.details) != version:
        raise EverlearnError(f"{source.name} changed while the job ran")
    with source.open() as stored:
        content = decompressed(stored)
        is_plain = content is stored and not is_url(source.location)
        path = source.location if is_plain else None
        return OpenArchive(source.name, source.size or 0, content, path)


@contextmanager
def _holding(archive: OpenArchive) -> Iterator[None]:
    with archive.lock:
        yield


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
    return map(as_bytes, collection(items))


def collection(items: object) -> Iterator[object]:
    """A caller's texts, unless they are one text, whose characters would pass for texts."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise EverlearnError("expected a collection of texts; for one text, use score or surprise")
    return iter(items)
