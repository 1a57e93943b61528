"""The assistant's suites of edits and serving."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from everlearn.cli.bench.llm import count_option, model_option, parts_option
from everlearn.cli.suites import (
    folder_argument,
    suite_command,
    validation_option,
)
from everlearn.core.errors import needing_extra

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Run, Suite

_SETS = ("counterfact", "zsre")


def _suite(name: str, runs: dict[str, list["Run"]], parts: tuple[str, ...]) -> "Suite":
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Suite

    return Suite(name, [run for part in parts for run in runs[part]], table_each, timed=True)


@suite_command()
@folder_argument
@model_option
@parts_option("feed-forward", "peers", "top-k", "keyed-recall", "near-misses", "capacity")
@count_option("--edits", 1000, "For each data set.")
@click.option("--data", "names", type=click.Choice(_SETS), multiple=True, default=_SETS)
@count_option("--sample", 250, "How many edits are scored, evenly spaced.")
@count_option("--facts", 10_000, "For the test of capacity.")
@validation_option
def edits(
    folder: Path,
    model: str,
    parts: tuple[str, ...],
    edits: int,
    names: tuple[str, ...],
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
        **{part: [] for part in ("feed-forward", "peers", "top-k", "keyed-recall")},
        "near-misses": [Run("Everyday facts", ours.near_misses, {"model": model})],
        "capacity": [
            Run("Capacity", ours.capacity, {"model": model, "count": facts, "sample": sample})
        ],
    }
    for name in names:
        data = {
            "folder": folder,
            "name": name,
            "split": "tuning" if validation else "test",
            "model": model,
        }
        sized = data | {"edits": edits, "sample": sample}
        runs["feed-forward"].append(Run(name, ours.feed_forward, sized))
        runs["keyed-recall"].append(Run(name, ours.sequential, sized))
        runs["peers"] += [Run(name, editors.peer, sized | {"editor": e}) for e in editors.EDITORS]
        runs["top-k"] += [
            Run(name, ours.top_k, data | {"edits": min(edits, 50), "rate": rate})
            for rate in (1e-5, 1e-2)
        ]
    return _suite("edits", runs, parts)


@suite_command()
@model_option
@parts_option("speed", "threads", "load", "crashes")
@count_option("--seconds", 300, "Of load from eight clients.")
@count_option("--kills", 20, "How often the server is killed.")
def serving(model: str, parts: tuple[str, ...], seconds: int, kills: int) -> "Suite":
    """Time replies while an adapter trains, load a local server, and kill it."""
    from everlearn.jobs.experiments.runner import Run

    with needing_extra("llm", "this benchmark"):
        from benchmarks.llm.serving import crashes, load, token_speed
    from benchmarks.llm import threads

    runs = {
        "speed": [Run("Speed", token_speed, {"model": model})],
        "threads": [Run(way, threads.measure, {"way": way}) for way in threads.WAYS],
        "load": [Run("Load", load, {"model": model, "seconds": seconds})],
        "crashes": [Run("Crashes", crashes, {"model": model, "kills": kills}, 0)],
    }
    return _suite("serving", runs, parts)


COMMANDS = [edits, serving]
