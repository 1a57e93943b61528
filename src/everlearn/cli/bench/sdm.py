"""The suites of sparse distributed memory and the encoders."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.suites import folder_argument, seeds_option, suite_command

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite

bits_option = click.option("--bits", type=click.IntRange(32, 16_384), default=1024, help="Width.")
noise_option = click.option(
    "--noise", type=click.FloatRange(0, 0.5), default=0.1, help="The share of a cue's bits flipped."
)
seed_option = click.option("--seed", type=click.IntRange(0, 2**31), default=0, help="For chance.")
model_option = click.option(
    "--encoder",
    "model",
    default="sentence-transformers/all-MiniLM-L6-v2",
    help="The sentence-transformers model that embeds the texts.",
)


@suite_command()
@click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path), required=False
)
@click.option("--load-test", is_flag=True, help="Also store many patterns, and add noise to cues.")
@click.option(
    "--patterns", type=click.IntRange(1, 50_000), default=500, help="The load to recommend for."
)
@bits_option
@noise_option
@model_option
@seed_option
def premark(**settings: Any) -> "Suite":
    """Run CALM's SDMPreMark sweep, and recommend a memory for a load.

    FOLDER holds NAME_train.csv and NAME_test.csv. It turns on the load test, and adds real
    sentence embeddings to it. For the plots, use --out and then `everlearn report`.
    """
    from everlearn.bench.sdm.suites import premark_suite

    return premark_suite(**settings)


@suite_command()
@bits_option
@click.option("--locations", type=click.IntRange(100, 200_000), default=8000, help="How many.")
@noise_option
@seeds_option(3)
def capacity(**settings: Any) -> "Suite":
    """Find how many patterns each variant of the memory holds."""
    from everlearn.bench.sdm.suites import capacity_suite

    return capacity_suite(**settings)


@suite_command()
@seed_option
def theory(seed: int) -> "Suite":
    """Compare the memory's theory with simulation."""
    from everlearn.bench.sdm.suites import theory_suite

    return theory_suite(seed)


@suite_command()
@folder_argument
@click.option("--count", type=click.IntRange(400, 50_000), default=4000, help="Texts to embed.")
@bits_option
@model_option
@seeds_option(1)
def encoders(**settings: Any) -> "Suite":
    """Measure how well each encoder keeps the neighbours of FOLDER's texts."""
    from everlearn.bench.sdm.suites import encoders_suite

    return encoders_suite(**settings)


COMMANDS = [premark, capacity, theory, encoders]
