import pickle

import pytest
from river import checks, datasets, evaluate, metrics, preprocessing

from everlearn import EverlearnError
from everlearn.integrations.river import RiverClassifier


def test_rivers_conventions():
    model = RiverClassifier()
    assert model.predict_one({"text": "hello"}) is None
    assert model.predict_proba_one({"text": "hello"}) == {}
    assert model.learn_one({"text": "hello"}, True) is None
    model.learn_one({"text": "goodbye"}, False)
    assert sum(model.predict_proba_one({"text": "hello"}).values()) == pytest.approx(1)
    assert pickle.loads(pickle.dumps(model)).predict_one("hello") is True
    assert model.clone().predict_one("hello") is None


@pytest.mark.parametrize(
    "check",
    [
        checks.common.check_learn_one,
        checks.common.check_emerging_features,
        checks.common.check_disappearing_features,
        checks.common.check_shuffle_features_no_impact,
        checks.common.check_pickling,
        checks.clf.check_predict_proba_one,
    ],
)
def test_rivers_checks(check):
    check(RiverClassifier(), list(datasets.Phishing().take(15)))


def test_progressive_validation_in_a_pipeline():
    model = preprocessing.StandardScaler() | RiverClassifier()
    stream = datasets.Phishing().take(80)
    assert evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get() > 0.75


def test_categories_and_missing_values():
    model = RiverClassifier()
    for size in (1, 2, None):
        model.learn_one({"size": size, "colour": "red"}, "stop")
        model.learn_one({"colour": "green", "size": 1.5}, "go")
    assert model.predict_one({"colour": "green", "unheard of": 3}) == "go"


def test_one_field_of_several():
    model = RiverClassifier(on="body")
    model.learn_one({"body": "free pills", "id": 1}, "spam")
    model.learn_one({"body": "lunch today", "id": 2}, "ham")
    assert model.predict_one({"body": "pills"}) == "spam"
    with pytest.raises(EverlearnError, match="no field 'body'"):
        model.predict_one({"text": "pills"})


def test_too_many_features_are_refused():
    model = RiverClassifier(width=2)
    model.learn_one({"a": 1, "b": 2}, 0)
    with pytest.raises(EverlearnError, match="larger width"):
        model.learn_one({"c": 1}, 1)
