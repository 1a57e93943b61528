"""Suites for filtering and shards."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from benchmarks.options import kenlm_option
from everlearn.cli.suites import folder_argument, suite_command, validation_option
from everlearn.cli.terminal import parse_size

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite

preset_option = click.option("--preset", type=click.Choice(["default", "fast"]), default="default")
size_option = click.option(
    "--size", type=parse_size, default="100MB", metavar="SIZE", help="How much text."
)


@suite_command()
@folder_argument
@size_option
def formats(**settings: object) -> "Suite":
    """Time `filter` with a word model on each format, beside a script that uses pandas."""
    from benchmarks.jobs.formats import speed
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Run, Suite

    return Suite("formats", [Run("Speed", speed, settings)], table_each, timed=True)


@suite_command()
@folder_argument
@kenlm_option
@validation_option
def select(kenlm: Path | None, **data: object) -> "Suite":
    """Pick each domain's lines out of all of FOLDER's with two models, beside KenLM."""
    from benchmarks.jobs.filtering import kenlm_selection, selection, summarise_selection
    from everlearn.jobs.experiments.runner import Run, Suite

    peer = data | {"kenlm_folder": kenlm}
    runs = [Run(f"KenLM {n}-gram", kenlm_selection, peer | {"order": n}) for n in (5, 8)]
    runs += [Run(preset, selection, data | {"preset": preset}) for preset in ("default", "fast")]
    return Suite("select", runs, summarise_selection)


@suite_command()
@folder_argument
@preset_option
@validation_option
def merge(**settings: object) -> "Suite":
    """Learn FOLDER's files as four shards and merge them, beside one model that learned all."""
    from benchmarks.jobs.shards import merging
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Run, Suite

    return Suite("merge", [Run("Merging", merging, settings)], table_each)


@suite_command()
@folder_argument
@preset_option
@size_option
def workers(**settings: object) -> "Suite":
    """Time learn, score and filter on one worker and on two, with text from FOLDER."""
    from benchmarks.jobs.shards import scaling
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(name, scaling, settings | {"command": name}) for name in ("learn", "score", "filter")
    ]
    return Suite("workers", runs, timed=True)


COMMANDS = [formats, select, merge, workers]
