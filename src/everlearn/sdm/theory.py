"""The theory of sparse distributed memory, numbered as in the CALM paper.

It describes Kanerva's design: uniformly random addresses and patterns, activation by radius, plain
weights. Arguments may be arrays, except where a function searches. `everlearn bench theory`
compares these functions with simulation.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from everlearn.core.errors import EverlearnError

Numbers = Any
"""A number, or an array of them if an argument was one."""


def _within(name: str, value: ArrayLike, least: float, most: float = math.inf) -> Numbers:
    array = np.asarray(value)
    if array.dtype.kind not in "iuf" or not np.all((array >= least) & (array <= most)):
        limits = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise EverlearnError(f"{name} must be {limits}, not {value!r:.60}")
    return array.astype(np.float64)[()]


def distance_from_dot(bits: ArrayLike, dot: ArrayLike) -> Numbers:
    """Eq. 1: the Hamming distance of two vectors of +1 and -1 with this dot product."""
    return (_within("bits", bits, 1) - _within("dot", dot, -math.inf)) / 2


def retrieval_probability(bits: ArrayLike, radius: ArrayLike, error_rate: ArrayLike) -> Numbers:
    """Eq. 9 and 17: the chance that a noisy cue lies within `radius` of its original.

    The paper calls this the chance of recall, which it is only where a location sits at the
    original, as an allocated one does. For fixed locations, see `recall_probability`.
    """
    bits, rate = _within("bits", bits, 1), _within("error_rate", error_rate, 0, 1)
    return stats.binom.cdf(_within("radius", radius, -1), bits, rate)


def activation_probability(bits: ArrayLike, radius: ArrayLike) -> Numbers:
    """Eq. 10: the chance that a given location lies within `radius` of a cue."""
    return retrieval_probability(bits, radius, 0.5)


def expected_active(bits: ArrayLike, locations: ArrayLike, radius: ArrayLike) -> Numbers:
    """Eq. 10: the mean number of locations that a cue activates."""
    return _within("locations", locations, 1) * activation_probability(bits, radius)


def coordinate_probability(coordinates: ArrayLike, density: ArrayLike = 0.5) -> Numbers:
    """Eq. 7: the chance that a location of Jaeckel's designs is active.

    `density` is the cue's share of ones in the hyperplane design, and 0.5 for selected coordinates.
    """
    return _within("density", density, 0, 1) ** _within("coordinates", coordinates, 1)


def exponential_weight(distance: ArrayLike, radius: ArrayLike, decay: ArrayLike) -> Numbers:
    """Eq. 8: the weight of a location, which is 0 beyond the radius."""
    distance = _within("distance", distance, 0)
    return np.exp(-_within("decay", decay, 0) * distance) * (
        distance <= _within("radius", radius, 0)
    )


def miss_probability(bits: ArrayLike, locations: ArrayLike, radius: ArrayLike) -> Numbers:
    """Eq. 20: the chance that a cue activates nothing."""
    locations = _within("locations", locations, 1)
    return np.exp(special.xlog1py(locations, -activation_probability(bits, radius)))


def radius_for(bits: ArrayLike, probability: ArrayLike) -> Numbers:
    """The least radius that activates a location with at least this probability."""
    probability = _within("probability", probability, 0, 1)
    return np.maximum(stats.binom.ppf(probability, _within("bits", bits, 1), 0.5), 0).astype(
        np.int64
    )


def optimal_probability(locations: ArrayLike, patterns: ArrayLike) -> Numbers:
    """Eq. 5: the activation probability with the best signal to noise for an exact cue."""
    return (2 * _within("locations", locations, 1) * _within("patterns", patterns, 1)) ** (-1 / 3)


def optimal_radius(bits: ArrayLike, locations: ArrayLike, patterns: ArrayLike) -> Numbers:
    """Eq. 5: the radius for `optimal_probability`. It nears bits / 2, and is not 0.4 of them."""
    return radius_for(bits, optimal_probability(locations, patterns))


def critical_radius(bits: ArrayLike, locations: ArrayLike) -> Numbers:
    """The least radius at which a cue is likelier than not to activate something.

    This is the threshold that SDMPreMark finds. It replaces Eq. 18.
    """
    return radius_for(bits, -np.expm1(-math.log(2) / _within("locations", locations, 1)))


def published_critical_radius(bits: ArrayLike) -> Numbers:
    """Eq. 18 as printed. Its 0.6 is only the next point of the paper's grid after 0.4."""
    bits = _within("bits", bits, 1)
    return bits * np.select([bits <= 64, bits <= 256], [0.375, 0.4], 0.6)


