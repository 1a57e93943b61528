"""The graph commands."""

import copy
import json
import logging
import shlex
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli import graph_tasks
from everlearn.cli.graph_shared import (
    check_output,
    describe,
    is_saved,
    model_argument,
    now_and_then,
    open_graph,
    overwrite_option,
    set_option,
    sizes,
)
from everlearn.cli.inputs import dialect, dialect_options, writable_model
from everlearn.cli.suites import seeds_option, suite_command
from everlearn.cli.terminal import json_option, print_json, print_table
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.graph import Graph
    from everlearn.graph.data import Dataset
    from everlearn.jobs.experiments.runner import Suite

_ANSWERS_AT_ONCE = 10_000
_MOST_NUMBERED_CLASSES = 20  # More are likely to be quantities.

_log = logging.getLogger(__name__)


def column_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """How to read DATA."""
    targets = click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="COLUMN",
        help="Repeat it for several quantities.  [default: as before, or target, label, class "
        "or y]",
    )
    sequence = click.option(
        "--sequence", metavar="COLUMN", help="Names each row's sequence.  [default: sequence]"
    )
    sequential = click.option(
        "--sequential/--independent",
        default=None,
        help="Take all rows as one sequence, or not.  [default: as MODEL was last trained]",
    )
    restart = click.option(
        "--restart", is_flag=True, help="The rows do not follow on from the series last trained on."
    )
    return targets(sequence(sequential(restart(dialect_options(command)))))


@click.group()
def graph() -> None:
    """Spiking and rate graphs that keep their state, and learn while they run.

    A MODEL is a TOML file, the name of a shipped one (see `example`), or a saved graph.
    """


@graph.command()
@model_argument
@click.argument("data")
@click.option("-o", "--output", type=Path, help="[default: a saved MODEL itself, or NAME.graph]")
@overwrite_option
@click.option("--test", help="Measure on this file, and train on all of DATA.")
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    help="With no test set, the share of DATA to measure on before it is learned.",
)
@click.option(
    "--input", "inputs", multiple=True, metavar="COLUMN", help="[default: all the other columns]"
)
@column_options
@click.option(
    "--readout",
    type=click.Choice(["softmax", "regression", "chl"]),
    help="Replaces the model's readout.kind. CHL is experimental.",
)
@click.option("--rule", type=click.Choice(["ridge", "delta"]), help="Replaces readout.rule.")
@click.option("--epochs", type=int, help="For the delta rule and CHL.  [default: readout.epochs]")
@click.option("--seed", type=int, help="[default: the model's seed]")
@set_option
@json_option
def train(
    model: str,
    data: str,
    output: Path | None,
    overwrite: bool,
    test: str | None,
    holdout: float,
    inputs: tuple[str, ...],
    readout: str | None,
    rule: str | None,
    epochs: int | None,
    seed: int | None,
    settings: tuple[str, ...],
    as_json: bool,
    **columns: Any,
) -> None:
    """Measure MODEL, train its readout on DATA, measure it again, and save it.

    DATA is a CSV file with a header, or an NPZ file with arrays x and y. The graph is reset for
    each row, or only between sequences if the data has them. The model `reservoir` takes its
    numbers of inputs and outputs from a table.
    """
    from everlearn.graph import training

    changes = {"readout.kind": readout, "readout.rule": rule, "seed": seed}
    settings = (*settings, *(f"{k}={v}" for k, v in changes.items() if v is not None))
    opened = open_graph(model, settings)
    in_place = output is None and is_saved(model)
    output = writable_model(model) if in_place else output or Path(f"{Path(model).stem}.graph")
    check_output(output, [data, test, None if in_place else model], overwrite or in_place)
    resizes = model == "reservoir" and not Path(model).is_file()
    resizes &= not any(each.startswith(("regions.input.", "regions.output.")) for each in settings)
    whole, held = _read(opened, data, inputs, any_size=resizes, **columns)
    if resizes:
        opened = open_graph(model, (*settings, *_sizes_for(opened, whole)))
    if columns["sequential"] is None and whole.seems_ordered:
        _log.warning("The rows seem to be a series; to learn them as one, pass --sequential")
    if test:
        held = _read(opened, test, whole.columns, **columns | {"restart": True})[0]
    taught, measured, progress = whole, opened, now_and_then("Epoch %d")
    if held is None and holdout:
        (taught, held), measured = whole.split(holdout, opened.spec.seed), copy.copy(opened)
    scores = training.train(measured, taught, held, epochs, progress)
    if measured is not opened:
        training.fit(opened, whole, epochs, progress)
    opened.save(output)
    facts = sizes(opened) | {
        "learning": training.kinds_of_learning(opened.spec),
        "rule": opened.spec.readout_rule,
        "mode": "independent rows" if taught.starts.all() else "sequences",
        "train_steps": len(taught.starts),
        "test_steps": len(held.starts) - held.lead if held else 0,
    }
    if as_json:
        print_json(facts | {name: score.metrics for name, score in scores.items()})
        return
    names = list(dict.fromkeys(name for score in scores.values() for name in score.metrics))
    rows = [
        [
            stage.replace("_", ", "),
            *(f"{s.metrics[n]:.4f}" if n in s.metrics else "" for n in names),
        ]
        for stage, s in scores.items()
    ]
    print_table([["", *(name.replace("_", " ") for name in names)], *rows])
    counts = "{mode}; {train_steps:,} steps trained on, {test_steps:,} held out".format(**facts)
    click.echo(f"Data: {counts}{'' if measured is opened else ' and then learned too'}")
    describe(facts, output)


