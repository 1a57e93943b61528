import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn import SDM, EverlearnError
from everlearn.bench.sdm.patterns import noisy, random_patterns
from everlearn.sdm import Encoder
from everlearn.sdm.activation import draw_addresses
from everlearn.sdm.packed import ones

CLASSIC = {"weights": "plain", "rule": "kanerva", "cue_weight": 0}


def patterns(count, bits=256, seed=0, density=0.5):
    return random_patterns(count, bits, np.random.default_rng(seed), density)


def cues(rows, noise=0.1, bits=256):
    return noisy(rows, bits, noise, np.random.default_rng(9))


def exact(found, wanted):
    return (found == wanted).all(axis=1).mean()


def spread(rows, bits):
    return np.unpackbits(rows, axis=-1, count=bits).astype(int)


@pytest.mark.parametrize("density", [0.5, 0.03])
def test_fixed_locations_hold_0_075_patterns_each(density):
    memory, rows = SDM(bits=1024, locations=8000), patterns(600, 1024, density=density)
    memory.write(rows)
    assert exact(memory.read(cues(rows, bits=1024)), rows) >= 0.95
    assert memory.recall(patterns(200, 1024, 1, density)).known.sum() == 0


@pytest.mark.parametrize("rule", ["kanerva", "error-correcting", "protected"])
@pytest.mark.parametrize("weights", ["plain", "linear", "exponential"])
@pytest.mark.parametrize("activation", ["top-k", "radius", "adaptive", "selected", "hyperplane"])
def test_every_variant_recalls_from_noise(activation, weights, rule):
    rows = patterns(12, 509, density=0.15 if activation == "hyperplane" else 0.5)
    memory = SDM(509, 3000, activation=activation, weights=weights, rule=rule)
    memory.write(rows)
    result = memory.recall(cues(rows, 0.05, 509))
    assert exact(result.patterns, rows) == 1
    assert result.known.all()
    assert np.array_equal(result.patterns, memory.read(cues(rows, 0.05, 509)))


@given(
    bits=st.integers(8, 150),
    data_bits=st.integers(1, 150),
    activation=st.sampled_from(["radius", "selected", "hyperplane"]),
    limit=st.sampled_from([1, 3, 127]),
)
def test_the_classic_designs_agree_with_the_equations(bits, data_bits, activation, limit):
    memory = SDM(
        bits, 700, data_bits=data_bits, activation=activation, counter_limit=limit, **CLASSIC
    )
    hard, design = draw_addresses(memory.design, 700), memory.design
    addresses, data = patterns(9, bits), patterns(9, data_bits, 1)
    address_bits = spread(addresses, bits)
    if activation == "radius":
        active = ones(addresses[:, None] ^ hard) <= design.radius
    else:
        signs = spread(hard, bits)
        if activation == "selected":
            signs -= spread(hard[:, addresses.shape[1] :], bits)
        active = (2 * address_bits - 1) @ signs.T == design.coordinates
    counters = np.zeros((700, data_bits), int)
    for where, row in zip(active, spread(data, data_bits), strict=True):
        counters[where] = np.clip(counters[where] + 2 * row - 1, -limit, limit)
    memory.write(addresses, data)
    assert np.array_equal(spread(memory.read(addresses, 1), data_bits), active @ counters > 0)


@pytest.mark.parametrize("options", [{}, {"locations": None}])
def test_data_of_another_width_is_read_from_a_noisy_address(options):
    addresses, data = patterns(150), patterns(150, 21, 1)
    memory = SDM(256, **{"locations": 4000} | options, data_bits=21)
    memory.write(addresses, data)
    assert exact(memory.read(cues(addresses)), data) >= 0.98
    assert not memory.recall(patterns(50, seed=2)).known.any()


@pytest.mark.parametrize("locations", [2000, None])
def test_later_data_replaces_earlier_and_mixes_with_auto_association(locations):
    rows, data = patterns(30), patterns(10, seed=1)
    memory = SDM(256, locations)
    for _ in range(20):
        memory.write(rows)
    memory.write(rows[:10], data)
    assert np.array_equal(memory.read(rows), np.vstack([data, rows[10:]]))


