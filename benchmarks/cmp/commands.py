"""CMP's timing suite."""

from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.bench.continual import device_option
from everlearn.cli.suites import folder_argument, suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


@suite_command("cmp-speed")
@folder_argument
@device_option
@click.option("--r", "r", type=int, default=1024, help="The width of a code.")
@click.option("--rounds", type=click.IntRange(min=1), default=3, help="Turns that each side takes.")
def cmp_speed(**settings: Any) -> "Suite":
    """Time CMP's training step beside a dense transcription, on FOLDER's first file."""
    from benchmarks.cmp.step_speed import measure
    from everlearn.jobs.experiments.runner import Run, Suite

    return Suite("cmp-speed", [Run("one step", measure, settings)], timed=True)


COMMANDS = [cmp_speed]
