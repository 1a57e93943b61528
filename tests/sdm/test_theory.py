import math

import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.sdm import theory


def test_small_cases_match_counting_by_hand():
    assert theory.distance_from_dot(8, 4) == 2
    assert theory.activation_probability(4, [0, 1, 4]) == pytest.approx([1 / 16, 5 / 16, 1])
    assert theory.expected_active(4, 32, 1) == pytest.approx(10)
    assert theory.miss_probability(4, 2, [1, 4]) == pytest.approx([(11 / 16) ** 2, 0])
    assert theory.retrieval_probability(3, 1, 0.1) == pytest.approx(0.9**3 + 3 * 0.1 * 0.9**2)
    assert theory.coordinate_probability(10) == 1 / 1024
    assert theory.exponential_weight([0, 2, 3], 2, 0.5) == pytest.approx([1, 1 / math.e, 0])
    assert theory.interference_probability(4, 16, 0) == pytest.approx(1 - 1 / math.e)
    assert theory.quality(theory.interference_coefficient(20, 10), beta=0.25) == 0.5
    assert 2 ** theory.log2_shannon_capacity(4, 2, 1) == pytest.approx(16 * 5 / 8)
    assert theory.empirical_capacity(30, 1000) == 0.03
    assert theory.published_memory_bits(10, 8, 8, most_writes=4) == 180
    assert theory.memory_bits(10, 8, 8) == 720
    assert theory.operations_per_second(1e9, 1000, 1000) == 1000
    assert theory.published_latency(1000) == pytest.approx(0.1)
    assert theory.energy_per_bit(2, switching=1, leakage=3) == 10


def test_two_balls_share_what_counting_finds():
    points = np.arange(1024)
    both = (np.bitwise_count(points) <= 4) & (np.bitwise_count(points ^ 0b111) <= 4)
    assert theory.shared_probability(10, 4, 3) == pytest.approx(both.mean())


def test_kanervas_sample_memory():
    assert theory.optimal_probability(10**6, 10**4) == pytest.approx(0.000368, abs=1e-6)
    assert theory.optimal_radius(1000, 10**6, 10**4) == 447
    assert theory.capacity(10**6) / 10**6 == pytest.approx(0.096, abs=0.002)


def test_the_optimal_probability_has_the_best_signal_to_noise():
    tried = theory.optimal_probability(8000, 400) * np.array([0.8, 1, 1.25])
    assert theory.bit_accuracy(8000, 400, tried).argmax() == 1


def test_the_critical_radius_is_never_the_papers_0_6():
    bits = np.array([32, 64, 128, 256, 512, 1024])
    shares = theory.critical_radius(bits, 1000) / bits
    assert shares == pytest.approx([0.22, 0.30, 0.36, 0.40, 0.43, 0.45], abs=0.007)
    assert theory.activation_probability(1024, theory.published_critical_radius(1024)) > 0.999999


def test_the_balanced_radius_shrinks_with_load():
    assert theory.balanced_radius(256, 8000, 1000) < theory.balanced_radius(256, 8000, 10)


def test_the_papers_utilisation_cannot_hold():
    assert theory.log2_utilisation(8000, 1024, 8000, 460) < -2000


def test_noise_and_load_make_recall_less_likely():
    light, noisy, heavy = (
        theory.recall_probability(256, 2000, count, 108, noise)
        for count, noise in [(20, 0), (20, 0.1), (200, 0)]
    )
    assert light > 0.95 > 0.7 > max(noisy, heavy)


def test_nonsense_is_refused():
    with pytest.raises(EverlearnError, match="error_rate must be from 0 to 1"):
        theory.retrieval_probability(64, 3, float("nan"))
