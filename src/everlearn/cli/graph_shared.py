"""What the graph commands have in common: opening a model, and saving and describing a graph."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.graph import Graph

_QUIET_SECONDS = 5

_log = logging.getLogger(__name__)

model_argument = click.argument("model", metavar="MODEL")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace a graph that is there.")
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Change one line of the model, such as regions.pool.size=500.",
)


def is_saved(model: str) -> bool:
    """A saved graph opens with its header's length, whose top bytes are zero. Text has no zeros."""
    from everlearn.core.reading import Input, is_url

    if is_url(model):
        return True
    return Path(model).is_file() and Path(model).suffix != ".toml" and Input(model).is_binary()


def open_graph(model: str, settings: tuple[str, ...] = ()) -> "Graph":
    """A saved graph, or a new one from a model and its changed settings."""
    from everlearn.graph import Graph
    from everlearn.graph.loading import parse_setting

    if not is_saved(model):
        return Graph(model, settings=dict(map(parse_setting, settings)))
    if settings:
        raise EverlearnError(f"{model} is a saved graph, so {settings[0]} can no longer be set")
    return Graph.load(model)


def check_output(output: Path, inputs: list[str | None], overwrite: bool) -> None:
    """Refuse an output that cannot or must not be written, before any work is done."""
    from everlearn.io.output import refuse_overwriting

    refuse_overwriting([name for name in inputs if name and os.path.exists(name)], [output])
    if not output.absolute().parent.is_dir():
        raise EverlearnError(f"cannot write {output}: there is no folder {output.parent}")
    if output.exists() and not overwrite:
        raise EverlearnError(f"{output} exists; choose another with -o, or pass --overwrite")


def now_and_then(message: str) -> Callable[..., None]:
    """A progress callback that says nothing of short jobs."""
    last = time.monotonic()

    def report(*values: object) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            _log.info(message, *values)

    return report


def sizes(opened: "Graph") -> dict[str, Any]:
    """The facts that every command reports."""
    return {"neurons": sum(opened.neurons.values()), "edges": opened.edge_count}


def describe(facts: dict[str, Any], output: Path | None) -> None:
    """The closing lines of a command that made or trained a graph."""
    click.echo(f"Graph: {facts['neurons']:,} neurons and {facts['edges']:,} edges")
    click.echo(f"Learning: {'; '.join(facts['learning'])}")
    if output:
        _log.info("Saved %s", output)
    else:
        _log.info("Not saved; -o FILE keeps the graph")
