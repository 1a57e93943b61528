"""WARC and WET files, through warcio. Each page is a record with its text and its address."""

import gzip
import io
import logging
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import Any, NamedTuple

from everlearn.core import reading
from everlearn.core.compression import COMPRESSIONS
from everlearn.core.errors import DamagedInputError, EverlearnError
from everlearn.core.reading import Input, Progress
from everlearn.io.records.base import Batch, Records, Writer
from everlearn.io.records.values import value_of
from everlearn.io.spelling import Column, is_numeric, spelled, to_json

_NAMES = {"warc-target-uri": "url", "warc-date": "date", "warc-record-id": "id"}
"""As datatrove calls them. Any other header is a field under its own name."""
_PAGES = "conversion", "response", "resource"
_CHARSET = re.compile(rb"charset\s*=\s*[\"']?([\w-]+)", re.IGNORECASE)
_CHARSET_BYTES = 1024  # The HTML standard's limit for declaring one.
_READ_AHEAD = 2 << 20
_UNSEEN = {"script", "style", "template", "noscript", "svg"}
_INLINE = set("a abbr b cite code em font i mark q s small span strong sub sup time u".split())


class _Page(NamedTuple):
    version: str
    headers: list[tuple[str, str]]
    block: bytes
    text: str

    @property
    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"text": self.text}
        for name, value in self.headers:
            key = _NAMES.get(name.lower(), name)
            fields[key] = f"{fields[key]}, {value}" if key in fields else value
        return fields


class _WarcWriter(Writer):
    """Each record as it was, with the fields as further headers."""

    compresses = True

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        if self.name.lower().endswith(tuple(COMPRESSIONS.keys() - {".gz"})):
            raise EverlearnError(f"cannot write {self.name}: WARC is written plain or as .gz")
        texts = [
            spelled(values, b"").strings() if is_numeric(values) else values for values in columns
        ]
        for page, *added in zip(batch.stored, *texts, strict=True):
            kept = self._kept(records, (name for name, _ in page.headers))
            more = zip(self.fields, (" ".join((each or "").split()) for each in added), strict=True)
            headers = [*(page.headers[at] for at in kept), *more]
            lines = [page.version, *(f"{name}: {value}" for name, value in headers), "", ""]
            record = "\r\n".join(lines).encode() + page.block + b"\r\n\r\n"
            # Readers of WARC need each record to be compressed by itself.
            is_packed = self.name.lower().endswith(".gz")
            self.file.write(gzip.compress(record, 6, mtime=0) if is_packed else record)


class WarcRecords(Records):
    """The pages of a crawl. Requests, metadata, failures and files that are not text are not."""

    format, writer = "warc", _WarcWriter

    def as_json(self, stored: list[_Page]) -> list[bytes]:
        """Each page's text and WARC headers."""
        return [to_json(page.fields) for page in stored]

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        return self._batched(self._pages(_Content(self.source, progress)))

    def _pages(self, content: "_Content") -> Iterator[tuple[int, list[Any], _Page, int]]:
        from warcio.archiveiterator import WARCIterator

        skipped, records = 0, WARCIterator(content, no_record_parse=True)
        with self.source.explaining(DamagedInputError):
            for number, record in enumerate(records, 1):
                block = self._block(record, number)
                content.record, content.since_record = number + 1, 0
                if record.rec_type not in _PAGES:
                    continue
                headers = record.rec_headers
                try:
                    if (text := _text_of(record, block)) is None:
                        skipped += 1
                        continue
                    page = _Page(headers.protocol, headers.headers, block, text)
                    values = [value_of(name, page.fields) for name in self.fields]
                except EverlearnError as error:
                    self.bad.add(self.source, number, error, to_json(dict(headers.headers)))
                else:
                    yield number, values, page, len(block) + len(text)
        if skipped and not self.bad.quiet:
            logging.getLogger(__name__).warning(
                "Skipped in %s: %d responses that are not pages of text", self.source.name, skipped
            )

    def _block(self, record: Any, number: int) -> bytes:
        if record.length is None:
            raise ValueError(f"record {number} has no length")
        if record.length > reading.MAX_LINE_BYTES:
            raise self.source.too_long(number)
        block = record.raw_stream.read()
        if len(block) < record.length:
            raise ValueError(f"record {number} is cut off")
        return block


class _Content(io.RawIOBase):
    """The decompressed input. warcio takes a cut-off file for a whole one, and any header."""

    def __init__(self, source: Input, progress: Progress | None) -> None:
        self._source, self._pieces, self._piece = source, source.pieces(progress), io.BytesIO()
        self.record, self.since_record = 1, 0

    def readinto(self, buffer: Any) -> int:
        if not (count := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            count = self._piece.readinto(buffer)
        self.since_record += count
        if self.since_record > reading.MAX_LINE_BYTES + _READ_AHEAD:
            raise self._source.too_long(self.record)
        return count


def _text_of(record: Any, block: bytes) -> str | None:
    """A page's text, or None for a response that failed or is not text."""
    from warcio.recordloader import ArcWarcRecordLoader

    kind, body = record.content_type or "text/plain", block
    if record.rec_type == "response":
        address = record.rec_headers.get_header("WARC-Target-URI", "")
        record.raw_stream = io.BytesIO(block)
        http = record.http_headers = ArcWarcRecordLoader(verify_http=False).load_http_headers(
            "response", address, record.raw_stream, len(block)
        )
        if not http or http.get_statuscode() != "200":
            return None
        kind = http.get_header("Content-Type", "text/html")
        body = record.content_stream().read(reading.MAX_LINE_BYTES + 1)
    is_html = "html" in kind.lower()
    if not is_html and not kind.lower().startswith("text/plain"):
        return None
    if len(body) > reading.MAX_LINE_BYTES:
        raise EverlearnError(f"longer than the limit of {reading.MAX_LINE_BYTES >> 20} MiB")
    declared = _CHARSET.search(kind.encode() + b" " + (body[:_CHARSET_BYTES] if is_html else b""))
    try:
        text = body.decode(declared[1].decode() if declared else "utf-8", "replace")
    except (LookupError, UnicodeError):
        text = body.decode(errors="replace")
    return _PageText().of(text) if is_html else text.replace("\r\n", "\n")


class _PageText(HTMLParser):
    """The text that a browser would show, with a line for each block."""

    def of(self, html: str) -> str:
        self._pieces: list[str] = []
        self._hidden_by = ""
        try:
            # Not closed, since a tag that is still open holds no text, and retrying is quadratic.
            self.feed(html + "<p>")
        except AssertionError as error:  # How the parser refuses a marked section.
            raise EverlearnError(f"its HTML cannot be parsed ({error!s:.100})") from None
        lines = (" ".join(line.split()) for line in "".join(self._pieces).split("\n"))
        return "\n".join(filter(None, lines))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in _UNSEEN and not self._hidden_by:
            self._hidden_by = tag
        if tag not in _INLINE:
            self._pieces.append("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag == self._hidden_by:
            self._hidden_by = ""
        if tag not in _INLINE:
            self._pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._hidden_by:
            self._pieces.append(data.replace("\n", " "))
