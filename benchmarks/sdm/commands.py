"""The suites of Hamming search and the memory."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from everlearn.cli.bench.sdm import model_option, seed_option
from everlearn.cli.suites import folder_argument, suite_command, validation_option

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite


@suite_command()
@click.option(
    "--most-codes", type=click.IntRange(min=1000), default=1_000_000, help="Skip larger indexes."
)
def hamming(most_codes: int) -> "Suite":
    """Time search beside faiss, and the memory beside torchhd."""
    from benchmarks.sdm import speed
    from everlearn.jobs.experiments.runner import Suite

    return Suite("hamming", speed.runs(most_codes), speed.summarise, timed=True)


@suite_command("sdm-text")
@folder_argument
@model_option
@seed_option
def text(folder: Path, model: str, seed: int) -> "Suite":
    """Measure the memory and reranking on the encoded sentences of FOLDER."""
    from benchmarks.sdm.text import runs, summarise
    from everlearn.jobs.experiments.runner import Suite

    return Suite("sdm-text", runs(folder, model, seed), summarise)


@suite_command("sdm-locomo")
@folder_argument
@validation_option
def sdm_locomo(**settings: Any) -> "Suite":
    """Recall, novelty and replay by an SDM and by the Hamming index, on FOLDER's locomo10.json."""
    from benchmarks.memory import system_one
    from everlearn.jobs.experiments.runner import Run, Suite

    return Suite("sdm-locomo", [Run("paths", system_one.measure, settings)], system_one.tables)


COMMANDS = [sdm_locomo, hamming, text]
