"""The `bench` commands: one module for each family of suites, each listing its `COMMANDS`."""

import click

from benchmarks.classes import commands as classes
from benchmarks.interfaces import commands as interfaces
from benchmarks.jobs import commands as jobs
from everlearn.cli.bench import continual, graph, llm, sdm, stream

_FAMILIES = [
    stream,
    jobs,
    continual,
    classes,
    sdm,
    llm,
    graph,
    interfaces,
]


@click.group(commands=[command for family in _FAMILIES for command in family.COMMANDS])
def bench() -> None:
    """Measure learners beside their baselines and peers.

    A suite that is interrupted or fails resumes when run again.
    """
