"""The `bench` commands: one module for each family of suites, each listing its `COMMANDS`."""

import click

from everlearn.cli.bench import continual, graph, llm, sdm, stream

_FAMILIES = stream, continual, sdm, llm, graph


@click.group(commands=[command for family in _FAMILIES for command in family.COMMANDS])
def bench() -> None:
    """Compare how learners forget, and repeat the papers' experiments.

    A suite that is interrupted or fails resumes when run again. For timing suites and rival tools,
    run `python -m benchmarks` in a clone.
    """
