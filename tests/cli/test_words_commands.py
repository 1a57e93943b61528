"""The commands, given a model made with `--preset words`."""

import json
import os
from pathlib import Path

import pytest

from everlearn import Classifier, StreamModel, WordModel


@pytest.fixture
def files(command, texts):
    for name, text in texts.items():
        Path(name).write_bytes(text[:50_000])
    assert command("learn", "model", *texts, "--preset", "words", "--threads", 2).status == 0
    return list(texts)


def scores(command, model):
    result = command("score", model, "prose", "log", "json", "--json")
    assert result.status == 0, result.err
    return [json.loads(line)["bits_per_byte"] for line in result.out.splitlines()]


def test_scores_match_the_library(command, files, texts):
    model, text = WordModel.load("model"), texts["prose"][-200:].replace(b"\n", b" ")
    assert scores(command, "model") == pytest.approx(
        [model.score(Path(name).read_bytes()) for name in files]
    )
    explained = json.loads(command("score", "model", "--explain", "--json", stdin=text).out)
    assert explained["bits"] == pytest.approx(model.surprise(text), abs=1e-3)
    command("learn", "logs", "log", "--preset", "words")
    record = json.loads(command("filter", "model", "--minus", "logs", "--json", stdin=text).out)
    assert record["difference"] == model.difference([text], WordModel.load("logs"))[0] < 0


def test_unlearning_gives_the_model_that_never_saw_the_file(command, files):
    command("learn", "never", "prose", "json", "--preset", "words")
    assert "Unlearned 48.8 KiB" in command("unlearn", "model", "log").err
    assert scores(command, "model") == scores(command, "never")
    info = json.loads(command("info", "model", "--json").out)
    assert [source["name"] for source in info["sources"]] == ["prose", "json"]


def test_records_are_unlearned_by_their_field(command, files):
    before = scores(command, "model")
    Path("mail").write_text('{"body": "a secret"}\n{broken\n')
    reading = "mail", "--field", "body", "--format", "jsonl", "--max-bad", 1
    command("learn", "model", *reading)
    assert command("unlearn", "model", *reading).err.count("Set aside") == 1
    assert scores(command, "model") == before


def test_one_file_that_was_not_learned_stops_all_unlearning(command, files):
    before = Path("model").read_bytes()
    Path("other").write_text("never learned")
    assert command("unlearn", "model", "log", "other").refused("other")
    assert Path("model").read_bytes() == before


def test_merging_equals_learning_together(command, files):
    for name in files:
        command("learn", f"{name}.model", name, "--preset", "words")
    assert "3 sources" in command("merge", "all", *(f"{name}.model" for name in files)).err
    assert scores(command, "all") == scores(command, "model")
    assert command("merge", "twice", "all", "log.model").err.count("twice:") == 1


def test_a_compact_copy_scores_and_learns_no_more(command, files):
    assert command("compact", "model", "small.zst").status == 0
    assert os.path.getsize("small.zst") < os.path.getsize("model") / 2
    assert scores(command, "small.zst") == pytest.approx(scores(command, "model"), abs=0.5)
    before = Path("small.zst").read_bytes()
    Path("new").write_text("new text")
    for line in ("learn small.zst new", "learn small.zst new --workers 1", "unlearn small.zst log"):
        assert command(*line.split()).refused("compact"), line
    assert Path("small.zst").read_bytes() == before


def test_the_order_is_chosen_once(command, files):
    command("learn", "pairs", "log", "--preset", "words", "--order", 2, "--workers", 2)
    assert command("learn", "pairs", "prose").status == 0
    assert WordModel.load("pairs").order == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("learn model log --order 2", "has the order 3, which cannot be changed"),
        ("learn new log --order 2", "--order is only for the words preset"),
        ("learn new log --preset words --order 9", "order must be at most"),
        ("score model log --adapt", "'words' model, which cannot adapt"),
        ("filter model log --adapt -o new --workers 2", "cannot adapt"),
        ("filter model log --minus bytes", "general model"),
        ("complete model text", "cannot complete"),
        ("merge new model bytes", "and model a 'words' one"),
        ("unlearn bytes log", "'stream' model, which cannot unlearn"),
        ("unlearn labels log", "`everlearn classify unlearn`"),
        ("unlearn new log", "cannot read new"),
        ("compact bytes new", "cannot be compacted"),
        ("compact model model", "already exists"),
    ],
)
def test_a_mistake_takes_one_line(command, files, arguments, cause):
    StreamModel().save("bytes")
    Classifier().save("labels")
    result = command(*arguments.split())
    assert result.refused(cause), result.err
    assert not Path("new").exists()
