"""CALMark, and options for any suite that measures the assistant."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.suites import (
    Decorator,
    folder_argument,
    seeds_option,
    suite_command,
    validation_option,
)
from everlearn.core.errors import needing_extra

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Suite

model_option = click.option(
    "--model", metavar="NAME", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="A causal model."
)


def count_option(name: str, default: int, help: str) -> Decorator:
    """An option for how many of something a suite uses."""
    return click.option(name, type=click.IntRange(min=2), default=default, help=help)


def parts_option(*names: str) -> Decorator:
    """Add --part, which chooses among the parts of a suite."""
    return click.option("--part", "parts", type=click.Choice(names), multiple=True, default=names)


@suite_command()
@folder_argument
@model_option
@parts_option("export", "sequence")
@count_option("--facts", 100, "To consolidate and export.")
@count_option("--examples", 24, "For each task of the sequence, and for replay.")
@validation_option
@seeds_option(1)
def calmark(
    folder: Path,
    model: str,
    parts: tuple[str, ...],
    facts: int,
    examples: int,
    validation: bool,
    seeds: range,
) -> "Suite":
    """Consolidate facts, and then five tasks in turn. FOLDER holds facts, reasoning and domains."""
    from everlearn.jobs.experiments.runner import Run, Suite

    with needing_extra("llm", "this benchmark"):
        from everlearn.bench.llm.calmark import METHODS, exported, sequence, summarise

    data = {"folder": folder, "split": "tuning" if validation else "test", "model": model}
    runs = {
        "export": [Run("The exported adapter", exported, data | {"count": facts})],
        "sequence": [
            Run(m, sequence, data | {"count": examples, "method": m}, seed)
            for m in METHODS
            for seed in seeds
        ],
    }
    return Suite("calmark", [run for part in parts for run in runs[part]], summarise)


COMMANDS = [calmark]
