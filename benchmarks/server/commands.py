"""The suite for the memory in front of another server."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.bench.llm import count_option, parts_option
from everlearn.cli.suites import folder_argument, suite_command
from everlearn.core.errors import needing_extra

if TYPE_CHECKING:
    from everlearn.jobs.experiments.results import Row
    from everlearn.jobs.experiments.runner import Suite


def _part(
    part: str,
    folder: Path,
    store: str,
    memories: int,
    requests: int,
    clients: int,
    seconds: int,
    upstream: str | None,
) -> list["Row"]:
    from benchmarks.server.filling import fill, read_talk
    from benchmarks.server.latency import first_token, mcp_start
    from benchmarks.server.load import load

    fill(full := Path(store, str(memories)), read_talk(folder), memories)
    with tempfile.TemporaryDirectory() as scratch:
        memory = str(shutil.copytree(full, Path(scratch, "memory")))
        if part == "first-token":
            return first_token(folder, memory, requests, upstream, seed=0)
        if part == "load":
            return load(folder, memory, clients, seconds, seed=0)
        return mcp_start(memory, min(requests, 5))


@suite_command()
@folder_argument
@parts_option("first-token", "load", "mcp")
@count_option("--memories", 100_000, "Of the one user whose requests are timed.")
@count_option("--requests", 300, "For the time to the first token.")
@count_option("--clients", 32, "For the load.")
@count_option("--seconds", 300, "Of load.")
@click.option("--upstream", metavar="URL", help="Time the first token with this real server.")
@click.option(
    "--store",
    type=click.Path(file_okay=False),
    default="build/upstream",
    help="Where the filled memory is kept for later runs.",
)
def upstream(parts: tuple[str, ...], **settings: object) -> "Suite":
    """Serve a memory made from FOLDER's locomo10.json: the first token, load, and MCP's start."""
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Run, Suite

    with needing_extra("mcp,serve", "this benchmark"):
        import benchmarks.server.load  # noqa: F401

    runs = [Run(part, _part, {"part": part, **settings}) for part in parts]
    return Suite("upstream", runs, table_each, timed=True)


COMMANDS = [upstream]
