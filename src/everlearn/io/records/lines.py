"""Formats with one record to a line: plain text and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Progress, as_bytes
from everlearn.io.records.base import Batch, MissingFieldError, Records, Writer, locate, spelled

_NOT_PUNCTUATION = re.compile(r"[^\s:,]")
_LENIENT = json.JSONDecoder(strict=False)


class _TextWriter(Writer):
    """A line of text has no room for another field, so it is written as it was."""

    def write(self, records: Records, batch: Batch, *columns: list[float]) -> None:
        self.file.write(b"\n".join([*batch.stored, b""]))


class JsonWriter(Writer):
    """Splices the fields in, so that the rest of a record stays the same to the byte."""

    def write(self, records: Records, batch: Batch, *columns: list[float]) -> None:
        objects, members = records.as_json(batch.stored), []
        for field, values in zip(self.fields, columns, strict=True):
            key = json.dumps(field, ensure_ascii=False).encode()
            objects = [_without(field, line) if key in line else line for line in objects]
            members.append(map((key + b": ").__add__, spelled(values, b"null")))
        pieces: list[bytes] = []
        for line, added in zip(objects, map(b", ".join, zip(*members, strict=True)), strict=True):
            pieces += line[:-1], b"" if line == b"{}" else b", ", added, b"}\n"
        self.file.write(b"".join(pieces))


class TextRecords(Records):
    format, writer = "text", _TextWriter

    def as_json(self, stored: list[bytes]) -> list[bytes]:
        return [to_json({"text": line.decode(errors="surrogateescape")}) for line in stored]

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        first = 1
        for lines in self.source.lines(progress):
            yield Batch(range(first, first + len(lines)), [lines] * len(self.fields), lines)
            first += len(lines)


class JsonRecords(Records):
    format, writer = "jsonl", JsonWriter

    def as_json(self, stored: list[bytes]) -> list[bytes]:
        return list(map(bytes.strip, stored))

    def unparsed(self, progress: Progress | None = None) -> Iterator[Batch]:
        first = 1
        for lines in self.source.lines(progress):
            batch = Batch(range(first, first + len(lines)), [[]] * len(self.fields), lines)
            yield batch.where(list(map(bool, map(bytes.strip, lines))))
            first += len(lines)

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        first = 1
        for lines in self.source.lines(progress):
            try:  # Nearly every batch is regular throughout.
                objects = list(map(orjson.loads, lines))
                columns = [[record[name] for record in objects] for name in self.fields]
                batch = Batch(range(first, first + len(lines)), columns, lines)
            except (ValueError, KeyError, TypeError):
                batch = self._one_by_one(lines, first)
            yield batch
            first += len(lines)

    def _one_by_one(self, lines: list[bytes], first: int) -> Batch:
        numbers, rows, good = [], [], []
        for number, line in enumerate(lines, first):
            if not line.strip():
                continue
            try:
                record = parse_object(line)
                rows.append([value_of(name, record) for name in self.fields])
            except EverlearnError as error:
                self.bad.add(self.source, number, error, line)
            else:
                numbers.append(number)
                good.append(line)
        return Batch(numbers, [[row[at] for row in rows] for at in range(len(self.fields))], good)


def to_json(record: dict[str, Any]) -> bytes:
    """Bytes that were not UTF-8 come out as escapes, which keeps the line valid JSON."""
    return json.dumps(record, ensure_ascii=False, default=str).encode(errors="backslashreplace")


def parse_object(line: bytes) -> dict[str, Any]:
    """Unlike orjson, this takes NaN, half a surrogate pair and bytes that are not UTF-8."""
    try:
        record = _LENIENT.decode(line.decode(errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        reason = re.sub(r": line 1 (column \d+).*", r" at \1", str(error))
        raise EverlearnError(f"expected one JSON object to a line ({reason})") from None
    if not isinstance(record, dict):
        raise EverlearnError("expected one JSON object to a line, not an array or a bare value")
    return record


def value_of(name: str, record: dict[str, Any]) -> Any:
    """The value of a field. Dots in a name lead into nested objects."""
    try:
        return list(record.values())[locate(name, record)]
    except MissingFieldError:
        outer, dot, inner = name.partition(".")
        if dot and isinstance(nested := value_of(outer, record), dict):
            return value_of(inner, nested)
        raise


def _without(name: str, line: bytes) -> bytes:
    """A JSON object less one of its own members, with the others spelled as they were."""
    text, members, end = line.decode(errors="surrogateescape"), [], 1

    def token_after(at: int) -> int:
        return next(_NOT_PUNCTUATION.finditer(text, at)).start()

    while text[start := token_after(end)] != "}":
        key, end = _LENIENT.raw_decode(text, start)
        _, end = _LENIENT.raw_decode(text, token_after(end))
        if key != name:
            members.append(text[start:end])
    return as_bytes("{" + ", ".join(members) + "}")
