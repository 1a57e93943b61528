"""Any number of labels for each example, in Python and from files."""

import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.classes.protocols import calibration_error
from everlearn import Classifier, EverlearnError

TOPICS = {
    "billing": ["I was charged twice", "the invoice is wrong", "please refund the fee"],
    "login": ["cannot sign in", "my password stopped working", "the account is locked"],
    "shipping": ["where is the shipment", "the parcel came broken", "delivery is late"],
}
ROWS = np.random.default_rng(0).random((120, 3)) < 0.4
SETS = [[name for name, flag in zip(TOPICS, row, strict=True) if flag] for row in ROWS]
TEXTS = [
    " and ".join(["hello", *(TOPICS[name][(at + len(name)) % 3] for name in names)])
    for at, names in enumerate(SETS)
]
PROBES = ["hello and delivery is late and cannot sign in", "hello and I was charged twice", "hello"]
ANSWERS = [["login", "shipping"], ["billing"], []]


@pytest.mark.parametrize(
    "labels",
    [SETS, list(map(set, SETS)), pd.Series(SETS), pd.DataFrame(ROWS, columns=list(TOPICS))],
)
def test_named_labels_give_lists(labels):
    model = Classifier(multi_label=True).fit(TEXTS, labels)
    for each in (model, copy.copy(model), model.compact()):
        assert each.predict(PROBES).tolist() == ANSWERS
    assert model.score(TEXTS, labels) == 1
    assert model.class_count_.tolist() == ROWS.sum(axis=0).tolist()


@pytest.mark.parametrize("rows", [ROWS, ROWS.astype(int).tolist(), sparse.csr_array(ROWS * 1.0)])
def test_indicator_rows_give_rows(rows):
    model = copy.copy(Classifier(multi_label=True).fit(TEXTS, rows))
    assert model.predict(PROBES).tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]
    with pytest.raises(EverlearnError, match="multi_label=True"):
        Classifier().fit(TEXTS, ROWS)


@pytest.fixture(params=["texts", "vectors"])
def inputs(request):
    noise = np.random.default_rng(1).normal(0, 0.2, (len(ROWS), 5))
    return np.array(TEXTS) if request.param == "texts" else np.pad(ROWS, [(0, 0), (0, 2)]) + noise


def test_order_shards_and_unlearning_change_no_answer(inputs):
    def new(part):
        return Classifier(multi_label=True).fit(inputs[part], SETS[part])

    joint = new(slice(None))
    unlearned = new(slice(None, None, -1)).partial_fit(inputs[:9], [["x", "login"]] * 9)
    unlearned.unlearn(inputs[:9], [["x", "login"]] * 9)
    for other in (unlearned, Classifier.merge([new(slice(50, None)), new(slice(50))])):
        np.testing.assert_allclose(
            other.predict_proba(inputs), joint.predict_proba(inputs), atol=1e-4
        )
    assert joint.score(inputs, SETS) > 0.95
    assert joint.unlearn(inputs, SETS).classes_.size == 0


def test_probabilities_of_vectors_are_honest():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 6))
    labels = rows[:, :3] + rng.normal(0, 0.7, (2000, 3)) > [0, 0.5, 1.2]
    found = Classifier(multi_label=True).fit(rows[:1000], labels[:1000]).predict_proba(rows[1000:])
    assert calibration_error(found.ravel(), labels[1000:].ravel()) < 0.07


def test_what_sums_cannot_do_is_refused():
    model = Classifier(multi_label=True).fit(TEXTS, SETS)
    for mistake, cause in [
        (lambda: model.merge_labels(["login"], "billing"), "cannot merge"),
        (lambda: model.split_label("login", TEXTS[:2], ["a", "b"]), "no split"),
        (lambda: model.partial_fit(TEXTS[:2], [["login"], [0, 0, 1]]), "row of 0s and 1s"),
        (lambda: Classifier.merge([model, Classifier().fit(["a"], ["b"])]), "multi_label"),
        (lambda: Classifier(multi_label=True, ridge=False).fit(TEXTS, SETS), "ridge=True"),
    ]:
        with pytest.raises(EverlearnError, match=cause):
            mistake()


def json_lines(labels):
    return "\n".join(
        json.dumps({"text": t, "labels": each}) for t, each in zip(TEXTS, labels, strict=True)
    )


def table(cells):
    return pd.DataFrame({"text": TEXTS, "labels": cells}).to_csv(index=False)


FILES = {
    "lists.jsonl": json_lines(SETS),
    "pandas.csv": table(SETS),
    "numpy.csv": table([str(np.array(each)) for each in SETS]),
    "bars.csv": table(list(map(" | ".join, SETS))),
    "columns.csv": pd.DataFrame(ROWS * 1, TEXTS, list(TOPICS)).to_csv(index_label="text"),
    "rows.jsonl": json_lines((ROWS * 1).tolist()),
    "flags.jsonl": json_lines(ROWS.tolist()),
    "rows.csv": table(list(map(str, ROWS * 1.0))),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_file_teaches_the_same(command, name):
    Path(name).write_text(FILES[name])
    columns = [f"--label={each}" for each in TOPICS if name == "columns.csv"]
    assert command("classify", "learn", "model", name, "--multi-label", *columns).status == 0
    expected = Classifier(multi_label=True).fit(TEXTS, SETS).predict_proba(PROBES)
    np.testing.assert_allclose(Classifier.load("model").predict_proba(PROBES), expected, atol=1e-4)
    figures = json.loads(command("classify", "test", "model", name, "--json", *columns).out)
    assert (figures["exact_match"], figures["micro_f1"], figures["macro_f1"]) == (1, 1, 1)


def test_fasttext_lines_and_their_measures(command):
    pairs = [(text, names) for text, names in zip(TEXTS, SETS, strict=True) if names]
    lines = "\n".join(
        f"__label__{' __label__'.join(names)} {text}" for text, names in pairs
    ).encode()
    command("classify", "learn", "sets", "--multi-label", stdin=lines)
    answer = command("classify", "predict", "sets", stdin=PROBES[0].encode()).out
    assert sorted(answer.split()[::2]) == ANSWERS[0]
    assert "--multi-label" in command("classify", "learn", "one", stdin=lines).err
    assert command("classify", "learn", "one", "--multi-label", stdin=lines).refused("new file")
    shown = command("classify", "test", "one", stdin=lines).out
    single = np.mean([len(names) == 1 for _, names in pairs])
    assert "accuracy" not in shown
    assert f"exact match {single:.4f}" in " ".join(shown.split())


def test_a_fasttext_line_may_have_no_label_unless_none_has_any(command):
    learn = "classify", "learn", "model", "--multi-label"
    assert command(*learn, stdin=b"text,label\nthanks,\n").refused("--format")
    command(*learn, stdin=b"thanks\n\n__label__a __label__b my bill\n")
    expected = Classifier(multi_label=True).fit(["thanks", "my bill"], [[], ["a", "b"]])
    probes = ["thanks", "bill"]
    given = Classifier.load("model").predict_proba(probes)
    np.testing.assert_allclose(given, expected.predict_proba(probes), atol=1e-4)


def test_rows_of_flags_are_never_taken_for_two_labels(command):
    Path("rows.jsonl").write_text(FILES["rows.jsonl"])
    assert command("classify", "learn", "model", "rows.jsonl").refused("--multi-label")
    Path("rows.jsonl").write_text(FILES["rows.jsonl"] + '\n{"text": "x", "labels": [0, 1]}')
    assert command("classify", "learn", "model", "rows.jsonl", "--multi-label").refused("line 121")
