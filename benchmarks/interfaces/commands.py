"""The suite that times everything."""

from typing import TYPE_CHECKING

import click

from everlearn.cli.suites import suite_command
from everlearn.core.errors import needing_extra, one_of

if TYPE_CHECKING:
    from everlearn.jobs.experiments.results import Finished, Table
    from everlearn.jobs.experiments.runner import Suite

_ASSISTANT = "assistant"


@suite_command()
@click.option("--only", multiple=True, metavar="FEATURE", help="Such as watch, or assistant.")
@click.option("--scale", type=click.FloatRange(0, 100), default=1.0, help="Of the bulk inputs.")
@click.option("--rounds", type=click.IntRange(min=1), default=2, help="The quickest one counts.")
@click.option("--model", metavar="NAME", help="The assistant's.  [default: SmolLM2-135M-Instruct]")
def interfaces(only: tuple[str, ...], model: str | None, **settings: object) -> "Suite":
    """Time each feature through each interface, on a tiny, a usual and a large input."""
    from benchmarks.interfaces import bulk, features
    from everlearn.jobs.experiments.runner import Run, Suite

    known = (*features.features(), _ASSISTANT)
    names = dict.fromkeys(one_of("feature", name, known) for name in only or known)
    runs = [Run(n, bulk.measure, settings | {"name": n}) for n in names if n != _ASSISTANT]
    if _ASSISTANT in names:
        with needing_extra("llm", "Timing the assistant"):
            from benchmarks.interfaces import assistant
            from everlearn.llm.settings import DEFAULT_MODEL
        runs += [
            Run(f"{_ASSISTANT}, {way}", assistant.measure, {"interface": way, "model": chosen})
            for chosen in [model or DEFAULT_MODEL]
            for way in ("Python", "HTTP", "MCP", "command")
        ]
    return Suite("interfaces", runs, _summarise, timed=True)


def _summarise(finished: list["Finished"]) -> list["Table"]:
    from everlearn.jobs.experiments.results import Table

    bulk = [row for run in finished if _ASSISTANT not in run.name for row in run.value]
    calls = [row for run in finished if _ASSISTANT in run.name for row in run.value]
    about = "feature", "interface", "usual", "tiny s", "usual s", "large s", "times Python"
    memory = "feature", "interface", "usual MiB", "large MiB"
    tables = [
        Table(
            "Time",
            [{name: row.get(name) for name in about} for row in bulk],
            "A command's tiny time is its start-up. Its ratio to the Python call on the large "
            "input leaves that out.",
        ),
        Table(
            "Peak memory",
            [{name: row[name] for name in memory} for row in bulk],
            "For Python, what the call adds to a process that holds the input and any model.",
        ),
        Table("The assistant", sorted(calls, key=lambda row: row["feature"])),
    ]
    return [table for table in tables if table.rows]


COMMANDS = [interfaces]
