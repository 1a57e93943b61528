"""Formats with one record to a line: plain text and JSON Lines."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from operator import itemgetter
from typing import Any

import pydantic_core

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import ENCODING_ADVICE, Progress, as_bytes
from everlearn.io.formats import NOT_UTF8, StrayBytes, require_text
from everlearn.io.json_scan import strings_named
from everlearn.io.records.base import Batch, Records, Writer, numbered
from everlearn.io.records.values import value_of
from everlearn.io.spelling import Column, spelled, to_json
from everlearn.io.texts import Texts, as_lines, joined, whole_lines

__all__ = ["JsonRecords", "JsonWriter", "TextRecords", "parse_object", "value_of"]

_NOT_PUNCTUATION = re.compile(r"[^\s:,]")
_LENIENT = json.JSONDecoder(strict=False)


class _TextWriter(Writer):
    """A line of text has no room for another field, so it is written as it was."""

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        self.file.write(as_lines(batch.stored))


class JsonWriter(Writer):
    """Splices the fields in, so that the rest of a record stays the same to the byte."""

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        """Write each record on a line of its own."""
        self.file.write(self._joined(records, batch, columns, b"\n"))

    def _joined(
        self, records: Records, batch: Batch, columns: tuple[Column, ...], end: bytes
    ) -> bytes:
        objects, keys = Texts.of(records.as_json(batch.stored)), list(map(to_json, self.fields))
        if not keys:
            return joined(objects, end)
        for field, key in zip(self.fields, keys, strict=True):
            places = objects.containing(key)
            changed = [self._without(records, field, line) for line in objects[places]]
            objects = objects.replaced(places, changed)
        parts: list[Texts | bytes] = [Texts(objects.data, objects.starts, objects.ends - 1)]
        for key, values in zip(keys, columns, strict=True):
            parts += b", " + key + b": ", spelled(values, b"null")
        if (is_empty := objects.sizes == len("{}")).any():
            parts[1] = Texts.of([b", " + keys[0] + b": ", keys[0] + b": "])[is_empty.astype(int)]
        return joined(*parts, b"}" + end)

    def _without(self, records: Records, name: str, line: bytes) -> bytes:
        """A JSON object less one of its own members, with the others spelled as they were."""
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

    def as_json(self, stored: Sequence[bytes]) -> Sequence[bytes]:
        """Each line as the field `text`."""
        return [to_json({"text": line.decode(errors="surrogateescape")}) for line in stored]

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        require_text(self.source, is_plain=True)
        stray = StrayBytes(self.source, self.bad.quiet)
        for batch in _lines(self, progress):
            yield batch
            stray.mention(batch.stored.data)


class JsonRecords(Records):
    """One JSON object to a line."""

    format, writer = "jsonl", JsonWriter

    def as_json(self, stored: Sequence[bytes]) -> Sequence[bytes]:
        """Each line as it was, less the spaces around it."""
        return Texts.of(stored).stripped()

    def unparsed(self, progress: Progress | None = None) -> Iterator[Batch]:
        """The lines that are not blank, with their columns not yet taken out."""
        return (batch.where(batch.stored.stripped().sizes > 0) for batch in _lines(self, progress))

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        require_text(self.source)
        for batch in _lines(self, progress):
            try:  # Nearly every batch is regular throughout.
                batch = replace(batch, columns=self._all_at_once(batch.stored))
            except (ValueError, TypeError, RecursionError, EverlearnError):
                batch = self._one_by_one(batch)
            yield batch

    def _all_at_once(self, lines: Texts) -> Sequence[Sequence[Any]]:
        scanned = list(filter(None, map(strings_named, self.fields, repeat(lines))))
        if self.fields and len(scanned) == len(self.fields):
            return scanned
        objects = list(map(pydantic_core.from_json, lines))
        return [_column(name, objects) for name in self.fields]

    def _one_by_one(self, batch: Batch) -> Batch:
        rows = []
        for number, line in zip(batch.lines, batch.stored, strict=True):
            if line.strip():
                try:
                    rows.append((number, self._values(_parsed(line), line), line))
                except EverlearnError as error:
                    self.bad.add(self.source, number, error, line)
        return self._batch_of(rows)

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


def _lines(records: Records, progress: Progress | None) -> Iterator[Batch]:
    """Every line, which also stands for each of its fields."""
    for first, block in whole_lines(records.source, progress):
        lines = Texts.lines(block)
        yield Batch(numbered(first, len(lines)), [lines] * len(records.fields), lines)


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
    """Unlike the quick parser, this takes half a surrogate pair and bytes that are not UTF-8."""
    try:
        return _LENIENT.decode(line.decode(errors="surrogateescape"))
    except (ValueError, RecursionError) as error:
        reason = re.sub(r": line 1 (column \d+).*", r" at \1", str(error))
        raise EverlearnError(f"expected one JSON object to a line ({reason})") from None
