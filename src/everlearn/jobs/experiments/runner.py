"""The one runner. A suite is a list of named runs, and a way to turn them into tables and charts.

>>> from everlearn.jobs.experiments.results import Chart, Table, mean_rows
>>> def measure(size, seed):  # Any picklable function. It returns anything that JSON can hold.
...     return {"size": size, "error": 1 / size + seed / 100}
>>> def summarise(finished):
...     rows = mean_rows(finished)  # Runs that share a name are seeds of one experiment.
...     return [Table("Errors", rows), Chart("lines", "Error by size", rows, "size", "error")]
>>> runs = [Run(f"size {n}", measure, {"size": n}, seed) for n in (2, 4) for seed in range(3)]
>>> run(Suite("toy", runs, summarise)).tables[0].rows[0]  # doctest: +ELLIPSIS
{'run': 'size 2', 'size': 2, 'error': Estimate(mean=0.51, margin=0.0248..., count=3)}

`everlearn.cli.suites` turns a function that returns a suite into a command.
"""

import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import orjson
import xxhash

import everlearn
from everlearn.core.atomic import locked, replacing
from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.paths import PathLike, as_path
from everlearn.core.threads import thread_count
from everlearn.jobs.experiments import environment
from everlearn.jobs.experiments.results import Finished, Results, Table, View, mean_rows, to_json

_log = logging.getLogger(__name__)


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
    from joblib import Parallel, delayed

    workers = 1 if suite.timed else thread_count(jobs, "jobs")
    keys = _keys(suite)
    folder = None if out is None else _prepared(as_path(out), suite)
    done = _stored(folder, keys) if folder and not fresh else {}
    waiting = {key: each for key, each in zip(keys, suite.runs, strict=True) if key not in done}
    total = len(done) + len(waiting)
    if done:
        _log.info("Reusing %d of %d runs from %s", len(done), total, folder)
    parallel = Parallel(workers, return_as="generator_unordered", batch_size=1)
    for key, record in parallel(delayed(_perform)(*item) for item in waiting.items()):
        if folder:
            write(_run_file(folder, key), record)
        done[key] = Finished(**orjson.loads(record))
        if total > 1:
            _log.info("Finished %d of %d: %s", len(done), total, _label(waiting[key]))
    # Two suites may share a run, each under its own name.
    finished = [replace(done[key], name=r.name) for key, r in zip(keys, suite.runs, strict=True)]
    results = _gathered(suite, finished)
    if folder and keep:
        write(folder / f"{suite.name}-{_digest(keys)[:8]}.json", to_json(results))
    elif folder:
        for key in done:
            _run_file(folder, key).unlink(missing_ok=True)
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


def write(path: Path, content: bytes) -> None:
    """Replace a file in one step."""
    # One lock for the folder, so that it does not fill with a lock file for each run.
    with (
        locked(path.with_name("everlearn")),
        explaining(f"write {path}"),
        replacing(path) as temporary,
    ):
        temporary.write_bytes(content + b"\n")


def _perform(key: str, each: Run) -> tuple[str, bytes]:
    start, seeding = time.perf_counter(), {} if each.seed is None else {"seed": each.seed}
    try:
        value = each.function(**each.settings, **seeding)
    except EverlearnError as error:
        raise EverlearnError(f"{_label(each)}: {error}") from error
    seconds, context = time.perf_counter() - start, (environment.versions(), environment.hardware())
    return key, to_json(
        Finished(each.name, dict(each.settings), each.seed, value, seconds, *context)
    )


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


def _run_file(folder: Path, key: str) -> Path:
    return folder / "runs" / f"{key}.json"


def _stored(folder: Path, keys: list[str]) -> dict[str, Finished]:
    done = {}
    for key in keys:
        path = _run_file(folder, key)
        if path.exists():
            try:
                done[key] = Finished(**orjson.loads(path.read_bytes()))
            except (ValueError, TypeError):
                _log.warning("%s is damaged, so its run is repeated", path)
    return done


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
