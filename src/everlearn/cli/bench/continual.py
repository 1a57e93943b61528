"""The CMP paper's suites, and the comparison that takes any learner."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.suites import Decorator, folder_argument, seeds_option, suite_command

if TYPE_CHECKING:
    from everlearn.bench.continual.suites import Plan
    from everlearn.jobs.experiments.runner import Suite

device_option = click.option("--device", default="cpu", help="cpu, or cuda.")


def _parse_option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _planned(domains: int, seeds: int = 3) -> Decorator:
    """Add the options that make up a `Plan`, with a suite's own defaults."""

    def decorate(build: Callable[..., "Suite"]) -> Callable[..., "Suite"]:
        @click.option(
            "--budget",
            type=click.Choice(["quick", "cpu", "paper"]),
            default="quick",
            help="About a minute; at most 30 minutes on a processor; or the paper's, for a GPU.",
        )
        @click.option(
            "--domains", type=click.IntRange(min=1), default=domains, help="Use the first so many."
        )
        @seeds_option(seeds, first=42)
        @device_option
        @click.option("--validation", is_flag=True, help="Score held-out training text instead.")
        @click.option(
            "--set",
            "overrides",
            type=_parse_option,
            multiple=True,
            metavar="NAME=VALUE",
            help="An option for each learner that takes it, such as steps=100.",
        )
        @functools.wraps(build)
        def with_plan(folder: Path, budget: str, overrides: Any, **given: Any) -> "Suite":
            from everlearn.bench.continual.suites import Plan

            chosen = {
                name: given.pop(name) for name in ("seeds", "domains", "device", "validation")
            }
            return build(Plan(folder, budget, overrides=dict(overrides), **chosen), **given)

        return with_plan

    return decorate


@suite_command()
@folder_argument
@click.option(
    "-l",
    "--learner",
    "names",
    multiple=True,
    metavar="NAME",
    help="module:factory, or cmp, cmp-unprotected, naive, ewc, replay, stream, stream-fast or "
    "bigram. May be repeated.  [default: all but bigram]",
)
@_planned(domains=5)
def compare(plan: "Plan", names: tuple[str, ...]) -> "Suite":
    """Compare how learners forget, as in CMP's Table 3.

    FOLDER has a text file for each domain. A learner is any object with learn(bytes) and
    score_many(list of bytes), which returns bits per byte. A factory that takes `seed` is given it.
    """
    from everlearn.bench.continual import suites

    return suites.compare(plan, names)


def _experiment(
    name: str, function: str, summary: str, options: Decorator, data: Decorator = folder_argument
) -> click.Command:
    def build(plan: "Plan") -> "Suite":
        from everlearn.bench.continual import suites

        return getattr(suites, function)(plan)

    build.__doc__ = summary
    return suite_command(name)(data(options(build)))


_mnist_argument = click.argument(
    "folder", metavar="MNIST.npz", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)

COMMANDS = [
    compare,
    _experiment("cmp-seeds", "replication", "CMP's Table 2: a long sequence.", _planned(15)),
    _experiment("cmp-orders", "orders", "CMP's Table 4: the order of domains.", _planned(5, 1)),
    _experiment(
        "cmp-mnist", "split_mnist", "CMP's Table 5: Split-MNIST.", _planned(5), _mnist_argument
    ),
    _experiment("cmp-depth", "depth", "CMP's Appendices C and D: learned blocks.", _planned(1)),
    _experiment("cmp-scale", "scale", "CMP's Appendix E: width and data.", _planned(5, 1)),
    _experiment("cmp-ablation", "ablation", "CMP without each of its terms.", _planned(5, 1)),
]
