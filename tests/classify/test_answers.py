"""The answers are good, and the confidence means something, on many kinds of data."""

import threading

import numpy as np
import pytest
from sklearn import datasets
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import roc_auc_score

from benchmarks.classes.protocols import calibration_error
from benchmarks.samples import labelled_phrases
from everlearn import Classifier
from everlearn.sdm.sentences import SentenceEncoder


def test_before_learning_there_is_no_answer():
    classifier = Classifier()
    assert classifier.predict(["text"]).tolist() == [None]
    assert classifier.predict_proba([[1.0, 2.0]]).shape == (1, 0)
    assert classifier.rank(["text"], top=1) == [[]]


def test_an_answer_does_not_depend_on_its_batch(split):
    inputs, labels, probes, _ = split
    classifier = Classifier().fit(inputs, labels)
    singly = [classifier.predict_proba([probe])[0] for probe in probes[:20]]
    np.testing.assert_allclose(singly, classifier.predict_proba(probes)[:20], atol=1e-9)


@pytest.mark.parametrize(
    ("first", "second", "probe"),
    [
        ("我的信用卡丢了", "今天天气怎么样", "信用卡不见了"),
        ("カードをなくしました", "明日の天気を教えて", "カードがない"),
        ("मेरा कार्ड खो गया", "आज मौसम कैसा है", "कार्ड नहीं मिला"),
        ("บัตรเครดิตของฉันหาย", "วันนี้อากาศเป็นอย่างไร", "หาบัตรเครดิตไม่เจอ"),
        ("Я потерял карту", "Какая сегодня погода", "КАРТА потеряна"),
        ("café", "cafe", "CAFE\u0301"),
        ("😀😀", "😡", "ok 😀"),
        (b"caf\xe9 \x00", "\ud800", b"caf\xe9"),
        ("", "word", " "),
    ],
)
def test_any_script_from_one_example(first, second, probe):
    assert Classifier().fit([second, first], [0, 1]).predict([probe]).tolist() == [1]


def test_long_documents_of_unequal_labels():
    texts, labels = map(np.array, labelled_phrases(seed=1, count=6000, labels=3))
    groups = {label: texts[labels == label][:1800].reshape(-1, 40) for label in np.unique(labels)}
    classifier = Classifier()
    for (label, group), count in zip(groups.items(), (2, 10, 30), strict=True):
        classifier.partial_fit(map(" ".join, group[:count]), [label] * len(group[:count]))
    for label, group in groups.items():
        assert set(classifier.predict(map(" ".join, group[-5:]))) == {label}


def test_a_text_longer_than_a_batch():
    classifier = Classifier().fit(["short one", "a b . " * 100_000, "other"], [0, 1, 2])
    assert classifier.predict(["b . a " * 100_000, "short"]).tolist() == [1, 0]


def test_five_examples_are_heard_beside_many(split):
    inputs, labels, probes, answers = split
    kept = np.ones(len(labels), bool)
    kept[np.flatnonzero(labels == labels[0])[5:]] = False
    given = Classifier().fit(inputs[kept], labels[kept]).predict(probes)
    assert (given[answers == labels[0]] == labels[0]).mean() > 0.3
    assert (given == answers)[answers != labels[0]].mean() > 0.9


def test_scale_and_offset_of_columns_hardly_matter():
    rows, labels = datasets.make_circles(600, noise=0.1, factor=0.5, random_state=0)
    rows = np.c_[rows * [1e-6, 1e4] + [1e-3, 1.7e9], np.full(600, 3.3)]
    assert Classifier().fit(rows[:300], labels[:300]).score(rows[300:], labels[300:]) > 0.95


def test_pictures():
    rows, labels = datasets.load_digits(return_X_y=True)
    assert Classifier().fit(rows[:900], labels[:900]).score(rows[900:], labels[900:]) > 0.96


@pytest.mark.parametrize(
    "rows", [np.zeros((4, 3)), np.eye(4, dtype=bool), np.eye(4) * 1e50, np.eye(4) * 1e-200]
)
def test_degenerate_rows_give_probabilities(rows):
    probabilities = Classifier().fit(rows, [0, 1, 2, 2]).predict_proba(rows)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_confidence_matches_accuracy():
    texts = labelled_phrases(seed=2, count=3000, labels=20, topical=0.15)
    rows = datasets.make_classification(3000, n_informative=6, n_classes=4, random_state=1)
    crowd = datasets.make_blobs(3000, 32, centers=400, cluster_std=5.5, random_state=0)
    for inputs, labels in (texts, rows, crowd):
        classifier = Classifier().fit(inputs[:1500], labels[:1500])
        right = classifier.predict(inputs[1500:]) == labels[1500:]
        assert right.mean() < 0.9
        assert calibration_error(classifier.predict_proba(inputs[1500:]).max(1), right) < 0.1


def test_random_labels_earn_no_confidence():
    chance = np.random.default_rng(0)
    rows, labels = chance.normal(size=(600, 20)), chance.integers(4, size=300)
    assert Classifier().fit(rows[:300], labels).predict_proba(rows[300:]).max(1).mean() < 0.4


