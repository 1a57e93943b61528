"""What every command that runs a suite shares: its options, resuming, and printing.

A command is a function that returns a `Suite`:

    @suite_command("name")
    @folder_argument
    @seeds_option(3)
    def name(folder: Path, seeds: range) -> "Suite":
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.terminal import json_option, print_table, printable

if TYPE_CHECKING:
    from everlearn.jobs.experiments.results import Results, Table
    from everlearn.jobs.experiments.runner import Suite

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_WIDEST_TABLE = 8
"""A table with more columns than this, and fewer rows than columns, is printed on its side."""

folder_argument = click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
validation_option = click.option(
    "--validation", is_flag=True, help="Hold out training text, and never read the test text."
)


def suite_command(name: str | None = None) -> Callable[[Callable[..., "Suite"]], click.Command]:
    """Make a command that runs the suite which a function returns, and prints its tables."""

    def decorate(build: Callable[..., "Suite"]) -> click.Command:
        @click.command(name)
        @click.option(
            "-o",
            "--out",
            type=click.Path(file_okay=False, path_type=Path),
            help="Keep runs and results in this folder, and reuse the runs found there.",
        )
        @click.option("--fresh", is_flag=True, help="Repeat runs that had finished before.")
        @click.option("-j", "--jobs", type=click.IntRange(min=1), default=1, help="Runs at a time.")
        @json_option
        @functools.wraps(build)
        def command(out: Path | None, fresh: bool, jobs: int, as_json: bool, **given: Any) -> None:
            from everlearn.jobs.experiments.results import to_json

            suite = build(**given)
            summary = (build.__doc__ or "").partition("\n")[0]
            suite = replace(suite, description=suite.description or summary)
            results = _run(suite, out, jobs, fresh)
            if as_json:
                click.echo(to_json(results).decode())
                return
            for number, table in enumerate(results.tables):
                click.echo("\n" * bool(number) + printable(table.title))
                _show(table)

        return command

    return decorate


def seeds_option(count: int, first: int = 0) -> Decorator:
    """Add --seeds and --seed, which reach the command as the range `seeds`."""

    def decorate(build: Callable[..., Any]) -> Callable[..., Any]:
        @click.option("--seeds", type=click.IntRange(1, 10_000), default=count, help="How many.")
        @click.option("--seed", type=click.IntRange(0, 2**31), default=first, help="The first.")
        @functools.wraps(build)
        def seeded(seeds: int, seed: int, **given: Any) -> Any:
            return build(seeds=range(seed, seed + seeds), **given)

        return seeded

    return decorate


def _run(suite: "Suite", out: Path | None, jobs: int, fresh: bool) -> "Results":
    """With no folder given, runs are kept only until the suite ends, so that it can resume."""
    from platformdirs import user_state_path

    from everlearn.jobs.experiments import runner

    if out or len(suite.runs) == 1:
        return runner.run(suite, out, jobs, fresh=fresh)
    return runner.run(suite, user_state_path("everlearn"), jobs, fresh=fresh, keep=False)


def _show(table: "Table") -> None:
    from everlearn.jobs.experiments.results import cell_text

    columns = table.columns
    cells = [columns, *([cell_text(row.get(name)) for name in columns] for row in table.rows)]
    sideways = len(columns) > max(_WIDEST_TABLE, len(table.rows))
    if columns:
        print_table(list(zip(*cells, strict=True)) if sideways else cells)
    if table.note:
        click.echo(click.wrap_text(printable(table.note), 100))
