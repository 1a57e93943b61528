import gzip
import json
from pathlib import Path

import pytest

from everlearn import Classifier

TEXTS, LABELS = ['where is my parcel, "please"', "refund my café bill"], ["track", "1"]
CSV = 'text,label\n"where is my parcel, ""please""",track\nrefund my café bill,1\n'
FASTTEXT = f"__label__track {TEXTS[0]}\n\n{TEXTS[1]}\t__label__1\n"
JSONL = (
    f'{json.dumps({"text": TEXTS[0], "label": ["track"]})}\n{{"Text": "{TEXTS[1]}", "label": 1.0}}'
)


@pytest.fixture
def classify(command):
    Path("train.csv").write_text(CSV, encoding="utf-8")
    assert command("classify", "learn", "model", "train.csv").status == 0
    return lambda name, *rest, stdin=b"": command("classify", name, "model", *rest, stdin=stdin)


def labels_of(path="model"):
    model = Classifier.load(path)
    return dict(zip(model.classes_.tolist(), model.class_count_.tolist(), strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", CSV.encode()),
        ("excel.csv", ("Export\n" + CSV).replace("\n", "\r\n").encode("utf-8-sig")),
        ("unicode.tsv", f"Intent\tUtterance\ntrack\t{TEXTS[0]}\n 1 \t{TEXTS[1]}".encode("utf-16")),
        ("category.csv", CSV.replace("label", "category").encode()),
        ("lines.jsonl.gz", gzip.compress(JSONL.encode())),
        ("lines.json", JSONL.encode()),
        ("cooking.train", FASTTEXT.encode("utf-8-sig")),
        ("-", FASTTEXT.encode()),
    ],
)
def test_every_format_teaches_the_same(command, name, content):
    Path(name).write_bytes(content)
    assert command("classify", "learn", "model", name, stdin=content).status == 0
    Classifier().fit(TEXTS, LABELS).save("expected")
    assert Path("model").read_bytes() == Path("expected").read_bytes()


def test_named_fields_weights_and_several_labels(classify):
    Path("more.csv").write_text("q;a;n\nhello;greet;2.5\nignored;other;0\n")
    assert classify("learn", "more.csv").refused("--field and --label")
    assert (
        classify("learn", "more.csv", "--field", "q", "--label", "a", "--weight", "n").status == 0
    )
    classify("learn", stdin=b"__label__greet __label__track hello, my parcel")
    assert labels_of() == {"1": 1, "greet": 3.5, "track": 2}


def test_predict_gives_a_line_for_each_text(classify):
    lines = classify(
        "predict", "--threshold", 0.5, stdin=b"my parcel\n\nzzz\n__label__x refund"
    ).out
    assert [line.partition("\t")[0] for line in lines.splitlines()] == ["track", "", "", "1"]
    records = list(
        map(json.loads, classify("predict", "train.csv", "-k", 2, "--json").out.splitlines())
    )
    assert [(each["line"], each["label"]) for each in records] == [(2, "track"), (3, "1")]
    assert sum(records[0]["labels"].values()) == pytest.approx(1)


def test_test_counts_none_as_right_for_an_unknown_label(classify):
    lines = b"__label__track parcel\n__label__track refund\n__label__oos zzz\n"
    figures = json.loads(
        classify("test", "--json", "--by-label", "--threshold", 0.5, stdin=lines).out
    )
    assert (figures["accuracy"], figures["unanswered"]) == (pytest.approx(2 / 3), 1)
    assert figures["labels"][2] == {
        "label": "track",
        "examples": 2,
        "precision": 1,
        "recall": 0.5,
        "f1": pytest.approx(2 / 3),
    }
    assert "0.3333" in classify("test", "--by-label", stdin=lines).out


def test_editing_labels(classify):
    before = Classifier.load("model")._snapshot().arrays
    classify("learn", stdin=b"__label__a one\n__label__b two\n__label__c three")
    classify("rename", "a", "d")
    classify("merge", "b", "d", "--into", "e")
    assert classify("labels").out.split() == ["1", "1", "c", "1", "e", "2", "track", "1"]
    classify("unlearn", stdin=b"__label__c three")
    classify("remove", "e")
    for name, array in Classifier.load("model")._snapshot().arrays.items():
        # The products go altogether, since they cannot be told apart by label.
        assert not array.size or array.tolist() == before[name].tolist()


def test_a_model_with_numbers_as_labels(command):
    Classifier().fit(TEXTS, [1, 2]).save("model")
    command("classify", "learn", "model", stdin=b"__label__2 refund\n__label__-3 hello")
    command("classify", "remove", "model", "1")
    assert labels_of() == {2: 2, -3: 1}


def test_a_label_cannot_command_the_terminal(classify):
    classify("rename", "track", "\x1b[2J\tx")
    assert classify("predict", stdin=b"parcel").out.startswith("\\x1b[2J\\tx\t")


@pytest.mark.parametrize(
    ("arguments", "stdin", "cause"),
    [
        (["learn"], b"__label__a fine\nunlabelled", "line 2: no word starts with __label__"),
        (["learn"], b"__label__ text", "line 1: a label is empty"),
        (["learn"], b"__label__caf\xe9 text", "not UTF-8"),
        (["learn"], b"", "no examples"),
        (["test"], b"", "no examples"),
        (["learn", "--format", "csv"], b"text,label\nfine,a\ntext,\n", "line 3"),
        (["learn", "--format", "jsonl"], b'{"text": null, "label": "a"}', "is null"),
        (["learn", "train.csv", "--label", "text"], b"", "different fields"),
        (["learn", "train.csv", "--encoder", "other"], b"", "another encoder"),
        (["learn", "train.csv", "--bad", "train.csv"], b"", "train.csv"),
        (["learn", "absent.csv"], b"", "absent.csv"),
        (["unlearn"], b"__label__track never said", "not learned"),
        (["remove", "track", "absent"], b"", "no label 'absent'"),
        (["rename", "track", "1"], b"", "exists already"),
    ],
)
def test_a_mistake_takes_one_line_and_changes_nothing(classify, arguments, stdin, cause):
    before = Path("model").read_bytes()
    assert classify(*arguments, stdin=stdin).refused(cause)
    assert Path("model").read_bytes() == before


def test_bad_lines_can_be_set_aside(classify):
    assert classify("learn", "--max-bad", 1, stdin=b"oops\n__label__a fine").status == 0
    assert "a" in labels_of()


def test_doubtful_texts_are_learned_with_one_warning(classify):
    result = classify("learn", stdin=b"__label__a caf\xe9\n__label__a\n__label__a \n")
    assert "line 1: not UTF-8" in result.err
    assert result.err.count("empty text") == 1
    assert labels_of()["a"] == 3


def test_learning_does_not_replace_a_file_that_is_no_model(command):
    Path("train.txt").write_text(FASTTEXT, encoding="utf-8")
    assert command("classify", "learn", "train.txt", "train.txt").refused("not an everlearn model")


def test_labels_that_differ_only_in_case_are_mentioned_once(classify):
    line = b"__label__Track my box"
    assert "'Track' and 'track' are two labels" in classify("learn", stdin=line).err
    assert "two labels" not in classify("learn", stdin=line).err


def test_unlearning_names_a_label_that_has_gone(classify):
    classify("rename", "track", "parcel")
    assert "there is no label 'track'" in classify("unlearn", "train.csv").err
