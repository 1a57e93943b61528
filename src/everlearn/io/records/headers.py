"""Finding a CSV or TSV file's header: the first row that names the fields wanted.

It also sets the separator.
"""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from everlearn.core import reading
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input, Progress, suffix_of
from everlearn.io.records.base import locate

_LINES_SEARCHED = 50


@dataclass(frozen=True)
class Header:
    """Where the header is, its names, and how cells are separated."""

    line: int
    names: list[str]
    separator: str
    padded: bool
    """Whether a space follows each separator."""


def column_names(source: Input) -> list[str]:
    """The names in a CSV or TSV file's header, for a caller that does not know them."""
    _, start = opening(decoded_lines(source))
    return _likeliest_header(start, source).names


def decoded_lines(source: Input, progress: Progress | None = None) -> Iterator[list[str]]:
    """Blocks of lines, in which bytes that are not UTF-8 survive as surrogates."""
    for lines in source.lines(progress):
        yield b"\n".join(lines).decode(errors="surrogateescape").split("\n")


def opening(blocks: Iterator[list[str]]) -> tuple[deque[str], list[str]]:
    """Take the first blocks. Return all their lines, and those to search for the header."""
    lines: deque[str] = deque()
    while len(lines) < _LINES_SEARCHED and (more := next(blocks, None)):
        lines += more
    return lines, list(islice(lines, _LINES_SEARCHED))


def row_parser(
    lines: Iterable[str], separator: str, padded: bool, strict: bool = False
) -> Iterator[list[str]]:
    """The standard parser, with room for a cell as long as the longest line."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * reading.MAX_LINE_BYTES))
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _readings(start: list[str], source: Input) -> Iterator[list[Header]]:
    """For each separator, every line taken as the header."""
    for separator in "\t,;|" if suffix_of(source.name) == ".tsv" else ",\t;|":
        headers = []
        for number, line in enumerate(start, 1):
            padded = line.count(separator + " ") == line.rstrip(separator).count(separator)
            names = next(row_parser([line], separator, True), [])
            while names and not names[-1].strip():
                names.pop()
            if names:
                headers.append(Header(number, names, separator, padded and len(names) > 1))
        yield headers


def header_naming(wanted: Iterable[str], start: list[str], source: Input) -> Header:
    """The first of the lines `start` that has every wanted name, or an error if none has."""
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


def _likeliest_header(start: list[str], source: Input) -> Header:
    """The first line with the most usual number of cells, under the most regular separator."""
    best, most = Header(1, [], ",", False), (False, 0)
    for headers in _readings(start, source):
        for width, count in Counter(len(header.names) for header in headers).most_common(1):
            # Decimal commas split rows regularly too, but not the header above them.
            if (width > 1, count) > most:
                most = width > 1, count
                best = next(header for header in headers if len(header.names) >= width)
    return best
