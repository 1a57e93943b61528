"""The stream model's timing and endurance suites."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchmarks.options import kenlm_option
from everlearn.cli.stream import model_options
from everlearn.cli.suites import folder_argument, suite_command
from everlearn.cli.terminal import parse_size

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


@suite_command()
@folder_argument
@kenlm_option
def speed(folder: Path, kenlm: Path | None) -> "Suite":
    """Time both presets beside KenLM and PPMd, on the files of FOLDER."""
    from benchmarks.stream.speed import measure
    from everlearn.jobs.experiments.results import Table
    from everlearn.jobs.experiments.runner import Run, Suite

    run = Run("speed", measure, {"folder": folder, "kenlm_folder": kenlm})
    return Suite("speed", [run], lambda finished: [Table("Speed", finished[0].value)], timed=True)


@suite_command()
@folder_argument
@model_options
@click.option(
    "--drift", type=parse_size, default="2GB", metavar="SIZE", help="Drifting text to learn."
)
def endurance(folder: Path, preset: str | None, max_size: int | None, drift: int) -> "Suite":
    """Fill a capped model with drifting text, then learn FOLDER's files.

    The cap is 256MiB unless --max-size says otherwise.
    """
    from benchmarks.stream import endurance
    from everlearn.jobs.experiments.runner import Run, Suite

    model = {"preset": preset or "default", "max_size": max_size or 256 << 20}
    run = Run("endurance", endurance.drift, model | {"folder": folder, "total": drift})
    return Suite("endurance", [run], endurance.summarise_drift)


@suite_command()
@model_options
@click.option("--count", type=click.IntRange(min=2), default=200, help="How many sources.")
def sources(preset: str | None, **settings: object) -> "Suite":
    """Learn many invented languages in turn; report forgetting."""
    from benchmarks.stream.endurance import many_sources
    from everlearn.jobs.experiments.runner import Run, Suite

    run = Run("sources", many_sources, settings | {"preset": preset or "default"})
    return Suite("sources", [run])


COMMANDS = [speed, endurance, sources]
