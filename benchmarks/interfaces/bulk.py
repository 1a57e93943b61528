"""Timing one bulk feature: what its commands add to the library's call, and how each grows."""

import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.interfaces.features import OUTPUT, Job, features
from benchmarks.process import one_processor, peak_mib, require_linux, reset_peak, run_command
from everlearn.core.learner import Learner

Timing = tuple[float, float]
"""Seconds and peak MiB."""

_PYTHON = "Python"


def measure(name: str, scale: float, rounds: int) -> list[dict[str, Any]]:
    """A row for each interface, from the quickest of `rounds` in which they take turns."""
    require_linux()
    feature = features()[name]
    usual, timings = max(2, round(scale * feature.usual)), defaultdict[str, list[Timing]](list)
    with one_processor(), tempfile.TemporaryDirectory() as root:
        folders = [Path(tempfile.mkdtemp(dir=root)) for _ in range(3)]
        jobs = list(map(feature.prepare, folders, (1, usual, 10 * usual)))
        jobs[0].kernel()  # Compiled and loaded before anything is timed.
        # The sizes take turns too, since a slow spell would pass for growth beyond start-up.
        for turns in zip(*(list(map(_turn, jobs, folders)) for _ in range(rounds)), strict=True):
            for interface in turns[0]:
                timings[interface].append(min(turn[interface] for turn in turns))
    (start, _), _, (end, _) = timings[_PYTHON]
    rows = {interface: _row(*each) for interface, each in timings.items()}
    for row in list(rows.values())[1:]:
        row["times Python"] = (row["large s"] - row["tiny s"]) / (end - start)
    about = {"feature": name, "usual": f"{usual:,} {feature.unit}"}
    return [about | {"interface": interface} | row for interface, row in rows.items()]


def _turn(job: Job, folder: Path) -> dict[str, Timing]:
    (folder / OUTPUT).unlink(missing_ok=True)
    timings = _in_python(job, folder)
    for variant, arguments in job.commands.items():
        (folder / OUTPUT).unlink(missing_ok=True)
        timings[", ".join(filter(None, ["command", variant]))] = run_command(*arguments)
    return timings


def _in_python(job: Job, folder: Path) -> dict[str, Timing]:
    before, start = reset_peak(), time.perf_counter()
    made = job.kernel()
    timings = {_PYTHON: (time.perf_counter() - start, peak_mib() - before)}
    if isinstance(made, Learner):
        made.save(folder / OUTPUT)
        timings[f"{_PYTHON}, then save"] = time.perf_counter() - start, peak_mib() - before
    return timings


def _row(tiny: Timing, usual: Timing, large: Timing) -> dict[str, Any]:
    seconds = {"tiny s": tiny[0], "usual s": usual[0], "large s": large[0]}
    return seconds | {"usual MiB": round(usual[1]), "large MiB": round(large[1])}
