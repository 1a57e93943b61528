"""What commands have in common at the terminal: safe text, sizes, messages and progress."""

import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from everlearn.core.display import human_size as human_size
from everlearn.core.display import printable as printable

_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def print_json(record: dict[str, Any]) -> None:
    """Print one line of strict JSON, which has no NaN."""
    click.echo(json.dumps(record, allow_nan=False))


def in_colour() -> bool:
    """Whether standard output gets colours: a terminal does, unless the user says otherwise."""
    return "FORCE_COLOR" in os.environ or (sys.stdout.isatty() and "NO_COLOR" not in os.environ)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print aligned columns: the first to the left, the others to the right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not rows:
        return  # An empty table would be rendered as a blank line.
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    for column in table.columns[1:]:
        column.justify = "right"
    # A row stays on one line however narrow the terminal is, so that it can be piped.
    for line in Console(width=sys.maxsize).render_lines(table, pad=False):
        click.echo("".join(segment.text for segment in line).rstrip())


def parse_size(text: str) -> int:
    """Read a size such as 26000000, 26MB or 256MiB."""
    match = _SIZE.fullmatch(str(text).replace("_", "").strip())
    if not match:
        raise click.BadParameter(f"{text!r} is not a size such as 500MB or 2GiB")
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar swaps the stream to print above itself.
        print(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def log_to_standard_error(package: str = "everlearn") -> Iterator[None]:
    """Show a package's messages while a command runs."""
    logger, handler = logging.getLogger(package), _MessageHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


@contextmanager
def progress_bar(
    label: str, total: int | None, in_bytes: bool = True
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar by some bytes or steps. Only a terminal gets it."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    sizes = [progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn()]
    with progress.Progress(
        *progress.Progress.get_default_columns(),
        *(sizes if in_bytes else [progress.MofNCompleteColumn()]),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
