"""Excel workbooks, through openpyxl. One sheet is the table."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from typing import IO, Any

from everlearn.core import reading
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Progress
from everlearn.core.storage import check_unpacked
from everlearn.io.records import headers
from everlearn.io.records.base import Batch, Records, Writer, distinct
from everlearn.io.records.headers import Header, Row, find_header
from everlearn.io.records.values import MissingFieldError, locate
from everlearn.io.spelling import Column, to_json

Cell = tuple[Any, str, str]
"""A value, its type as openpyxl codes it, and its number format."""
Rows = Iterator[tuple[int, list[Cell]]]

_MOST_ROWS = 1 << 20  # Excel's.
_CELL_BYTES = 64
_EMPTY: Cell = None, "n", "General"


class _WorkbookWriter(Writer):
    """One sheet, with each cell's value and number format."""

    _book: Any = None

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        assert isinstance(records, WorkbookRecords)
        kept = self._kept(records, records.header.names)
        names = [records.header.names[at] for at in kept]
        if not self._book:
            self._begin(records.title)
            self._names = names
            if records.header.first:
                self._append([records.header_row[at] for at in kept], self.fields)
        elif names != self._names:
            raise self._other_columns(records)
        for cells, *added in zip(batch.stored, *(each.tolist() for each in columns), strict=True):
            self._append([cells[at] for at in kept], added)

    def close(self) -> None:
        if not self._book:
            self._begin("Sheet1")
        self._book.save(self.file)

    def _begin(self, title: str) -> None:
        import openpyxl

        self._book = openpyxl.Workbook(write_only=True)
        self._sheet, self._count = self._book.create_sheet(title), 0

    def _append(self, cells: list[Cell], added: Any) -> None:
        from openpyxl.cell import WriteOnlyCell

        self._count += 1
        if self._count > _MOST_ROWS:
            raise EverlearnError(f"a sheet holds {_MOST_ROWS:,} rows; write to a folder instead")
        more = [(each if each == each else None, "n", "General") for each in added]
        row = []
        for value, kind, number_format in cells + more:
            # openpyxl would round a number to 16 digits, and take "=1" for a formula.
            is_number = type(value) in (int, float)
            cell = WriteOnlyCell(self._sheet, repr(value) if is_number else value)
            if is_number or isinstance(value, str):
                cell.data_type = "n" if is_number else "e" if kind == "e" else "s"
            if number_format != "General":
                cell.number_format = number_format
            row.append(cell)
        self._sheet.append(row)


