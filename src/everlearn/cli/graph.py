"""The graph commands."""

import json
import logging
import os
import shlex
import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.inputs import writable_model
from everlearn.cli.suites import seeds_option, suite_command
from everlearn.cli.terminal import json_option, print_json, print_table
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.graph import Graph
    from everlearn.graph.data import Dataset
    from everlearn.graph.tables import TruthTable
    from everlearn.jobs.experiments.runner import Suite

_QUIET_SECONDS = 5
_ANSWERS_AT_ONCE = 10_000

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


def column_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """How to read DATA."""
    targets = click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="COLUMN",
        help="Repeat it for several quantities.  [default: target, label, class or y]",
    )
    sequence = click.option(
        "--sequence", metavar="COLUMN", help="Names each row's sequence.  [default: sequence]"
    )
    sequential = click.option("--sequential", is_flag=True, help="Take all rows as one sequence.")
    return targets(sequence(sequential(command)))


@click.group()
def graph() -> None:
    """Spiking and rate graphs that keep their state, and learn while they run.

    A MODEL is a TOML file, the name of a shipped one (see `example`), or a saved graph.
    """


@graph.command()
@click.argument("table")
@click.option("-o", "--output", type=Path, help="Save the graph to this file.")
@overwrite_option
@click.option("--seed", default=0)
@click.option("--neurons", type=int, help="Up to 32.  [default: 20, or 32 for over 8 rows]")
@click.option(
    "--rule",
    type=click.Choice(["error", "paper", "none"]),
    default="error",
    help="Learn in life from mistakes only; always, as the paper does; or not at all.",
)
@click.option("--sequential", is_flag=True, help="Show the bits one after another.")
@click.option("--listen", default=80, help="How many of the last silent ticks count.")
@click.option("--population", default=100)
@click.option("--generations", default=20_000, help="Give up after this many.")
@click.option("--threads", type=int, help="[default: one for each processor]")
@json_option
def evolve(table: str, output: Path | None, overwrite: bool, as_json: bool, **given: Any) -> None:
    """Evolve a graph that computes TABLE.

    TABLE is and, or, not, nand, xor, nor or xnor; or the column of answers, such as 01101001; or a
    CSV file with a column for each bit and then the answer.
    """
    from everlearn import graph as graphs

    rows, report = _table(table, output, overwrite), _now_and_then("Generation %d: fitness %.3f")
    evolved = graphs.evolve(rows, progress=report, **given)
    rule = {"error": "on errors", "paper": "always on", "none": None}[given["rule"]]
    learning = ["evolution", *([f"synaptic and structural plasticity ({rule})"] if rule else [])]
    _answer(
        evolved, rows, {"generations": len(evolved.history), "learning": learning}, output, as_json
    )


@graph.command()
@click.argument("table")
@click.option("-o", "--output", type=Path, help="Save the graph to this file.")
@overwrite_option
@click.option("--seed", default=0)
@json_option
def teach(table: str, output: Path | None, overwrite: bool, seed: int, as_json: bool) -> None:
    """Teach TABLE to one growing graph, by reward alone.

    TABLE is as for evolve, but may have up to 4,096 rows.
    """
    from everlearn import graph as graphs

    taught = graphs.teach(rows := _table(table, output, overwrite), seed)
    learning = ["synaptic and structural plasticity (on errors)"]
    _answer(taught, rows, {"learning": learning}, output, as_json)


