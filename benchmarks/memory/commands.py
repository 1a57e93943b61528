"""The memory's suites."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.bench.llm import count_option, parts_option
from everlearn.cli.suites import folder_argument, suite_command, validation_option

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Run, Suite


def _suite(name: str, runs: list["Run"]) -> "Suite":
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Suite

    return Suite(name, runs, table_each, timed=True)


@suite_command()
@folder_argument
@click.option("--mem0", metavar="PYTHON", help="Compare with mem0 instead, run by this Python.")
@click.option("--conversations", type=click.IntRange(min=1), default=7, help="For --mem0.")
@click.option("--weights", is_flag=True, help="Fit the ranking's weights instead.")
@validation_option
def recall(
    folder: Path, mem0: str | None, conversations: int, weights: bool, validation: bool
) -> "Suite":
    """Recall the evidence for the questions of FOLDER's locomo10.json, beside BM25 and MiniLM."""
    from benchmarks.memory import fitting, locomo
    from everlearn.jobs.experiments.runner import Run

    data = {"folder": folder, "validation": validation}
    run = Run("Evidence", locomo.evidence, data)
    if mem0:
        run = Run(
            "Beside mem0", locomo.beside_mem0, data | {"python": mem0, "count": conversations}
        )
    if weights:
        run = Run("Weights", fitting.weights, {"folder": folder})
    return _suite("recall", [run])


@suite_command()
@folder_argument
@parts_option("prompts", "answers", "corrections", "losses")
@click.option("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="What replies.")
@count_option("--others", 1000, "Other memories, from FOLDER's locomo10.json.")
@count_option("--turns", 500, "That sound like orders to forget, or like contradictions.")
@validation_option
def talk(
    folder: Path, parts: tuple[str, ...], model: str, others: int, turns: int, validation: bool
) -> "Suite":
    """Ask about everyday conversations with corrections, and try to talk memories away."""
    from benchmarks.memory import corrections, small_talk, talks
    from everlearn.jobs.experiments.runner import Run

    splits = ["tuning"] if validation else ["held-out", "fresh", "tuning"]
    data = {"folder": folder, "splits": splits, "others": others, "model": model}
    runs = {
        "prompts": Run("Prompts", talks.prompts, data),
        "answers": Run("Answers", talks.answers, data),
        "corrections": Run(
            "Corrections", corrections.links, {"splits": [x for x in splits if x != "held-out"]}
        ),
        "losses": Run("Losses", small_talk.losses, {"count": turns}),
    }
    return _suite("talk", [runs[part] for part in parts])


@suite_command("memory-speed")
@folder_argument
@click.option("--size", "sizes", type=click.IntRange(min=1), multiple=True, default=(1000, 10**6))
@click.option("--store", metavar="FOLDER", help="Keep the filled memories here, for the next run.")
def memory_speed(folder: Path, sizes: tuple[int, ...], store: str | None) -> "Suite":
    """Time a cold start and recall, in memories filled from FOLDER's locomo10.json."""
    from benchmarks.memory.scale import speed
    from everlearn.jobs.experiments.runner import Run

    settings = {"folder": folder, "sizes": list(sizes), "store": store}
    return _suite("memory-speed", [Run("Speed", speed, settings)])


COMMANDS = [recall, talk, memory_speed]
