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


def test_repeats_are_one_event_and_another_level_or_message_is_not(watch):
    outage = b"".join(OUTAGE % (n % 200) for n in range(3000))
    others = b"INFO upstream is slow\nFATAL upstream is slow\n"
    first, *rest = (e for e in watch(access_log(0, 1500) + outage + others) if e["kind"] == "new")
    assert (first["line"], first["count"], first["severity"]) == (1501, 3000, "page")
    assert first["text"][slice(*first["span"])] == first["surprising"]
    assert "timed out" in first["surprising"]
    assert [(each["count"], each["severity"]) for each in rest] == [(1, "notice"), (1, "page")]
    assert LogModel.load("model").lines_learned == 1500


def test_a_stack_trace_is_one_event_and_another_cause_is_another(watch, command):
    trace = (
        "ERROR save failed\njava.io.IOException: no\n\tat a.B.c(B.java:%d)\nCaused by: a.%s: x\n"
    )
    traces = trace % (1, "FullException") + trace % (2, "FullException") + trace % (1, "LockError")
    found = watch(access_log(0, 1000) + traces.encode())
    assert [(each["line"], each["count"], each["cause"]) for each in found] == [
        (1001, 2, "Caused by: a.FullException: x"),
        (1009, 1, "Caused by: a.LockError: x"),
    ]
    assert found[0]["text"] + "\n" == trace % (1, "FullException")


def test_patterns_ignore_a_line_or_page_for_a_known_one(watch, command):
    text = (
        access_log(0, 1000) + b"ERROR noise\n" + access_log(1, 1).replace(b"GET /", b"GET /admin/")
    )
    (event,) = watch(text, "--ignore", "^ERROR noise$", "--page-on", "/admin")
    assert (event["line"], event["severity"]) == (1002, "page")
    assert command("watch", "model", "app.log", "--ignore", "(").refused("--ignore")


def test_a_storm_of_new_errors_is_a_few_pages_and_a_fatal_line_still_pages(watch):
    storm = "".join(f"ERROR {'ab' * n}ing stopped\n" for n in range(1, 40)) + "FATAL done\n"
    severities = [each["severity"] for each in watch(access_log(0, 1000) + storm.encode())]
    assert severities == ["page"] * 10 + ["notice"] * 29 + ["page"]


def test_a_restart_goes_on_from_where_it_stopped(command):
    append(access_log(0, 1500) + OUTAGE % 1)
    out = command("watch", "model", "app.log", "--once").out
    assert "\x1b" not in out
    assert "app.log:1501: " in out
    assert "Read 0 lines" in command("watch", "model", "app.log", "--once").err
    append(access_log(0, 1510)[len(access_log(0, 1500)) :] + OUTAGE % 2)
    (event,) = events(command("watch", "model", "app.log", "--once", "--json").out)
    assert not event["new"]
    assert (event["line"], LogModel.load("model").lines_learned) == (1512, 1510)
    assert event["id"] in command("info", "model").out
    assert command("watch", "model", "--accept", "0123").refused("no event has the id")
    assert command("watch", "model", "--accept", event["id"]).status == 0
    assert command("watch", "model", stdin=OUTAGE % 3).out == ""


def test_a_model_may_first_learn_old_logs(command):
    append(access_log(0, 1500))
    command("learn", "model", "app.log", "--preset", "logs")
    assert "learned before" in command("learn", "model", "app.log").err
    assert LogModel.load("model").lines_learned == 1500
    probe = access_log(1, 1) + OUTAGE % 1
    usual, odd = events(command("score", "model", "--json", stdin=probe).out)
    assert 0 == usual["surprise"] < LogModel.load("model").threshold < odd["surprise"]
    assert [
        event["line"] for event in events(command("watch", "model", "--json", stdin=probe).out)
    ] == [2]
    assert command("filter", "model", "--min", 1, stdin=probe).out.encode() == OUTAGE % 1
    command("learn", "plain", "app.log")
    assert command("watch", "plain", "app.log").refused("--preset logs")


def test_one_field_of_a_json_log(command):
    records = [{"message": "served", "trace": "abc"}] * 1000
    records += [{"message": "served", "trace": "failed"}, {"message": "it crashed"}]
    log = "".join(json.dumps(record) + "\n" for record in records) + "Segmentation fault\n"
    result = command("watch", "model", "--field", "message", "--json", stdin=log.encode())
    assert [event["text"] for event in events(result.out)] == log.splitlines()[-2:]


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


def test_a_file_made_after_the_start_is_read_to_its_unended_last_line(command):
    with watching("*.log") as process:
        assert b"Waiting for a file" in process.stderr.readline()
        append(access_log(0, 1100) + b"panic: index out of range")
        assert json.loads(process.stdout.readline())["text"] == "panic: index out of range"
    assert command("watch", "model", "*.txt", "--once").refused("no file matches")


def test_each_file_of_a_new_model_has_a_warm_up_and_a_later_file_has_none(command):
    def found():
        out = command("watch", "model", "*.log", "--once", "--json").out
        return [(event["source"], event["line"]) for event in events(out)]

    append(access_log(0, 1200))
    Path("db.log").write_text("checkpoint done\nERROR duplicate key\n" * 150 + "FATAL disk gone\n")
    Path("job.log").write_text("FATAL cannot start\nFATAL cannot start\n")
    assert found() == [("db.log", 301), ("job.log", 1)]
    Path("later.log").write_text("ERROR queue overflowed\n" * 300)
    assert found() == [("later.log", 1)]
    assert "\n\n" not in command("info", "model").out
