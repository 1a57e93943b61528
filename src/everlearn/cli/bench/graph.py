"""The graphs' suites. They make their own data."""

from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.suites import seeds_option, suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


@suite_command("graph-gates")
@click.argument("tables", metavar="[GATE]...", nargs=-1)
@click.option("--rule", type=click.Choice(["error", "paper", "none"]), default="error")
@click.option("--sequential", is_flag=True, help="Show the bits one after another.")
@click.option("--listen", type=click.IntRange(1, 80), default=80, help="Silent ticks that count.")
@click.option("--generations", type=click.IntRange(1), default=20_000)
@seeds_option(30)
def gates(tables: tuple[str, ...], seeds: range, **options: Any) -> "Suite":
    """Evolve the five gates, or a 2-bit `adder`, and check that they stay right."""
    from everlearn.bench.graph.gates import solve, summarise_gates
    from everlearn.bench.graph.tasks import FIVE_GATES
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(table, solve, {"table": table, "options": options}, seed)
        for seed in seeds
        for table in tables or FIVE_GATES
    ]
    return Suite("graph-gates", runs, summarise_gates, timed=True)


@suite_command("graph-tables")
@click.option("--inputs", type=click.IntRange(1, 5), default=3)
@click.option(
    "--tables", type=click.IntRange(1), default=256, help="If there are more, sample this many."
)
@seeds_option(10)
def tables(inputs: int, tables: int, seeds: range) -> "Suite":
    """Evolve every truth table of some inputs, and check that each stays right."""
    import random

    from everlearn.bench.graph.gates import solve, summarise_tables
    from everlearn.jobs.experiments.runner import Run, Suite

    rows = 2**inputs
    chosen = random.Random(seeds[0]).sample(range(2**rows), min(tables, 2**rows))
    runs = [
        Run(column, solve, {"table": column, "options": {}}, seed)
        for column in sorted(f"{number:0{rows}b}" for number in chosen)
        for seed in seeds
    ]
    return Suite("graph-tables", runs, summarise_tables)


@suite_command("graph-in-turn")
@click.option("--trials", type=click.IntRange(1), default=200, help="For each gate.")
@seeds_option(10)
def in_turn(trials: int, seeds: range) -> "Suite":
    """Teach one running graph five gates in turn, by reward alone."""
    from everlearn.bench.graph.tasks import LEARNERS, learn_in_turn, summarise_turns
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(name, learn_in_turn, {"model": model, "settings": settings, "trials": trials}, seed)
        for name, (model, settings) in LEARNERS.items()
        for seed in seeds
    ]
    return Suite("graph-in-turn", runs, summarise_turns)


@suite_command("graph-recall")
@click.option("--bits", type=click.IntRange(2, 60), default=10, help="The sequence's length.")
@seeds_option(10)
def recall(bits: int, seeds: range) -> "Suite":
    """Recall unseen sequences of bits, with recurrence and without."""
    from everlearn.bench.graph import tasks
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(name, tasks.recall, {"settings": settings, "length": bits}, seed)
        for name, settings in tasks.RECALLERS.items()
        for seed in seeds
    ]
    return Suite("graph-recall", runs, tasks.summarise_recall)


COMMANDS = [gates, tables, in_turn, recall]
