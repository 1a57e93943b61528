"""The graph commands that set a task: evolve, teach, ask and play."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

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
from everlearn.cli.inputs import dialect, dialect_options
from everlearn.cli.terminal import json_option, print_json, print_table
from everlearn.core.errors import EverlearnError

if TYPE_CHECKING:
    from everlearn.graph import Graph
    from everlearn.graph.tables import TruthTable

_EPISODES_MEASURED = 100

output_option = click.option("-o", "--output", type=Path, help="Save the graph to this file.")
answer_option = click.option(
    "--answer",
    "answers",
    multiple=True,
    metavar="COLUMN",
    help="A column of a CSV file that is an answer. Repeat it for several.",
)


@click.command()
@click.argument("task")
@output_option
@overwrite_option
@answer_option
@dialect_options
@click.option("--seed", default=0)
@click.option("--model", metavar="MODEL", help="Evolve the weights of this model or saved graph.")
@click.option("--goal", type=float, help="The mean reward to stop at.  [default: Gymnasium's]")
@click.option("--neurons", type=int, help="For bits, up to 32.  [default: by the task]")
@click.option(
    "--rule",
    type=click.Choice(["error", "paper", "none"]),
    default="error",
    help="Learn in life from mistakes only; always, as the paper does; or not at all.",
)
@click.option("--sequential", is_flag=True, help="Show the bits one after another.")
@click.option("--listen", default=80, help="How many of the last silent ticks count.")
@click.option("--population", type=int, help="[default: 100, or 500 if they play at once]")
@click.option("--generations", type=int, help="Stop after this many.  [default: by the task]")
@click.option("--threads", type=int, help="[default: one for each processor]")
@json_option
def evolve(
    task: str,
    output: Path | None,
    overwrite: bool,
    answers: tuple[str, ...],
    model: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Evolve a graph that solves TASK.

    TASK is and, or, not, nand, xor, nor or xnor; or a column of answers, such as 01101001; or a CSV
    file with columns of inputs and of answers; or a Gymnasium id, such as CartPole-v1.
    """
    from everlearn import graph as graphs
    from everlearn.graph.evolution import is_environment

    if output:
        check_output(output, [task], overwrite)
    plays = is_environment(task) and not os.path.isfile(task) and not answers
    table = None if plays else _table(task, answers)
    start = open_graph(model) if model and is_saved(model) else model
    report = now_and_then("Generation %d: fitness %.3f")
    evolved = graphs.evolve(table or task, model=start, progress=report, **given)
    facts: dict[str, Any] = {"generations": len(evolved.history), "learning": ["evolution"]}
    if table is None:
        if output:
            evolved.save(output)
        totals = graphs.play(evolved.frozen_copy(), task, _EPISODES_MEASURED, given["seed"])
        _report_rewards(totals.tolist(), sizes(evolved) | facts, output, as_json)
        return
    proved = table.of_bits and not model
    if proved and (rule := {"error": "on errors", "paper": "always on"}.get(given["rule"])):
        facts["learning"].append(f"synaptic and structural plasticity ({rule})")
    verdict = "Proved right" if proved else "Right on every row"
    _report_answers(
        evolved, table, facts, output, as_json, f"{verdict} in generation {len(evolved.history):,}."
    )


@click.command()
@click.argument("table")
@output_option
@overwrite_option
@answer_option
@dialect_options
@click.option("--seed", default=0)
@json_option
def teach(
    table: str,
    output: Path | None,
    overwrite: bool,
    answers: tuple[str, ...],
    seed: int,
    as_json: bool,
) -> None:
    """Teach TABLE to one growing graph, by reward alone.

    TABLE is a table of bits, as for evolve, but may have up to 4,096 rows.
    """
    from everlearn import graph as graphs

    if output:
        check_output(output, [table], overwrite)
    taught = graphs.teach(rows := _table(table, answers), seed)
    learning = ["synaptic and structural plasticity (on errors)"]
    _report_answers(taught, rows, {"learning": learning}, output, as_json)


