"""The graphs' suites that time them, or need a peer or Gymnasium."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.suites import folder_argument, seeds_option, suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


peers_option = click.option(
    "--peers",
    "python",
    metavar="PYTHON",
    help="An interpreter that has the group graph-peers.  [default: this one]",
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


@suite_command("graph-forecast")
@peers_option
@seeds_option(5)
def forecast(python: str | None, seeds: range) -> "Suite":
    """Forecast NARMA10 and Mackey-Glass beside reservoirpy."""
    from benchmarks.graph import readouts
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(name, readouts.forecast, {"series": name, "python": python}, seed)
        for name in readouts.SERIES
        for seed in seeds
    ]
    return Suite("graph-forecast", runs, readouts.summarise_forecasts, timed=True)


@suite_command("graph-classes")
@folder_argument
@seeds_option(5)
def classes(folder: Path, seeds: range) -> "Suite":
    """Learn the digits of FOLDER/mnist.npz at once, and one class at a time."""
    from benchmarks.graph.readouts import class_by_class
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(rule, class_by_class, {"archive": folder / "mnist.npz", "rule": rule}, seed)
        for rule in ("ridge", "delta")
        for seed in seeds
    ]
    return Suite("graph-classes", runs)


@suite_command("graph-control")
@click.option("--task", default="CartPole-v1", help="With discrete actions and a threshold.")
@click.option("--generations", type=click.IntRange(1), default=100)
@peers_option
@seeds_option(20)
def control(task: str, generations: int, python: str | None, seeds: range) -> "Suite":
    """Evolve a policy for a Gymnasium environment beside neat-python."""
    from benchmarks.graph.control import at_random, evolved, evolved_by_neat, summarise_searches
    from everlearn.graph.environments import opened
    from everlearn.jobs.experiments.runner import Run, Suite

    given, runs = {"task": task, "generations": generations}, []
    with opened(task) as env:
        is_vectorised = env.spec and env.spec.vector_entry_point
    for seed in seeds:
        runs.append(Run("evolve", evolved, given | {"by_id": True}, seed))
        if is_vectorised:
            runs.append(Run("evolve, one environment", evolved, given | {"by_id": False}, seed))
        runs.append(Run("neat-python", evolved_by_neat, given | {"python": python}, seed))
        runs.append(Run("random actions", at_random, {"task": task}, seed))
    return Suite("graph-control", runs, summarise_searches, timed=True)


@suite_command("graph-reward")
@click.option("--episodes", type=click.IntRange(1), default=1000)
@seeds_option(10)
def reward(episodes: int, seeds: range) -> "Suite":
    """Learn cart-pole from a punishment for falling, and nothing else."""
    from benchmarks.graph.control import LEARNERS, balance, summarise_balance
    from everlearn.jobs.experiments.runner import Run, Suite

    runs = [
        Run(name, balance, {"settings": settings, "episodes": episodes}, seed)
        for name, settings in LEARNERS.items()
        for seed in seeds
    ]
    return Suite("graph-reward", runs, summarise_balance)


COMMANDS = [neat, speed, forecast, classes, control, reward]
