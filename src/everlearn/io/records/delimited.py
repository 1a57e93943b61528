"""The rows of CSV and TSV files."""

import csv
import io
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from operator import itemgetter
from typing import IO

from everlearn.core import reading
from everlearn.core.reading import Progress, as_bytes
from everlearn.io.records.base import Batch, Records, Writer, locate, spelled
from everlearn.io.records.headers import Header, decoded_lines, header_naming, opening, row_parser
from everlearn.io.records.lines import to_json

_Rows = tuple[Sequence[int], list[list[str]], int]
"""The first line and the cells of each good row, and the line that comes next."""


class _DelimitedWriter(Writer):
    def __init__(self, file: IO[bytes], *fields: str) -> None:
        super().__init__(file, *fields)
        self._names: list[str] = []
        self._separator = ""

    def write(self, records: Records, batch: Batch, *columns: list[float]) -> None:
        assert isinstance(records, DelimitedRecords)
        header, rows = records.header, []
        kept = [at for at, name in enumerate(header.names) if name.strip() not in self.fields]
        names = [header.names[at] for at in kept]
        if not self._separator:
            self._names, self._separator = names, header.separator
            rows.append([*names, *self.fields])
        elif names != self._names:
            raise self._other_columns(records)
        stored = batch.stored
        added = zip(*(map(bytes.decode, spelled(values, b"")) for values in columns), strict=True)
        if len(kept) < len(header.names):
            stored = [[cells[at] for at in kept] for cells in stored]
        rows += [[*cells, *more] for cells, more in zip(stored, added, strict=True)]
        self.file.write(as_bytes(_spelled_rows(rows, self._separator)))


class DelimitedRecords(Records):
    format, writer = "csv", _DelimitedWriter
    header: Header

    def as_json(self, stored: list[list[str]]) -> list[bytes]:
        return [to_json(dict(zip(self.header.names, cells, strict=True))) for cells in stored]

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        blocks = decoded_lines(self.source, progress)
        waiting, start = opening(blocks)
        if not "".join(start).strip():
            return
        self.header = header = header_naming(self.fields, start, self.source)
        places = [locate(name, header.names) for name in self.fields]
        waiting, first = deque(islice(waiting, header.line, None)), header.line + 1
        while True:
            rows = self._all_at_once(waiting, first) or self._one_by_one(waiting, blocks, first)
            numbers, stored, first = rows
            yield Batch(numbers, [list(map(itemgetter(at), stored)) for at in places], stored)
            if not (waiting := waiting or deque(next(blocks, ()))):
                return

    def _all_at_once(self, waiting: deque[str], first: int) -> _Rows | None:
        """Take the waiting lines if each is one good row, as nearly all are."""
        header = self.header
        try:
            if header.padded or '"' in "".join(waiting):
                rows = list(row_parser(waiting, header.separator, header.padded, True))
            else:  # Several times as quick as the parser.
                rows = list(map(str.split, waiting, repeat(header.separator)))
        except csv.Error:
            return None
        is_regular = len(rows) == len(waiting) and set(map(len, rows)) == {len(header.names)}
        if not is_regular or not all(map(str.strip, map("".join, rows))):
            return None
        waiting.clear()
        return range(first, first + len(rows)), rows, first + len(rows)

    def _one_by_one(self, waiting: deque[str], blocks: Iterator[list[str]], number: int) -> _Rows:
        """Take the rows that start on the waiting lines. The last may reach into later blocks."""
        header, width = self.header, len(self.header.names)
        taken: list[str] = []
        numbers, rows, end, length = [], [], number + len(waiting), 0

        def take() -> str:
            nonlocal length
            if not waiting:
                waiting.extend(next(blocks))
            taken.append(line := waiting.popleft() + "\n")
            if (length := length + len(line)) > reading.MAX_LINE_BYTES:
                raise csv.Error(f"longer than the limit of {reading.MAX_LINE_BYTES >> 20} MiB")
            return line

        parser = None
        while number < end:
            parser = parser or row_parser(iter(take, None), header.separator, header.padded, True)
            try:
                cells, fault = next(parser), ""
            except csv.Error as error:
                # A stray quote spoils its own line only, and in TSV it is often meant literally.
                waiting.extendleft(line[:-1] for line in reversed(taken[1:]))
                del taken[1:]
                cells, parser = taken[0].removesuffix("\n").split(header.separator), None
                fault = "" if header.separator == "\t" else f"a quote is out of place ({error})"
            if "".join(cells).strip():
                if len(cells) < width or "".join(cells[width:]).strip():
                    fault = fault or f"the header has {width} cells, and this row {len(cells)}"
                if fault:
                    self.bad.add(self.source, number, fault, as_bytes("".join(taken)[:-1]))
                else:
                    numbers.append(number)
                    rows.append(cells[:width])
            number, length = number + len(taken), 0
            taken.clear()
        return numbers, rows, number


def _spelled_rows(rows: list[list[str]], separator: str) -> str:
    cells = "".join(map("".join, rows))
    if not any(special in cells for special in (separator, *'"\r\n')):
        return "\n".join([*map(separator.join, rows), ""])
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()
