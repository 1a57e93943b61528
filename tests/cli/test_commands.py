import gzip
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from everlearn import StreamModel, cli
from everlearn.cli.terminal import parse_size

EVERLEARN = [sys.executable, "-m", "everlearn"]


def records(result):
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


@pytest.fixture
def model(command, texts):
    Path("log").write_bytes(texts["log"])
    assert command("learn", "model", "log").status == 0
    return Path("model")


def test_learn_creates_and_continues(command, model, texts):
    result = command("learn", model, stdin=texts["json"])
    assert (result.status, result.out) == (0, "")
    [info] = records(command("info", model, "--json"))
    assert info["regimes"] == [len(texts["log"]), len(texts["json"])]
    assert [source["name"] for source in info["sources"]] == ["log", "-"]
    assert info["size"] == model.stat().st_size
    assert "Regimes: 2" in " ".join(command("info", model).out.split())


def test_a_file_already_learned_is_skipped(command, model):
    before = model.read_bytes()
    assert "Skipped log: already learned" in command("learn", model, "log").err
    assert model.read_bytes() == before


def test_output_leaves_the_model_alone_and_overwrites_nothing(command, model):
    before = model.read_bytes()
    assert command("learn", model, "--output", "next", stdin=b"more").status == 0
    assert model.read_bytes() == before
    assert StreamModel.load("next").bytes_learned == StreamModel.load(model).bytes_learned + 4
    assert command("learn", model, "--output", "next", stdin=b"more").refused("already exists")


def test_a_failed_learn_leaves_the_model_as_it_was(command, model, texts):
    before = model.read_bytes()
    Path("good").write_bytes(texts["prose"])
    Path("cut.gz").write_bytes(gzip.compress(texts["json"])[:-100])
    assert command("learn", model, "good", "cut.gz").refused("cannot read cut.gz")
    assert model.read_bytes() == before


def test_text_given_as_the_model_is_not_overwritten(command, model, texts):
    assert command("learn", "log", stdin=b"text").refused("log is not an everlearn model")
    assert Path("log").read_bytes() == texts["log"]


def test_scores_match_the_library(command, model, texts):
    library, lines = StreamModel.load(model), [texts["log"][:70], b"", b"caf\xe9"]
    assert records(command("score", model, "log", "--json")) == [
        {"source": "log", "bytes": len(texts["log"]), "bits_per_byte": library.score(texts["log"])}
    ]
    assert records(
        command("score", model, "--by", "line", "--json", stdin=b"\r\n".join(lines))
    ) == [
        {"source": "-", "line": number, "bytes": len(line), "bits_per_byte": library.score(line)}
        for number, line in enumerate(lines, 1)
    ]


def test_control_characters_never_reach_the_terminal(command):
    Path(name := "evil\x1b[2J").write_bytes(b"title \x1b]0;owned\x07 \xc2\x9b \xff\n" * 50)
    results = [
        command("learn", "model", name, name),
        command("score", "model", name),
        command("score", "model", name, "--by", "line"),
        command("complete", "model", "title"),
        command("info", "model"),
        command("score", "model", name + "absent"),
    ]
    for result in results:
        assert "\\x1b" in result.out + result.err
        assert (result.out + result.err).replace("\n", "").isprintable()


def test_complete_is_greedy_or_sampled(command, model):
    assert command("complete", model, '"GET /api/or', "-n", 9).out == '"GET /api/orders HTTP\n'
    sampled = [
        records(command("complete", model, "10.", "-t", 1, "--seed", seed, "--json"))
        for seed in (1, 1, 2)
    ]
    assert sampled[0] == sampled[1] != sampled[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score absent log", "cannot read absent"),
        ("score model absent", "cannot read absent"),
        ("score model log --by word", "'word' is not one of"),
        ("learn new log --preset best", "unknown preset"),
        ("learn model log --preset fast", "cannot be changed"),
        ("learn new log --max-size huge", "not a size"),
        ("learn new log --max-size 0", "at least 1,000,000"),
        ("learn . log", "not a regular file"),
        ("learn log/model log", "cannot write"),
        ("learn absent log --output new --again --preset fast", "cannot read absent"),
        ("complete model", "Missing argument"),
        ("complete model text -t -1", "temperature"),
        ("forget", "No such command"),
        ("bench domains absent", "does not exist"),
    ],
)
def test_a_mistake_takes_one_line(command, model, arguments, cause):
    result = command(*arguments.split())
    assert result.status != 0
    assert cause in result.err.splitlines()[-1]
    assert result.out == ""
    assert not Path("new").exists()


def test_with_nothing_to_read_it_asks_for_input(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "stdin", None)
    assert cli.run(["learn", str(tmp_path / "model")]) == 2
    assert "give a file or folder" in capsys.readouterr().err


def test_sizes():
    sizes = ["26000000", "26_000_000", "26MB", "26 m", "1.5KiB", "2GiB"]
    assert list(map(parse_size, sizes)) == [26_000_000] * 4 + [1536, 2 << 30]


def test_two_writers_at_once_both_count(command, texts):
    for name, text in texts.items():
        Path(name).write_bytes(text)
    writers = [subprocess.Popen([*EVERLEARN, "learn", "model", name]) for name in texts]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert {source.name for source in StreamModel.load("model").sources} == set(texts)


def test_an_interrupt_loses_nothing_saved(model, texts):
    before = model.read_bytes()
    with subprocess.Popen(
        [*EVERLEARN, "learn", model],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        child.stdin.write(texts["prose"])  # More than a pipe holds, so the child is reading by now.
        child.send_signal(signal.SIGINT)
        assert child.communicate()[1].split() == [b"everlearn:", b"interrupted"]
    assert child.returncode == 130
    assert model.read_bytes() == before


def test_a_closed_pipe_is_not_an_error_message(model):
    arguments = [*EVERLEARN, "score", model, "log", "--by", "line"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert b"log:1: " in child.stdout.readline()
        child.stdout.close()
        assert child.stderr.read() == b""


def test_help_imports_no_numerical_library():
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([*EVERLEARN, "--help"], capture_output=True, env=environment, check=True)
    assert b"complete" in done.stdout
    assert b"numpy" not in done.stderr


def test_the_demo_filters_junk_and_unlearns_exactly(command):
    out = command("demo").out
    good, *junk = (int(kept) / int(of) for kept, of in re.findall(r"(\d+) of (\d+)\n", out))
    assert good > 0.8
    assert len(junk) == 4
    assert max(junk) < 0.3
    first, code, memo, no_memo, no_code = re.findall(r"(\d\.\d{6}) +(\d+\.\d{6})", out)
    assert (no_memo, no_code) == (code, first)
    assert float(memo[1]) < float(code[1]) / 2
