"""The stream model is a true model, whatever the text and however it is asked."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn import EverlearnError, StreamModel
from everlearn.stream import scoring
from everlearn.stream.scoring import WINDOW

any_text = st.binary(max_size=300) | st.text('GET /api orders{}"\n01é', max_size=300).map(
    str.encode
)


@given(any_text, st.integers(0, 255))
def test_next_byte_sums_to_one_and_agrees_with_surprise(shared_model, prefix, byte):
    probabilities = shared_model.next_byte(prefix)
    assert probabilities.sum() == pytest.approx(1)
    assert -np.log2(probabilities[byte]) == pytest.approx(
        shared_model.surprise_many([prefix + bytes([byte])], adapt=True)[-1], abs=1e-5
    )


@pytest.mark.parametrize("length", [0, 1, 2, 255, 256, 257, WINDOW - 1, WINDOW, WINDOW + 1])
def test_the_surprises_of_all_next_bytes_make_a_distribution(trained, texts, length):
    trained.adapt = True
    prefix, probabilities = texts["log"][:length], trained.next_byte(texts["log"][:length])
    for byte in (*np.argsort(-probabilities)[:3], 0xFF):
        bits = trained.surprise(prefix + bytes([byte]))[-1]
        assert 2**-bits == pytest.approx(probabilities[byte], rel=1e-5)


@given(any_text)
def test_scores_are_true_probabilities_without_adapting(shared_model, prefix):
    bits = shared_model.surprise_many([prefix + bytes([byte]) for byte in range(256)], adapt=False)
    assert np.exp2(-bits.reshape(256, -1)[:, -1]).sum() == pytest.approx(1, abs=1e-4)


WAYS_TO_SCORE = {
    "score": lambda model, text: model.score(text),
    "score_many": lambda model, text: model.score_many([text])[0],
    "score_blocks": lambda model, text: model.score_blocks([text[:9], text[9:]])[0],
    "surprise": lambda model, text: model.surprise(text).mean(),
    # An untrained model that does not adapt charges 8 bits for any byte.
    "difference": lambda model, text: 8 * (1 + model.difference([text], StreamModel())[0]),
}


@pytest.mark.parametrize("way", WAYS_TO_SCORE)
def test_repetition_does_not_look_familiar(trained, way):
    few, many = (WAYS_TO_SCORE[way](trained, b"Jumpy vixens quiz! " * n) for n in (5, 200))
    assert many > 0.9 * few > 3


@pytest.mark.parametrize("way", ["score", "score_many", "score_blocks", "surprise"])
def test_adapting_makes_repetition_cheap(trained, way):
    trained.adapt = True
    assert WAYS_TO_SCORE[way](trained, b"Jumpy vixens quiz! " * 200) < 1


def test_a_difference_adapts_in_both_models_or_in_neither(texts):
    own, general, items = StreamModel(), StreamModel(), [b"Jumpy vixens quiz! " * 20]
    for model in (own, general):
        model.learn(texts["log"][:20_000])
    for own.adapt, general.adapt in [(False, True), (True, False)]:
        assert own.difference(items, general) == 0


def test_completion_adapts_even_when_scoring_does_not():
    assert StreamModel().complete("Jumpy vixens quiz! " * 5, 12) == "Jumpy vixens"


def test_adapt_is_not_saved(tmp_path):
    model = StreamModel()
    model.adapt = True
    model.save(tmp_path / "model")
    assert not StreamModel.load(tmp_path / "model").adapt


@given(any_text, any_text)
def test_surprise_never_looks_ahead(shared_model, start, rest):
    whole = shared_model.surprise(start + rest)
    assert np.array_equal(whole[: len(start)], shared_model.surprise(start))


def test_random_bytes_cannot_be_predicted():
    noise = np.random.default_rng(0).bytes(320_000)
    model = StreamModel()
    model.learn(noise[:300_000])
    assert 8 < model.score(noise[300_000:]) < 8.1


@given(st.lists(any_text, max_size=6))
def test_items_are_scored_on_their_own(shared_model, items):
    expected = [shared_model.surprise(item).mean() if item else 0 for item in items]
    assert shared_model.score_many(iter(items)) == pytest.approx(expected)
    assert shared_model.score_many(items).tolist() == [shared_model.score(item) for item in items]


def test_threads_change_nothing(trained, texts):
    items = [texts["prose"], b"", *texts["log"].splitlines()]
    results = []
    for trained.threads in (1, 2, 5):
        results.append((trained.score_many(items), trained.surprise(texts["json"])))
    np.testing.assert_equal(results[0], results[1])
    np.testing.assert_equal(results[0], results[2])


@pytest.mark.parametrize("block", [977, WINDOW, 10**6])
def test_blocks_change_no_score(trained, texts, monkeypatch, block):
    monkeypatch.setattr(scoring, "_BATCH_BYTES", 2 * WINDOW)
    text = texts["prose"]
    blocks = (text[at : at + block] for at in range(0, len(text), block))
    assert trained.score_blocks(blocks) == (trained.score(text), len(text))


def test_scoring_while_another_thread_learns_sees_whole_lessons(texts):
    def lessons(model):
        for text in texts.values():
            model.learn(text)
            yield model.score(texts["log"][:5000])

    model = StreamModel()
    allowed = {model.score(texts["log"][:5000]), *lessons(StreamModel())}
    with ThreadPoolExecutor(3) as pool:
        learning = pool.submit(lambda: list(lessons(model)))
        seen = set(pool.map(lambda _: model.score(texts["log"][:5000]), range(300)))
    assert seen | set(learning.result()) <= allowed


def test_familiar_text_scores_lower(trained, texts):
    for text in texts.values():
        assert trained.score(text[-256:]) < 0.6 * trained.score(text[-256:][::-1])


@pytest.mark.parametrize(
    "text", ["one\ntwo\nthree\nfour\n", "abcdefghijklmnopqrstuvwxyz", "a", "\ud83d"]
)
def test_a_tiny_model_is_small_and_finite(text, tmp_path):
    model = StreamModel()
    before = model.score(text)
    model.learn(text)
    model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 1_000_000
    assert model.score(text) < before
    assert model.surprise(bytes(range(256))).max() < 22


def test_counts_never_wrap():
    model = StreamModel("fast")
    for _ in range(3):
        model.learn(b"a" * 3_000_000)
        assert model.score(b"a" * 256) < 0.05


def test_greedy_completion_follows_next_byte(trained):
    prefix = b'{"order": 1'
    for byte in trained.complete(prefix, max_bytes=40):
        assert byte == trained.next_byte(prefix).argmax()
        prefix += bytes([byte])
    assert b'"items": ["' in prefix


@given(st.text(max_size=5), st.integers(0, 3), st.integers(0, 12), st.integers(0, 99))
def test_completions_are_valid_utf8_even_at_random(shared_model, text, cut, length, seed):
    prefix = (text + "😀").encode()[: -cut or None]
    completion = shared_model.complete(prefix, length, temperature=100, seed=seed)
    assert len(completion) == (length if length >= cut else 0)
    if completion:
        assert (prefix + completion).decode().startswith(text)


def test_sampling_follows_the_model_and_the_seed(trained):
    prefix = '{"order": 12345, "items": ["'
    draws = [trained.complete(prefix, 1, temperature=1, seed=seed) for seed in range(600)]
    assert draws.count("l") / 600 == pytest.approx(trained.next_byte(prefix)[ord("l")], abs=0.06)
    assert draws[:20] == [
        trained.complete(prefix, 1, temperature=1, seed=seed) for seed in range(20)
    ]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: StreamModel(preset="best"), "choose from default, fast"),
        (lambda: StreamModel(max_size=1000), "max_size"),
        (lambda: StreamModel(max_size="1GB"), "max_size"),
        (lambda: StreamModel(threads=0), "threads"),
        (lambda: setattr(StreamModel(), "adapt", "no"), "True or False"),
        (lambda: StreamModel().score(None), "str or bytes"),
        (lambda: StreamModel().score_many("one text"), "use score"),
        (lambda: StreamModel().score_many(["text", 1.5]), "not float"),
        (lambda: StreamModel().complete("a", -1), "max_bytes"),
        (lambda: StreamModel().complete("a", temperature=float("nan")), "temperature"),
        (lambda: StreamModel.load(None), "path"),
        (lambda: StreamModel.merge([]), "at least one"),
        (lambda: StreamModel.merge([StreamModel(), StreamModel("fast")]), "cannot merge"),
    ],
)
def test_mistakes_are_explained(mistake, cause):
    with pytest.raises(EverlearnError, match=cause):
        mistake()
