import json
from pathlib import Path

import pytest


def build(run, middle="", end="uploaded the wheel\nbuild finished\n"):
    steps = "".join(f"10:0{run}:{n:02} compiled unit{n}.o in {n * run} ms\n" for n in range(40))
    return f"fetched commit {run}abc{run}\nERROR optional plugin is absent\n{steps}{middle}{end}"


@pytest.fixture
def diff(command):
    Path("good1").write_text(build(1))
    Path("good2").write_text(build(2, "cache was cold\n"))

    def run(bad, *options):
        Path("bad").write_text(bad)
        return command("diff", "bad", "--good", "good1", "good2", *options)

    return run


def test_the_cause_comes_first_with_its_context_and_what_is_missing_last(diff):
    told = "using mirror two\nld: \x1b[31mfatal\x1b[0m: no space left on device\ncleaning up\n"
    result = diff(build(3, told, end=""), "--json")
    first, *rest = map(json.loads, result.out.splitlines())
    assert (result.status, first["source"], first["line"]) == (1, "bad", 44)
    assert (first["before"][-1], first["after"]) == ("using mirror two", ["cleaning up"])
    assert [each["text"] for each in rest] == [
        "using mirror two",
        "cleaning up",
        "uploaded the wheel",
        "build finished",
    ]
    assert [each["kind"] for each in rest] == ["new", "new", "missing", "missing"]
    shown = diff(build(3, told, end="")).out
    assert shown.startswith("1. page bad:44")
    assert "\x1b" not in shown
    assert sorted(path.name for path in Path().iterdir()) == ["bad", "good1", "good2"]


def test_a_harmless_difference_or_an_ignored_one_passes(diff):
    assert diff(build(4, "using mirror two\n")).status == 0
    assert diff(build(4, "ERROR flaky\n"), "--ignore", "flaky", "--json").out == ""


def test_a_known_error_that_floods_is_found(diff):
    result = diff(build(4, "ERROR optional plugin is absent\n" * 99), "--json")
    found = json.loads(result.out)
    assert (result.status, found["kind"], found["count"], found["usual"]) == (1, "rate", 100, 1)


def test_the_bad_log_is_never_among_the_good_and_a_mistake_is_no_finding(diff, command):
    assert diff(build(4, "FATAL gone\n"), "bad").status == 1
    result = command("diff", "bad", "--good", "nothing")
    assert (result.status, result.refused("nothing")) == (2, True)


def test_an_empty_or_misplaced_bad_log_is_an_error(command):
    Path("good.log").write_text("built\n")
    Path("bad.log").write_text("")
    assert "the bad log has no lines" in command("diff", "bad.log", "--good", "good.log").err
    assert "bad log first" in command("diff", "--good", "good.log", "bad.log").err
