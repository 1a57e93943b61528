"""`Design`: a memory's settings, checked, and with its defaults filled in."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from everlearn.core.errors import EverlearnError, one_of, real_number, whole_number
from everlearn.sdm.counters import Reals
from everlearn.sdm.packed import MOST_BITS

ACTIVATIONS = ("top-k", "radius", "adaptive", "selected", "hyperplane")
WEIGHTS = ("plain", "linear", "exponential")
RULES = ("kanerva", "error-correcting", "protected")

_MOST_COUNTERS = 1 << 35
_MOST_COORDINATES = 32
_SMALLEST_CORRECTING_LIMIT = 16


@dataclass(frozen=True)
class Design:
    """The arguments of `SDM`, which describes them. A setting that does not apply is None."""

    bits: int
    locations: int | None
    data_bits: int
    activation: str
    active: int | None
    radius: int | None
    coordinates: int | None
    weights: str
    decay: float | None
    rule: str
    counter_limit: int
    cue_weight: float
    seed: int

    def for_kernels(self) -> Reals:
        """The settings that kernels need, as one array."""
        weighting, rule = WEIGHTS.index(self.weights), RULES.index(self.rule)
        values = [weighting, self.decay or 0, rule, self.counter_limit, self.cue_weight]
        return np.array(values, np.float32)


def design(**given: Any) -> Design:
    """Check `SDM`'s arguments, and fill in their defaults."""
    bits = whole_number("bits", given["bits"], 1, MOST_BITS)
    data_bits = _whole(given, "data_bits", bits, 1, MOST_BITS)
    locations = _whole(given, "locations", None, 1, _MOST_COUNTERS // max(bits, data_bits or 0, 64))
    activation = one_of("activation", given["activation"], ACTIVATIONS)
    weights, rule = (
        one_of("weights", given["weights"], WEIGHTS),
        one_of("rule", given["rule"], RULES),
    )
    if locations is None and activation != "top-k":
        raise EverlearnError(f"allocated locations are activated by top-k, not by {activation}")
    applies = {
        "active": activation == "top-k",
        "radius": activation == "radius" or locations is None,
        "coordinates": activation in ("selected", "hyperplane"),
        "decay": weights == "exponential",
    }
    for name, needed in applies.items():
        if given[name] is not None and not needed:
            cause = f"weights={weights!r}" if name == "decay" else f"activation={activation!r}"
            raise EverlearnError(f"{name} has no meaning with {cause}")
    defaults = _defaults(bits, locations, activation)
    settings = given | {name: defaults[name] for name in applies if given[name] is None}
    settings |= {name: None for name, needed in applies.items() if not needed}
    least_limit = 1 if rule == "kanerva" else _SMALLEST_CORRECTING_LIMIT
    return Design(
        bits=bits,
        locations=locations,
        data_bits=data_bits or bits,
        activation=activation,
        active=_whole(settings, "active", None, 1, locations or MOST_BITS),
        radius=_whole(settings, "radius", None, 0, bits),
        coordinates=_whole(settings, "coordinates", None, 1, min(bits, _MOST_COORDINATES)),
        weights=weights,
        decay=None
        if settings["decay"] is None
        else real_number("decay", settings["decay"], 0, 100),
        rule=rule,
        counter_limit=whole_number("counter_limit", given["counter_limit"], least_limit, 127),
        cue_weight=real_number("cue_weight", given["cue_weight"], 0, 1),
        seed=whole_number("seed", given["seed"], 0),
    )


def _whole(given: dict[str, Any], name: str, default: int | None, least: int, most: int) -> Any:
    return default if given[name] is None else whole_number(name, given[name], least, most)


def _defaults(bits: int, locations: int | None, activation: str) -> dict[str, float]:
    decay = 3 / math.sqrt(bits)
    if locations is None:
        return {"active": 1, "radius": 0, "coordinates": 0, "decay": decay}
    # Kanerva's optimum grows as the cube root of the locations. The factor is measured.
    active = max(1, min(round(4.8 * locations ** (1 / 3)), locations // 4))
    coordinates = 2 if activation == "hyperplane" else round(math.log2(locations / active))
    radius = 0
    if activation == "radius":
        from everlearn.sdm.theory import radius_for

        radius = int(radius_for(bits, active / locations))
    coordinates = min(max(1, coordinates), bits)
    return {"active": active, "radius": radius, "coordinates": coordinates, "decay": decay}