@click.command()
@model_argument
@click.argument("questions", metavar="INPUTS...", nargs=-1, required=True)
def ask(model: str, questions: tuple[str, ...]) -> None:
    """Print a graph's answer to each of INPUTS: bits such as 01, or numbers such as 0.5,2.

    MODEL stays as it is. Put -- before inputs that start with a minus.
    """
    opened = open_graph(model)
    if opened._coding.inputs and opened.spec.readout:
        raise EverlearnError(f"{model} has a trained readout; use `everlearn graph predict`")
    if opened.spec.acts:
        opened.learning = False
    names, trial = opened.columns[1], opened.spec.trial
    width = (opened.spec.size_of("input") - trial.clock) * trial.sequence
    for answer in [opened.ask(_inputs(question, width)) for question in questions]:
        if not isinstance(answer, tuple):
            click.echo("none" if answer is None else answer)
        elif names:
            print_table([[f"{name}={part}" for name, part in zip(names, answer, strict=True)]])
        else:
            click.echo(" ".join(map(str, answer)))


@click.command()
@model_argument
@click.argument("environment")
@output_option
@overwrite_option
@click.option("--episodes", default=_EPISODES_MEASURED)
@click.option("--frozen", is_flag=True, help="Neither explore nor learn.")
@click.option("--seed", default=0, help="Of the episodes.")
@set_option
@json_option
def play(
    model: str,
    environment: str,
    output: Path | None,
    overwrite: bool,
    episodes: int,
    frozen: bool,
    seed: int,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Let MODEL act in the Gymnasium ENVIRONMENT. The model `agent` learns from the rewards.

    MODEL stays as it is; -o saves what was learned.
    """
    from everlearn import graph as graphs

    if output:
        check_output(output, [], overwrite)
    opened = open_graph(model, settings)
    opened.learning = not frozen
    totals = graphs.play(opened, environment, episodes, seed)
    if output:
        opened.save(output)
    learns = opened.learning and opened.spec.hears_rewards
    facts = sizes(opened) | {"learning": ["synaptic plasticity (by reward)" if learns else "none"]}
    _report_rewards(totals.tolist(), facts, output, as_json)


COMMANDS = [evolve, teach, ask, play]


def _table(table: str, answers: tuple[str, ...]) -> "TruthTable":
    from everlearn.graph.tables import as_table, is_name, read_table

    if is_name(table) and not answers:
        return as_table(table)
    return read_table(table, answers, dialect())


def _inputs(question: str, width: int) -> list[float]:
    if not question.strip("01") and width > 1:
        return [*map(float, question)]
    try:
        numbers = [*map(float, question.split(","))]
    except ValueError:
        numbers = []
    if len(numbers) != width:
        raise EverlearnError(
            f"{question:.40} is not a string of bits such as 01, nor {width} numbers with commas"
        )
    return numbers


def _report_answers(
    made: "Graph",
    rows: "TruthTable",
    facts: dict[str, Any],
    output: Path | None,
    as_json: bool,
    verdict: str = "",
) -> None:
    """Save a graph, and print its own answers to a table's questions."""
    twin, width, places = made.frozen_copy(), len(next(iter(rows))), len(rows.parts())
    table = []
    for inputs in rows:
        answer = twin.ask(inputs)
        table.append([*inputs, *(answer if isinstance(answer, tuple) else [answer] * places)])
    names = [*made.columns[0], *made.columns[1]] or [
        *(f"in{at + 1}" for at in range(width)),
        "answer",
    ]
    if output:
        made.save(output)
    if as_json:
        print_json(sizes(made) | facts | {"columns": names, "answers": table})
        return
    print_table([names, *table])
    if verdict:
        click.echo(verdict)
    describe(sizes(made) | facts, output)


def _report_rewards(
    totals: list[float], facts: dict[str, Any], output: Path | None, as_json: bool
) -> None:
    last = totals[-_EPISODES_MEASURED:]
    mean = sum(last) / len(last)
    if as_json:
        print_json(facts | {"mean_reward": mean, "rewards": totals})
        return
    if "generations" in facts:
        click.echo(f"Generations: {facts['generations']:,}")
    click.echo(f"Mean reward: {mean:,.1f}, in the last {len(last):,} of {len(totals):,} episodes")
    describe(facts, output)
