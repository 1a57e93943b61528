import itertools
import random

import numpy as np
import pytest
from safetensors.numpy import load_file
from words.test_word_scores import taught

from benchmarks.samples import invented_language
from everlearn import EverlearnError, WordModel
from everlearn.io.documents import find_documents
from everlearn.words import counts
from everlearn.words.table import Table


def tables(model, tmp_path):
    """All that the file holds, but for the list of sources."""
    model.save(tmp_path / "tables", overwrite=True)
    arrays = load_file(tmp_path / "tables")
    return {name: array.tobytes() for name, array in arrays.items() if name != "sources"}


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text)
    return path


def random_words(seed, count, vocabulary=3000):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdefghij", k=rng.randint(2, 8))) for _ in range(vocabulary)]
    weights = [1 / rank for rank in range(1, vocabulary + 1)]
    return " ".join(rng.choices(words, weights, k=count)).encode()


@pytest.mark.parametrize("order", [2, 3, 5])
def test_order_and_merging_make_no_difference(order, sources, tmp_path):
    expected = tables(taught(sources, order=order), tmp_path)
    assert tables(taught(sources[::-1], order=order), tmp_path) == expected
    apart = [taught(part, order=order) for part in (sources[3:], [], sources[:1], sources[1:3])]
    merged = WordModel.merge(apart)
    assert tables(merged, tmp_path) == expected
    assert merged.bytes_learned == sum(map(len, sources))


@pytest.mark.parametrize("seed", range(20))
def test_any_history_of_tiny_sources_ends_like_learning_the_survivors(seed, tmp_path):
    rng, order = random.Random(seed), 2 + seed % 4
    model, held = WordModel(order), []
    for _ in range(25):
        text = "".join(rng.choices(["a", " b", "\n", "\n", " ", "c"], k=rng.randint(1, 6))).encode()
        if held and rng.random() < 0.3:
            model.unlearn(text := rng.choice(held))
            held = [each for each in held if each != text]
            continue
        model.learn(text) if rng.random() < 0.5 else model.absorb(taught([text], order=order))
        held.append(text)
    fresh = taught(held, order=order)
    assert model.score("a b\nc a\n\n") == fresh.score("a b\nc a\n\n")
    assert tables(model, tmp_path) == tables(fresh, tmp_path)


def test_merging_tells_apart_words_whose_hashes_share_a_half(tmp_path):
    words = map("".join, itertools.product("abcdefghijklmnopqrstuvwx", repeat=4))
    text = " ".join(words).encode()
    model = taught([text])
    halves = model._corpus.counts.vocabulary()[1] >> np.uint64(32)
    assert len(set(halves.tolist())) < len(halves)
    assert tables(WordModel.merge([WordModel(), model]), tmp_path) == tables(model, tmp_path)


def test_unlearning_leaves_the_file_of_a_model_that_never_saw_the_source(sources, tmp_path):
    secret = b"the password of the object is xyzzyplugh\n" + sources[2]
    model = taught([sources[0], secret, sources[1]])
    model.save(tmp_path / "model")
    assert b"xyzzyplugh" in (tmp_path / "model").read_bytes()
    model = WordModel.load(tmp_path / "model")
    model.unlearn(secret)
    model.save(tmp_path / "model")
    taught(sources[:2]).save(tmp_path / "never")
    assert (tmp_path / "model").read_bytes() == (tmp_path / "never").read_bytes()


def test_anything_but_whole_sources_is_refused_and_changes_nothing(sources, tmp_path):
    model = taught(sources)
    before = tables(model, tmp_path)
    for text in (sources[0][:-1], sources[0][1:], sources[0] + b"x", sources[0] + sources[1]):
        with pytest.raises(EverlearnError, match="not a whole source"):
            model.unlearn(text)
    files = [written(tmp_path / "known", sources[0]), written(tmp_path / "other", b"never seen")]
    with pytest.raises(EverlearnError, match="other: it is not a whole source"):
        model.unlearn_files(files)
    assert tables(model, tmp_path) == before
    assert len(model.sources) == len(sources)


@pytest.mark.parametrize("first_size", [1, 1003, 4096, 4200, 70_001])
def test_a_file_that_has_grown_is_one_source(first_size, sources, tmp_path):
    model, path = WordModel(max_size=4_000_000), tmp_path / "log.txt"
    model.learn_files(written(path, sources[0][:first_size]))
    model.learn_files(written(path, sources[0]))
    assert [source.size for source in model.sources] == [model.bytes_learned] == [len(sources[0])]
    assert tables(model, tmp_path) == tables(taught(sources[:1]), tmp_path)
    model.unlearn_files(written(path, sources[0] + b"and more since"))
    assert tables(model, tmp_path) == tables(WordModel(), tmp_path)


def test_another_file_that_starts_alike_is_a_source_of_its_own(tmp_path):
    model = WordModel()
    model.learn_files(written(tmp_path / "a" / "init.py", b"# Licence\n"))
    model.learn_files(longer := written(tmp_path / "b" / "init.py", b"# Licence\nimport a\n"))
    model.unlearn_files(longer)
    assert [source.size for source in model.sources] == [10]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_skipped_duplicate_keeps_its_text_until_it_is_unlearned_too(order, tmp_path, caplog):
    for name in "ab":
        written(tmp_path / name / "LICENSE", b"the same licence\n")
        written(tmp_path / name / "own", name.encode() * 5)
    model, alone = WordModel(), WordModel()
    model.learn_files([tmp_path / "a", tmp_path / "b", tmp_path / "b"])
    assert len(model.sources) == 3
    model.unlearn_files(tmp_path / order[0])
    assert f"stays: it is also {tmp_path / order[1] / 'LICENSE'}" in caplog.text
    alone.learn_files(tmp_path / order[1])
    assert tables(model, tmp_path) == tables(alone, tmp_path)
    model.unlearn_files(tmp_path / order[1])
    assert (model.sources, model.ngrams) == ([], [0, 0, 0])


