"""The load test that SDMPreMark lacks: many patterns, noisy cues, and cues never stored."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from everlearn.bench.sdm import patterns
from everlearn.bench.sdm.patterns import CLASSIC, DENSE, exact, noisy
from everlearn.core.errors import EverlearnError
from everlearn.jobs.experiments.results import Chart, Finished, HeatMap, Table, View
from everlearn.jobs.experiments.runner import Run
from everlearn.sdm import SDM, Encoder
from everlearn.sdm.packed import Packed

BITS, LOCATIONS = 1024, 8000
LOADS = 0.005, 0.01, 0.02, 0.04, 0.06, 0.09, 0.12, 0.25
NOISES = 0.0, 0.05, 0.1, 0.2, 0.3
DENSITIES = DENSE, 0.05, 0.02
DESIGNS: dict[str, dict[str, Any]] = {
    "classic": CLASSIC | {"locations": LOCATIONS},
    "fixed": {"locations": LOCATIONS},
    "allocated": {"locations": None},
}

_CUES = 200
_SHOWN_LOAD, _SHOWN_NOISE, _OVERLOAD = 0.06, 0.1, 0.12
_TIGHT = 0.125
"""A `max_noise` just above the noise shown."""
_AGES = "oldest", "older", "newer", "newest"


def runs(folder: Path | None, model: str, seed: int) -> list[Run]:
    """A run for each kind of pattern. Real ones come from the first set of texts in `folder`."""
    sources: dict[str, dict[str, Any]] = {"random": {}, "clustered": {}}
    if folder:
        sources["real"] = {"texts": next(iter(patterns.text_sets(folder).values())), "model": model}
    return [
        Run(_name(kind, density), measure, {"kind": kind, "density": density} | given, seed)
        for kind, given in sources.items()
        for density in DENSITIES
    ]


def measure(
    kind: str, density: float, seed: int, texts: Path | None = None, model: str = ""
) -> list[dict[str, Any]]:
    """A row for each design, load and noise."""
    rng, rows = np.random.default_rng(seed), []
    for load in LOADS:
        count = round(load * LOCATIONS)
        if texts:
            drawn = _real(texts, model, density)[: count + _CUES]
        else:
            draw = patterns.random_patterns if kind == "random" else patterns.clustered_patterns
            drawn = draw(count + _CUES, BITS, rng, density)
        stored, strangers = drawn[_CUES:], drawn[:_CUES]
        wanted = stored[np.linspace(0, count - 1, _CUES).astype(int)]
        cues = {noise: noisy(wanted, BITS, noise, rng) for noise in NOISES}
        for design, settings in DESIGNS.items():
            memory = SDM(BITS, seed=seed, threads=1, **settings)
            memory.write(stored)
            shared = {
                "false recall": memory.recall(strangers).known.mean(),
                "false, tight": memory.recall(strangers, max_noise=_TIGHT).known.mean(),
                "bytes": memory.size,
            }
            for noise in NOISES:
                result = memory.recall(cues[noise])
                right, known = exact(result.patterns, wanted), {"known": result.known.mean()}
                ages = dict(zip(_AGES, right.reshape(len(_AGES), -1).mean(axis=1), strict=True))
                cell = {"design": design, "load": load, "noise": noise, "exact": right.mean()}
                rows.append(cell | known | ages | shared)
    return rows


def summarise(finished: list[Finished]) -> Iterator[View]:
    """Tables at one load and noise, and charts over all of them."""
    rows = [{"patterns": run.name} | row for run in finished for row in run.value]

    def chosen(columns: list[str], **wanted: object) -> list[dict[str, Any]]:
        fitting = (row for row in rows if wanted.items() <= row.items())
        return [{column: row[column] for column in columns} for row in fitting]

    yield Table(
        f"Load test: {_SHOWN_LOAD} patterns for each of {LOCATIONS:,} locations, 10% cue noise",
        chosen(
            ["patterns", "design", "exact", "known", "false recall", "false, tight", "bytes"],
            load=_SHOWN_LOAD,
            noise=_SHOWN_NOISE,
        ),
        "False recall is the share of unstored patterns, from the same source, called known. "
        f'"Tight" is with max_noise={_TIGHT}.',
    )
    yield Table(
        f"Exact recall by age, at {_OVERLOAD} patterns for each location",
        chosen(["patterns", *_AGES], design="fixed", load=_OVERLOAD, noise=_SHOWN_NOISE),
    )
    for run in finished:
        curves = chosen(["design", "load", "exact"], patterns=run.name, noise=_SHOWN_NOISE)
        title = f"{run.name}: exact recall at 10% noise"
        yield Chart("lines", title, curves, "load", "exact", "design", log_x=True)
        cells = chosen(["exact"], patterns=run.name, design="fixed")
        yield HeatMap(
            f"{run.name}: fixed locations",
            np.reshape([cell["exact"] for cell in cells], (len(LOADS), len(NOISES))).T.tolist(),
            x_names=list(map(str, LOADS)),
            y_names=list(map(str, NOISES)),
            x="patterns for each location",
            y="cue noise",
            unit="exact recall",
        )


def _name(kind: str, density: float) -> str:
    return f"{kind}, {'dense' if density == DENSE else f'{density:.0%} sparse'}"


def _real(texts: Path, model: str, density: float) -> Packed:
    needed = round(LOADS[-1] * LOCATIONS) + _CUES
    vectors = patterns.embeddings(texts, model, needed)[0]
    if len(vectors) < needed:
        raise EverlearnError(f"{texts} has {len(vectors):,} distinct texts; {needed:,} are needed")
    if density == DENSE:
        return Encoder(vectors.shape[1], BITS).encode(vectors)
    return Encoder(vectors.shape[1], BITS, "k-wta", density=density).fit(vectors).encode(vectors)
