"""The theory beside simulations of Kanerva's design."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from everlearn.bench.sdm.patterns import CLASSIC, exact, noisy
from everlearn.sdm import SDM, HammingIndex, theory
from everlearn.sdm.packed import Packed, ones, random_rows

BITS, LOCATIONS = 1024, 8000

_TRIALS = 2000
_TOLERANCE = 0.15

Comparison = tuple[str, str, Any, Any]
"""What is compared, where the prediction comes from, the prediction, and the measurement."""


def compare(seed: int) -> list[dict[str, Any]]:
    """A row for each quantity: as simulated, and as the equations give it."""
    rng = np.random.default_rng(seed)
    return [
        {
            "quantity": quantity,
            "source": source,
            "predicted": float(predicted),
            "measured": float(measured),
            "within 15%": bool(abs(predicted - measured) <= _TOLERANCE * abs(measured)),
        }
        for part in (_geometry, _errors, _limits)
        for quantity, source, predicted, measured in part(rng)
    ]


def _geometry(rng: np.random.Generator) -> Iterator[Comparison]:
    index, cues = HammingIndex(BITS, threads=1), random_rows(_TRIALS, BITS, rng)
    index.add(random_rows(LOCATIONS, BITS, rng))
    active, nearest = index.search_radius(cues, 470)[1], index.search(cues, 1)[0]
    expected = theory.expected_active(BITS, LOCATIONS, 470)
    yield "Active locations, radius 470", "Eq. 10", expected, np.mean(list(map(len, active)))
    used = len(np.unique(np.concatenate(active[:200]))) / LOCATIONS
    expected = theory.interference_probability(BITS, 200, 470)
    yield "Locations used by 200 patterns", "Eq. 22", expected, used
    expected = theory.miss_probability(BITS, LOCATIONS, 450)
    yield "Cues that activate nothing, radius 450", "Eq. 20", expected, np.mean(nearest > 450)
    median = np.median(nearest)
    yield "Critical radius", "Eq. 18", theory.published_critical_radius(BITS), median
    yield "Critical radius", "critical_radius", theory.critical_radius(BITS, LOCATIONS), median
    memory = SDM(BITS, LOCATIONS, activation="selected", coordinates=7, threads=1)
    expected = LOCATIONS * theory.coordinate_probability(7)
    yield "Active locations, 7 coordinates", "Eq. 7", expected, memory.recall(cues).activated.mean()


def _filled(count: int, radius: int, rng: np.random.Generator) -> tuple[SDM, Packed, Packed]:
    memory = SDM(BITS, LOCATIONS, radius=radius, threads=1, **CLASSIC)
    addresses, data = random_rows(count, BITS, rng), random_rows(count, BITS, rng)
    memory.write(addresses, data)
    return memory, addresses, data


def _error_rate(count: int, radius: int, rng: np.random.Generator, noise: float = 0) -> float:
    memory, addresses, data = _filled(count, radius, rng)
    return ones(memory.read(noisy(addresses, BITS, noise, rng), 1) ^ data).mean() / BITS


def _errors(rng: np.random.Generator) -> Iterator[Comparison]:
    radius, probability = 470, theory.activation_probability(BITS, 470)
    for count in (500, 2000):
        quantity = f"Wrong bits a read, {count:,} patterns"
        measured = BITS * _error_rate(count, radius, rng)
        expected = BITS * (1 - theory.bit_accuracy(LOCATIONS, count, probability))
        yield quantity, "Eq. 4", expected, measured
        expected = BITS * theory.read_error_rate(BITS, LOCATIONS, count, radius)
        yield quantity, "read_error_rate", expected, measured
    expected = BITS * theory.read_error_rate(BITS, LOCATIONS, 500, radius, 0.1)
    measured = BITS * _error_rate(500, radius, rng, 0.1)
    yield "Wrong bits a read, 500 patterns, 10% noise", "read_error_rate", expected, measured
    memory, addresses, data = _filled(100, radius, rng)
    cues = noisy(addresses.repeat(10, axis=0), BITS, 0.1, rng)
    measured = exact(memory.read(cues, 1), data.repeat(10, axis=0)).mean()
    quantity = "Exact recall, 100 patterns, 10% noise"
    yield quantity, "Eq. 9, 17", theory.retrieval_probability(BITS, radius, 0.1), measured
    expected = theory.recall_probability(BITS, LOCATIONS, 100, radius, 0.1)
    yield quantity, "recall_probability", expected, measured


def _limits(rng: np.random.Generator) -> Iterator[Comparison]:
    best = min(range(458, 484, 2), key=lambda radius: _error_rate(1000, radius, rng))
    quantity, optimal = "Best radius, 1,000 patterns", theory.optimal_radius(BITS, LOCATIONS, 1000)
    # Radii all lie near half the bits, so they are compared by the locations that they activate.
    for source, radius in {
        "Eq. 5": optimal,
        "Eq. 5's 0.4 n": int(0.4 * BITS),
        "Eq. 20": theory.balanced_radius(BITS, LOCATIONS, 1000),
    }.items():
        expected, measured = theory.expected_active(BITS, LOCATIONS, [radius, best])
        yield f"{quantity}, as active locations", source, expected, measured
    counts = range(300, 1000, 25)
    radii = theory.optimal_radius(BITS, LOCATIONS, counts).tolist()
    held, radius = next(
        each for each in zip(counts, radii, strict=True) if _error_rate(*each, rng) > 0.001
    )
    yield "Patterns at 0.1% wrong bits", "Eq. 4, 5", theory.capacity(LOCATIONS), held
    measured = theory.log2_utilisation(held, BITS, LOCATIONS, radius)
    yield "Utilisation, log2", "Eq. 12, 21", np.log2(0.5), measured
    size = SDM(BITS, LOCATIONS).size / 2**20
    yield "MiB", "Eq. 23", theory.published_memory_bits(LOCATIONS, BITS, BITS, 256) / 2**23, size
    yield "MiB", "memory_bits", theory.memory_bits(LOCATIONS, BITS, BITS) / 2**23, size