def interference_probability(bits: ArrayLike, patterns: ArrayLike, radius: ArrayLike) -> Numbers:
    """Eq. 22: the share of locations that hold something. The number of locations cancels."""
    return -np.expm1(-_within("patterns", patterns, 0) * activation_probability(bits, radius))


def balanced_radius(
    bits: int, locations: int, patterns: int, miss_cost: float = 1, interference_cost: float = 1
) -> int:
    """Eq. 20: the radius with the least weighted sum of misses and interference."""
    radii = np.arange(_within("bits", bits, 1) + 1)
    misses = _within("miss_cost", miss_cost, 0) * miss_probability(bits, locations, radii)
    shared = interference_probability(bits, patterns, radii)
    return int(np.argmin(misses + _within("interference_cost", interference_cost, 0) * shared))


def signal_to_noise(locations: ArrayLike, patterns: ArrayLike, probability: ArrayLike) -> Numbers:
    """Eq. 4: a bit's mean sum over its standard deviation, for an exact cue."""
    p, count = _within("probability", probability, 0, 1), _within("locations", locations, 1)
    return np.sqrt(p * count / (1 + p * _within("patterns", patterns, 0) * (1 + p**2 * count)))


def bit_accuracy(locations: ArrayLike, patterns: ArrayLike, probability: ArrayLike) -> Numbers:
    """Eq. 4: the chance that one pass from an exact cue reads a bit rightly."""
    return special.ndtr(signal_to_noise(locations, patterns, probability))


def shared_probability(bits: int, radius: int, distance: int) -> float:
    """The chance that a location is within `radius` of both of two points `distance` apart."""
    apart = np.arange(_within("distance", distance, 0, _within("bits", bits, 1)) + 1)
    room = radius - np.maximum(apart, distance - apart)
    return float(
        stats.binom.pmf(apart, distance, 0.5) @ stats.binom.cdf(room, bits - distance, 0.5)
    )


def read_error_rate(
    bits: int, locations: int, patterns: int, radius: int, cue_noise: float = 0.0
) -> float:
    """The share of data bits that one pass gets wrong, after Kanerva's analysis of noisy cues.

    Unlike Eq. 4, it allows for a noisy cue, and for patterns that lie nearer than others by luck.
    """
    sizes, probabilities, error_rates = _error_rates(bits, locations, patterns, radius, cue_noise)
    return float(probabilities @ np.where(sizes > 0, error_rates, 0.5))


def recall_probability(
    bits: int, locations: int, patterns: int, radius: int, cue_noise: float = 0.0
) -> float:
    """The chance that one pass reads all `bits` bits of the data rightly."""
    sizes, probabilities, error_rates = _error_rates(bits, locations, patterns, radius, cue_noise)
    return float(probabilities @ ((sizes > 0) * (1 - error_rates) ** bits))


def _error_rates(
    bits: int, locations: int, patterns: int, radius: int, cue_noise: float
) -> tuple[Numbers, Numbers, Numbers]:
    """Likely numbers of locations that cue and pattern share, how likely, and the errors."""
    flipped = round(_within("cue_noise", cue_noise, 0, 1) * bits)
    active = expected_active(bits, locations, radius)
    shared = locations * shared_probability(bits, radius, flipped)
    sizes = np.arange(stats.poisson.ppf(1 - 1e-9, shared) + 1)
    # Each other pattern adds as much as the cue's locations that it reached: a binomial number.
    apart = np.arange(*stats.binom.ppf([1e-6, 1 - 1e-6], bits, 0.5), dtype=int)
    reach = np.array([shared_probability(bits, radius, each) for each in apart]) * locations
    reach = reach / max(active, 1e-300)
    likely, lit = stats.binom.pmf(apart, bits, 0.5), sizes + active - shared
    each_adds = lit * (likely @ (reach * (1 - reach))) + lit**2 * (likely @ reach**2)
    noise = np.sqrt((_within("patterns", patterns, 1) - 1) * np.maximum(each_adds, 0))
    return sizes, stats.poisson.pmf(sizes, shared), special.ndtr(-sizes / np.maximum(noise, 1e-300))


