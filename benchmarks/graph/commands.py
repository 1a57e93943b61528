"""The graphs' timing suites. They make their own data."""

from typing import TYPE_CHECKING

import click

from everlearn.cli.suites import seeds_option, suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


peers_option = click.option(
    "--peers",
    "python",
    metavar="PYTHON",
    help="An interpreter that has brian2, reservoirpy and neat-python.  [default: this one]",
)


@suite_command("graph-neat")
@peers_option
@seeds_option(30)
def neat(python: str | None, seeds: range) -> "Suite":
    """Time the evolution of XOR beside neat-python."""
    from benchmarks.graph.neat_xor import NEAT, OURS, solve_by_neat, summarise
    from everlearn.bench.graph.gates import solve
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = []
    for seed in seeds:
        runs.append(Run(OURS, solve, {"table": "xor", "options": {}}, seed))
        runs.append(Run(NEAT, solve_by_neat, {"python": python}, seed))
    return Suite("graph-neat", runs, summarise, timed=True)


@suite_command("graph-speed")
@peers_option
@click.option("--seed", type=click.IntRange(0), default=0)
def speed(python: str | None, seed: int) -> "Suite":
    """Time graphs of 20 to 100,000 neurons, beside Brian2 and reservoirpy."""
    from benchmarks.graph.speed import footprint, measure, summarise
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(f"{n:,} neurons", measure, {"neurons": n, "python": python, "with_peers": peers}, seed)
        for n, peers in ((20, True), (10_000, True), (100_000, False))
    ]
    runs.append(Run("footprint", footprint, {"neurons": 100_000}, seed))
    return Suite("graph-speed", runs, summarise, timed=True)


COMMANDS = [neat, speed]
