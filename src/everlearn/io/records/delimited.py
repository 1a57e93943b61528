"""The rows of CSV and TSV files. Each is stored as it was spelled, and written back so."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from operator import itemgetter

import numpy as np

from everlearn.core import reading
from everlearn.core.errors import DamagedInputError, EverlearnError
from everlearn.core.reading import ENCODING_ADVICE, Progress, as_bytes, suffix_of
from everlearn.io.formats import NOT_UTF8, require_text
from everlearn.io.records import headers
from everlearn.io.records.base import Batch, Records, Writer, distinct
from everlearn.io.records.headers import Header, Row, find_header
from everlearn.io.records.quoting import Spelling, votes
from everlearn.io.spelling import Column, is_numeric, spelled, to_json
from everlearn.io.table_scan import regular_rows
from everlearn.io.texts import Texts, joined, whole_lines

_ENDS = b"\r\n"
# Three digits after the mark could be a group of thousands.
_DECIMAL = re.compile(r"-?[\d.,]*\d([.,])(\d\d?|\d{4,})")
_CLEAR_LEAD = 20
_MOST_VOTING_BYTES = 16 << 20
"""TSV is read ahead until one kind of quoting leads by _CLEAR_LEAD rows, or this far."""


class _DelimitedWriter(Writer):
    """Adds cells to the end of each row. Rows follow the first input's separator and line ends."""

    _first: "DelimitedRecords | None" = None

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        assert isinstance(records, DelimitedRecords)
        kept = self._kept(records, records.header.names)
        names = [records.header.names[at].strip() for at in kept]
        if not (first := self._first):
            first = self._first = records
            self._names = names
            # Without a mark, Excel takes UTF-8 for the local encoding.
            self.file.write(codecs.BOM_UTF8 if records.source.encoding else b"")
            if records.header.first:
                added = [np.array([name], object) for name in self.fields]
                self._write(first, self._rows(records, [records.header_row], kept), added)
        elif names != self._names:
            raise self._other_columns(records)
        self._write(first, self._rows(records, batch.stored, kept), list(columns))

    def _rows(
        self, records: "DelimitedRecords", rows: Sequence[bytes], kept: list[int]
    ) -> Sequence[bytes]:
        assert self._first
        own, shared, width = records.spelling, self._first.spelling, len(records.header.names)
        if own.quoted and not shared.quoted and (own.separator != "\t" or b'"' in b"".join(rows)):
            raise EverlearnError(
                f"{records.source.name} is quoted and the input before it is not, so they cannot "
                "share an output; write JSON Lines, or to a folder"
            )
        if replace(own, quoted=own.quoted and shared.quoted) != shared or kept != list(
            range(len(kept))
        ):
            cells = (own.cells(row.decode(errors="surrogateescape")) for row in rows)
            return [as_bytes(shared.row([each[at] for at in kept])) for each in cells]
        if len(kept) < width:
            return [self._shortened(own, row, kept, width) for row in rows]
        return rows

    @staticmethod
    def _shortened(spelling: Spelling, row: bytes, kept: list[int], width: int) -> bytes:
        start, *dropped = row.rsplit(spelling.separator.encode(), width - len(kept))
        if b'"' not in b"".join(dropped):
            return start
        return as_bytes(spelling.row(spelling.cells(_decoded([row])[0])[: len(kept)]))

    def _write(
        self, first: "DelimitedRecords", rows: Sequence[bytes], columns: list[Column]
    ) -> None:
        spelling = first.spelling
        separator = (spelling.separator + (" " if spelling.padded else "")).encode()
        parts: list[Texts | bytes] = [Texts.of(rows)]
        for values in columns:
            if not is_numeric(values):
                texts = [as_bytes(spelling.row([value])) if value else b"" for value in values]
                cells = Texts.of(texts)
            else:
                cells = spelled(values, b"")
                if first.has_decimal_comma:
                    cells = Texts(cells.data.replace(b".", b","), cells.starts, cells.ends)
            parts += separator, cells
        self.file.write(joined(*parts, first.line_end))