def test_duplicates_go_together_by_their_text_or_by_all_their_names(tmp_path):
    model, files = WordModel(), [written(tmp_path / name, b"one text") for name in "abc"]
    for chosen in (files[:2], files[2:]):
        model.learn_files(files[:2])
        model.unlearn_files(chosen)
        assert (model.size, model.ngrams) == (WordModel().size, [0, 0, 0])


@pytest.mark.parametrize("growing", "ab")
def test_one_of_two_duplicates_can_grow(growing, tmp_path):
    model = WordModel()
    model.learn_files([written(tmp_path / name, b"one text") for name in "ab"])
    model.learn_files(written(tmp_path / growing, b"one texture more"))
    expected = taught([b"one text", b"one texture more"])
    assert tables(model, tmp_path) == tables(expected, tmp_path)


def test_a_changed_file_is_named_as_such(tmp_path):
    model = WordModel()
    model.learn_files(written(tmp_path / "a", b"one text"))
    with pytest.raises(EverlearnError, match="has changed"):
        model.unlearn_files(written(tmp_path / "a", b"another"))


def test_a_source_that_merged_models_share_counts_twice_and_goes_at_once(sources, tmp_path, caplog):
    merged = WordModel.merge([taught(sources[:2]), taught(sources[1:3])])
    assert "count twice" in caplog.text
    assert tables(merged, tmp_path) == tables(taught([*sources[:3], sources[1]]), tmp_path)
    merged.unlearn(sources[1])
    assert tables(merged, tmp_path) == tables(taught([sources[0], sources[2]]), tmp_path)


def test_learning_that_was_stopped_can_be_resumed_or_unlearned(sources, tmp_path):
    path = written(tmp_path / "text", sources[0])
    model, (documents,) = WordModel(max_size=4_000_000), find_documents(path)
    done = next(model.learn_in_steps(documents))
    assert 0 < done < len(sources[0])
    model.save(tmp_path / "stopped")
    model.unlearn_files(path)
    assert model.ngrams == [0, 0, 0]
    model = WordModel.load(tmp_path / "stopped")
    assert list(model.learn_in_steps(documents, resume_at=done))[-1] == len(sources[0])
    assert tables(model, tmp_path) == tables(taught(sources[:1]), tmp_path)


def test_a_small_model_has_a_small_file(tmp_path):
    taught(["a few words\n"]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 300_000


@pytest.mark.parametrize("order", [2, 3, 5])
def test_at_its_cap_it_goes_on_learning_and_keeps_what_is_common(order, tmp_path):
    model, first = WordModel(order, max_size=1_000_000), random_words(0, 60_000)
    for seed in range(5):
        text = random_words(seed, 60_000)
        before = model.score(text[-3000:])
        model.learn(text[:-3000])
        assert model.score(text[-3000:]) < 0.8 * before
        model.save(tmp_path / "model")
        assert (tmp_path / "model").stat().st_size <= model.size <= 1_000_000
    assert model.pruned
    assert model.score(first[-3000:]) < 0.8 * model.score(random_words(99, 500))


def test_a_pruned_model_unlearns_all_that_only_the_source_had(sources, probes, caplog):
    secret = random_words(1, 40_000).upper().replace(b" ", b" Q")
    model = taught([sources[0], secret, sources[1]], max_size=1_000_000)
    assert model.pruned
    model.unlearn(secret)
    assert "has been pruned" in caplog.text
    assert np.isfinite(model.score_many(probes)).all()
    model.unlearn(sources[0])
    model.unlearn(sources[1])
    assert model.ngrams == [0, 0, 0]


def test_pruned_models_merge(sources, probes):
    apart = [taught(part, max_size=1_000_000) for part in (sources[:1], sources[1:])]
    merged, joint = WordModel.merge(apart), taught(sources, max_size=1_000_000)
    assert merged.pruned
    assert merged.size <= 1_000_000
    assert merged.score_many(probes[:12]).mean() < 1.1 * joint.score_many(probes[:12]).mean()


def test_counts_are_halved_before_they_overflow(monkeypatch):
    monkeypatch.setattr(counts, "_LARGEST_COUNT", 5000)
    model = taught([b"a b c " * 1000] * 9)
    assert model._corpus.counts.words.largest_count() <= 5000
    assert model.score("a b c a b c a b c") < 0.3


def test_a_new_model_grows_its_tables_for_all_of_its_files(tmp_path, monkeypatch):
    paths = [written(tmp_path / str(seed), invented_language(seed, 300_000)) for seed in range(8)]
    rebuild, rebuilt = Table.rebuild, []
    monkeypatch.setattr(Table, "rebuild", lambda *given: rebuilt.append(rebuild(*given)))
    (together := WordModel()).learn_files(paths)
    count, apart = len(rebuilt), WordModel()
    for path in paths:
        apart.learn_files(path)
    assert count < len(rebuilt) - count
    assert tables(together, tmp_path) == tables(apart, tmp_path)
