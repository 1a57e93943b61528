"""The smallest memories that bear a given load, and their speed on this host."""

from typing import Any

import numpy as np

from everlearn.bench.sdm.patterns import exact, noisy, random_patterns
from everlearn.bench.sdm.timing import each_call, microseconds
from everlearn.sdm import SDM
from everlearn.sdm.packed import Packed

WANTED = 0.99

_LOCATIONS_A_PATTERN = 8, 11, 16, 22, 32, 45, 64, 128, 256
_WIDER = 1, 2, 4
_FEWEST_LOCATIONS = 256
_MOST_COUNTERS = 1 << 30
_CUES = 400


def recommend(bits: int, patterns: int, noise: float, seed: int) -> list[dict[str, Any]]:
    """A row for fixed locations and one for allocated, each found by trial with random patterns."""
    rng = np.random.default_rng(seed)
    stored = random_patterns(patterns, bits, rng)
    wanted = stored[np.linspace(0, patterns - 1, _CUES).astype(int)]
    cues = noisy(wanted, bits, noise, rng)

    def trial(kind: str, **settings: int | None) -> dict[str, Any]:
        given: dict[str, Any] = {"bits": bits} | settings
        memory = SDM(**given, threads=1)
        memory.write(stored)
        recall = float(exact(memory.read(cues), wanted).mean())
        call = f"SDM({', '.join(f'{name}={value}' for name, value in given.items())})"
        row = {"size": kind, "use": call, "exact": recall, "MiB": memory.size / 2**20}
        return row | (_speed(memory, cues[:50]) if recall >= WANTED else {})

    def fixed() -> dict[str, Any]:
        for each in _LOCATIONS_A_PATTERN:
            locations = each * max(patterns, _FEWEST_LOCATIONS // _LOCATIONS_A_PATTERN[0])
            if locations * bits > _MOST_COUNTERS:
                break
            usual = SDM(1, locations).design.active or 1
            for wider in _WIDER:  # More active locations bear more noise, and fewer patterns.
                active = {"active": min(locations, usual * wider)} if wider > 1 else {}
                row = trial("constant", locations=locations, **active)
                if row["exact"] >= WANTED:
                    return row
        return {"size": "constant", "use": "none found within 1 GiB"}

    return [fixed(), trial("growing", locations=None)]


def _speed(memory: SDM, cues: Packed) -> dict[str, float]:
    reading = microseconds({"read µs": each_call(memory.read, cues)}, len(cues))
    return reading | microseconds({"write µs": each_call(memory.write, cues)}, len(cues))
