import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn import EverlearnError, ModelFileError
from everlearn.core import model_file
from everlearn.sdm import Encoder, HammingIndex
from everlearn.sdm.cosines import as_int8
from everlearn.sdm.encoders.hashing import unit_rows
from everlearn.sdm.packed import ones, random_rows
from everlearn.sdm.plain import PlainIndex


def rows(count, bits, seed=0, density=None):
    chance = np.random.default_rng(seed)
    if density is None:
        return random_rows(count, bits, chance)
    return np.packbits(chance.random((count, bits)) < density, axis=1)


def filled(codes, bits, **options):
    index = HammingIndex(bits, **options)
    index.add(codes)
    return index


def slow_search(codes, queries, k):
    distances = np.array([ones(codes ^ query) for query in queries])
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), order


@given(
    bits=st.integers(1, 300) | st.sampled_from([511, 512, 1024, 2048, 4099]),
    count=st.integers(1, 1500),
    queries=st.integers(1, 11),
    k=st.integers(1, 2000) | st.integers(1, 40),
    densities=st.tuples(*[st.sampled_from([0, 0.03, 0.5, 0.97, 1])] * 2),
)
def test_search_agrees_with_a_plain_scan(bits, count, queries, k, densities):
    codes, asked = rows(count, bits, 0, densities[0]), rows(queries, bits, 1, densities[1])
    np.testing.assert_equal(filled(codes, bits).search(asked, k), slow_search(codes, asked, k))


@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize(("bits", "count"), [(24, 140_000), (1024, 12_000), (20_000, 1500)])
def test_hits_from_many_spans_are_merged(bits, count, queries):
    codes, asked = rows(count, bits), rows(queries, bits, 1)
    codes = codes[np.argsort(-ones(codes ^ asked[0]))]  # Each span beats all before it.
    index = filled(codes, bits)
    for k in (1, 32, count - 1):
        np.testing.assert_equal(index.search(asked, k), slow_search(codes, asked, k))


@pytest.mark.parametrize("limit", [None, 3, 500])
@pytest.mark.parametrize("radius", [0, 6, 10, 10**30])
def test_a_radius_search_finds_all_within_it_and_no_more(radius, limit):
    codes = rows(40_000, 29)
    distances, ids = filled(codes, 29).search_radius(codes[:5], radius, limit)
    for query, (expected, order) in enumerate(
        zip(*slow_search(codes, codes[:5], limit), strict=True)
    ):
        near = expected <= min(radius, 29)
        np.testing.assert_equal((distances[query], ids[query]), (expected[near], order[near]))


def test_threads_change_no_result():
    codes, asked = rows(30_000, 256), rows(101, 256, 1)
    alone, shared = (filled(codes, 256, threads=count).search(asked, 5) for count in (1, 3))
    np.testing.assert_equal(shared, alone)


def test_an_empty_index_finds_nothing():
    index = HammingIndex(64)
    assert index.search(rows(5, 64), 3)[1].shape == (5, 0)
    assert index.search_radius(rows(1, 64), 64)[1][0].tolist() == []


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 400)), max_size=12))
def test_adding_and_removing_keeps_each_code_with_its_id(steps):
    index, kept, chance = HammingIndex(77), {}, np.random.default_rng(0)
    for adding, count in steps:
        if adding:
            ids, codes = chance.integers(-(2**63), 2**63, count), random_rows(count, 77, chance)
            index.add(codes, ids)
            kept.update(zip(ids.tolist(), codes, strict=True))
        elif kept:
            gone = chance.permutation(list(kept))[:count]
            index.remove(gone)
            for each in gone.tolist():
                del kept[each]
                assert each not in index
    assert sorted(index.ids) == sorted(kept)
    if kept:
        codes, asked = np.array([kept[each] for each in index.ids]), rows(4, 77)
        assert np.array_equal(index.get(index.ids), codes)
        distances, order = slow_search(codes, asked, 5000)
        np.testing.assert_equal(index.search(asked, 5000), (distances, index.ids[order]))


