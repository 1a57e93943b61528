"""Which format an input has, and whether one that should be text is."""

import logging
import re

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import ENCODING_ADVICE, Input, open_archive, suffix_of
from everlearn.core.storage import is_archive
from everlearn.io.texts import is_utf8

BINARY_FORMATS = "parquet", "xlsx", "warc"

NOT_UTF8 = re.compile("[\udc80-\udcff]")
"""Finds a byte that decoding with surrogateescape could not make sense of."""

_SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".warc": "warc",
    ".wet": "warc",
}
_SPREAD_JSON = re.compile(r"\s*(\[\s*([{\]]|$)|\{[ \t]*[\r\n])")
_BROKEN_OBJECT = re.compile(r"\s*(\[|\{[^\r\n]*[,\[{][ \t]*[\r\n])")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"(\\.|[^"\\\n])*"\s*:')
_WARC_START = re.compile(r"WARC/\d\.\d+\r?\n")
_BEYOND_ASCII = re.compile("[^\x00-\x7f\udc80-\udcff]")


def format_of(name: str) -> str | None:
    """The format of records that a file's name promises, if any."""
    return _SUFFIXES.get(suffix_of(name))


def format_within(source: Input) -> str | None:
    """The format that the start of a pipe, or of a file with no extension, plainly shows."""
    if suffix_of(source.name) and source.size is not None:
        return None
    if source.start.startswith(b"PAR1") and source.is_binary():
        return "parquet"
    if _WARC_START.match(start := source.first_text):
        return "warc"
    is_open_array = source.size is None and start.strip() in ("[", "{")
    return json_layout(source, "jsonl") if is_open_array or _JSON_START.match(start) else None


def json_layout(source: Input, format: str) -> str:
    """Whether JSON has a record on each line ("jsonl") or not ("json"). Names say it poorly."""
    start = source.first_text
    is_spread = _SPREAD_JSON.match(start) or (format == "json" and _BROKEN_OBJECT.match(start))
    return "json" if is_spread else "jsonl"


def require_text(source: Input, is_plain: bool = False) -> None:
    """Refuse a binary file, and a named file of plain text that starts in another encoding.

    Stray bytes are common in logs and source trees, so other plain text is left to StrayBytes.
    """
    if is_archive(source.name) and source.size and not source.member:
        open_archive(source, repr(source.details))  # Says how it is damaged.
    if source.dialect.any_bytes:
        return
    # A table that is named as one may hold a zero byte in a cell.
    if source.is_binary() and (is_plain or NOT_UTF8.search(source.first_text)):
        raise EverlearnError(
            f"{source.name} is a binary file, and not text; "
            "to read its bytes anyway, give --format text"
        )
    if not is_plain or source.in_folder or source.size is None:
        return
    if (stray := NOT_UTF8.search(start := source.first_text)) and not _BEYOND_ASCII.search(start):
        line = start.count("\n", 0, stray.start()) + 1
        raise EverlearnError(
            f"{source.name}, line {line}: not UTF-8; {ENCODING_ADVICE}, "
            "or take its bytes with --format text"
        )


class StrayBytes:
    """Says once that plain text holds bytes that are not UTF-8."""

    def __init__(self, source: Input, quiet: bool) -> None:
        self._source, self._is_done = source, quiet or source.dialect.any_bytes

    def mention(self, text: bytes) -> None:
        """Look at the next piece of the text."""
        if not (self._is_done or is_utf8(text)):
            self._is_done = True
            logging.getLogger(__name__).warning(
                "%s has bytes that are not UTF-8, and they are taken as they are. Otherwise %s",
                *(self._source.name, ENCODING_ADVICE),
            )