class WorkbookRecords(Records):
    """The rows of the sheet that was named, or else of the only one that has the fields."""

    format, writer = "xlsx", _WorkbookWriter
    title: str
    header: Header
    header_row: list[Cell]

    def names(self) -> list[str]:
        """The header's names."""
        with self._table() as rows:
            return self.header.names if rows else []

    def as_json(self, stored: list[list[Cell]]) -> list[bytes]:
        """Each row as an object. Numbers stay numbers, and dates become text."""
        names = distinct(self.header.names)
        rows = ([_value(cell) for cell in cells] for cells in stored)
        return [to_json(dict(zip(names, row, strict=True))) for row in rows]

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        with self._table() as rows:
            if rows:
                yield from self._batched(self._records(rows))
        if progress:
            progress(self.source.size or 0)

    def _records(self, rows: Rows) -> Iterator[tuple[int, list[str], list[Cell], int]]:
        places, width = [self.header.place_of(name) for name in self.fields], len(self.header.names)
        for number, cells in rows:
            if number <= self.header.last:
                continue
            texts = list(map(_text, cells))
            if (size := sum(map(len, texts))) > reading.MAX_LINE_BYTES:
                raise self.source.too_long(number)
            if any(kind == "f" for _, kind, _ in cells):
                fault = "a formula has no saved value; open and save the workbook in a spreadsheet"
            elif any(map(str.strip, texts[width:])):
                fault = f"the header has {width} cells, and this row {len(cells)}"
            else:
                cells = (cells + [_EMPTY] * width)[:width]
                yield number, [_text(cells[at]) for at in places], cells, size + _CELL_BYTES * width
                continue
            self.bad.add(self.source, number, fault, to_json(texts))

    @contextmanager
    def _table(self) -> Iterator[Rows | None]:
        """Choose the sheet and find its header. Gives its rows, or None if every sheet is empty."""
        with self._seekable() as (file, size), ExitStack() as stack:
            with zipfile.ZipFile(file) as zipped:
                check_unpacked(self.source.name, size, sum(at.file_size for at in zipped.filelist))
            sheets = _opened(file, stack, values=True).worksheets
            if (name := self.source.dialect.sheet) is not None:
                titles = [sheet.title for sheet in sheets]
                try:
                    sheets = [sheets[locate(name, titles)]]
                except MissingFieldError:
                    told = f"no sheet called {name!r} (it has {', '.join(titles[:12])})"
                    raise EverlearnError(f"{self.source.name} has {told}") from None
            else:
                sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            yield self._choose({sheet.title: _rows(sheet, file, stack) for sheet in sheets})

    def _choose(self, sheets: dict[str, Rows]) -> Rows | None:
        fitting, errors = {}, []
        searched = max(headers.ROWS_SEARCHED, self.source.dialect.header or 0)
        for title, rows in sheets.items():
            if start := list(islice(rows, searched)):
                width = max(len(cells) for _, cells in start)
                padded = ((at, cells + [_EMPTY] * (width - len(cells))) for at, cells in start)
                readings = {"": [Row(at, at, list(map(_text, cells))) for at, cells in padded]}
                try:
                    find_header(readings, self.fields, self.source, quiet=True)
                except MissingFieldError as error:
                    errors.append(error)
                else:
                    fitting[title] = readings, start
        if len(fitting) > 1:
            titles = ", ".join(list(fitting)[:12])
            raise EverlearnError(
                f"{self.source.name} has the sheets {titles}; name one with --sheet"
            )
        if not fitting:
            if errors:
                raise errors[0]
            return None
        ((self.title, (readings, start)),) = fitting.items()
        self.header = find_header(readings, self.fields, self.source, self.bad.quiet)
        self.header_row = dict(start).get(self.header.first, [])
        return chain(start, sheets[self.title])


def _opened(file: IO[bytes], stack: ExitStack, values: bool) -> Any:
    import openpyxl

    # It warns of each style and extension that it does not know, and none holds data.
    warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
    book = openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be lost.
    return stack.enter_context(closing(book))


def _rows(sheet: Any, file: IO[bytes], stack: ExitStack) -> Rows:
    """The rows that are not blank. A formula that was never calculated has the type "f"."""
    from openpyxl.cell.read_only import EMPTY_CELL

    formulas: Iterator[tuple[int, Any]] | None = None
    for number, row in enumerate(stack.enter_context(closing(sheet.rows)), 1):
        cells = [(cell.value, cell.data_type, cell.number_format or "General") for cell in row]
        if any(c is not EMPTY_CELL and c.value is None and c.data_type == "n" for c in row):
            if formulas is None:  # Only a second reading tells such a formula from an empty cell.
                again = _opened(file, stack, values=False)[sheet.title].rows
                formulas = enumerate(stack.enter_context(closing(again)), 1)
            twins = next(twins for at, twins in formulas if at == number)
            for at, twin in enumerate(twins):
                if twin.data_type == "f" and cells[at][:2] == _EMPTY[:2]:
                    cells[at] = str(twin.value), "f", "General"
        while cells and cells[-1][0] is None:
            cells.pop()
        if any(_text(cell).strip() for cell in cells):
            yield number, cells


def _value(cell: Cell) -> Any:
    """Excel writes a carriage return as an escape, which openpyxl leaves."""
    return cell[0].replace("_x000D_", "\r") if isinstance(cell[0], str) else cell[0]


def _text(cell: Cell) -> str:
    """A value as CSV would hold it."""
    return "" if cell[0] is None else str(_value(cell)).replace("\r\n", "\n")