@graph.command()
@model_argument
@click.argument("questions", metavar="BITS...", nargs=-1, required=True)
def ask(model: str, questions: tuple[str, ...]) -> None:
    """Print a graph's answer to each of BITS, such as 01. MODEL stays as it is."""
    opened = _open(model)
    if wrong := [bits for bits in questions if bits.strip("01")]:
        raise EverlearnError(f"{wrong[0]:.40} is not a string of bits such as 01")
    for answer in [opened.ask([*map(int, bits)]) for bits in questions]:
        click.echo("none" if answer is None else answer)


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
    help="With no test set, the share of DATA to measure on and not train on.",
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
@click.option("--epochs", type=int, help="[default: the model's readout.epochs]")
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
    epochs: int | None,
    seed: int | None,
    settings: tuple[str, ...],
    as_json: bool,
    **columns: Any,
) -> None:
    """Measure MODEL, train its readout on DATA, measure it again, and save it.

    DATA is a CSV file with a header, or an NPZ file with arrays x and y. The graph is reset for
    each row, or only between sequences if the data has them.
    """
    from everlearn.graph import training

    changes = {"readout.kind": readout, "seed": seed}
    opened = _open(model, (*settings, *(f"{k}={v}" for k, v in changes.items() if v is not None)))
    in_place = output is None and _is_saved(model)
    output = writable_model(model) if in_place else output or Path(f"{Path(model).stem}.graph")
    _check_output(output, [data, test, None if in_place else model], overwrite or in_place)
    taught, held = _read(opened, data, inputs, **columns)
    if test:
        held = _read(opened, test, taught.columns, **columns)[0]
    elif held is None and holdout:
        taught, held = taught.split(holdout, opened.spec.seed)
    scores = training.train(opened, taught, held, epochs, _now_and_then("Epoch %d"))
    opened.save(output)
    facts = _sizes(opened) | {
        "learning": training.kinds_of_learning(opened.spec),
        "mode": "independent rows" if taught.starts.all() else "sequences",
        "train_steps": len(taught.starts),
        "test_steps": len(held.starts) if held else 0,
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
    click.echo(
        "Data: {mode}; {train_steps:,} steps trained on, {test_steps:,} held out".format(**facts)
    )
    _describe(facts, output)


@graph.command()
@model_argument
@click.argument("data")
@column_options
def predict(model: str, data: str, **columns: Any) -> None:
    """Print a trained graph's answer to each row of DATA, as JSON. MODEL stays as it is."""
    from everlearn.graph import training

    opened = _open(model)
    if not opened._coding.inputs:
        raise EverlearnError(f"{model} has no trained readout; run `everlearn graph train` first")
    rows = _read(opened, data, (), labelled=False, **columns)[0]
    answers = training.answers(opened.frozen_copy(), rows.inputs, rows.starts)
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
    return suite(_open(model, settings).spec, without, seeds, command)


graph.add_command(probe)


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
    _check_output(output, [model], overwrite=True)
    picture = drawing.draw(_open(model, settings), only, output.suffix.lower().lstrip("."))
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


def _table(table: str, output: Path | None, overwrite: bool) -> "TruthTable":
    from everlearn.graph.tables import as_table, read_table

    is_file = os.path.isfile(table)
    if output:
        _check_output(output, [table], overwrite)
    return as_table(table) if table.isalnum() and not is_file else read_table(table)


def _answer(
    made: "Graph", rows: "TruthTable", facts: dict[str, Any], output: Path | None, as_json: bool
) -> None:
    """Save a graph, and print its own answers to a table's questions."""
    twin = made.frozen_copy()
    answers = [[*bits, twin.ask(bits)] for bits in rows]
    if output:
        made.save(output)
    if as_json:
        print_json(_sizes(made) | facts | {"answers": answers})
        return
    print_table([[*(f"in{place}" for place in range(1, len(answers[0]))), "answer"], *answers])
    if "generations" in facts:
        click.echo(f"Proved right in generation {facts['generations']:,}.")
    _describe(_sizes(made) | facts, output)


def _is_saved(model: str) -> bool:
    """A saved graph opens with its header's length, whose top bytes are zero. Text has no zeros."""
    from everlearn.core.reading import Input, is_url

    if is_url(model):
        return True
    return Path(model).is_file() and Path(model).suffix != ".toml" and Input(model).is_binary()


def _open(model: str, settings: tuple[str, ...] = ()) -> "Graph":
    from everlearn.graph import Graph
    from everlearn.graph.loading import parse_setting

    if not _is_saved(model):
        return Graph(model, settings=dict(map(parse_setting, settings)))
    if settings:
        raise EverlearnError(f"{model} is a saved graph, so {settings[0]} can no longer be set")
    return Graph.load(model)


def _read(
    opened: "Graph", path: str, inputs: Sequence[str], **how: Any
) -> tuple["Dataset", "Dataset | None"]:
    from everlearn.graph.data import read

    data, test = read(opened.spec, path, inputs=inputs or opened._coding.columns, **how)
    if opened._coding.sequential and 1 < data.sequences == len(data.starts):
        _log.warning(
            "This graph was trained on sequences, but it is reset for each row of %s; "
            "pass --sequential or --sequence if the rows are in order",
            path,
        )
    return data, test


def _check_output(output: Path, inputs: list[str | None], overwrite: bool) -> None:
    from everlearn.io.output import refuse_overwriting

    refuse_overwriting([name for name in inputs if name and os.path.exists(name)], [output])
    if not output.absolute().parent.is_dir():
        raise EverlearnError(f"cannot write {output}: there is no folder {output.parent}")
    if output.exists() and not overwrite:
        raise EverlearnError(f"{output} exists; choose another with -o, or pass --overwrite")


def _now_and_then(message: str) -> Callable[..., None]:
    """A progress callback that says nothing of short jobs."""
    last = time.monotonic()

    def report(*values: object) -> None:
        nonlocal last
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            _log.info(message, *values)

    return report


def _sizes(opened: "Graph") -> dict[str, Any]:
    return {"neurons": sum(opened.neurons.values()), "edges": opened.edge_count}


def _describe(facts: dict[str, Any], output: Path | None) -> None:
    click.echo(f"Graph: {facts['neurons']:,} neurons and {facts['edges']:,} edges")
    click.echo(f"Learning: {'; '.join(facts['learning'])}")
    if output:
        _log.info("Saved %s", output)