@pytest.mark.parametrize(
    "options",
    [{}, {"activation": "adaptive"}, {"locations": None}, {"locations": None, "radius": 40}],
)
def test_a_batch_is_the_same_as_one_at_a_time(options):
    rows = cues(np.tile(patterns(60), (10, 1)), 0.08)
    rows[-5:] = rows[:5]
    batch, single = (SDM(256, **{"locations": 600} | options) for _ in range(2))
    batch.write(rows)
    for row in rows:
        single.write(row)
    np.testing.assert_equal(batch._snapshot().arrays, single._snapshot().arrays)
    assert np.array_equal(batch.read(rows[:20]), [single.read(row) for row in rows[:20]])


@pytest.mark.parametrize("activation", ["top-k", "radius", "adaptive", "selected", "hyperplane"])
def test_a_lone_read_that_rescores_only_changed_bits_agrees_with_a_batch(activation):
    rows, memory = patterns(900, 250), SDM(250, 9000, activation=activation)
    memory.write(rows, rows[::-1])
    asked = cues(rows[::60], 0.2, 250)
    batch = memory.recall(asked)
    assert batch.iterations.max() > 2
    for number, cue in enumerate(asked):
        np.testing.assert_equal(vars(memory.recall(cue)), vars(batch[number]))


@pytest.mark.parametrize(
    "options", [{"locations": 8000}, {"locations": None, "radius": 60, "rule": "kanerva"}]
)
def test_noisy_copies_merge_into_their_prototype(options):
    prototypes, memory = patterns(4), SDM(256, **options)
    memory.write(cues(np.tile(prototypes, (25, 1))))
    assert ones(memory.read(prototypes) ^ prototypes).max() <= 4
    assert memory.locations in (4, 8000)


def test_recall_says_why_it_found_nothing():
    rows, memory = patterns(2), SDM(256, 500, activation="radius", radius=20)
    memory.write(rows)
    assert memory.recall(rows[0]).status == "nothing activated"
    assert not memory.read(rows).any()
    assert SDM(256, None).recall(rows[0]).status == "nothing activated"
    memory = SDM(256, 500)
    assert memory.recall(rows).status == ["never stored"] * 2
    memory.write(rows[0])
    result = memory.recall(np.array([cues(rows)[0], rows[1]]))
    assert result.status == ["recalled", "never stored"]
    assert result.distance[0] == 26
    assert result.confidence[0] > 0.9
    assert not memory.recall(cues(rows)[0], max_noise=0.05).known


def related_codes(count):
    """Like encoded sentences: a few topics, in far fewer dimensions than there are bits."""
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(12, 24))[rng.integers(12, size=count)]
    return Encoder(24, 1024).encode(vectors + 0.6 * rng.normal(size=vectors.shape))


def test_the_default_keeps_related_keys_apart_and_knows_a_stranger_from_a_noisy_copy():
    keys, strangers = np.split(related_codes(1200), [1000])
    data, memory = patterns(1000, 1024), SDM()
    memory.write(keys, data)
    for noise, least in [(0, 1), (0.1, 0.97), (0.2, 0.95)]:
        result = memory.recall(cues(keys, noise, 1024))
        assert result.known.mean() >= least
        assert exact(result.patterns[result.known], data[result.known]) == 1
    result = memory.recall(strangers)
    assert np.median(result.distance) < 0.2 * 1024
    assert result.known.mean() < 0.05
    assert np.median(result.confidence) < 0.2


def test_fixed_locations_call_a_blend_a_blend(tmp_path):
    keys, data, memory = related_codes(300), patterns(300, 1024), SDM(1024, 4000)
    keys[-1] = cues(keys[-2], 0.03, 1024)
    memory.write(keys, data)
    memory.save(tmp_path / "memory")
    result = SDM.load(tmp_path / "memory").recall(keys)
    assert np.array_equal(result.known, (result.patterns == data).all(axis=1))
    assert (result.status[-2:], result.confidence[-2]) == (["blended", "recalled"], 0)