@graph.command()
@model_argument
@click.argument("data")
@column_options
def predict(model: str, data: str, **columns: Any) -> None:
    """Print a trained graph's answer to each row of DATA, as JSON.

    MODEL stays as it is. If it learned a series, DATA has all the rows that have come since.
    """
    from everlearn.graph import training

    opened = open_graph(model)
    if not opened._coding.inputs:
        advice = "ask` to question it" if opened.ticks or len(opened.history) else "train` first"
        raise EverlearnError(f"{model} has no trained readout; run `everlearn graph {advice}")
    rows = _read(opened, data, (), labelled=False, **columns)[0]
    answers = training.answers(opened.frozen_copy(), rows.inputs, rows.resets)
    spell = json.dumps if answers.dtype.kind == "f" else cache(json.dumps)  # Labels repeat.
    for start in range(0, len(answers), _ANSWERS_AT_ONCE):
        spelled = map(spell, answers[start : start + _ANSWERS_AT_ONCE].tolist())
        click.echo('{"answer": ' + '}\n{"answer": '.join(spelled) + "}")


@suite_command()
@model_argument
@click.option("--without", metavar="KEY", help="What the ablation lacks.  [default: probe.without]")
@set_option
@seeds_option(10)
def probe(model: str, without: str | None, settings: tuple[str, ...], seeds: range) -> "Suite":
    """Test a claim of memory against an ablation, on unseen lengths, seeds and noise.

    A prefix tells the class, and the answers are scored on a tail that is the same for every class.
    """
    from everlearn.jobs.graph_probe import suite

    words = [model, *(["--without", without] if without else []), *(f"--set={s}" for s in settings)]
    command = f"everlearn graph probe {shlex.join(words)} --seed {seeds[0]} --seeds {len(seeds)}"
    return suite(open_graph(model, settings).spec, without, seeds, command)


for _command in (probe, *graph_tasks.COMMANDS):
    graph.add_command(_command)


@graph.command()
@model_argument
@click.option("-o", "--output", type=Path, help="A .png, .svg or .pdf.  [default: NAME.png]")
@click.option(
    "--only",
    type=click.Choice(["topology", "raster", "fitness"]),
    multiple=True,
    help="Draw this panel and no others.",
)
@set_option
def draw(model: str, output: Path | None, only: tuple[str, ...], settings: tuple[str, ...]) -> None:
    """Draw a graph's topology, its spike raster and, if it was evolved, its fitness curve."""
    from everlearn.graph import drawing
    from everlearn.io.output import writing

    output = output or Path(f"{Path(model).stem}.png")
    check_output(output, [model], overwrite=True)
    picture = drawing.draw(open_graph(model, settings), only, output.suffix.lower().lstrip("."))
    with writing(output) as file:
        file.write(picture)
    _log.info("Wrote %s", output)


@graph.command()
@click.argument("name", required=False)
def example(name: str | None) -> None:
    """Print the TOML file of a shipped model, or list them."""
    from everlearn.graph.loading import shipped_names, shipped_text

    if name:
        click.echo(shipped_text(name), nl=False)
        return
    for each in shipped_names():
        summary = shipped_text(each).partition("\n")[0].removeprefix("# ").partition(". ")[0]
        click.echo(f"{each:<13}{summary.removesuffix('.')}")


def _sizes_for(opened: "Graph", data: "Dataset") -> list[str]:
    """The settings that fit a new graph to the data."""
    from everlearn.graph.data import sizes_for

    outputs = opened.spec.size_of("output")
    if data.targets.ndim == 2:
        outputs = data.targets.shape[1]
    else:
        labels = set(data.targets[data.scored])
        if len(labels) <= _MOST_NUMBERED_CLASSES or all(str(x)[0].isalpha() for x in labels):
            outputs = max(outputs, len(labels))
    return [f"{k}={v}" for k, v in sizes_for(opened.spec, data.inputs.shape[1], outputs).items()]


def _read(
    opened: "Graph",
    path: str,
    inputs: Sequence[str],
    sequential: bool | None,
    restart: bool,
    **how: Any,
) -> tuple["Dataset", "Dataset | None"]:
    from everlearn.graph.data import read

    data, test = read(
        opened.spec,
        path,
        inputs=inputs or opened.columns[0],
        earlier_targets=opened.columns[1],
        sequential=opened._coding.series if sequential is None else sequential,
        continues=opened._coding.series and not restart,
        dialect=dialect(),
        **how,
    )
    if data.continues:
        _log.info("Taking %s to follow the last row trained on; if not, pass --restart", path)
    if sequential is None and opened._coding.sequential and 1 < data.sequences == len(data.starts):
        _log.warning(
            "This graph was trained on sequences, but it is reset for each row of %s; "
            "pass --sequential or --sequence if the rows are in order",
            path,
        )
    return data, test
