"""Long texts are weighed by a ridge regression too, which keeps every promise that counts keep."""

import copy

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from benchmarks.samples import invented_language, labelled_phrases
from everlearn import Classifier, EverlearnError
from everlearn.classify import word_ridge
from everlearn.classify.parsing import parse
from everlearn.classify.word_sums import STEPS, bucket_of

SMALL = 1 << 24
"""A max_size that gives 1,024 buckets, which are quick to solve."""


@pytest.fixture(scope="module")
def documents():
    texts, labels = map(np.array, labelled_phrases(seed=3, count=3600, labels=3, topical=0.06))
    groups = [texts[labels == label][:1080].reshape(-1, 6) for label in np.unique(labels)]
    joined = np.array([" ".join(row) for group in groups for row in group])
    order = np.random.default_rng(0).permutation(len(joined))
    joined, labels = joined[order], np.repeat(["a", "b", "c"], 180)[order]
    return joined[:240], labels[:240], joined[240:], labels[240:]


def fitted(texts, labels, **settings):
    return Classifier(max_size=SMALL, **settings).fit(texts, labels)


def test_order_shards_and_unlearning_change_no_answer(documents):
    texts, labels, probes, _ = documents
    joint = fitted(texts, labels)
    assert joint._known.judges[0].scorer.weights
    stepwise = fitted([probes[0]], ["mistake"])
    for label in "cab":
        stepwise.partial_fit(texts[labels == label], labels[labels == label]).predict(probes[:1])
    stepwise.unlearn([probes[0]], ["mistake"])
    merged = Classifier.merge([fitted(texts[90:], labels[90:]), fitted(texts[:90], labels[:90])])
    for other in (stepwise, merged, copy.copy(joint)):
        np.testing.assert_allclose(
            other.predict_proba(probes), joint.predict_proba(probes), atol=1e-5
        )


def test_confidence_is_honest_on_topic_and_low_off_it(documents):
    texts, labels, probes, answers = documents
    model = fitted(texts, labels)
    confidence, right = model.confidences(probes).max(axis=1), model.predict(probes) == answers
    assert 0.7 < right.mean() < 0.99
    assert right[confidence > 0.9].mean() > 0.95
    assert 0.7 < confidence.mean() < right.mean() + 0.03
    strangers = np.array(invented_language(seed=9, size=150_000).decode().split()[:15_000])
    assert (model.confidences(map(" ".join, strangers.reshape(-1, 300))) > 0.9).any(1).mean() < 0.2


def test_words_that_come_together_count_once():
    """Thirty words of boilerplate outvote the one that matters, unless covariance is known."""
    rng, footer = np.random.default_rng(0), " ".join(f"f{n}" for n in range(30))
    labels, noise = rng.integers(2, size=400), rng.integers(300, size=(400, 20))
    has_footer = np.where(rng.random(400) < 0.8, labels, 1 - labels)
    texts = [
        " ".join([*(f"n{n}" for n in row), ("yes", "no")[label], footer * footed])
        for label, row, footed in zip(labels, noise, has_footer, strict=True)
    ]
    scores = [
        fitted(texts[:300], labels[:300], ridge=on).score(texts[300:], labels[300:])
        for on in (True, False)
    ]
    assert scores[0] > 0.97 > 0.9 > scores[1]


@pytest.mark.parametrize("multi_label", [False, True])
def test_without_shared_buckets_it_is_ridge_regression(monkeypatch, multi_label):
    monkeypatch.setattr(word_ridge, "_prior", lambda *given: np.ones(len(given[3])))
    rng, words = np.random.default_rng(0), [f"w{n}" for n in range(20)]
    texts, labels = [" ".join(rng.choice(words, 40)) for _ in range(60)], np.arange(60) % 3
    known = Classifier(multi_label=multi_label).fit(texts, labels)._known
    parsed, weights = parse(texts), word_ridge.solve(known.text.sums, known.totals, multi_label)
    assert len(set(bucket_of(parsed.stems, 4096))) == 20
    rows = np.zeros((60, 20))
    rows[parsed.entry_texts, parsed.entry_words] = np.ceil(parsed.values * STEPS) / STEPS
    expected = Ridge(word_ridge._PENALTY).fit(rows, np.eye(3)[labels]).predict(rows)
    found = weights.sums(parsed, parsed.entry_texts, 60) + weights.intercepts
    np.testing.assert_allclose(found[:, -3:], expected, atol=3e-3)


def test_a_saved_classifier_answers_without_solving(documents, tmp_path, monkeypatch):
    texts, labels, probes, _ = documents
    (model := fitted(texts, labels)).save(tmp_path / "model")
    monkeypatch.setattr(word_ridge, "solve", None)
    loaded = Classifier.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(probes[:3]), model.predict_proba(probes[:3]))


def test_a_removed_label_leaves_the_others_right(documents):
    texts, labels, probes, answers = documents
    removed, kept = fitted(texts, labels).remove_label("c"), answers != "c"
    never = fitted(texts[labels != "c"], labels[labels != "c"])
    assert (
        removed.score(probes[kept], answers[kept]) > never.score(probes[kept], answers[kept]) - 0.04
    )


@pytest.mark.parametrize("data", ["documents", "phrases"])
def test_a_compact_copy_is_small_as_good_and_read_only(data, request, tmp_path):
    texts, labels, probes, answers = request.getfixturevalue(data)
    (model := fitted(texts, labels)).save(tmp_path / "whole")
    model.compact().save(tmp_path / "small")
    small = Classifier.load(tmp_path / "small")
    assert (tmp_path / "small").stat().st_size < (tmp_path / "whole").stat().st_size / 2
    assert small.score(probes, answers) > model.score(probes, answers) - 0.02
    np.testing.assert_array_equal(
        small.predict_proba(probes), model.compact().predict_proba(probes)
    )
    assert small.explain(probes[0]).words_for
    for change in (small.partial_fit, small.unlearn, lambda *_: Classifier.merge([model, small])):
        with pytest.raises(EverlearnError, match="read-only"):
            change(texts, labels)
