"""`python -m benchmarks SUITE`. Each family of suites lists its `COMMANDS`."""

import click

from benchmarks.classes.commands import COMMANDS as CLASSES
from benchmarks.cmp.commands import COMMANDS as CMP
from benchmarks.graph.commands import COMMANDS as GRAPH
from benchmarks.interfaces.commands import COMMANDS as INTERFACES
from benchmarks.jobs.commands import COMMANDS as JOBS
from benchmarks.llm.commands import COMMANDS as LLM
from benchmarks.logs.commands import COMMANDS as LOGS
from benchmarks.memory.commands import COMMANDS as MEMORY
from benchmarks.sdm.commands import COMMANDS as SDM
from benchmarks.server.commands import COMMANDS as SERVER
from benchmarks.stream.commands import COMMANDS as STREAM
from benchmarks.words import words
from everlearn.cli import CONTEXT_SETTINGS, main
from everlearn.cli.terminal import log_to_standard_error


@click.group(
    "benchmarks",
    commands=[
        words,
        *STREAM,
        *JOBS,
        *LOGS,
        *CMP,
        *CLASSES,
        *SDM,
        *LLM,
        *MEMORY,
        *SERVER,
        *GRAPH,
        *INTERFACES,
    ],
    context_settings=CONTEXT_SETTINGS,
)
def suites() -> None:
    """Time everlearn, and measure it beside rival tools.

    A suite that is interrupted or fails resumes when run again.
    """
    click.get_current_context().with_resource(log_to_standard_error("benchmarks"))


if __name__ == "__main__":
    main(suites, "python -m benchmarks")
