"""Order does not matter, and every change can be made or undone without the other examples."""

import copy

import numpy as np
import pytest

from everlearn import Classifier, EverlearnError


def assert_alike(first, second, probes):
    assert first.classes_.tolist() == second.classes_.tolist()
    np.testing.assert_array_equal(first.class_count_, second.class_count_)
    np.testing.assert_allclose(first.predict_proba(probes), second.predict_proba(probes), atol=1e-6)


def stored(classifier, path):
    classifier.save(path / "model", overwrite=True)
    return (path / "model").read_bytes()


def test_label_by_label_is_joint_training(split):
    inputs, labels, probes, answers = split
    classifier = Classifier()
    for label in np.unique(labels)[::-1]:
        classifier.partial_fit(inputs[labels == label], labels[labels == label])
        assert label in classifier.predict(probes)
    assert_alike(classifier, Classifier().fit(inputs, labels), probes)
    assert classifier.score(probes, answers) > 0.9


def test_one_at_a_time_is_one_batch(split):
    inputs, labels, probes, _ = split
    classifier = Classifier()
    for at in np.random.default_rng(0).permutation(len(labels)):
        classifier.partial_fit([inputs[at]], [labels[at]])
    assert_alike(classifier, Classifier().fit(inputs, labels), probes)


def test_a_late_label_takes_its_sorted_column():
    classifier = Classifier().partial_fit(["mango", "zebra"], ["m", "z"])
    classifier.partial_fit(["apple"], ["a"])
    assert classifier.classes_.tolist() == ["a", "m", "z"]
    assert classifier.predict_proba(["apple", "mango", "zebra"]).argmax(1).tolist() == [0, 1, 2]


def test_declared_labels_have_columns_of_zeros():
    classifier = Classifier().partial_fit(["one"], [1], classes=[0, 1, 2])
    assert classifier.predict_proba(["one"]).tolist() == [[0, 1, 0]]
    assert classifier.remove_label(0).classes_.tolist() == [1, 2]


def test_a_weight_is_a_number_of_repeats(split):
    inputs, labels, probes, _ = split
    weights = np.arange(len(labels)) % 4
    repeated = Classifier().fit(inputs.repeat(weights, 0), labels.repeat(weights))
    assert_alike(Classifier().fit(inputs, labels, weights), repeated, probes)


def test_weights_that_sum_to_one_still_teach(split):
    inputs, labels, probes, answers = split
    assert Classifier().fit(inputs, labels, 1 / len(labels)).score(probes, answers) > 0.85


def test_unlearning_is_never_having_learned(split):
    inputs, labels, probes, _ = split
    gone = (np.arange(len(labels)) % 3 == 0) | (labels == labels[0])
    weights = np.linspace(0.1, 2, len(labels))
    classifier = Classifier().fit(inputs, labels, weights)
    classifier.unlearn(inputs[gone], labels[gone], weights[gone])
    assert_alike(classifier, Classifier().fit(inputs[~gone], labels[~gone], weights[~gone]), probes)


def test_unlearning_a_text_restores_the_file(phrases, tmp_path):
    texts, labels, *_ = phrases
    classifier, lesson = (
        Classifier().fit(texts, labels),
        (["a secret", texts[0]], ["new", labels[5]]),
    )
    before = stored(classifier, tmp_path)
    assert b"secret" not in stored(classifier.partial_fit(*lesson, sample_weight=0.3), tmp_path)
    assert stored(classifier.unlearn(*lesson, sample_weight=0.3), tmp_path) == before


def test_unlearning_the_only_row_with_a_feature_leaves_no_trace(wine):
    rows, labels, probes, _ = wine
    rows, odd = np.pad(rows, [(0, 0), (0, 1)]), [[*rows[0], 0.7]]
    classifier = Classifier().fit(rows, labels).partial_fit(odd, ["a"]).unlearn(odd, ["a"])
    probes = np.pad(probes, [(0, 0), (0, 1)], constant_values=1)
    assert_alike(classifier, Classifier().fit(rows, labels), probes)


def test_unlearning_everything_gives_a_new_classifier(split, tmp_path):
    inputs, labels, *_ = split
    emptied = Classifier().fit(inputs, labels).unlearn(inputs, labels)
    assert stored(emptied, tmp_path) == stored(Classifier(), tmp_path)