def test_one_id_gets_a_code_and_any_collection_gets_rows():
    index = filled(rows(3, 16), 16)
    shapes = [index.get(ids).shape for ids in (1, np.int64(1), [1], {0, 2}, range(3))]
    assert shapes == [(2,), (2,), (1, 2), (2, 2), (3, 2)]


def test_automatic_ids_are_never_reused(tmp_path):
    index = filled(rows(3, 8), 8)
    index.remove(2)
    index.save(tmp_path / "index")
    assert HammingIndex.load(tmp_path / "index").add(b"\x01").tolist() == [3]


def test_a_removed_code_is_not_in_the_file(tmp_path):
    codes = rows(3, 256)
    index = filled(codes, 256)
    index.remove({1, 2})
    index.save(tmp_path / "index")
    held = (tmp_path / "index").read_bytes()
    assert [code.tobytes() in held for code in codes] == [True, False, False]


def test_views_and_read_only_arrays_are_taken():
    codes = rows(20, 128)
    codes.flags.writeable = False
    index = filled(np.asfortranarray(codes), 128)
    assert index.search(codes[::-2], 1)[1].ravel().tolist() == list(range(19, 0, -2))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda index: index.add(np.zeros((1, 12), np.uint8)), "packbits"),
        (lambda index: index.add(np.zeros((1, 2))), "float64"),
        (lambda index: index.add(np.zeros((0, 2), np.uint8)), "empty"),
        (lambda index: index.add(np.zeros((1, 1, 2), np.uint8)), "2-D"),
        (lambda index: index.add(np.ones((1, 2), np.uint8)), "after bit 12"),
        (lambda index: index.add(rows(2, 12), [7]), "2 codes but 1 ids"),
        (lambda index: index.add(rows(2, 12), [7, 7]), "twice"),
        (lambda index: index.add(rows(2, 12), [7, 1]), "1 is already"),
        (lambda index: index.add(rows(1, 12), [1.5]), "integers"),
        (lambda index: index.add(rows(1, 12), [2**63]), "int64"),
        (lambda index: index.remove([0, 9]), "9 is not in"),
        (lambda index: index.get("0"), "integers"),
        (lambda index: index.search(rows(1, 12), 0), "k must"),
        (lambda index: index.search(rows(1, 24), 1), "2 bytes"),
        (lambda index: index.search_radius(rows(1, 12), -1), "radius must"),
        (lambda index: HammingIndex(10**9), "at most"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, cause):
    index = filled(rows(3, 12), 12)
    with pytest.raises(EverlearnError, match=cause):
        mistake(index)
    assert np.array_equal(index.get([0, 1, 2]), rows(3, 12))
    assert len(index) == 3


def test_a_file_with_repeated_ids_is_damaged(tmp_path):
    snapshot = filled(rows(2, 8), 8)._snapshot()
    snapshot.arrays["ids"] = np.zeros(2, np.int64)
    model_file.write(tmp_path / "index", HammingIndex.kind, snapshot)
    with pytest.raises(ModelFileError, match="damaged"):
        HammingIndex.load(tmp_path / "index")


def test_readers_see_whole_changes_while_a_writer_grows_and_shrinks_the_index():
    codes = rows(4000, 256)
    index, done, wrong = filled(codes[:50], 256), threading.Event(), []

    def read():
        while not done.is_set():
            distances, ids = index.search(codes[:1], 20)
            wrong.append(not np.array_equal(ones(codes[ids] ^ codes[0]), distances))

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
    try:
        for start in range(50, 4000, 79):
            index.add(codes[start : start + 79])
            index.remove(index.ids[1:20])
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert set(wrong) == {False}


@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("allowed", [0, 3, 900, 25_000])
def test_a_search_among_ids_is_a_search_of_those_alone(allowed, queries):
    codes, asked = rows(30_000, 200), rows(queries, 200, 1)
    among = np.sort(np.random.default_rng(2).permutation(len(codes))[:allowed])
    index, listed = filled(codes, 200), [*among, *among[:2], -5, 10**9]
    distances, order = slow_search(codes[among], asked, 10)
    np.testing.assert_equal(index.search(asked, 10, among=listed), (distances, among[order]))
    within = index.search_radius(asked, 200, limit=10, among=set(among.tolist()))[1]
    assert [each.tolist() for each in within] == among[order].tolist()


