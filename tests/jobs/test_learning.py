import json
from pathlib import Path

import pytest

from everlearn import StreamModel
from everlearn.jobs import learning


@pytest.fixture
def files(command, texts, monkeypatch):
    monkeypatch.setattr(learning, "_LEARNING_PER_SAVING", 0)
    for name, text in texts.items():
        Path(name).write_bytes(text)
    return list(texts)


@pytest.fixture
def interrupt(monkeypatch):
    """Make the given checkpoint the last thing that a command does."""

    def after(count):
        keep, taken = learning.Learning._checkpoint, []

        def checkpoint(*arguments):
            keep(*arguments)
            taken.append(1)
            if len(taken) == count:
                raise KeyboardInterrupt

        monkeypatch.setattr(learning.Learning, "_checkpoint", checkpoint)

    return after


def test_records_are_learned_as_their_texts(command, corpus):
    Path("in.txt").write_text("".join(record["text"] + "\n" for record in corpus))
    command("learn", "a", "in.txt")
    command("learn", "b", "in.jsonl")
    assert command("score", "a", "in.txt").out == command("score", "b", "in.txt").out
    assert "already learned" in command("learn", "a", "in.jsonl").err


def test_a_bad_record_leaves_the_model_as_it_was(command, corpus):
    before = Path("model").read_bytes()
    Path("bad.jsonl").write_text('{"text": "fine"}\n{"text": \n')
    assert command("learn", "model", "in.jsonl", "bad.jsonl").refused("bad.jsonl, line 2")
    assert Path("model").read_bytes() == before
    assert command("learn", "model", "bad.jsonl", "--max-bad", 1).err.count("Set aside") == 1


@pytest.mark.parametrize("checkpoints", [2, 6])
def test_resuming_gives_the_same_file_as_never_stopping(command, files, interrupt, checkpoints):
    command("learn", "steady", *files)
    interrupt(checkpoints)
    assert command("learn", "model", *files, "--checkpoint", 0).status == 130
    assert not Path("model").exists()
    assert "Resuming" in command("learn", "model", *files).err
    assert Path("model").read_bytes() == Path("steady").read_bytes()
    assert not Path(".model.unfinished").exists()


def test_a_checkpoint_outlives_the_repair_of_a_later_file(command, files):
    Path("last.jsonl").write_text("{")
    assert command("learn", "model", *files, "last.jsonl", "--checkpoint", 0).status == 1
    Path("last.jsonl").write_text('{"text": "mended"}')
    assert "Resuming json" in command("learn", "model", *files, "last.jsonl").err
    assert [source.name for source in StreamModel.load("model").sources] == [*files, "last.jsonl"]


def test_a_checkpoint_of_other_text_is_never_used(command, files, interrupt):
    interrupt(5)
    command("learn", "model", *files, "--checkpoint", 0)
    Path("prose").write_text("shorter now")
    assert "Resuming" not in command("learn", "model", *files).err
    assert StreamModel.load("model").bytes_learned == sum(Path(f).stat().st_size for f in files)


def test_merge_knows_what_each_model_knew(command, files, texts):
    for name in files:
        command("learn", f"{name}.model", name)
    assert command("merge", "all", *(f"{name}.model" for name in files)).status == 0
    assert len(json.loads(command("info", "all", "--json").out)["sources"]) == 3
    for name, text in texts.items():
        own = StreamModel.load(f"{name}.model").score(text[-2000:])
        assert StreamModel.load("all").score(text[-2000:]) < own + 0.1
    assert command("merge", "log.model", "json.model").refused("already exists")
    assert "count twice" in command("merge", "twice", "all", "log.model").err


def test_explain_marks_what_surprised(command, corpus, monkeypatch):
    known = corpus[0]["text"]
    text = f"{known} \x1b#Ж".encode()
    shown, marks = command("score", "model", "--explain", stdin=text).out.splitlines()
    assert shown.endswith(f"{known} \\x1b#Ж")
    assert set(marks[-6:]) <= set("+^")
    assert len(marks) == len(shown)
    assert marks.count("^") < len(known) / 2
    record = json.loads(command("score", "model", "--explain", "--json", stdin=text).out)
    assert record["bits"] == pytest.approx(StreamModel.load("model").surprise(text), abs=1e-3)
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[41m" in command("score", "model", "--explain", stdin=text + b"\n\n").out