def capacity(locations: int, accuracy: float = 0.999) -> float:
    """The patterns at which Eq. 4, at the optimum of Eq. 5, falls to this `bit_accuracy`."""
    wanted = special.ndtri(_within("accuracy", accuracy, 0.6, 1 - 1e-15))

    def surplus(patterns: float) -> float:
        return (
            signal_to_noise(locations, patterns, optimal_probability(locations, patterns)) - wanted
        )

    return optimize.brentq(surplus, 1, 100 * locations) if surplus(1) > 0 else 0.0


def interference_coefficient(patterns: ArrayLike, active: ArrayLike) -> Numbers:
    """Eq. 11's gamma. The paper calls it patterns per location, but it is per active location."""
    return _within("patterns", patterns, 0) / _within("active", active, 1e-300)


def quality(gamma: ArrayLike, beta: ArrayLike) -> Numbers:
    """Eq. 11. Beta is a free constant, so this predicts nothing until it is fitted."""
    return 1 / (1 + _within("beta", beta, 0) * _within("gamma", gamma, 0) ** 2)


def log2_shannon_capacity(bits: int, locations: int, radius: int) -> float:
    """Eq. 12's bound, as a logarithm: at 1,024 bits no float holds it."""
    within = np.arange(min(_within("radius", radius, 0), _within("bits", bits, 1)) + 1)
    log_share = special.logsumexp(stats.binom.logpmf(within, bits, 0.5)) / math.log(2)
    return float(2 * bits + log_share - math.log2(_within("locations", locations, 1) * bits))


def empirical_capacity(recalled: ArrayLike, locations: ArrayLike) -> Numbers:
    """Eq. 12: patterns recalled for each location."""
    return _within("recalled", recalled, 0) / _within("locations", locations, 1)


def log2_utilisation(recalled: int, bits: int, locations: int, radius: int) -> float:
    """Eq. 21, as a logarithm: about -2 * bits, where the paper's would be -1."""
    used = empirical_capacity(_within("recalled", recalled, 1), locations)
    return math.log2(used) - log2_shannon_capacity(bits, locations, radius)


def published_latency(locations: ArrayLike) -> Numbers:
    """Eq. 19's fit. The paper says milliseconds, but its result files hold seconds."""
    return 0.07 * _within("locations", locations, 1) / 1000 + 0.03


def energy_per_bit(volts: ArrayLike, switching: ArrayLike, leakage: ArrayLike) -> Numbers:
    """Eq. 19's energy, for which the paper gives no constants."""
    volts = _within("volts", volts, 0)
    return _within("switching", switching, 0) * volts**2 + _within("leakage", leakage, 0) * volts


def published_memory_bits(
    locations: ArrayLike, bits: ArrayLike, data_bits: ArrayLike, most_writes: ArrayLike = 1
) -> Numbers:
    """Eq. 23 as printed. It gives a location one counter, where each data bit needs one."""
    counter = np.log2(_within("most_writes", most_writes, 1))
    return memory_bits(locations, bits, data_bits, 1) + np.multiply(locations, counter)


def memory_bits(
    locations: ArrayLike, bits: ArrayLike, data_bits: ArrayLike, counter_bits: ArrayLike = 8
) -> Numbers:
    """Eq. 23, corrected: an address, and a counter for each data bit, at every location."""
    counters = _within("data_bits", data_bits, 1) * _within("counter_bits", counter_bits, 1)
    return _within("locations", locations, 1) * (_within("bits", bits, 1) + counters)


def operations_per_second(
    hertz: ArrayLike, bits: ArrayLike, locations: ArrayLike, bits_per_cycle: ArrayLike = 1
) -> Numbers:
    """Eq. 24, which assumes that a cycle compares one bit. Vector instructions do hundreds."""
    pace = _within("hertz", hertz, 0) * _within("bits_per_cycle", bits_per_cycle, 0)
    return pace / (_within("bits", bits, 1) * _within("locations", locations, 1))
