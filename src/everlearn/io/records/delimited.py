"""CSV and TSV. The header is the first row that names the fields wanted, and sets the separator."""

import csv
import io
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import IO

from everlearn.core import reading
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input, Progress, as_bytes, suffix_of
from everlearn.io.records.base import Batch, Records, Writer, locate, spelled
from everlearn.io.records.lines import to_json

_LINES_SEARCHED = 50

_Rows = tuple[Sequence[int], list[list[str]], int]
"""The first line and the cells of each good row, and the line that comes next."""


@dataclass(frozen=True)
class _Header:
    line: int
    names: list[str]
    separator: str
    padded: bool
    """Whether a space follows each separator."""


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
    header: _Header

    def as_json(self, stored: list[list[str]]) -> list[bytes]:
        return [to_json(dict(zip(self.header.names, cells, strict=True))) for cells in stored]

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        blocks = map(_decoded, self.source.lines(progress))
        waiting = _opening(blocks)
        if not "".join(start := list(islice(waiting, _LINES_SEARCHED))).strip():
            return
        self.header = header = _header_naming(self.fields, start, self.source)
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
                rows = list(_parser(waiting, header.separator, header.padded, True))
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
            parser = parser or _parser(iter(take, None), header.separator, header.padded, True)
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


def column_names(source: Input) -> list[str]:
    """The names in a CSV or TSV file's header, for a caller that does not know them."""
    waiting = _opening(map(_decoded, source.lines()))
    return _likeliest_header(list(islice(waiting, _LINES_SEARCHED)), source).names


def _spelled_rows(rows: list[list[str]], separator: str) -> str:
    cells = "".join(map("".join, rows))
    if not any(special in cells for special in (separator, *'"\r\n')):
        return "\n".join([*map(separator.join, rows), ""])
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _decoded(lines: list[bytes]) -> list[str]:
    return b"\n".join(lines).decode(errors="surrogateescape").split("\n")


def _opening(blocks: Iterator[list[str]]) -> deque[str]:
    """The first blocks, with enough lines to find the header in."""
    lines: deque[str] = deque()
    while len(lines) < _LINES_SEARCHED and (more := next(blocks, None)):
        lines += more
    return lines


def _parser(
    lines: Iterable[str], separator: str, padded: bool, strict: bool = False
) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * reading.MAX_LINE_BYTES))
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _readings(start: list[str], source: Input) -> Iterator[list[_Header]]:
    """For each separator, every line taken as the header."""
    for separator in "\t,;|" if suffix_of(source.name) == ".tsv" else ",\t;|":
        headers = []
        for number, line in enumerate(start, 1):
            padded = line.count(separator + " ") == line.rstrip(separator).count(separator)
            names = next(_parser([line], separator, True), [])
            while names and not names[-1].strip():
                names.pop()
            if names:
                headers.append(_Header(number, names, separator, padded and len(names) > 1))
        yield headers


def _header_naming(wanted: Iterable[str], start: list[str], source: Input) -> _Header:
    folded = {name.strip().casefold() for name in wanted}
    fitting = [
        header
        for header in chain.from_iterable(_readings(start, source))
        if folded <= {name.strip().casefold() for name in header.names}
    ]
    if not fitting:
        fitting = [_likeliest_header(start, source)]
    header = min(fitting, key=lambda header: (header.line, -len(header.names)))
    try:
        for name in wanted:
            locate(name, header.names)
    except EverlearnError as error:
        raise type(error)(f"{source.name}, line {header.line}: {error}") from None
    return header


def _likeliest_header(start: list[str], source: Input) -> _Header:
    """The first line with the most usual number of cells, under the most regular separator."""
    best, most = _Header(1, [], ",", False), (False, 0)
    for headers in _readings(start, source):
        for width, count in Counter(len(header.names) for header in headers).most_common(1):
            # Decimal commas split rows regularly too, but not the header above them.
            if (width > 1, count) > most:
                most = width > 1, count
                best = next(header for header in headers if len(header.names) >= width)
    return best
