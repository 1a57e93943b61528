"""Clocks, and running a measurement with kernels compiled for a chosen processor."""

import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from llvmlite.binding import get_host_cpu_features
from numpy.typing import ArrayLike

from everlearn.core.errors import EverlearnError

Row = dict[str, Any]

_X86_64_V3 = "sse,sse2,sse3,ssse3,sse4.1,sse4.2,popcnt,avx,avx2,fma,f16c,bmi,bmi2,lzcnt,movbe"


class Seconds(NamedTuple):
    """How long something took. CPU time includes the system's share, and child processes."""

    cpu: float
    wall: float


def clocked(action: Callable[[], object]) -> Seconds:
    """Time one call by both clocks."""
    cpu, wall = _cpu_seconds(), time.perf_counter()
    action()
    return Seconds(_cpu_seconds() - cpu, time.perf_counter() - wall)


def in_turns(actions: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, np.ndarray]:
    """The wall seconds of each action in each round, after one round to warm up."""
    seconds = [[clocked(action).wall for action in actions.values()] for _ in range(rounds + 1)]
    return dict(zip(actions, np.transpose(seconds[1:]), strict=True))


def median(values: ArrayLike) -> float:
    """The median over rounds. Take ratios first, so that a slow spell affects both sides."""
    return float(np.median(np.asarray(values)))


def numba_settings(kernels: str) -> dict[str, str]:
    """The environment variables that make Numba compile for "avx2" or for the "host"."""
    if kernels == "host":
        return {}
    if not get_host_cpu_features().get("avx2"):
        raise EverlearnError("this processor has no AVX2; give --kernels host")
    features = ",".join(f"+{feature}" for feature in _X86_64_V3.split(","))
    return {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": features}


def with_each(kernels: Iterable[str], measure: Callable[[], list[Row]]) -> list[Row]:
    """Call `measure` in a new process for each kind of kernels, since Numba chooses at import."""
    rows, spawn = [], multiprocessing.get_context("spawn")
    for kind in kernels:
        with (
            mock.patch.dict(os.environ, numba_settings(kind)),
            ProcessPoolExecutor(1, spawn) as process,
        ):
            rows += [{"kernels": kind} | row for row in process.submit(measure).result()]
    return rows


def lowest(rows: list[Row], by: list[str], ratio: str) -> list[Row]:
    """Of the rows that agree in the columns `by`, the one with the lowest `ratio`."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in by), []).append(row)
    return [min(group, key=lambda row: row[ratio]) for group in groups.values()]


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
