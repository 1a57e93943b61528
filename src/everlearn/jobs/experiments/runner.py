"""Running a suite of experiments. `everlearn.bench` has an example, in its `runner` module."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import xxhash

import everlearn
from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.paths import PathLike, as_path
from everlearn.core.threads import thread_count
from everlearn.io.output import writing
from everlearn.jobs.experiments import environment
from everlearn.jobs.experiments.results import Finished, Results, Table, View, mean_rows, to_json
from everlearn.jobs.resuming import Task, run_once


@dataclass(frozen=True)
class Run:
    """One call of `function(**settings)`, with `seed=seed` too unless that is None.

    Settings are JSON values. Give data as a `Path`: when what it holds changes, the run is redone.
    """

    name: str
    function: Callable[..., Any]
    settings: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None


def _one_table(finished: list[Finished]) -> Iterable[View]:
    return [Table("Results", mean_rows(finished))]


@dataclass(frozen=True)
class Suite:
    """Runs that belong together, and how to sum them up."""

    name: str
    runs: Sequence[Run]
    summarise: Callable[[list[Finished]], Iterable[View]] = _one_table
    """Given the finished runs, in the order of `runs`."""
    description: str = ""
    timed: bool = False
    """Whether runs measure speed, and so must take turns."""


def run(
    suite: Suite,
    out: PathLike | None = None,
    jobs: int | None = 1,
    *,
    fresh: bool = False,
    keep: bool = True,
) -> Results:
    """Run a suite on `jobs` processes, or on whatever back end `joblib.parallel_config` names.

    Each run is stored in the folder `out` as it ends, and the results when all have. Runs found
    there are not repeated, unless `fresh` is true. A run that fails stops the suite. Unless `keep`
    is true, a suite that reaches its end leaves nothing in `out`.
    """
    workers = 1 if suite.timed else thread_count(jobs, "jobs")
    keys = _keys(suite)
    folder = None if out is None else _prepared(as_path(out), suite)
    tasks = {
        key: Task(_label(each), partial(_perform, each), _parsed, _run_file(folder, key))
        for key, each in zip(keys, suite.runs, strict=True)
    }
    outcomes = run_once(list(tasks.values()), lambda: nullcontext(workers), "run", reuse=not fresh)
    done = dict(zip(tasks, outcomes, strict=True))
    # Two suites may share a run, each under its own name.
    finished = [replace(done[key], name=r.name) for key, r in zip(keys, suite.runs, strict=True)]
    results = _gathered(suite, finished)
    if folder and keep:
        with writing(folder / f"{suite.name}-{_digest(keys)[:8]}.json") as file:
            file.write(to_json(results) + b"\n")
    else:
        for path in filter(None, (task.path for task in tasks.values())):
            path.unlink(missing_ok=True)
    return results


def _keys(suite: Suite) -> list[str]:
    """For each run, a digest of all that its result depends on."""
    contents = cache(_contents)
    return [
        _digest(
            [
                everlearn.__version__,
                f"{each.function.__module__}.{each.function.__qualname__}",
                each.seed,
                sorted(each.settings.items()),
                [contents(path) for path in _paths(each)],
            ]
        )
        for each in suite.runs
    ]


def _digest(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(to_json(value))


def _perform(each: Run) -> bytes:
    start, seeding = time.perf_counter(), {} if each.seed is None else {"seed": each.seed}
    try:
        value = each.function(**each.settings, **seeding)
    except EverlearnError as error:
        raise EverlearnError(f"{_label(each)}: {error}") from error
    seconds, context = time.perf_counter() - start, (environment.versions(), environment.hardware())
    finished = Finished(each.name, dict(each.settings), each.seed, value, seconds, *context)
    return to_json(finished) + b"\n"


def _parsed(record: bytes) -> Finished:
    return Finished(**json.loads(record))


def _label(each: Run) -> str:
    return each.name if each.seed is None else f"{each.name}, seed {each.seed}"


def _paths(each: Run) -> list[Path]:
    return [value for _, value in sorted(each.settings.items()) if isinstance(value, Path)]


def _contents(path: Path) -> list[tuple[Path, int, int]]:
    """Sizes and times stand for contents, as in make: a data folder may hold gigabytes."""
    files = sorted(filter(os.path.isfile, path.rglob("*") if path.is_dir() else [path]))
    return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _prepared(folder: Path, suite: Suite) -> Path:
    for data in {path for each in suite.runs for path in _paths(each)}:
        if folder.resolve().is_relative_to(data.resolve()):
            raise EverlearnError(f"cannot keep results in {folder}: {data} is read as data")
    with explaining(f"write {folder}"):
        (folder / "runs").mkdir(parents=True, exist_ok=True)
    return folder


def _run_file(folder: Path | None, key: str) -> Path | None:
    return folder.absolute() / "runs" / f"{key}.json" if folder else None


def _gathered(suite: Suite, finished: list[Finished]) -> Results:
    views, settings = list(suite.summarise(finished)), [each.settings for each in finished]
    shared = {
        name: value
        for first in settings[:1]
        for name, value in first.items()
        if all(name in other and other[name] == value for other in settings)
    }
    return Results(
        suite.name,
        suite.description,
        shared,
        _joined([each.versions for each in finished]),
        _joined([each.hardware for each in finished]),
        [view for view in views if isinstance(view, Table)],
        [view for view in views if not isinstance(view, Table)],
        finished,
    )


def _joined(facts: list[dict[str, str]]) -> dict[str, str]:
    """Runs that were resumed elsewhere may disagree, and then each value is listed."""
    return {
        name: ", ".join(dict.fromkeys(other[name] for other in facts if name in other))
        for name in dict.fromkeys(name for each in facts for name in each)
    }
