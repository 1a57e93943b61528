"""How many patterns each variant of the memory holds."""

from typing import Any

import numpy as np

from everlearn.bench.sdm.patterns import CLASSIC, clustered_patterns, exact, noisy, random_patterns
from everlearn.jobs.experiments.runner import Run
from everlearn.sdm import SDM, theory

WANTED = 0.95

_SPARSE = 0.03
_CUES = 300
_PRECISION = 1.03


def runs(bits: int, locations: int, noise: float, seeds: range) -> list[Run]:
    """A run for each variant and seed."""
    shared = {"bits": bits, "locations": locations, "noise": noise}
    return [
        Run(name, measure, shared | {"variant": variant}, seed)
        for name, variant in _variants(bits, locations).items()
        for seed in seeds
    ]


def measure(
    bits: int, locations: int, noise: float, variant: dict[str, Any], seed: int
) -> dict[str, float]:
    """For each kind of pattern, the most for each location of which 95% are recalled exactly."""
    kinds = {
        "random": (random_patterns, 0.5),
        "clustered": (clustered_patterns, 0.5),
        f"{_SPARSE:.0%} sparse": (random_patterns, _SPARSE),
    }
    settings: dict[str, Any] = {"locations": locations} | variant

    def bears(kind: str, count: int) -> bool:
        (draw, density), rng = kinds[kind], np.random.default_rng([seed, count])
        stored = draw(count, bits, rng, density)
        memory = SDM(bits, **settings, seed=seed, threads=1)
        memory.write(stored)
        wanted = stored[np.linspace(0, count - 1, _CUES).astype(int)]
        return exact(memory.read(noisy(wanted, bits, noise, rng)), wanted).mean() >= WANTED

    def most(kind: str) -> int:
        if "locations" in variant and bears(kind, locations):
            return locations
        low, high = 0, locations
        while high > max(low + 1, low * _PRECISION):
            middle = max(low + 1, int((max(low, 1) * high) ** 0.5))
            low, high = (middle, high) if bears(kind, middle) else (low, middle)
        return low

    return {kind: most(kind) / locations for kind in kinds}


def _variants(bits: int, locations: int) -> dict[str, dict[str, Any]]:
    usual = SDM(1, locations).design.active or 1
    radii = theory.radius_for(bits, usual / locations * np.array([0.25, 0.5, 1, 2])).tolist()
    return {f"classic, radius {radius}": CLASSIC | {"radius": radius} for radius in radii} | {
        "classic, adaptive radius": CLASSIC | {"activation": "adaptive"},
        "fixed": {},
        **{f"active={active}": {"active": active} for active in (-(-usual // 2), 2 * usual)},
        **{f"rule={rule}": {"rule": rule} for rule in ("kanerva", "error-correcting")},
        **{f"weights={weights}": {"weights": weights} for weights in ("plain", "exponential")},
        "cue_weight=0": {"cue_weight": 0},
        **{
            f"activation={activation}": {"activation": activation}
            for activation in ("radius", "adaptive", "selected", "hyperplane")
        },
        "locations=None": {"locations": None},
    }
