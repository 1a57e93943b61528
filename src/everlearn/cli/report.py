"""The `report` command."""

import logging
from pathlib import Path

import click

_log = logging.getLogger(__name__)


@click.command()
@click.argument("results", nargs=-1, required=True)
@click.option("-o", "--output", type=Path, default="report.html", help="The page to write.")
def report(results: tuple[str, ...], output: Path) -> None:
    """Draw benchmark results as one self-contained HTML page.

    Each of RESULTS is a folder that `bench --out` filled, or a file of what `bench --json` printed.
    """
    from everlearn.bench.report import write_report

    write_report(results, output)
    _log.info("Wrote %s", output)