def test_upsert_replaces_what_is_there_and_adds_the_rest():
    codes, vectors = rows(6, 64), np.eye(6)
    index = HammingIndex(64)
    index.upsert(codes[:3], [10, 20, 30], vectors[:3])
    index.upsert(codes[3:], [30, 40, 10], vectors[3:])
    index.remove(20)
    assert np.array_equal(index.get([30, 40, 10]), codes[3:])
    assert np.array_equal(index.get_vectors([30, 40, 10]), vectors[3:])
    assert index.search(codes[3:], 1)[1].ravel().tolist() == [30, 40, 10]
    assert len(index) == 3


@pytest.mark.parametrize("kept", ["float32", "float16", "int8", "elsewhere"])
def test_reranking_gives_the_cosine_order_that_codes_alone_miss(kept, tmp_path):
    rng = np.random.default_rng(0)
    vectors, asked = rng.normal(size=(2000, 16)), rng.normal(size=(20, 16))
    encoder, index = Encoder(16, 128), HammingIndex(128)
    codes, queries = encoder.encode(vectors), encoder.encode(asked)
    if kept == "elsewhere":
        index.add(codes)
    else:
        index.add(codes[:9], vectors=as_int8(vectors[:9]).astype(kept))
        index.add(codes[9:], vectors=vectors[9:] * 1e6)
    index.save(tmp_path / "index")
    fetch = vectors.__getitem__ if kept == "elsewhere" else None
    found, ids = HammingIndex.load(tmp_path / "index").search_reranked(
        queries, asked, 5, fetch=fetch
    )
    truth = unit_rows(asked) @ unit_rows(vectors).T
    best = -np.sort(-truth)[:, :5]
    np.testing.assert_allclose(found, best, atol=0.01)
    np.testing.assert_allclose(np.take_along_axis(truth, ids, 1), best, atol=0.01)
    assert np.take_along_axis(truth, index.search(queries, 5)[1], 1).mean() < best.mean() - 0.02
    assert index.search_reranked(queries, asked, 5, among=[], fetch=fetch)[1].shape == (20, 0)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda index: index.upsert(rows(1, 8, 1), [0]), "every code"),
        (lambda index: index.upsert(rows(1, 8, 1), [0], np.ones(4)), "rows of 3"),
        (lambda index: index.upsert(rows(1, 8, 1), [0], [np.nan] * 3), "NaN"),
        (lambda index: index.add(rows(2, 8), vectors=np.ones(3)), "2 codes but 1 vectors"),
        (lambda index: index.search_reranked(rows(1, 8), np.ones(4), 1), "rows of 3"),
        (lambda index: index.search(rows(1, 8), 1, among=[True, False, True]), "among must"),
        (lambda _: filled(rows(1, 8), 8).search_reranked(rows(1, 8), [1], 1), "no vectors"),
    ],
)
def test_a_mistake_with_vectors_is_named_and_changes_nothing(mistake, cause):
    index = HammingIndex(8)
    index.add(rows(3, 8), vectors=np.eye(3))
    with pytest.raises(EverlearnError, match=cause):
        mistake(index)
    np.testing.assert_equal(index.get(index.ids), rows(3, 8))
    np.testing.assert_equal(index.get_vectors(index.ids), np.eye(3))


@pytest.mark.parametrize("bits", [40, 384])
def test_the_plain_index_finds_the_nearest_codes(bits):
    codes = np.random.default_rng(0).integers(0, 256, (40_000, bits // 8), np.uint8)
    index, ids = PlainIndex(bits), np.arange(len(codes))
    for part in np.split(ids, [0, 1, 300, 301, 39_990]):
        index.add(part, codes[part])
    distances = np.bitwise_count(codes ^ codes[-1]).sum(axis=1)
    for among in (None, ids[::3]):
        allowed = ids if among is None else among
        expected = allowed[np.argsort(distances[allowed], kind="stable")[:50]]
        assert np.array_equal(index.search(codes[-1], 50, among), expected)
