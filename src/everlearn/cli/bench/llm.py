"""The assistant's suites."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.bench.stream import validation_option
from everlearn.cli.suites import Decorator, folder_argument, seeds_option, suite_command
from everlearn.core.errors import needing_extra

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Run, Suite

model_option = click.option(
    "--model", metavar="NAME", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="A causal model."
)


def _count(name: str, default: int, help: str) -> Decorator:
    return click.option(name, type=click.IntRange(min=2), default=default, help=help)


def _parts(*names: str) -> Decorator:
    return click.option("--part", "parts", type=click.Choice(names), multiple=True, default=names)


def _suite(name: str, runs: dict[str, list["Run"]], parts: tuple[str, ...]) -> "Suite":
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Suite

    return Suite(name, [run for part in parts for run in runs[part]], table_each, timed=True)


@suite_command()
@folder_argument
@model_option
@_parts("sequential", "peers", "near-misses", "capacity")
@_count("--edits", 1000, "For each data set.")
@_count("--peer-edits", 50, "For the other editors, which are slower.")
@_count("--sample", 250, "How many edits each variant is scored on.")
@_count("--facts", 10_000, "For the test of capacity.")
@validation_option
def edits(
    folder: Path,
    model: str,
    parts: tuple[str, ...],
    edits: int,
    peer_edits: int,
    sample: int,
    facts: int,
    validation: bool,
) -> "Suite":
    """Write the edits of FOLDER's counterfact.jsonl and zsre.jsonl, beside other editors."""
    from everlearn.jobs.experiments.runner import Run

    with needing_extra("llm", "this benchmark"):
        from benchmarks.llm import editors
        from benchmarks.llm import edits as ours

    runs: dict[str, list[Run]] = {
        "sequential": [],
        "peers": [],
        "near-misses": [Run("Everyday facts", ours.near_misses, {"model": model})],
        "capacity": [
            Run("Capacity", ours.capacity, {"model": model, "count": facts, "sample": sample})
        ],
    }
    for name in ours.SPLITS:
        data = {
            "folder": folder,
            "name": name,
            "split": "tuning" if validation else "test",
            "model": model,
        }
        few = data | {"edits": peer_edits}
        runs["sequential"].append(
            Run(name, ours.sequential, data | {"edits": edits, "sample": sample})
        )
        runs["peers"] += [
            Run(name, editors.peer, few | {"editor": each}) for each in editors.EDITORS
        ]
        runs["peers"] += [
            Run(name, ours.top_k, few | {"rate": rate})
            for rate in (1e-5, 1e-2)
            if name == "counterfact"
        ]
    return _suite("edits", runs, parts)


@suite_command()
@folder_argument
@_parts("evidence", "speed")
@_count("--episodes", 100_000, "How full the memory is when it is timed.")
@validation_option
def recall(folder: Path, parts: tuple[str, ...], episodes: int, validation: bool) -> "Suite":
    """Recall the evidence for the questions of FOLDER's locomo10.json, beside BM25 and MiniLM."""
    from everlearn.jobs.experiments.runner import Run

    with needing_extra("llm", "this benchmark"):
        from benchmarks.llm.recall import evidence, speed

    runs = {
        "evidence": [Run("Evidence", evidence, {"folder": folder, "validation": validation})],
        "speed": [Run("Speed", speed, {"folder": folder, "episodes": episodes})],
    }
    return _suite("recall", runs, parts)


@suite_command()
@folder_argument
@model_option
@_parts("export", "sequence")
@_count("--facts", 100, "To consolidate and export.")
@_count("--examples", 24, "For each task of the sequence, and for replay.")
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


@suite_command()
@model_option
@_parts("speed", "load", "crashes")
@_count("--seconds", 300, "Of load from eight clients.")
@_count("--kills", 20, "How often the server is killed.")
def serving(model: str, parts: tuple[str, ...], seconds: int, kills: int) -> "Suite":
    """Time replies while an adapter trains, load a local server, and kill it."""
    from everlearn.jobs.experiments.runner import Run

    with needing_extra("llm", "this benchmark"):
        from benchmarks.llm.serving import crashes, load, token_speed

    runs = {
        "speed": [Run("Speed", token_speed, {"model": model})],
        "load": [Run("Load", load, {"model": model, "seconds": seconds})],
        "crashes": [Run("Crashes", crashes, {"model": model, "kills": kills}, 0)],
    }
    return _suite("serving", runs, parts)


COMMANDS = [edits, recall, calmark, serving]
