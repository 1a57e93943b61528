import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.bench.sdm.patterns import noisy
from everlearn.sdm import Committee, Hierarchy, SequenceMemory, bind, bundle, permute
from everlearn.sdm.packed import ones, random_rows

BITS = 509


@pytest.fixture
def chance():
    return np.random.default_rng(0)


def test_a_vote_beats_each_voter(chance):
    *views, data = (random_rows(80, BITS, chance) for _ in range(4))
    committee = Committee([BITS] * 3, BITS, locations=1500)
    committee.write(views, data)
    cues = [noisy(view, BITS, 0.25, chance) for view in views]
    alone = (committee.read([cues[0], None, None]) == data).all(axis=1).mean()
    assert (committee.read(cues) == data).all(axis=1).mean() > max(0.9, alone + 0.1)


def test_an_ambiguous_input_is_outvoted(chance):
    *views, data = (random_rows(2, BITS, chance) for _ in range(4))
    views[0][1] = views[0][0]
    committee = Committee([BITS] * 3, BITS, locations=None)
    committee.write(views, data)
    result = committee.recall(views)
    assert np.array_equal(result.patterns, data)
    assert result.confidence[0] < result.confidence[1]
    assert committee.recall([data[0], None, data[1]]).status == "never stored"


@pytest.mark.parametrize("locations", [4000, None])
def test_a_higher_layer_completes_an_episode_from_noisy_parts(locations, chance):
    widths = [BITS, 256, 300]
    parts = [random_rows(40, bits, chance) for bits in widths]
    hierarchy = Hierarchy(widths, locations=locations)
    hierarchy.write(parts)
    results = hierarchy.recall([noisy(parts[0], BITS, 0.1, chance), None, parts[2]])
    np.testing.assert_equal([result.patterns for result in results], parts)
    assert results[1].known.all()
    assert not hierarchy.recall([parts[0], parts[1][::-1], None])[0].known.any()


def test_binding_and_permuting_can_be_undone(chance):
    rows = random_rows(5, BITS, chance)
    assert np.array_equal(bind(bind(rows, rows[0]), rows[0]), rows)
    assert np.array_equal(permute(permute(rows, 11, BITS), -11, BITS), rows)
    assert ones(permute(rows, 1, BITS) ^ rows).min() > 0.4 * BITS


@pytest.mark.parametrize("count", [2, 3, 6])
def test_a_bundle_is_near_each_part_and_unbiased(count, chance):
    rows = random_rows(count, 4096, chance)
    assert ones(bundle(rows) ^ rows).max() < 0.4 * 4096
    assert ones(bundle(rows)) == pytest.approx(2048, abs=150)


@pytest.mark.parametrize("locations", [4000, None])
def test_sequences_that_cross_are_told_apart(locations, chance):
    first, second = random_rows(12, BITS, chance), random_rows(9, BITS, chance)
    second[3:5] = first[5:7]
    second[-1] = first[9]
    memory = SequenceMemory(BITS, locations=locations)
    memory.write(first)
    memory.write(second)
    assert np.array_equal(memory.complete(noisy(first[0], BITS, 0.1, chance)), first[1:])
    assert np.array_equal(memory.complete(second[:2]), second[2:])
    assert np.array_equal(memory.next(first[4:7]), first[7])
    assert memory.next(first) is None
    assert memory.next(random_rows(2, BITS, chance)) is None


def test_a_cycle_stops_at_max_items(chance):
    memory, pair = SequenceMemory(BITS, order=1, rule="kanerva"), random_rows(2, BITS, chance)
    memory.write(pair[[0, 1] * 3])  # Under this rule, going round outvotes the one ending.
    assert np.array_equal(memory.complete(pair[0], max_items=5), pair[[1, 0, 1, 0, 1]])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda row: Committee(16, 16), "widths must"),
        (lambda row: Committee([16, 16], 16).read([row]), "2 inputs"),
        (lambda row: Committee([16, 16], 16).read([None, None]), "at least one"),
        (lambda row: Hierarchy([16, 16]).write([row, None]), "every module"),
        (lambda row: Hierarchy([16, 16]).write([row, np.array([row, row])]), "same number"),
        (lambda row: SequenceMemory(16, order=0), "order"),
        (lambda row: bind(row, row[:1]), "2 bytes"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(EverlearnError, match=cause):
        mistake(np.zeros(2, np.uint8))