def test_settings_that_need_fixed_locations_get_them():
    memories = SDM(64), SDM(64, activation="radius"), SDM(64, active=48)
    assert [memory.design.locations for memory in memories] == [None, 8000, 8000]


def test_short_patterns_are_not_known_by_luck():
    memory = SDM(48, None)
    memory.write(patterns(5000, 48))
    assert memory.recall(patterns(500, 48, 1)).known.mean() <= 0.01
    assert memory.recall(patterns(5000, 48)).known.all()


def test_passes_clean_up_what_one_cannot():
    rows, memory = patterns(120), SDM(256, 2000)
    memory.write(rows)
    assert (
        exact(memory.read(cues(rows), iterations=1), rows)
        < 0.7
        < exact(memory.read(cues(rows)), rows)
    )


def test_the_adaptive_radius_shrinks_with_load():
    memory = SDM(256, 2000, activation="adaptive")
    empty = memory.radius
    memory.write(patterns(300))
    assert memory.radius < empty


def test_an_overloaded_memory_keeps_its_size_and_its_latest_patterns():
    rows, memory = patterns(3000), SDM(256, 1000)
    size = memory.size
    memory.write(rows)
    assert memory.size == size
    assert exact(memory.read(rows[-10:]), rows[-10:]) >= 0.9


def test_forgetting_erases_an_allocated_location_and_no_other(tmp_path):
    rows, data, memory = patterns(40), patterns(40, seed=1), SDM(256, None)
    memory.write(rows, data)
    assert memory.forget(np.vstack([rows[:5], rows[:2], rows[-1:], data[:3]])) == 6
    assert memory.recall(rows).known.tolist() == [False] * 5 + [True] * 34 + [False]
    memory.write(rows[:3])
    assert np.array_equal(memory.read(rows[:3]), rows[:3])
    assert np.array_equal(memory.read(rows[5:-1]), data[5:-1])
    memory.save(tmp_path / "memory")
    assert rows[4].tobytes() not in (tmp_path / "memory").read_bytes()


@pytest.mark.parametrize("locations", [6000, None])
def test_threads_change_no_result(locations):
    rows, results = patterns(1500), []
    for threads in (1, 3):
        memory = SDM(256, locations, threads=threads)
        memory.write(rows)
        results.append(vars(memory.recall(cues(rows))))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("locations", [4000, None])
def test_readers_are_right_while_a_writer_works(locations):
    rows, memory, done, right = patterns(150), SDM(256, locations), threading.Event(), []
    memory.write(rows[:5])

    def read():
        while not done.is_set():
            right.append(np.array_equal(memory.read(rows[:5]), rows[:5]))

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
    try:
        for row in rows[5:]:
            memory.write(row, row[::-1])
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert set(right) == {True}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: SDM(0), "bits must"),
        (lambda: SDM(locations=10**12), "at most"),
        (lambda: SDM(activation="nearest"), "choose from"),
        (lambda: SDM(locations=8000, radius=400), "radius has no meaning"),
        (lambda: SDM(decay=0.1), "decay has no meaning"),
        (lambda: SDM(locations=None, activation="selected"), "by top-k"),
        (lambda: SDM(locations=10, active=11), "at most 10"),
        (lambda: SDM(counter_limit=3), "at least 16"),
        (lambda: SDM(cue_weight=float("nan")), "cue_weight"),
        (lambda: SDM(256, 9, data_bits=8).write(patterns(1)), "needs data"),
        (lambda: SDM(256, 9).write(patterns(2), patterns(3)), "2 addresses but 3"),
        (lambda: SDM(256, 9).read(patterns(2, 128)), "32 bytes"),
        (lambda: SDM(256, 9).read(patterns(2), iterations=0), "iterations"),
        (lambda: SDM(256, 9).recall(patterns(2), max_noise=2), "max_noise"),
        (lambda: SDM(256, 9).forget(patterns(2)), "cannot be erased"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(EverlearnError, match=cause):
        mistake()
