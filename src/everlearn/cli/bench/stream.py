"""The stream model under the domain-incremental protocol."""

from typing import TYPE_CHECKING

import click

from everlearn.cli.stream import model_options
from everlearn.cli.suites import folder_argument, suite_command, validation_option

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


@suite_command()
@folder_argument
@model_options
@click.option(
    "--feed",
    type=click.Choice(["calls", "joined", "interleaved", "lines"]),
    default="calls",
    help="One call for each domain; all in one call; in 64 KB pieces in one call; a call a line.",
)
@validation_option
def domains(preset: str | None, **settings: object) -> "Suite":
    """Learn each file of FOLDER in turn; report final bits and forgetting."""
    from everlearn.bench.domains import measure, summarise
    from everlearn.jobs.experiments.runner import Run, Suite

    run = Run("domains", measure, settings | {"preset": preset or "default"})
    return Suite("domains", [run], summarise)


COMMANDS = [domains]
