"""Formats with one record to a line: plain text and JSON Lines."""

import json
import re
from collections.abc import Iterator
from itertools import repeat
from operator import itemgetter
from typing import Any

import orjson

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import ENCODING_ADVICE, Progress, as_bytes
from everlearn.io.formats import NOT_UTF8, StrayBytes, require_text
from everlearn.io.records.base import Batch, Column, Records, Writer, spelled, to_json
from everlearn.io.records.values import value_of

__all__ = ["JsonRecords", "JsonWriter", "TextRecords", "parse_object", "value_of"]

_NOT_PUNCTUATION = re.compile(r"[^\s:,]")
_MANY_LINES = 2000
"""In a block with fewer, listing the records' names is quicker than searching them for one."""
_LENIENT = json.JSONDecoder(strict=False)


class _TextWriter(Writer):
    """A line of text has no room for another field, so it is written as it was."""

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        self.file.write(b"\n".join([*batch.stored, b""]))


class JsonWriter(Writer):
    """Splices the fields in, so that the rest of a record stays the same to the byte."""

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        """Write each record on a line of its own."""
        self.file.write(self._joined(records, batch, columns, b"\n"))

    def _joined(
        self, records: Records, batch: Batch, columns: tuple[Column, ...], end: bytes
    ) -> bytes:
        objects, keys = records.as_json(batch.stored), list(map(to_json, self.fields))
        if not objects or not keys:
            return end.join([*objects, b""])
        for field, key in zip(self.fields, keys, strict=True):
            if key in b"".join(objects) if batch.names is None else field in batch.names:
                objects = [self._without(records, field, key, line) for line in objects]
        # One row of pieces for each record, filled a column at a time.
        row = [b"", *(part for key in keys for part in (b", " + key + b": ", b"")), b"}" + end]
        pieces = row * len(objects)
        pieces[:: len(row)] = map(bytes.removesuffix, objects, repeat(b"}"))
        for at, values in enumerate(columns, 1):
            pieces[2 * at :: len(row)] = spelled(values, b"null")
        if b"{}" in objects:
            first = row[1].removeprefix(b", ")
            pieces[1 :: len(row)] = [first if line == b"{}" else row[1] for line in objects]
        return b"".join(pieces)

    def _without(self, records: Records, name: str, key: bytes, line: bytes) -> bytes:
        """A JSON object less one of its own members, with the others spelled as they were."""
        if key not in line:
            return line
        text, members, end = line.decode(errors="surrogateescape"), [], 1

        def token_after(at: int) -> int:
            return next(_NOT_PUNCTUATION.finditer(text, at)).start()

        found = False
        while text[start := token_after(end)] != "}":
            own, end = _LENIENT.raw_decode(text, start)
            _, end = _LENIENT.raw_decode(text, token_after(end))
            if own != name or self._kept(records, [own]):
                members.append(text[start:end])
            else:
                found = True
        return as_bytes("{" + ", ".join(members) + "}") if found else line


class TextRecords(Records):
    """Lines, as records with one field that answers to any name."""

    format, writer = "text", _TextWriter

    def as_json(self, stored: list[bytes]) -> list[bytes]:
        """Each line as the field `text`."""
        return [to_json({"text": line.decode(errors="surrogateescape")}) for line in stored]

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        require_text(self.source, is_plain=True)
        first, stray = 1, StrayBytes(self.source, self.bad.quiet)
        for lines in self.source.lines(progress):
            yield Batch(range(first, first + len(lines)), [lines] * len(self.fields), lines)
            stray.mention(b"\n".join(lines))
            first += len(lines)


class JsonRecords(Records):
    """One JSON object to a line."""

    format, writer = "jsonl", JsonWriter

    def as_json(self, stored: list[bytes]) -> list[bytes]:
        """Each line as it was, less the spaces around it."""
        return list(map(bytes.strip, stored))

    def unparsed(self, progress: Progress | None = None) -> Iterator[Batch]:
        """The lines that are not blank, with no columns."""
        first = 1
        for lines in self.source.lines(progress):
            batch = Batch(range(first, first + len(lines)), [[]] * len(self.fields), lines)
            yield batch.where(list(map(bool, map(bytes.strip, lines))))
            first += len(lines)

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        require_text(self.source)
        first = 1
        for lines in self.source.lines(progress):
            try:  # Nearly every batch is regular throughout.
                objects = list(map(orjson.loads, lines))
                columns = [_column(name, objects) for name in self.fields]
                are_long = self.fields and len(lines) < _MANY_LINES
                names = set[str]().union(*objects) if are_long else None
                batch = Batch(range(first, first + len(lines)), columns, lines, names)
            except (ValueError, TypeError, RecursionError, EverlearnError):
                batch = self._one_by_one(lines, first)
            yield batch
            first += len(lines)

    def _one_by_one(self, lines: list[bytes], first: int) -> Batch:
        numbers, rows, good = [], [], []
        for number, line in enumerate(lines, first):
            if not line.strip():
                continue
            try:
                rows.append(self._values(_parsed(line), line))
            except EverlearnError as error:
                self.bad.add(self.source, number, error, line)
            else:
                numbers.append(number)
                good.append(line)
        return Batch(numbers, [[row[at] for row in rows] for at in range(len(self.fields))], good)

    def _values(self, record: Any, stored: bytes) -> list[Any]:
        if self.fields and not isinstance(record, dict):
            raise EverlearnError("expected a JSON object, not an array or a bare value")
        is_checked = not (self.source.dialect.any_bytes or stored.isascii())
        if is_checked and NOT_UTF8.search(stored.decode(errors="surrogateescape")):
            raise EverlearnError(f"not UTF-8; {ENCODING_ADVICE}")
        try:
            return [value_of(name, record) for name in self.fields]
        except RecursionError:
            raise EverlearnError("nested too deeply") from None


def _column(name: str, objects: list[Any]) -> list[Any]:
    try:
        return list(map(itemgetter(name), objects))
    except KeyError:
        return [value_of(name, dict.copy(record)) for record in objects]  # Only from objects.


def parse_object(line: bytes) -> dict[str, Any]:
    """The JSON object on a line, or an error that says what is there instead."""
    if not isinstance(record := _parsed(line), dict):
        raise EverlearnError("expected one JSON object to a line, not an array or a bare value")
    return record


def _parsed(line: bytes) -> Any:
    """Unlike orjson, this takes NaN, half a surrogate pair and bytes that are not UTF-8."""
    try:
        return _LENIENT.decode(line.decode(errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        reason = re.sub(r": line 1 (column \d+).*", r" at \1", str(error))
        raise EverlearnError(f"expected one JSON object to a line ({reason})") from None
