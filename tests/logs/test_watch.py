import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from benchmarks.samples import access_log
from everlearn import LogModel

OUTAGE = b"upstream \x1b[2J timed out while reading from 10.0.0.%d\n"


def events(text):
    return [json.loads(line) for line in text.splitlines()]


def append(text):
    with open("app.log", "ab") as file:
        file.write(text)


@contextmanager
def watching(*arguments):
    command = [sys.executable, "-m", "everlearn", "watch", "model", "--json", *arguments]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_repeats_are_one_event_and_a_return_is_another(command):
    outage = b"".join(OUTAGE % (n % 200) for n in range(3000))
    append(access_log(0, 1500) + outage + access_log(1, 1500) + OUTAGE % 1)
    first, second = events(command("watch", "model", "app.log", "--once", "--json").out)
    assert (first["line"], first["count"], second["line"], second["count"]) == (1501, 3000, 6001, 1)
    assert first["id"] == second["id"]
    assert first["text"][slice(*first["span"])] == first["surprising"]
    assert "timed out" in first["surprising"]
    assert LogModel.load("model").lines_learned == 3000


def test_a_restart_goes_on_from_where_it_stopped(command):
    append(access_log(0, 1500) + OUTAGE % 1)
    out = command("watch", "model", "app.log", "--once").out
    assert "\x1b" not in out
    assert "app.log:1501: " in out
    assert "Read 0 lines" in command("watch", "model", "app.log", "--once").err
    append(access_log(1, 10) + OUTAGE % 2)
    (event,) = events(command("watch", "model", "app.log", "--once", "--json").out)
    assert (event["line"], LogModel.load("model").lines_learned) == (1512, 1510)
    assert event["id"] in command("info", "model").out
    assert command("watch", "model", "--accept", "0123").refused("no event has the id")
    assert command("watch", "model", "--accept", event["id"]).status == 0
    assert command("watch", "model", stdin=OUTAGE % 3).out == ""


def test_a_model_may_first_learn_old_logs(command):
    append(access_log(0, 1500))
    command("learn", "model", "app.log", "--preset", "logs")
    probe = access_log(1, 1) + OUTAGE % 1
    usual, odd = events(command("score", "model", "--json", stdin=probe).out)
    assert usual["surprise"] < LogModel.load("model").threshold < odd["surprise"]
    assert [
        event["line"] for event in events(command("watch", "model", "--json", stdin=probe).out)
    ] == [2]
    command("learn", "plain", "app.log")
    assert command("watch", "plain", "app.log").refused("--preset logs")


def test_one_field_of_a_json_log(command):
    records = [{"message": "served", "trace": "abc"}] * 1000
    records += [{"message": "served", "trace": "quite another thing"}, {"message": "it crashed"}]
    log = "".join(json.dumps(record) + "\n" for record in records) + "Segmentation fault\n"
    result = command("watch", "model", "--field", "message", "--json", stdin=log.encode())
    assert [event["text"] for event in events(result.out)] == ["it crashed", "Segmentation fault"]


def test_a_live_watcher_reports_saves_and_accepts(command):
    append(access_log(0, 1200))
    with watching("app.log", "--save-every", "0.1") as process:
        eventually(lambda: Path("model").exists() and LogModel.load("model").lines_learned == 1200)
        append(OUTAGE % 1)
        event = json.loads(process.stdout.readline())
        assert command("watch", "model", "app.log").refused("in use")
        eventually(lambda: LogModel.load("model").suspects)
        assert "running watcher" in command("watch", "model", "--accept", event["id"]).err
        eventually(lambda: not LogModel.load("model").suspects)
    append(OUTAGE % 2)  # It was killed, with no chance to save.
    result = command("watch", "model", "app.log", "--once")
    assert (result.out, result.err) == ("", "Read 1 lines, and flagged 0.\n")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_an_idle_pipe_holds_up_neither_an_event_nor_the_last_save(command, stop):
    with watching() as process:
        process.stdin.write(access_log(0, 1200) + OUTAGE % 1)
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["line"] == 1201
        process.send_signal(stop)
        assert process.wait(60) == 0, process.stderr.read()
    assert LogModel.load("model").lines_learned == 1200
