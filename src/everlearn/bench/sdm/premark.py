"""SDMPreMark as the CALM paper ran it: one pattern, in each of 1,470 configurations."""

import time
from collections.abc import Iterator
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np

from everlearn.bench.sdm.patterns import CLASSIC
from everlearn.jobs.experiments.results import Chart, Row, Table, View
from everlearn.sdm import SDM, theory
from everlearn.sdm.packed import ones, random_rows

BITS = 32, 64, 128, 256, 512, 1024
LOCATIONS = 500, 1000, 3000, 5000, 8000
RADIUS_FACTORS = 0.05, 0.1, 0.2, 0.4, 0.6, 0.78, 0.9
CYCLES = 1, 5, 10, 15, 30, 50, 100

_TABLE_5 = 1024, 0.6

Record = dict[str, Any]


def sweep(seed: int) -> dict[str, Any]:
    """The paper's metrics for each configuration, and the seconds for them all."""
    rng = np.random.default_rng(seed)
    _trial(BITS[0], LOCATIONS[0], RADIUS_FACTORS[0], 1, rng)  # Kernels load, or compile.
    start, grid = time.perf_counter(), product(BITS, LOCATIONS, RADIUS_FACTORS, CYCLES)
    records = [_trial(*configuration, rng) for configuration in grid]
    return {"configurations": records, "seconds": time.perf_counter() - start}


def _trial(
    bits: int, locations: int, factor: float, cycles: int, rng: np.random.Generator
) -> Record:
    radius, pattern = max(1, int(bits * factor)), random_rows(1, bits, rng)
    start = time.perf_counter()
    seed = int(rng.integers(2**31))
    memory = SDM(bits, locations, radius=radius, seed=seed, threads=1, **CLASSIC)
    memory.write(pattern.repeat(cycles, axis=0))
    recalled = memory.read(pattern[0], iterations=1)
    seconds, wrong = time.perf_counter() - start, int(ones(recalled ^ pattern[0]))
    return {
        "vector_dim": bits,
        "num_locations": locations,
        "access_radius": radius,
        "radius_factor": factor,
        "reinforce": cycles,
        "match_ratio": 1 - wrong / bits,
        "exact": not wrong,
        "input_ones": int(ones(pattern[0])),
        "recalled_ones": int(ones(recalled)),
        "sparsity_ratio": int(ones(pattern[0])) / bits,
        "duration_seconds": seconds,
    }


def summarise(value: dict[str, Any]) -> Iterator[View]:
    """The paper's grid, beside what theory predicts for it."""
    records = [each | {"predicted": _predicted(each)} for each in value["configurations"]]
    agreed = sum(each["exact"] == (each["predicted"] > 0.5) for each in records)
    summary = {
        "configurations": len(records),
        "seconds": value["seconds"],
        "recalled exactly": sum(each["exact"] for each in records),
        "expected": sum(each["predicted"] for each in records),
        "as predicted": agreed,
    }
    yield Table(
        "SDMPreMark",
        [summary],
        "Each configuration stores one pattern, which is recalled if any location is activated.",
    )
    yield Table("By radius", [_means(*group) for group in _groups(records, "radius_factor")])
    yield Table(
        "Critical radius, as a share of the bits",
        [_critical(key["vector_dim"], group) for key, group in _groups(records, "vector_dim")],
        "The grid has no radius between 0.4 and 0.6. Theory is for 1,000 locations.",
    )
    yield Table("By cycles", [_means(*group) for group in _groups(records, "reinforce")])
    widest = [each for each in records if (each["vector_dim"], each["radius_factor"]) == _TABLE_5]
    yield Table(
        "By locations, at 1,024 bits and radius 614",
        [_means(*group) for group in _groups(widest, "num_locations")],
        "The paper's Table 5. Times include making the memory.",
    )
    cells = _groups(records, "vector_dim", "num_locations", "radius_factor")
    rows = [_means(*cell) for cell in cells]
    yield Chart("scatter", "Measured against predicted recall", rows, "predicted", "exact")
    curves = [_means(*each) for each in _groups(records, "vector_dim", "radius_factor")]
    yield Chart("lines", "Recall by radius", curves, "radius_factor", "exact", "vector_dim")
    times = [_means(*each) for each in _groups(records, "reinforce", "num_locations")]
    yield Chart("lines", "Time by size", times, "num_locations", "milliseconds", "reinforce")


def _predicted(record: Record) -> float:
    given = record["vector_dim"], record["num_locations"], record["access_radius"]
    return float(1 - theory.miss_probability(*given))


def _groups(records: list[Record], *fields: str) -> list[tuple[Record, list[Record]]]:
    groups: dict[tuple[Any, ...], list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(record[field] for field in fields), []).append(record)
    return [(dict(zip(fields, key, strict=True)), group) for key, group in groups.items()]


def _means(key: Record, group: list[Record]) -> Row:
    fields = "match_ratio", "exact", "predicted"
    means = {field: fmean(each[field] for each in group) for field in fields}
    return key | means | {"milliseconds": 1000 * fmean(each["duration_seconds"] for each in group)}


def _critical(bits: int, records: list[Record]) -> Row:
    by_radius = _groups(
        [each for each in records if each["num_locations"] == 1000], "radius_factor"
    )
    working = [key for key, group in by_radius if fmean(each["exact"] for each in group) > 0.5]
    return {
        "bits": bits,
        "first on the grid": working[0]["radius_factor"],
        "theory": float(theory.critical_radius(bits, 1000) / bits),
        "paper": float(theory.published_critical_radius(bits) / bits),
    }
