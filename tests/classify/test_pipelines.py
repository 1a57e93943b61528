"""Explaining, filtering and starting quickly."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from everlearn import Classifier, EverlearnError

LESSONS = {
    "en": ["the weather is fine today", "where is the station", "this is what we think"],
    "de": ["das Wetter ist heute schön", "wo ist der Bahnhof", "das ist was wir denken"],
    "fr": ["il fait beau aujourd'hui", "où est la gare", "c'est ce que nous pensons"],
}
PAGES = ["where is the weather", "wo ist das Wetter", " ", "où est ce que", "the station is fine"]


@pytest.fixture
def model(command):
    texts = [text for each in LESSONS.values() for text in each]
    classifier = Classifier().fit(texts * 3, [name for name in LESSONS for _ in range(3)] * 3)
    classifier.save("lang.model")
    Path("crawl").mkdir()
    lines = [json.dumps({"id": at, "label": "own", "text": page}) for at, page in enumerate(PAGES)]
    Path("crawl/a.jsonl").write_text("\n".join(lines[:3]))
    Path("crawl/b.jsonl").write_text("\n".join(lines[3:]))
    return classifier


def records(text):
    return list(map(json.loads, text.splitlines()))


def test_words_for_and_against(model):
    found = model.explain("The STATION, the Bahnhof: Straße")
    assert found.label == "en"
    assert {word for word, _ in found.words_for[:2]} == {"the", "station"}
    assert found.words_against[0][0] == "bahnhof"
    shown = [found.text[start:stop] for start, stop, _ in found.spans]
    assert shown == ["The", "STATION", ",", "the", "Bahnhof", ":", "strasse"]
    assert model.explain("the station, the Bahnhof", "de").words_for[0][0] == "bahnhof"
    assert model.explain("").spans == []
    with pytest.raises(EverlearnError, match="one text"):
        model.explain(["the"])


def test_explaining_in_colour_and_json(model, command, monkeypatch):
    text = b"the \x1b[2J station Bahnhof"
    assert "\x1b" not in command("classify", "explain", "lang.model", stdin=text).out
    monkeypatch.setenv("FORCE_COLOR", "1")
    shown = command("classify", "explain", "lang.model", "--for", "en", stdin=text).out
    assert "\x1b[32m\x1b[1mstation" in shown
    assert "\x1b[31m" in shown
    assert "\x1b[2J" not in shown
    (record,) = records(command("classify", "explain", "lang.model", "--json", stdin=text).out)
    assert record["against"]["bahnhof"] < 0 < record["for"]["station"]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--keep en", [0, 4]),
        ("--keep en --keep fr --min 0.6", [0, 3, 4]),
        ("--keep en --max 0.5", [1, 3]),
        ("--keep en --min-percentile 50", [0, 4]),
        ("", [0, 1, 2, 3, 4]),
    ],
)
def test_filtering_by_label(model, command, options, ids):
    kept = records(command("filter", "lang.model", "crawl", *options.split()).out)
    assert [record["id"] for record in kept] == ids
    for record in kept:
        assert list(record) == ["id", "label", "text", "confidence", "prediction"]
        assert record["prediction"] == ["en", "de", None, "fr", "en"][record["id"]]


def test_shards_of_another_label_are_not_reused(model, command):
    command("compact", "lang.model", "small.model")
    for label, first in (("en", 0), ("de", 1)):
        options = "--keep", label, "--min-percentile", 55, "--workers", 1, "-o", "kept/"
        assert command("filter", "small.model", "crawl", *options).status == 0
        assert records(Path("kept/a.jsonl").read_text())[0]["id"] == first


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--keep EN", "it has de, en, fr"),
        ("--keep en --min 80", "0 to 1"),
        ("--perplexity", "cannot"),
    ],
)
def test_a_mistaken_filter_takes_one_line(model, command, options, cause):
    assert command("filter", "lang.model", "crawl", *options.split()).refused(cause)


def test_the_datatrove_step(model):
    data = pytest.importorskip("datatrove.data")
    from everlearn.integrations.datatrove import EverlearnFilter

    documents = [data.Document(page, str(at)) for at, page in enumerate(PAGES)]
    kept = list(EverlearnFilter("lang.model", keep="en").run(documents))
    assert [(each.id, each.metadata["prediction"]) for each in kept] == [("0", "en"), ("4", "en")]


def test_predict_keeps_the_other_fields(model, command):
    Path("in.csv").write_text('id,sentence\n7,"wo ist der Bahnhof, bitte"\n8,zzz\n')
    rows = command("classify", "predict", "lang.model", "in.csv", "--records", "--threshold", 0.5)
    header, known, unknown = rows.out.splitlines()
    assert header == "id,sentence,confidence,prediction"
    assert (known[:9], known[-3:], unknown[-1]) == ('7,"wo ist', ",de", ",")
    (line,) = records(
        command("classify", "predict", "lang.model", "--records", stdin=b"la gare").out
    )
    assert (line["text"], line["prediction"]) == ("la gare", "fr")


def test_splitting_and_fading_by_command(model, command):
    parts = b"__label__uk the lorry and the lift\n__label__us the truck and the elevator"
    assert command("classify", "split", "lang.model", "en", stdin=parts).status == 0
    assert command("classify", "predict", "lang.model", stdin=b"where is the lift").out[:2] == "uk"
    command("classify", "learn", "lang.model", "--half-life", 100, stdin=parts)
    assert command("classify", "unlearn", "lang.model", stdin=parts).refused("half_life")


def test_predicting_imports_nothing_slow(model):
    script = (
        "import sys; from everlearn import cli\n"
        "cli.run(['classify', 'predict', 'lang.model', 'crawl'])\n"
        "print({'sklearn', 'scipy.linalg', 'scipy.sparse', 'torch'} & set(sys.modules))"
    )
    # The first run may compile, which imports more.
    runs = [subprocess.run([sys.executable, "-c", script], capture_output=True) for _ in range(2)]
    assert runs[1].stdout.splitlines()[-1] == b"set()"
