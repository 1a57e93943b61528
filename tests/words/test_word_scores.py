import random

import numpy as np
import pytest
from words.reference import Reference

from everlearn import EverlearnError, StreamModel, WordModel
from everlearn.words.tokens import split


def taught(sources, **settings):
    model = WordModel(**settings)
    for source in sources:
        model.learn(source)
    return model


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_scores_match_the_reference(order, sources, probes):
    expected = list(map(Reference(order, sources).score, probes))
    assert taught(sources, order=order).score_many(probes) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("text", [b"", b"a", b"abcdefghijklmnopqrstuvwxyz", b"a b\nc d\ne\nf\n"])
def test_tiny_models_match_the_reference(text, probes):
    expected = list(map(Reference(3, [text]).score, probes))
    assert taught([text]).score_many(probes) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("max_size", [None, 1_000_000], ids=["whole", "pruned"])
def test_the_next_token_has_a_probability_of_nearly_one_and_no_more(max_size, sources):
    model = taught(sources, max_size=max_size)
    assert model.pruned == bool(max_size)
    vocabulary = {token for source in sources for token in split(source)}
    for context in (b"the value of.", b"for x in (", b"qqq zzz,"):
        texts = [context + token for token in vocabulary]
        bits = model.score_many(texts) * list(map(len, texts)) - model.score(context) * len(context)
        assert 0.8 < np.exp2(-bits).sum() <= 1.001


def test_every_way_of_scoring_agrees(sources):
    model, long = taught(sources), b"".join(sources)[::-1] * 3
    score = model.score(long)
    assert model.score_many(["first", long, "", "last"])[1] == score
    assert model.score_blocks(long[n : n + 9999] for n in range(0, len(long), 9999))[0] == score
    bits = model.surprise_many(["first", long])
    assert len(bits) == 5 + len(long)
    assert bits[5:].mean() == pytest.approx(score)
    assert bits[:5].mean() == pytest.approx(model.score("first"))


def test_an_items_score_does_not_depend_on_its_neighbours(sources):
    rng, model = random.Random(0), taught(sources)
    starts = [rng.randrange(50_000) for _ in range(400)]
    items = [sources[1][start : start + rng.choice([0, 1, 2, 60, 5000])] for start in starts]
    assert model.score_many(items).tolist() == list(map(model.score, items))


def test_threads_change_neither_the_file_nor_the_scores(sources, tmp_path):
    text, files, scores = b"".join(sources) * 4 + b"".join(sources)[::-1], set(), set()
    for threads in (1, 2, 5):
        model = taught([text], threads=threads, max_size=3_000_000)
        model.save(tmp_path / str(threads))
        files.add((tmp_path / str(threads)).read_bytes())
        scores.add(model.score_many([text, *text.splitlines()]).tobytes())
    assert len(files) == len(scores) == 1


def test_repeating_junk_does_not_make_it_familiar(sources, probes):
    model, junk = taught(sources), "buy cheap pills online casino bonus\n"
    assert model.score(junk * 50) == pytest.approx(model.score(junk), rel=0.02)
    assert model.score(junk * 50) > 1.3 * model.score_many(probes[:10]).max()


def test_difference_tells_one_kind_of_text_from_another(sources):
    prose, code = taught([sources[0]]), taught([sources[1][:50_000]])
    as_prose, as_code = prose.difference([sources[2][:900], sources[1][-900:]], code)
    assert as_prose < 0 < as_code
    with pytest.raises(EverlearnError, match="must be a word model"):
        prose.difference(["text"], StreamModel())


def test_a_compacted_model_is_small_scores_alike_and_is_read_only(sources, probes, tmp_path):
    model = taught(sources)
    model.save(tmp_path / "whole")
    model.compact().save(tmp_path / "small")
    small = WordModel.load(tmp_path / "small")
    assert small.score_many(probes) == pytest.approx(model.score_many(probes), abs=0.02)
    assert (tmp_path / "small").stat().st_size < 0.4 * (tmp_path / "whole").stat().st_size
    assert small.sources == []
    for change in (small.learn, small.unlearn):
        with pytest.raises(EverlearnError, match="read-only"):
            change(sources[0])
    with pytest.raises(EverlearnError, match="read-only"):
        model.absorb(small)


@pytest.mark.parametrize("order", [1, 6, 2.0, "3", True])
def test_other_orders_are_refused(order):
    with pytest.raises(EverlearnError, match="order"):
        WordModel(order)


@pytest.mark.parametrize("items", ["text", b"text", 5, ["text", None], [1]])
def test_what_is_not_a_collection_of_texts_is_refused(items):
    with pytest.raises(EverlearnError):
        WordModel().score_many(items)
