"""The classifier's suite."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.suites import folder_argument, seeds_option, suite_command, validation_option

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite

_PARTS = "accuracy", "small", "speed"
_JOBS = "quality", "speed", "drift", "split", "several"
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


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


@suite_command("pipelines")
@folder_argument
@click.option("--nltk", type=_FOLDER, help="The corpora folder of NLTK's data, for more data sets.")
@click.option("--part", "parts", type=click.Choice(_JOBS), multiple=True, default=_JOBS)
@validation_option
def pipelines(folder: Path, **settings: Any) -> "Suite":
    """Measure the classifier's confidence, size, speed, drift, splits and sets of labels.

    FOLDER holds intents, topics, quality and domains, with the files that corpora.py names.
    """
    from benchmarks.classes.pipelines import build

    return build(folder, **settings)


@click.command("classes-fit")
@folder_argument
@click.argument("nltk", type=_FOLDER)
def classes_fit(folder: Path, nltk: Path) -> None:
    """Fit the classifier's calibration on training texts, and print classify/constants.py.

    NLTK is the corpora folder of NLTK's data.
    """
    from benchmarks.classes.fitting import fit_all

    click.echo(fit_all(folder, nltk))


COMMANDS = [classes, pipelines, classes_fit]
