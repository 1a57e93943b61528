"""Telling which encoding a text has, and turning it into UTF-8."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain

UTF16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # Before UTF-16, whose mark it starts with.
    codecs.BOM_UTF32_BE: "utf-32",
} | dict.fromkeys(UTF16_MARKS, "utf-16")


def marked_encoding(start: bytes) -> str | None:
    """The encoding that a byte order mark declares."""
    return next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)


def shows_utf8(sample: bytes) -> bool:
    """Whether text goes beyond ASCII and is valid UTF-8, which other encodings hardly ever are."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(sample).isascii()
    except UnicodeError:
        return False


def normalised(
    pieces: Iterable[bytes], encoding: str | None = None, keep_ends: bool = False
) -> Iterator[bytes]:
    """Text as UTF-8, with no byte order mark, and with LF line ends unless `keep_ends`."""
    is_other = codecs.lookup(encoding or "utf-8").name != "utf-8"
    make = codecs.getincrementaldecoder(encoding or "utf-8")
    decoder = io.IncrementalNewlineDecoder(
        make("strict" if is_other else "surrogateescape"), not keep_ends
    )
    mark = "\ufeff"
    for piece in chain(pieces, [b""]):
        has_return = piece.endswith(b"\r") if keep_ends else b"\r" in piece
        if piece and not (is_other or mark or has_return) and decoder.getstate() == (b"", 0):
            yield piece  # Decoding and encoding would give the same bytes.
        elif text := decoder.decode(piece, final=not piece):
            yield text.removeprefix(mark).encode("utf-8", "surrogateescape")
            mark = ""