class DelimitedRecords(Records):
    """Rows under a header, which is found as they are read."""

    format, writer = "csv", _DelimitedWriter
    header: Header
    spelling: Spelling
    header_row: bytes
    line_end: bytes
    has_decimal_comma: bool

    def names(self) -> list[str]:
        """The header's names."""
        return self.header.names if self._begin(self._blocks(None)) else []

    def as_json(self, stored: Sequence[bytes]) -> Sequence[bytes]:
        """Each row as an object of strings."""
        names, rows = distinct(self.header.names), map(self.spelling.cells, _decoded(stored))
        return [to_json(dict(zip(names, cells, strict=False))) for cells in rows]

    def unparsed(self, progress: Progress | None = None) -> Iterator[Batch]:
        """The rows, with their cells not converted."""
        return self._read(progress)

    def _separators(self) -> str:
        return "\t,;|" if suffix_of(self.source.name) == ".tsv" else ",\t;|"

    def _blocks(self, progress: Progress | None) -> Iterator[bytes]:
        return (block for _, block in whole_lines(self.source, progress, keep_ends=True))

    def _begin(self, blocks: Iterator[bytes]) -> list[bytes] | None:
        """Find the header. Returns the lines that were read for that, or None for no table."""
        require_text(self.source)
        lines, dialect = list[bytes](), self.source.dialect
        searched = max(headers.ROWS_SEARCHED, dialect.header or 0)
        while len(lines) < searched and (more := next(blocks, None)):
            lines += more.splitlines(True)
        is_whole, start = len(lines) < searched, _decoded(lines[: searched * searched])
        readings = {}
        for separator in self._separators():
            rows = Spelling(separator, dialect.quoting != "none", True).rows(start, is_whole)
            filled = (Row(at + 1, stop, cells) for at, stop, cells, _ in rows if _has_text(cells))
            if found := list(islice(filled, searched)):
                readings[separator] = found
        if not readings:
            if not "".join(start).strip(' \t\r\n,;|"'):
                return None
            # A quote that stays open has hidden every row.
            readings = {each: [Row(1, 1, start[0].split(each))] for each in self._separators()}
        try:
            self.header = header = find_header(readings, self.fields, self.source, self.bad.quiet)
        except EverlearnError as error:
            if NOT_UTF8.search(str(error)):
                raise EverlearnError(
                    f"{self.source.name} is not UTF-8; {ENCODING_ADVICE}"
                ) from None
            raise
        self._take_spelling(b"".join(lines[header.first - 1 : header.last] or lines[:1]))
        self.has_decimal_comma = self._shows_decimal_comma(readings[header.separator])
        return lines

    def _take_spelling(self, spelled_header: bytes) -> None:
        header, quoting = self.header, self.source.dialect.quoting
        row, separator = spelled_header.rstrip(_ENDS), header.separator.encode()
        self.line_end = spelled_header[len(row) :] or b"\n"
        if header.first:
            self._require_utf8(row)
        padded = row.count(separator + b" ") == row.rstrip(separator).count(separator) > 0
        # Spaces that start the cells of a table with no header may be their own.
        self.spelling = Spelling(header.separator, quoting != "none", padded and header.first > 0)
        surplus = len(self.spelling.cells(_decoded([row])[0])) - len(header.names)
        self.header_row = row.rsplit(separator, max(surplus, 0))[0]
        has_quoted_names = header.first and (row.startswith(b'"') or b'\t"' in row)
        self._is_in_doubt = separator == b"\t" and not quoting and not has_quoted_names

    def _shows_decimal_comma(self, rows: list[Row]) -> bool:
        numbers = (_DECIMAL.fullmatch(cell.strip()) for row in rows for cell in row.cells)
        marks = [number[1] for number in numbers if number and number[0].count(number[1]) == 1]
        if not marks:
            # Excel writes semicolons where the comma is taken, and never UTF-8 without a mark.
            return self.header.separator == ";" and self.source.encoding is not None
        return self.header.separator != "," and marks.count(",") > marks.count(".")

    def _require_utf8(self, header: bytes) -> None:
        if not self.source.dialect.any_bytes and NOT_UTF8.search(_decoded([header])[0]):
            where = f"{self.source.name}, line {self.header.first}"
            raise EverlearnError(f"{where}: not UTF-8; {ENCODING_ADVICE}")

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        damage = list[DamagedInputError]()

        def blocks() -> Iterator[bytes]:
            try:
                yield from self._blocks(progress)
            except DamagedInputError as error:  # It waits for the rows that were read ahead.
                damage.append(error)

        yield from self._batches(blocks(), damage)
        if damage:
            raise damage[0]

    def _batches(self, blocks: Iterator[bytes], damage: list[DamagedInputError]) -> Iterator[Batch]:
        if (lines := self._begin(blocks)) is None:
            return
        self._places = [self.header.place_of(name) for name in self.fields]
        text, first, is_last = b"".join(lines[self.header.last :]), self.header.last + 1, False
        while True:
            if self._is_in_doubt and b'"' in text:
                text = self._settle_quoting(text, blocks)
            batch, used, text = self._all_at_once(text, first) or self._one_by_one(
                text, first, is_last
            )
            yield batch
            if is_last:
                return
            # A row that is still open is tried again when it has doubled, to keep the time linear.
            first, size = first + used, len(text)
            text, is_last = _extended(text, blocks, min(size, reading.MAX_LINE_BYTES // 8))
            if is_last and (damage or not text):
                return
            if size > reading.MAX_LINE_BYTES:
                raise self.source.too_long(first)

    def _settle_quoting(self, text: bytes, blocks: Iterator[bytes]) -> bytes:
        """Decide whether a TSV file is quoted. Returns `text` with what was read ahead."""
        width, is_last = len(self.header.names), False
        while True:
            plain, quoted = votes(_decoded(text.splitlines(True)), width, is_last)
            if is_last or abs(plain - quoted) >= _CLEAR_LEAD or len(text) >= _MOST_VOTING_BYTES:
                break
            text, is_last = _extended(text, blocks, len(text))
        if plain and plain == quoted:
            raise EverlearnError(
                f"{self.source.name} has rows whose quotation marks enclose cells, and rows where "
                "they are text; say which is right with --quoting csv or --quoting none"
            )
        self.spelling = replace(self.spelling, quoted=quoted >= plain)
        self._is_in_doubt = not (plain or quoted)
        return text

    def _all_at_once(self, text: bytes, first: int) -> tuple[Batch, int, bytes] | None:
        """As `_one_by_one`, if every row is good."""
        if len(text) > reading.MAX_LINE_BYTES:
            return None
        if not (rows := regular_rows(text, self.spelling, len(self.header.names), self._places)):
            return None
        batch = Batch((first + rows.lines[:-1]).data, rows.columns, rows.stored)
        return batch, int(rows.lines[-1]), text[rows.size :]

    def _one_by_one(self, text: bytes, first: int, is_last: bool) -> tuple[Batch, int, bytes]:
        """The rows that end within the text, how many lines they fill, and what is left."""
        lines = text.splitlines(True)
        width, separator = len(self.header.names), self.spelling.separator.encode()
        numbers, rows, stored, stop = [], [], [], 0
        try:
            texts, is_utf8 = list(map(bytes.decode, lines)), True
        except UnicodeError:
            texts, is_utf8 = _decoded(lines), self.source.dialect.any_bytes
        for start, stop, cells, fault in self.spelling.rows(texts, is_last):
            if not (cells and cells[0].strip()) and not _has_text(cells):
                continue
            row = b"".join(lines[start:stop]).rstrip(_ENDS)
            if separator == b"\t":
                fault = ""  # A quote that encloses no cell is text.
            if len(cells) < width or (len(cells) > width and _has_text(cells[width:])):
                fault = fault or f"the header has {width} cells, and this row {len(cells)}"
            if not is_utf8 and NOT_UTF8.search("".join(cells)):
                fault = f"not UTF-8; {ENCODING_ADVICE}"
            if len(row) > reading.MAX_LINE_BYTES:
                raise self.source.too_long(first + start)
            if fault:
                self.bad.add(self.source, first + start, fault, row)
            else:
                numbers.append(first + start)
                rows.append(cells)
                stored.append(row.rsplit(separator, len(cells) - width)[0])
        columns = [_with_line_feeds(list(map(itemgetter(at), rows))) for at in self._places]
        return Batch(numbers, columns, stored), stop, b"".join(lines[stop:])


class TabRecords(DelimitedRecords):
    """A table that is said to be TSV, whatever its name."""

    format = "tsv"

    def _separators(self) -> str:
        return "\t,;|"


def _decoded(lines: Sequence[bytes]) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in lines]


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _with_line_feeds(cells: list[str]) -> list[str]:
    return [
        cell.replace("\r\n", "\n").replace("\r", "\n") if "\r" in cell else cell for cell in cells
    ]


def _extended(text: bytes, blocks: Iterator[bytes], size: int) -> tuple[bytes, bool]:
    """The text with a further block, or `size` bytes of them, and if the input ended first."""
    pieces = [text] if text else []
    for more in blocks:
        pieces.append(more)
        if (size := size - len(more)) <= 0:
            return b"".join(pieces), False
    return b"".join(pieces), True
