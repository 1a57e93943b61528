"""JSON whose records do not keep to lines: an array of objects, or indented objects in turn.

A kernel takes the usual records, and the standard decoder any others. Both say where a record
ends, so the file is streamed, and each record can be written back as it was spelled.
"""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from everlearn.core import reading
from everlearn.core.errors import DamagedInputError, EverlearnError
from everlearn.core.reading import Progress, as_bytes
from everlearn.io.formats import require_text
from everlearn.io.json_scan import leading_items
from everlearn.io.records.base import Batch, Records
from everlearn.io.records.lines import JsonRecords, JsonWriter
from everlearn.io.spelling import Column
from everlearn.io.texts import Texts

_DECODER = json.JSONDecoder()
_TOKEN = re.compile(r"[^ \t\n]")
_LONGEST_TOKEN = 32
"""An error this near the end of what has arrived may be a number or an escape that goes on."""


class ArrayWriter(JsonWriter):
    """One array, with a record on each line."""

    _opening = b"[\n"

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        """Add records to the array."""
        if batch:
            joined = self._joined(records, batch, columns, b",\n")
            self.file.write(self._opening + joined.removesuffix(b",\n"))
            self._opening = b",\n"

    def close(self) -> None:
        """End the array."""
        self.file.write(b"[]\n" if self._opening == b"[\n" else b"\n]\n")
        super().close()


class ArrayRecords(JsonRecords):
    """The objects of one array or several, or objects that follow one another."""

    format, writer = "json", ArrayWriter

    def as_json(self, stored: Sequence[bytes]) -> Sequence[bytes]:
        """Each object without its line ends, which cannot be within a string."""
        return Texts.of(stored).unindented()

    def unparsed(self, progress: Progress | None = None) -> Iterator[Batch]:
        """Only parsing finds where a record ends."""
        return self._read(progress)

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        require_text(self.source)
        self._rest, self._line, self._in_array = b"", 1, False
        arrived, size = list[bytes](), 0
        for block in self.source.blocks(progress):
            arrived.append(block)
            # An unfinished record is tried again when it has doubled, which keeps the time linear.
            if (size := size + len(block)) >= min(len(self._rest), reading.MAX_LINE_BYTES // 8):
                yield from self._batches(b"".join([self._rest, *arrived]), False)
                arrived, size = [], 0
        yield from self._batches(b"".join([self._rest, *arrived]), True)
        if self._in_array:
            raise self._damage("the array is never closed")

    def _batches(self, text: bytes, is_last: bool) -> Iterator[Batch]:
        name = next(iter(self.fields), "")
        may_scan = len(self.fields) == 1 and len(text) <= reading.MAX_LINE_BYTES
        if may_scan and (items := leading_items(name, text, self._in_array)):
            yield Batch((self._line + items.lines).data, [items.strings], items.stored)
            self._line += int(items.lines[-1]) + items.stored[-1].count(b"\n")
            text, self._in_array = text[items.stored.ends[-1] :], items.in_array
        yield from self._decoded(text.decode(errors="surrogateescape"), is_last)

    def _decoded(self, text: str, is_last: bool) -> Iterator[Batch]:
        rows, damage = [], None
        try:
            for line, record, stored in self._items(text, is_last):
                try:
                    rows.append((line, self._values(record, stored), stored, len(stored)))
                except EverlearnError as error:
                    self.bad.add(self.source, line, error, stored)
        except DamagedInputError as error:
            damage = error  # The records before it are good.
        yield from self._batched(rows)
        if damage:
            raise damage

    def _items(self, text: str, is_last: bool) -> Iterator[tuple[int, Any, bytes]]:
        """The line, value and spelling of each whole item. What is left over is kept for later."""
        at = 0
        while token := _TOKEN.search(text, at):
            self._line += text.count("\n", at, token.start())
            at = token.start()
            if token[0] in (",]" if self._in_array else "["):
                self._in_array, at = token[0] != "]", at + 1
                continue
            try:
                record, end = _DECODER.raw_decode(text, at)
            except json.JSONDecodeError as error:
                is_open = error.msg.startswith("Unterminated")
                if is_last or not (is_open or len(text) - error.pos < _LONGEST_TOKEN):
                    self._line += text.count("\n", at, error.pos)
                    raise self._damage(error.msg.removesuffix(" at")) from None
                break
            except (ValueError, RecursionError) as error:
                raise self._damage(f"{error!s:.100}") from None
            if len(stored := as_bytes(text[at:end])) > reading.MAX_LINE_BYTES:
                raise self.source.too_long(self._line)
            yield self._line, record, stored
            self._line, at = self._line + stored.count(b"\n"), end
        if not token:
            self._line, at = self._line + text.count("\n", at), len(text)
        self._rest = as_bytes(text[at:])
        if len(self._rest) > reading.MAX_LINE_BYTES:
            raise self.source.too_long(self._line)

    def _damage(self, reason: str) -> DamagedInputError:
        return DamagedInputError(
            f"cannot read {self.source.name}: not valid JSON at line {self._line}: {reason}"
        )
