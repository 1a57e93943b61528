"""The `bench` commands."""

from pathlib import Path
from typing import Any

import click

import everlearn
from everlearn.cli.stream import model_options
from everlearn.cli.terminal import json_option, parse_size, print_json, print_table

folder_argument = click.argument("folder", type=click.Path(exists=True, file_okay=False))


@click.group()
def bench() -> None:
    """Measure forgetting, speed and endurance."""


@bench.command()
@folder_argument
@model_options
@click.option(
    "--feed",
    type=click.Choice(["calls", "joined", "interleaved", "lines"]),
    default="calls",
    help="One call for each domain; all in one call; in 64 KB pieces in one call; a call a line.",
)
@click.option(
    "--validation", is_flag=True, help="Hold out training text, and never read the test text."
)
@json_option
def domains(
    folder: str,
    preset: str | None,
    max_size: int | None,
    feed: str,
    validation: bool,
    as_json: bool,
) -> None:
    """Learn each file of FOLDER in turn; report final bits and forgetting."""
    from everlearn.bench import domains as suite

    model = everlearn.StreamModel(preset or "default", max_size, threads=1)
    result = suite.run(model, suite.load(folder, validation), feed)
    if as_json:
        print_json(result)
        return
    rows = result.pop("domains")
    result.pop("matrix", None)
    _show(rows)
    click.echo()
    _show([result])


@bench.command()
@folder_argument
@click.option(
    "--kenlm",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of lmplz, build_binary and kenlm_benchmark.  [default: PATH]",
)
@json_option
def speed(folder: str, kenlm: Path | None, as_json: bool) -> None:
    """Time both presets beside KenLM and PPMd, on the files of FOLDER."""
    from everlearn.bench import domains, speed

    _report(speed.run(domains.load(folder), kenlm), as_json)


@bench.command()
@folder_argument
@model_options
@click.option(
    "--drift", type=parse_size, default="2GB", metavar="SIZE", help="Drifting text to learn."
)
@json_option
def endurance(
    folder: str, preset: str | None, max_size: int | None, drift: int, as_json: bool
) -> None:
    """Fill a capped model with drifting text, then learn FOLDER's files.

    The cap is 256MiB unless --max-size says otherwise.
    """
    from everlearn.bench import domains, endurance

    settings = preset or "default", max_size or 256 << 20
    for rows in endurance.drift(domains.load(folder), *settings, drift):
        _report(rows, as_json)


@bench.command()
@model_options
@click.option("--count", type=click.IntRange(min=2), default=200, help="How many sources.")
@json_option
def sources(preset: str | None, max_size: int | None, count: int, as_json: bool) -> None:
    """Learn many invented languages in turn; report forgetting."""
    from everlearn.bench import endurance

    model = everlearn.StreamModel(preset or "default", max_size, threads=1)
    _report([endurance.many_sources(model, count)], as_json)


def _report(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        for row in rows:
            print_json(row)
    else:
        _show(rows)


def _show(rows: list[dict[str, Any]]) -> None:
    """Print records as a table: one to a column if they are few, and otherwise one to a row."""
    fields = list({field: None for row in rows for field in row})
    table = [fields, *([_cell(row.get(field)) for field in fields] for row in rows)]
    print_table(list(zip(*table, strict=True)) if len(rows) < len(fields) else table)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 10 else f"{value:.1f}"
    return "" if value is None else str(value)
