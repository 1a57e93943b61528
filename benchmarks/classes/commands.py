"""The classifier's suite."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.suites import folder_argument, seeds_option, suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite

_PARTS = "accuracy", "small", "speed"


@suite_command()
@folder_argument
@click.option("--data", "names", metavar="NAME", multiple=True, help="Only these data sets.")
@click.option(
    "--part",
    "parts",
    type=click.Choice(_PARTS),
    multiple=True,
    default=_PARTS,
    help="Class by class against joint training; labels of five examples; speed.",
)
@click.option("--encoder", metavar="NAME", help="A sentence-transformers model for the texts.")
@click.option(
    "--step",
    type=click.IntRange(min=1),
    help="Labels learned at a time.  [default: 1 for texts, 2 for vectors]",
)
@click.option(
    "--validation", is_flag=True, help="Hold out training examples, and never read the test's."
)
@seeds_option(1)
def classes(folder: Path, **settings: Any) -> "Suite":
    """Learn the labels of each data set in FOLDER one after another.

    A data set is NAME_train.csv with NAME_test.csv, or NAME.npz with x_train, y_train, x_test and
    y_test. NAME_oos_test.csv may hold texts that fit no label. Each seed is another order.
    """
    from benchmarks.classes.suite import build

    return build(folder, **settings)


COMMANDS = [classes]
