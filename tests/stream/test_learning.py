"""Regimes, growth, the size cap, and files."""

import copy

import numpy as np
import pytest

from benchmarks.samples import access_log, drifting_text, invented_language
from everlearn import EverlearnError, StreamModel
from everlearn.bench import backward_transfer
from everlearn.bench.domains import learn_in_turn, measure, split
from everlearn.core import reading
from everlearn.stream import tables
from everlearn.stream.signatures import first_sample


@pytest.fixture(scope="module")
def domains(texts):
    return [split(name, text) for name, text in texts.items()]


def test_new_sources_leave_old_ones_alone(domains):
    model = StreamModel()
    matrix = learn_in_turn(model, domains).matrix
    assert (matrix[1:, 0] > 2 * matrix.diagonal()[1:]).all()
    assert backward_transfer(matrix) < 0.02
    assert model.regimes == [len(domain.training) for domain in domains]


@pytest.mark.parametrize(
    ("feed", "slack"), [("joined", 0.03), ("interleaved", 0.03), ("lines", 0.15)]
)
def test_regimes_are_found_without_hints(texts, tmp_path, feed, slack):
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text)
    hinted, result = (measure(tmp_path, "default", None, way, False) for way in ("calls", feed))
    assert result["final"] < hinted["final"] + slack
    assert 3 <= result["regimes"] <= 5


@pytest.mark.parametrize("lines", [1, 100, 4000])
def test_a_returning_source_reuses_its_regime(trained, lines):
    prose, log, json = trained.regimes
    trained.learn(more := access_log(seed=2, lines=lines))
    assert trained.regimes == [prose, log + len(more), json]


def test_more_sources_than_regimes_share_them():
    model = StreamModel("fast", max_size=12_000_000)
    domains = [split(str(seed), invented_language(seed, 40_000)) for seed in range(24)]
    matrix = learn_in_turn(model, domains).matrix
    assert 1 < len(model.regimes) < 24
    assert sum(model.regimes) == model.bytes_learned == sum(len(d.training) for d in domains)
    assert (matrix[1:, -1] < 0.8 * matrix[1:, 0]).all()


def test_many_regimes_are_told_apart():
    model = StreamModel("fast")
    domains = [split(str(seed), invented_language(seed, 40_000)) for seed in range(40)]
    assert backward_transfer(learn_in_turn(model, domains).matrix) < 0.08
    assert len(model.regimes) == 40


@pytest.mark.parametrize(("max_size", "gap"), [(1_000_000, 0.2), (8_000_000, 0.1)])
def test_a_full_model_stays_within_its_cap_and_goes_on_learning(max_size, gap, domains, tmp_path):
    worn, fresh = StreamModel(max_size=max_size), StreamModel(max_size=max_size)
    for _, block in zip(range(10), drifting_text(seed=1), strict=False):
        worn.learn(block)
        worn.save(tmp_path / "model")
        assert (tmp_path / "model").stat().st_size <= max_size
    assert worn.size > 0.8 * max_size
    for model in (worn, fresh):
        model.learn(domains[1].training)
    assert domains[1].bits(worn) < domains[1].bits(fresh) + gap


def test_a_cap_can_be_raised_but_not_lowered(texts):
    model = StreamModel(max_size=1_000_000)
    model.learn(texts["prose"])
    model.max_size = 50_000_000
    model.learn(texts["log"])
    assert model.size > 1_000_000
    with pytest.raises(EverlearnError, match="at least 50,000,000"):
        model.max_size = 1_000_000


def test_merged_shards_come_close_to_one_model(domains):
    whole, shards = StreamModel(), [StreamModel(), StreamModel()]
    for domain in domains:
        whole.learn(domain.training)
    for half, (shard, order) in enumerate(zip(shards, (domains, domains[::-1]), strict=True)):
        for domain in order:
            middle = len(domain.training) // 2
            shard.learn(domain.training[middle:] if half else domain.training[:middle])
    before = domains[0].bits(shards[0])
    merged = StreamModel.merge(shards)
    assert merged.regimes == whole.regimes
    assert np.mean([domain.bits(merged) - domain.bits(whole) for domain in domains]) < 0.05
    assert domains[0].bits(shards[0]) == before


@pytest.mark.parametrize("block", [1000, 65_537, 1 << 20])
def test_a_file_in_any_blocks_equals_one_call(texts, tmp_path, monkeypatch, block):
    monkeypatch.setattr(reading, "_BLOCK", block)
    (path := tmp_path / "text").write_bytes(text := b"".join(texts.values()))
    from_file, from_call = StreamModel(), StreamModel()
    from_file.learn_files([path])
    from_call.learn(text)
    np.testing.assert_equal(from_file._parts.arrays(), from_call._parts.arrays())


def test_text_is_not_learned_twice(tmp_path, caplog):
    (log := tmp_path / "app.log").write_bytes(b"first\nsecond\n")
    (copy := tmp_path / "copy.log").write_bytes(b"first\r\nsecond\r\n")
    model = StreamModel()
    model.learn_files([log, copy])
    assert model.bytes_learned == 13
    assert "copy.log: already learned" in caplog.text

    log.write_bytes(b"first\nsecond\nthird\n")
    model.learn_files(log)
    assert model.bytes_learned == 19
    log.write_bytes(b"rotated, and longer than before\n")
    model.learn_files(log)
    assert model.bytes_learned == 19 + 32
    model.learn_files(copy, again=True)
    assert model.bytes_learned == 19 + 32 + 13


def test_the_list_of_sources_is_bounded(tmp_path):
    for number in range(400):
        (tmp_path / f"{number:03}").write_text(f"file {number}\n")
    model = StreamModel(max_size=1_000_000)
    model.learn_files(tmp_path)
    assert 10 < len(model.sources) < 400
    assert model.sources[-1].name.endswith("399")


def test_a_missing_file_stops_learning_before_it_starts(tmp_path):
    (tmp_path / "present").write_text("text")
    model = StreamModel()
    with pytest.raises(EverlearnError, match="absent"):
        model.learn_files([tmp_path / "present", tmp_path / "absent"])
    assert model.bytes_learned == 0


def test_small_files_of_unlike_kinds_get_regimes_too(texts):
    model = StreamModel()
    for text in texts.values():
        for start in range(0, len(text), 5000):
            model.learn(text[start : start + 5000])
    assert model.regimes == pytest.approx([len(text) for text in texts.values()], rel=0.15)


def test_even_text_is_not_cut_into_slivers():
    text = np.frombuffer(next(drifting_text(seed=0))[: 128 << 10], np.uint8)
    assert first_sample(text, longest=96 << 10).length == 96 << 10


def test_empty_and_tiny_models_merge(trained):
    tiny = StreamModel()
    tiny.learn(lines := "A line that only the tiny model has seen.\n" * 5)
    for models in ([trained, StreamModel(), tiny], [StreamModel(), trained, tiny]):
        merged = StreamModel.merge(models)
        assert len(merged.regimes) == 3
        assert merged.bytes_learned == sum(merged.regimes) == trained.bytes_learned + len(lines)
        assert merged.score(lines) < trained.score(lines)


def test_merging_is_the_same_on_threads_and_keeps_common_cells_once(trained, monkeypatch):
    monkeypatch.setattr(tables, "_LEAST_THREADED_LINES", 512)
    merged = []
    for threads in (1, 3):
        (model := copy.copy(trained)).threads = threads
        model.absorb(trained)
        merged.append(model._parts.arrays())
    np.testing.assert_equal(*merged)
    assert model.size < 1.3 * trained.size
