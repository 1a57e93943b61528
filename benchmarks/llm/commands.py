"""The assistant's suites of edits and serving."""

from pathlib import Path
from typing import TYPE_CHECKING

from everlearn.cli.bench.llm import count_option, model_option, parts_option
from everlearn.cli.suites import (
    folder_argument,
    suite_command,
    validation_option,
)
from everlearn.core.errors import needing_extra

if TYPE_CHECKING:
    from everlearn.jobs.experiments.runner import Run, Suite


def _suite(name: str, runs: dict[str, list["Run"]], parts: tuple[str, ...]) -> "Suite":
    from everlearn.jobs.experiments.results import table_each
    from everlearn.jobs.experiments.runner import Suite

    return Suite(name, [run for part in parts for run in runs[part]], table_each, timed=True)


@suite_command()
@folder_argument
@model_option
@parts_option("sequential", "peers", "near-misses", "capacity")
@count_option("--edits", 1000, "For each data set.")
@count_option("--peer-edits", 50, "For the other editors, which are slower.")
@count_option("--sample", 250, "How many edits each variant is scored on.")
@count_option("--facts", 10_000, "For the test of capacity.")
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
    from everlearn.bench.llm.edit_sets import SPLITS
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
    for name in SPLITS:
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
