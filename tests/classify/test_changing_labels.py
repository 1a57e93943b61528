"""Labels that drift, that split, and that are spelled in two ways."""

import copy

import numpy as np
import pytest

from everlearn import Classifier, EverlearnError


def test_a_half_life_follows_swapped_labels(split):
    inputs, labels, probes, answers = split
    first, second = np.unique(labels)[:2]

    def swapped(given):
        return np.select([given == first, given == second], [second, first], given)

    order, moved = np.random.default_rng(0).permutation(len(labels)), swapped(answers) != answers
    inputs, labels, scores = inputs[order], labels[order], []
    for half_life in (len(labels) / 3, None):
        model = Classifier(half_life=half_life).fit(inputs, labels, 1.5)
        model.partial_fit(inputs, swapped(labels))
        scores.append(model.score(probes[moved], swapped(answers)[moved]))
    assert scores[0] > 0.8 > 0.4 > scores[1]


def test_fading_is_by_example_and_survives_saving(split):
    inputs, labels, probes, _ = split
    whole, pieces = Classifier(half_life=60).fit(inputs, labels), Classifier(half_life=60)
    for part in np.array_split(np.arange(len(labels)), 9):
        pieces = copy.copy(pieces.partial_fit(inputs[part], labels[part]))
    assert whole.class_count_.sum() == pytest.approx(
        sum(0.5 ** (np.arange(len(labels)) / 60)), 1e-4
    )
    assert np.abs(whole.predict_proba(probes) - pieces.predict_proba(probes)).mean() < 1e-3


def test_what_has_faded_goes_and_cannot_be_unlearned():
    model = Classifier(half_life=2).fit(["an old secret"], ["old"])
    for number in range(60):
        model.partial_fit([f"word{number}"], ["new"])
    assert model.classes_.tolist() == ["new"]
    assert len(model._known.text.counts) < 1000
    for half_life in (2, None):
        with pytest.raises(EverlearnError, match="half_life cannot unlearn"):
            model.set_params(half_life=half_life).unlearn(["word59"], ["new"])


@pytest.fixture
def joined(split):
    """A classifier that has learned two labels as one, and a few more examples of each."""
    inputs, labels, *_ = split
    pair = np.unique(labels)[:2]
    few = np.concatenate([np.flatnonzero(labels == each)[:8] for each in pair])
    rest = (
        np.delete(inputs, few, 0),
        np.where(np.isin(labels, pair), "both", labels)[np.delete(np.arange(len(labels)), few)],
    )
    return Classifier().fit(*rest), (inputs[few], labels[few]), rest


def test_a_few_examples_split_a_label(split, joined):
    (*_, probes, answers), (model, few, rest) = split, joined
    model = copy.copy(model.split_label("both", *few))
    inside = np.isin(answers, few[1])
    assert "both" not in model.classes_
    assert model.score(probes[inside], answers[inside]) > 0.75
    assert model.score(probes[~inside], answers[~inside]) > 0.9
    np.testing.assert_allclose(model.predict_proba(probes).sum(axis=1), 1)
    assert model.unlearn(*rest).unlearn(*few).classes_.size == 0


def test_unlearning_the_parts_brings_the_label_back(split, joined):
    model, few, _ = joined
    expected = model.predict_proba(split[2])
    model.split_label("both", *few).unlearn(*few)
    assert "both" in model.classes_
    np.testing.assert_allclose(model.predict_proba(split[2]), expected, atol=1e-5)


def test_merging_the_parts_undoes_a_split(split, joined):
    model, few, _ = joined
    expected = copy.copy(model).partial_fit(few[0], ["both"] * len(few[0])).predict_proba(split[2])
    model.split_label("both", *few).merge_labels(np.unique(few[1]), "both")
    np.testing.assert_allclose(model.predict_proba(split[2]), expected, atol=1e-5)


def test_a_part_may_keep_the_name_and_split_again():
    model = Classifier().fit(
        ["card problem", "my card again", "the weather"], ["card", "card", "sky"]
    )
    model.split_label("card", ["card stolen", "card pin"], ["lost", "card"])
    model.split_label("card", ["pin blocked", "change pin"], ["blocked", "change"])
    probes = ["stolen card", "card pin blocked", "change card pin", "weather"]
    for each in (model, model.compact(), Classifier.merge([model, model])):
        assert each.predict(probes).tolist() == ["lost", "blocked", "change", "sky"]
    assert model.explain("stolen card").words_for[0][0] in ("stolen", "card")
    model.unlearn(["card pin"], ["card"]).unlearn(["card problem"], ["card"])
    assert copy.copy(model.remove_label("lost", "blocked", "change")).class_count_.tolist() == [1]
    assert model.describe()[-2].value == 1


@pytest.mark.parametrize(
    ("label", "parts", "cause"),
    [("a", "cc", "two parts"), ("a", "cb", "exists already"), ("z", "cd", "no label")],
)
def test_a_bad_split_changes_nothing(label, parts, cause):
    model = Classifier().fit(["one", "two"], ["a", "b"])
    with pytest.raises(EverlearnError, match=cause):
        model.split_label(label, ["x", "y"], list(parts))
    assert model.classes_.tolist() == ["a", "b"]


def test_unicode_forms_are_one_label():
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    model = Classifier().fit(["one", "two", "three"], [composed, decomposed, "tea"])
    merged = Classifier.merge([model, Classifier().fit(["four"], [decomposed])])
    assert merged.unlearn(["one"], [decomposed]).class_count_.tolist() == [2, 1]
    assert merged.remove_label(decomposed).classes_.tolist() == ["tea"]