def test_what_was_not_learned_cannot_be_unlearned(split, tmp_path):
    inputs, labels, probes, answers = split
    classifier = Classifier().fit(inputs, labels)
    before = stored(classifier, tmp_path)
    for lesson in [
        ([inputs[0], probes[0]], [labels[0], answers[0]]),
        ([inputs[0]], ["unheard of"]),
        ([inputs[0]], [labels[labels != labels[0]][0]]),
        ([inputs[0]], [labels[0]], 2),
    ]:
        with pytest.raises(EverlearnError, match="not learned"):
            classifier.unlearn(*lesson)
    assert stored(classifier, tmp_path) == before


def test_the_last_example_of_a_label_is_not_taken_for_part_of_it():
    classifier = Classifier().fit(["aa bb aa", "cc"], ["x", "y"])
    with pytest.raises(EverlearnError, match="not learned"):
        classifier.unlearn(["aa"], ["x"])


def test_merged_labels_are_one_label(split):
    inputs, labels, probes, _ = split
    two = np.unique(labels)[[0, -1]]
    merged = Classifier().fit(inputs, labels).merge_labels(two, into="both")
    relabelled = np.where(np.isin(labels, two), "both", labels)
    assert_alike(merged, Classifier().fit(inputs, relabelled), probes)
    merged.unlearn(inputs[:1], relabelled[:1])


def test_renaming(split):
    inputs, labels, probes, _ = split
    classifier = Classifier().fit(inputs, labels)
    before = classifier.predict(probes)
    after = classifier.rename_label(labels[0], "zzz").predict(probes)
    assert after.tolist() == np.where(before == labels[0], "zzz", before).tolist()
    with pytest.raises(EverlearnError, match="exists already"):
        classifier.rename_label(classifier.classes_[0], "zzz")
    with pytest.raises(EverlearnError, match="no label 'absent'"):
        classifier.rename_label("absent", "other")


def test_a_removed_text_label_was_never_learned(phrases):
    texts, labels, probes, _ = phrases
    kept = labels != labels[0]
    removed = Classifier().fit(texts, labels).remove_label(labels[0])
    assert_alike(removed, Classifier().fit(texts[kept], labels[kept]), probes)


def test_a_removed_label_can_be_learned_again(split):
    inputs, labels, probes, answers = split
    classifier, own = Classifier().fit(inputs, labels).remove_label(labels[0]), labels == labels[0]
    assert labels[0] not in classifier.predict(probes)
    assert classifier.partial_fit(inputs[own], labels[own]).score(probes, answers) > 0.9


def test_shards_merge_into_joint_training(split):
    inputs, labels, probes, _ = split
    parts = np.array_split(np.arange(len(labels)), 3)
    shards = [
        Classifier(),
        *(Classifier().fit(inputs[at], labels[at]) for at in parts),
        Classifier(),
    ]
    untouched = copy.copy(shards[1])
    assert_alike(Classifier.merge(shards), Classifier().fit(inputs, labels), probes)
    assert_alike(shards[1], untouched, probes)


def test_unlike_classifiers_do_not_merge(wine):
    rows, labels, *_ = wine
    for other in (Classifier().fit(["text"], ["a"]), Classifier(seed=1).fit(rows, labels), "other"):
        with pytest.raises(EverlearnError, match="merge"):
            Classifier.merge([Classifier().fit(rows, labels), other])


def test_repeats_take_no_room(split, tmp_path):
    inputs, labels, *_ = split
    classifier = Classifier().fit(inputs, labels)
    size = len(stored(classifier, tmp_path))
    assert len(stored(classifier.partial_fit(inputs, labels), tmp_path)) == size


def test_a_full_model_keeps_learning_in_any_order(phrases, tmp_path, caplog):
    texts, labels, probes, answers = phrases
    joint, stepwise = (
        Classifier(max_size=1_000_000).fit(texts, labels),
        Classifier(max_size=1_000_000),
    )
    for label in np.unique(labels):
        stepwise.partial_fit(texts[labels == label], labels[labels == label])
    assert "reached max_size" in caplog.text
    assert_alike(joint, stepwise, probes)
    assert len(stored(joint, tmp_path)) < 1_002_000
    assert joint.score(probes, answers) > 0.9
    joint.unlearn(texts[:50], labels[:50])
