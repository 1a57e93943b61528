"""Finding a table's header among its first rows. In CSV and TSV, that also sets the separator."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input
from everlearn.io.records.values import MissingFieldError, folded, locate

ROWS_SEARCHED = 50

_MOST_TITLES = 5
"""More full rows than this above a row make it a part of the table, whatever it says."""
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d\s*")

_log = logging.getLogger(__name__)


class Row(NamedTuple):
    """A row that is not blank, and its first and last line."""

    first: int
    last: int
    cells: list[str]

    @property
    def names(self) -> list[str]:
        """The cells, less the empty ones at the end."""
        end = len(self.cells)
        while end and not self.cells[end - 1].strip():
            end -= 1
        return self.cells[:end]


Readings = Mapping[str, list[Row]]
"""A table's first rows under each separator that it may have, the likeliest first."""


@dataclass(frozen=True)
class Header:
    """Where the header is, its names, and how cells are separated."""

    first: int
    last: int
    """Its lines. Both are 0 if the table has no header, and the names are then 1, 2, 3..."""
    names: list[str]
    separator: str

    def place_of(self, wanted: str) -> int:
        """The position of a column, given its name or else its number, counted from 1."""
        try:
            return locate(wanted, self.names)
        except MissingFieldError:
            if wanted.isdecimal() and 0 < int(wanted) <= len(self.names):
                return int(wanted) - 1
            raise


def find_header(readings: Readings, wanted: Collection[str], source: Input, quiet: bool) -> Header:
    """The header of a table that has every wanted column, or an error that names those it has."""
    usual, advice = _likeliest(readings), ""
    if (line := source.dialect.header) is not None:
        header = _on_line(readings, line, usual, source)
    elif _are_positions(wanted, usual):
        header = _on_line(readings, 0, usual, source)
        if not quiet:
            _log.info("%s is read as having no header; if it has one, give --header 1", source.name)
    else:
        header = (_naming(readings, wanted) if wanted else None) or usual
        if header != usual and not _heads_table(header, readings[header.separator], usual):
            advice = f"; if line {header.first} is the header, give --header {header.first}"
            header = usual
    try:
        for name in wanted:
            header.place_of(name)
    except EverlearnError as error:
        where = f"{source.name}, line {header.first or 1}"
        raise type(error)(f"{where}: {error}{advice}") from None
    if not quiet and readings[header.separator][0].first < header.first:
        _log.info("%s: the rows above the header, line %d, are left out", source.name, header.first)
    return header


def _header(row: Row, separator: str) -> Header:
    return Header(row.first, row.last, row.names, separator)


def _likeliest(readings: Readings) -> Header:
    """The first row with the most usual number of cells, under the most regular separator."""
    best, most = Header(1, 1, [], next(iter(readings))), (False, 0)
    for separator, rows in readings.items():
        for width, count in Counter(len(row.names) for row in rows).most_common(1):
            # Decimal commas split rows regularly too, but not the header above them.
            if (width > 1, count) > most:
                most = width > 1, count
                best = _header(next(row for row in rows if len(row.names) >= width), separator)
    return best


def _on_line(readings: Readings, line: int, usual: Header, source: Input) -> Header:
    if not line:
        widths = Counter(len(row.cells) for row in readings[usual.separator])
        numbers = [str(at + 1) for at in range(widths.most_common(1)[0][0])]
        return Header(0, 0, numbers, usual.separator)
    found = [
        _header(row, each) for each, rows in readings.items() for row in rows if row.first == line
    ]
    if not found:
        raise EverlearnError(f"{source.name} has no header on line {line}")
    return max(found, key=lambda header: len(header.names))


def _are_positions(wanted: Collection[str], usual: Header) -> bool:
    """Whether columns are asked for by number, and the first row does not number them itself."""
    names = [name.strip() for name in usual.names if name.strip()]
    is_numbered = any(names == [str(at + base) for at in range(len(names))] for base in (0, 1))
    are_numbers = all(name.isdecimal() and 0 < int(name) <= len(usual.names) for name in wanted)
    return bool(wanted) and are_numbers and not is_numbered


def _naming(readings: Readings, wanted: Collection[str]) -> Header | None:
    """The first row that has every wanted name."""
    keys = set(map(folded, wanted))
    fitting = [
        _header(row, separator)
        for separator, rows in readings.items()
        for row in rows
        if keys <= set(map(folded, row.cells))
    ]
    return min(fitting, key=lambda header: (header.first, -len(header.names)), default=None)


def _heads_table(header: Header, rows: list[Row], usual: Header) -> bool:
    """Whether the rows above this one are titles. If they are the table's, it is data too."""
    if header.first > usual.first and header.separator != usual.separator:
        return False
    above = [row for row in rows if row.first < header.first]
    below = [row for row in rows if row.first > header.last]
    full = [row for row in above if len(row.names) >= len(header.names)]
    if all(row.cells[0].startswith("#") for row in full):
        return True
    if len(full) > _MOST_TITLES or not below or any(map(_NUMBER.fullmatch, header.names)):
        return False
    is_set_apart = above[-1].last + 1 < header.first and below[0].first == header.last + 1
    # A name above a column of numbers is not one of them.
    return is_set_apart or any(
        name.strip()
        and all(at < len(row.cells) and _NUMBER.fullmatch(row.cells[at]) for row in below)
        and not any(_NUMBER.fullmatch(row.cells[at]) for row in full)
        for at, name in enumerate(header.names)
    )
