"""Splitting lines into rows and cells, and telling quoted TSV from plain."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from everlearn.core import reading

_QUOTED_CELL = re.compile(r'(?<![^\t])"[^"]*(?:""[^"]*)*"(?![^\t\r\n])')


@dataclass(frozen=True)
class Spelling:
    """How a table's cells are written."""

    separator: str
    quoted: bool = True
    """Whether quotation marks enclose cells. Otherwise they are text."""
    padded: bool = False
    """Whether a space follows each separator."""

    def parser(self, lines: Iterable[str]) -> Any:
        """The standard parser, with room for a cell as long as the longest line."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * reading.MAX_LINE_BYTES))
        return csv.reader(
            lines,
            delimiter=self.separator,
            skipinitialspace=self.padded,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            strict=True,
        )

    def rows(self, lines: list[str], is_last: bool) -> Iterator[tuple[int, int, list[str], str]]:
        """Where each row starts and stops among `lines`, its cells, and its fault if any.

        Unless these lines are the last, a row whose quote is still open is left for later.
        """
        start = 0
        while (base := start) < len(lines):
            parser = self.parser(map(lines.__getitem__, range(base, len(lines))))
            try:
                for cells in parser:
                    stop = base + parser.line_num
                    yield start, stop, cells, ""
                    start = stop
            except csv.Error as error:
                if not is_last and "end of data" in str(error):
                    return
                # A stray quote spoils its own line only.
                cells = lines[start].rstrip("\r\n").split(self.separator)
                yield start, start + 1, cells, f"a quote is out of place ({error})"
                start += 1

    def cells(self, row: str) -> list[str]:
        """The cells of one row, with any spaces beyond the one that follows each separator."""
        if not self.quoted or '"' not in row:
            first, *rest = row.split(self.separator)
            return [first, *(cell.removeprefix(" ") if self.padded else cell for cell in rest)]
        return next(self.rows([row], True))[2]

    def row(self, cells: list[str]) -> str:
        """Cells as one row, without its end."""
        if not self.quoted:
            return self.separator.join(cells)
        text = io.StringIO()
        csv.writer(text, delimiter=self.separator).writerow(cells)
        return text.getvalue().removesuffix("\r\n")


def votes(lines: list[str], width: int, is_last: bool) -> tuple[int, int]:
    """How many rows of a TSV file only a plain writer would write, and how many a quoting one."""
    plain = quoted = 0
    for start, stop, cells, fault in Spelling("\t").rows(lines, is_last):
        if '"' not in lines[start]:
            continue
        fits_quoted = not fault and len(cells) == width
        if any(line.count("\t") != width - 1 for line in lines[start:stop]):
            if fits_quoted:
                quoted += 1
        elif not fits_quoted or (stop > start + 1 and width > 1):
            plain += 1  # Every line is a whole row, which quoting would spoil or merge.
        elif '"' in _QUOTED_CELL.sub("", "".join(lines[start:stop])):
            plain += 1
        elif '"' in "".join(cells):
            quoted += 1
    return plain, quoted
