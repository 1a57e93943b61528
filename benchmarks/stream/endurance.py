"""Long lives: gigabytes of drifting text under a size cap, and hundreds of sources."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.process import require_linux, resident_mib
from benchmarks.samples import drifting_text, invented_language
from everlearn.bench.domains import learn_all, load, saved, split, warm_up
from everlearn.jobs.experiments.results import Chart, Finished, Table, View
from everlearn.stream import StreamModel

_STAGES = 10
_SOURCE_BYTES = 100_000

_log = logging.getLogger(__name__)


def drift(folder: Path, preset: str, max_size: int, total: int) -> dict[str, list[dict[str, Any]]]:
    """Two tables: how a capped model fares as it fills, then how well it still learns.

    For the second, each domain is learned by a copy of the worn model, and by a fresh model.
    """
    require_linux()
    domains = load(folder)
    warm_up()
    model, blocks, stages = StreamModel(preset, max_size, threads=1), drifting_text(seed=0), []
    for stage in range(1, _STAGES + 1):
        before, seconds = model.bytes_learned, 0.0
        while model.bytes_learned == before or model.bytes_learned < total * stage / _STAGES:
            seconds += learn_all(model, [next(blocks)])
        _log.info("Learned %d MB of drifting text", model.bytes_learned // 10**6)
        stages.append(
            {
                "learned_mb": model.bytes_learned // 10**6,
                "learn_mb_per_s": (model.bytes_learned - before) / seconds / 1e6,
                "model_mib": model.size / 2**20,
                "process_mib": resident_mib(),
                "regimes": len(model.regimes),
            }
        )
    rows = []
    with saved(model) as path:
        for domain in domains:
            worn, fresh = StreamModel.load(path), StreamModel(preset, max_size)
            worn.adapt = fresh.adapt = True
            worn.learn(domain.training)
            fresh.learn(domain.training)
            bits, best = domain.bits(worn), domain.bits(fresh)
            rows.append({"domain": domain.name, "worn": bits, "fresh": best, "gap": bits - best})
    return {"stages": stages, "domains": rows}


def summarise_drift(finished: list[Finished]) -> Iterator[View]:
    stages, domains = finished[0].value["stages"], finished[0].value["domains"]
    yield Table("As the model fills", stages)
    yield Table("Learning afterwards", domains)
    yield Chart("lines", "Memory as the model fills", stages, "learned_mb", "process_mib")


def many_sources(preset: str, max_size: int | None, count: int) -> dict[str, Any]:
    """Learn `count` invented languages, one call each."""
    model = StreamModel(preset, max_size, threads=1)
    model.adapt = True
    warm_up()
    domains = [split(str(seed), invented_language(seed, _SOURCE_BYTES)) for seed in range(count)]
    when_new, seconds = [], 0.0
    for domain in domains:
        seconds += learn_all(model, [domain.training])
        when_new.append(domain.bits(model))
    final = np.array([domain.bits(model) for domain in domains])
    lost = (final - when_new)[:-1]
    return {
        "sources": count,
        "regimes": len(model.regimes),
        "final": final.mean(),
        "bwt": lost.mean(),
        "worst_forgetting": lost.max(),
        "model_mib": model.size / 2**20,
        "learn_mb_per_s": model.bytes_learned / seconds / 1e6,
    }
