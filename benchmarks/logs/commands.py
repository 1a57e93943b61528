"""Suites for `watch` and `diff`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.suites import folder_argument, suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite

held_back_option = click.option(
    "--held-back", is_flag=True, help="Use the data that no setting was chosen on."
)


@suite_command()
@folder_argument
@held_back_option
def logs(**settings: object) -> "Suite":
    """Find new messages, odd HDFS blocks and the causes of failed Hadoop jobs in FOLDER."""
    from benchmarks.logs import loghub
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run("New messages", loghub.new_messages, settings),
        Run("HDFS blocks", loghub.blocks, settings),
        Run("Hadoop jobs", loghub.failed_jobs, settings),
    ]
    return Suite("logs", runs, table_each)


@suite_command("log-incidents")
@held_back_option
def incidents(held_back: bool) -> "Suite":
    """Page for floods, silences and values in generated logs, and not in a normal week."""
    from benchmarks.logs.incidents import caught, quiet_week
    from benchmarks.logs.silences import slow_messages
    from benchmarks.logs.traffic import FORMATS, HELD_BACK_FORMAT
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Run, Suite

    measures = {"Incidents": caught, "A normal week": quiet_week, "Slow messages": slow_messages}
    runs = [
        Run(name, measure, {"format": format}, seed)
        for name, measure in measures.items()
        for seed, format in enumerate(FORMATS, 1)
        if (format == HELD_BACK_FORMAT) == held_back
    ]
    return Suite("log-incidents", runs, table_each)


@suite_command("log-speed")
@folder_argument
@click.option("--lines", type=click.IntRange(min=1000), default=1_000_000)
@click.option("--memory", is_flag=True, help="Measure memory at LINES and ten times it instead.")
def speed(folder: Path, lines: int, memory: bool) -> "Suite":
    """Time `watch` beside Drain3, and on 5,000 files. FOLDER has the HDFS log."""
    from benchmarks.logs import speed
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Run, Suite

    timed = [
        Run("Speed", speed.throughput, {"folder": folder, "lines": lines}),
        Run("Files", speed.many_files),
    ]
    runs = [Run("Memory", speed.memory, {"lines": 10 * lines})] if memory else timed
    return Suite("log-speed", runs, table_each, timed=True)


COMMANDS = [logs, incidents, speed]
