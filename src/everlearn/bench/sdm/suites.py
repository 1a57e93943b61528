"""The suites, as the runner takes them."""

from collections.abc import Iterator
from pathlib import Path

from everlearn.bench.sdm import advice, capacity, load, neighbours, premark, simulation
from everlearn.bench.sdm.patterns import text_sets
from everlearn.jobs.experiments.results import (
    Chart,
    Finished,
    Table,
    View,
    averaged,
    by_name,
    mean_rows,
)
from everlearn.jobs.experiments.runner import Run, Suite


def premark_suite(
    folder: Path | None, load_test: bool, model: str, seed: int, **wanted: float
) -> Suite:
    """The paper's benchmark, with the load test or the sizing advice if asked."""

    def summarise(finished: list[Finished]) -> Iterator[View]:
        yield from premark.summarise(finished[0].value)
        yield Table(
            "Recommended for {patterns:,} patterns and {noise:.0%} cue noise".format(**wanted),
            finished[1].value,
            "The smallest tried that recalls 99% of random patterns, timed on this host. Patterns "
            "that resemble one another need the growing one.",
        )
        if finished[2:]:
            yield from load.summarise(finished[2:])

    runs = [Run("sweep", premark.sweep, {}, seed), Run("advice", advice.recommend, wanted, seed)]
    runs += load.runs(folder, model, seed) if load_test or folder else []
    return Suite("premark", runs, summarise, timed=True)


def capacity_suite(bits: int, locations: int, noise: float, seeds: range) -> Suite:
    """How many patterns each design holds."""

    def summarise(finished: list[Finished]) -> Iterator[View]:
        rows = mean_rows(finished, "variant")
        title = f"Patterns for each location, with 95% recalled exactly from {noise:.0%} noise"
        yield Table(title, rows, "Each variant is fixed locations but for what it names.")
        yield Chart("bars", "Random patterns in fixed locations", rows[:-1], "variant", "random")

    return Suite("capacity", capacity.runs(bits, locations, noise, seeds), summarise)


def theory_suite(seed: int) -> Suite:
    """The paper's equations beside simulation."""
    title = f"Kanerva's design: {simulation.LOCATIONS:,} locations of {simulation.BITS:,} bits"
    run = Run("theory", simulation.compare, {}, seed)
    return Suite("theory", [run], lambda finished: [Table(title, finished[0].value)])


def encoders_suite(folder: Path, seeds: range, **settings: object) -> Suite:
    """How well each method keeps the neighbours of real sentences."""

    def summarise(finished: list[Finished]) -> Iterator[View]:
        for name, runs in by_name(finished).items():
            rows = [averaged(each) for each in zip(*(run.value for run in runs), strict=True)]
            yield Table(
                name,
                rows,
                '"10 in 100" is the share of the 10 nearest by cosine found among the 100 nearest '
                'codes. "Same label" is of the nearest one.',
            )
            yield Chart("bars", f"{name}: neighbours kept", rows, "method", "10 in 10")

    runs = [
        Run(name, neighbours.measure, settings | {"texts": path}, seed)
        for name, path in text_sets(folder).items()
        for seed in seeds
    ]
    return Suite("encoders", runs, summarise)
