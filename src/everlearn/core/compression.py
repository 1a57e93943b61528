"""Reading and writing gzip, bzip2, xz and zstd."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from xopen import xopen

COMPRESSIONS = {".gz": b"\x1f\x8b", ".bz2": b"BZh", ".xz": b"\xfd7zXZ", ".zst": b"\x28\xb5\x2f\xfd"}
"""The suffix of each, and the bytes that its files start with."""

_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")  # RFC 8878, section 3.1.2


def decompressed(stored: io.BufferedReader) -> io.BufferedReader:
    """The content of a file, whether or not it is compressed."""
    # pzstd starts a file with a skippable frame, which xopen does not know.
    format = "zst" if _SKIPPABLE_FRAME.match(stored.peek(4)) else None
    return xopen(stored, "rb", threads=0, format=format)  # type: ignore[return-value]


def compression_of(path: Path) -> str | None:
    """The suffix of the compression that a file has, whatever its name says."""
    with path.open("rb") as file:
        start = file.read(8)
    if _SKIPPABLE_FRAME.match(start):
        return ".zst"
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
