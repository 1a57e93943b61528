import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from everlearn import Classifier, EverlearnError, ModelFileError
from everlearn.core import model_file


@parametrize_with_checks([Classifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_cross_validation_on_texts(phrases):
    texts, labels, *_ = phrases
    assert cross_val_score(Classifier(), list(texts), labels, scoring="neg_log_loss").mean() > -0.4


@pytest.mark.parametrize("container", [tuple, iter, np.array, pd.Series, pd.DataFrame])
def test_texts_in_any_container(container):
    classifier = Classifier().fit(container(["one", "two"]), pd.Series([1, 2]))
    assert classifier.predict(container(["two", "one"])).tolist() == [2, 1]


@pytest.mark.parametrize("labels", [[True, False], [2.0, -1.0], ["", "é\n"], [10**30, 1]])
def test_labels_keep_their_type_in_a_file(labels, tmp_path):
    Classifier().fit(["one", "two"], labels).save(tmp_path / "model")
    answers = Classifier.load(tmp_path / "model").predict(["one", "two"]).tolist()
    assert [(type(answer), answer) for answer in answers] == [(type(x), x) for x in labels]


TEXTS, ROWS = (["one", "two"], ["a", "b"]), ([[0.0, 1.0], [1.0, 0.0]], ["a", "b"])
FRAME = pd.DataFrame(ROWS[0], columns=["x", "y"]), ["a", "b"]


@pytest.mark.parametrize(
    ("lesson", "inputs", "cause"),
    [
        (TEXTS, "one", "single text"),
        (TEXTS, [], "empty"),
        (TEXTS, None, "not NoneType"),
        (TEXTS, {"one", "two"}, "not set"),
        (TEXTS, ["one", None], "item 1 is None"),
        (TEXTS, pd.Series([np.nan, "two"]), "item 0 is nan"),
        (TEXTS, ROWS[0], "learned texts"),
        (ROWS, TEXTS[0], "not texts"),
        (ROWS, np.zeros((0, 2)), "empty"),
        (ROWS, np.zeros((2, 3)), "3 features, but Classifier is expecting 2"),
        (ROWS, np.zeros(2), "Reshape"),
        (ROWS, np.zeros((2, 2, 2)), "Reshape"),
        (ROWS, np.float64(1), "sequence"),
        (ROWS, [[0, np.nan], [0, 0]], "NaN"),
        (ROWS, [[0, None], [0, 0]], "NaN"),
        (ROWS, [[0, np.inf], [0, 0]], "infinity"),
        (ROWS, [[0, 1e200], [0, 0]], "limit"),
        (ROWS, [[0, 1], [0]], "rows of numbers"),
        (ROWS, [[0, "x"], [0, 0]], "rows of numbers"),
        (ROWS, sparse.eye_array(2), "Sparse"),
        (FRAME, FRAME[0][["y", "x"]], "in that order"),
    ],
)
def test_bad_inputs_are_named_in_one_line(lesson, inputs, cause):
    classifier = Classifier().fit(*lesson)
    before = classifier.predict_proba(lesson[0])
    for method in (classifier.partial_fit, classifier.unlearn, lambda x, _: classifier.predict(x)):
        with pytest.raises(EverlearnError, match=cause) as raised:
            method(inputs, ["a", "new"])
        assert "\n" not in str(raised.value)
    assert np.array_equal(classifier.predict_proba(lesson[0]), before)


@pytest.mark.parametrize("lesson", [TEXTS, ROWS])
@pytest.mark.parametrize(
    ("labels", "weights", "cause"),
    [
        ("ab", None, "single label"),
        (["a"], None, "2 examples and 1"),
        (["a", None], None, "Unknown label type"),
        (["a", np.nan], None, "NaN"),
        (["c", 1], None, "all be strings"),
        (["a", "c"], [1, -1], "from 0"),
        (["a", "c"], [1, np.nan], "from 0"),
        (["a", "c"], [1], "shape"),
        (["a", "c"], ["x", "y"], "numbers"),
    ],
)
def test_bad_labels_and_weights_change_nothing(lesson, labels, weights, cause):
    classifier = Classifier().fit(*lesson)
    before = classifier.predict_proba(lesson[0])
    with pytest.raises(EverlearnError, match=cause):
        classifier.partial_fit(lesson[0], labels, classes=["d"], sample_weight=weights)
    assert np.array_equal(classifier.predict_proba(lesson[0]), before)


@pytest.mark.parametrize("settings", [{"encoder": 5}, {"max_size": 10}, {"seed": -1}])
def test_bad_settings_are_named_on_use(settings):
    with pytest.raises(EverlearnError, match=next(iter(settings))):
        Classifier(**settings).fit(*TEXTS)


def test_an_encoder_cannot_be_swapped():
    with pytest.raises(EverlearnError, match="learned with encoder=None"):
        Classifier().fit(*TEXTS).set_params(encoder="other").partial_fit(*TEXTS)


def test_rows_too_wide_for_max_size_are_refused_at_once():
    with pytest.raises(EverlearnError, match="max_size"):
        Classifier().fit(np.zeros((2, 1_000_000)), [0, 1])


@pytest.mark.parametrize(
    ("lesson", "name", "spoil"),
    [
        (TEXTS, "text.cells", lambda cells: cells[::-1]),
        (TEXTS, "text.cells", lambda cells: cells + 2),
        (TEXTS, "text.cells", lambda cells: cells | 7 << 61),
        (TEXTS, "text.amounts", np.negative),
        (TEXTS, "totals", np.zeros_like),
        (ROWS, "code.pairs", lambda pairs: pairs + 2),
    ],
)
def test_values_out_of_range_never_reach_a_kernel(lesson, name, spoil, tmp_path):
    snapshot = copy.copy(Classifier().fit(*lesson))._snapshot()
    snapshot.arrays[name] = spoil(snapshot.arrays[name])
    model_file.write(tmp_path / "model", Classifier.kind, snapshot)
    with pytest.raises(ModelFileError, match="damaged"):
        Classifier.load(tmp_path / "model")