def test_confidence_is_low_for_labels_never_learned(phrases):
    texts, labels, probes, answers = phrases
    known = np.unique(labels)[:8]
    classifier = Classifier().fit(texts[np.isin(labels, known)], labels[np.isin(labels, known)])
    confidence = [best[0][1] for best in classifier.rank(probes, top=1)]
    assert roc_auc_score(np.isin(answers, known), confidence) > 0.85


def test_far_more_unknown_words_than_usual_lower_confidence():
    chance = np.random.default_rng(0)

    def text(stem, words=60):
        return " ".join(f"{stem}{number}" for number in chance.choice(150, words, replace=False))

    labels = ["copper", "barley"] * 40
    classifier = Classifier().fit(list(map(text, labels)), labels)
    # The new words share most of their letters with known ones, as a related language's do.
    probes = [f"{text('copper', 60 - new)} {text('copperx', new)}" for new in (5, 40)]
    usual, foreign = classifier.confidences(probes).max(axis=1)
    assert usual > 0.9
    assert foreign < 0.6


def test_answers_between_changes_leave_no_trace(phrases):
    texts, labels, probes, _ = phrases
    classifier = Classifier().fit(texts[:200], labels[:200])
    for text, label in zip(texts[200:230], [*labels[200:229], "new"], strict=True):
        classifier.partial_fit([text], [label]).predict(probes[:1])
    classifier.unlearn(texts[229:230], ["new"])
    expected = Classifier().fit(texts[:229], labels[:229]).predict_proba(probes)
    np.testing.assert_allclose(classifier.predict_proba(probes), expected, atol=1e-6)


def test_none_of_these_even_with_one_dominant_label():
    texts = Classifier().fit(["good morning", "buy pills"], ["ham", "spam"], [100, 1])
    assert texts.predict(["good evening", "你好", ""], 0.5).tolist() == ["ham", None, None]
    rows = Classifier().fit([[0, 0], [0, 1], [5, 5], [5, 6]], [0, 0, 1, 1])
    assert rows.predict([[5, 5.5], [500, 500]], 0.5).tolist() == [1, None]


def test_one_batch_gives_no_one_or_many_labels():
    classifier = Classifier().fit(["red apple", "green pear", "blue plum"], ["r", "g", "b"])
    ranked = classifier.rank(["xyz", "red apple", "red apple green pear"], threshold=0.25)
    assert [{label for label, _ in each} for each in ranked] == [set(), {"r"}, {"r", "g"}]
    assert ranked[2][0][1] >= ranked[2][1][1]


def test_an_encoder_adds_what_words_lack(monkeypatch, tmp_path):
    synonyms = {"feline": "cat", "hound": "dog"}
    hasher = HashingVectorizer(n_features=12, preprocessor=lambda text: synonyms.get(text, text))
    monkeypatch.setattr(SentenceEncoder, "width", 12)
    monkeypatch.setattr(SentenceEncoder, "encode", lambda _, it: hasher.transform(it).toarray())
    classifier = Classifier("stand-in").fit(["cat", "dog", "bird"], ["c", "d", "b"])
    classifier.unlearn(["bird"], ["b"]).save(tmp_path / "model")
    loaded = Classifier.load(tmp_path / "model")
    assert loaded.encoder == "stand-in"
    assert loaded.predict(["hound", "feline"]).tolist() == ["d", "c"]


def test_threads_learn_and_predict_at_once(phrases):
    texts, labels, probes, _ = phrases
    classifier = Classifier()

    def work(first):
        for at in range(first, 200, 4):
            classifier.partial_fit([texts[at]], [labels[at]]).predict(probes[:3])

    threads = [threading.Thread(target=work, args=(first,)) for first in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    expected = Classifier().fit(texts[:200], labels[:200]).predict_proba(probes)
    np.testing.assert_allclose(classifier.predict_proba(probes), expected, atol=1e-6)


@pytest.mark.parametrize("multi_label", [False, True])
def test_another_language_gets_little_confidence(multi_label):
    texts = [
        f"{who} {did} the {what} {when}."
        for who in ("The minister", "Our president", "A student")
        for did in ("presented", "contested", "considered")
        for what in ("national programme", "information", "important question")
        for when in ("in September", "in a moment")
    ]
    model = Classifier(multi_label=multi_label).fit(texts, [["en"] if multi_label else "en"] * 54)
    french = "Le ministre conteste les informations importantes du programme en septembre."
    foreign, own = model.confidences([french, "The student presented the programme."])[:, 0]
    assert foreign < 0.5 < own


def test_a_few_examples_of_several_labels_give_no_certainty():
    texts = ["charged twice this month", "app crashes on start", "please add dark mode"]
    model = Classifier(multi_label=True).fit(texts, [["billing"], ["bug"], ["feature"]])
    assert model.confidences(["the weather on this day", "please call me", "on"]).max() < 0.7
    assert model.predict(texts).tolist() == [["billing"], ["bug"], ["feature"]]
