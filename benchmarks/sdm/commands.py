"""The timing suite of Hamming search and the memory."""

from typing import TYPE_CHECKING

import click

from everlearn.cli.suites import suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


@suite_command()
@click.option(
    "--most-codes", type=click.IntRange(min=1000), default=1_000_000, help="Skip larger indexes."
)
def hamming(most_codes: int) -> "Suite":
    """Time search beside faiss, and the memory beside torchhd."""
    from benchmarks.sdm import speed
    from everlearn.jobs.experiments.runner import Suite

    return Suite("hamming", speed.runs(most_codes), speed.summarise, timed=True)


COMMANDS = [hamming]
