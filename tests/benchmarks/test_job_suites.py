"""The suites for jobs and interfaces, on inputs too small for their times to mean anything."""

from pathlib import Path

import pytest

from benchmarks.interfaces import features
from benchmarks.jobs import shards
from benchmarks.jobs.filtering import selection
from benchmarks.process import run_command

pytestmark = pytest.mark.usefixtures("domain_folder")


def taking(seconds):
    """Runs a command for real, and reports the time that `seconds` gives for its arguments."""
    return lambda *arguments: (seconds(arguments), run_command(*arguments)[1])


def test_each_format_is_timed_beside_pandas(tables):
    rows = tables("formats", "domains", "--size", "50KB")["Speed"]
    assert [row["format"] for row in rows] == ["jsonl", "json", "csv", "tsv", "parquet"]
    for row in rows:
        assert row["ratio"] == pytest.approx(row["filter MB/s"] / row["pandas MB/s"])


def test_unlike_domains_are_picked_out():
    aurocs = selection(Path("domains"), True, "fast")
    assert list(aurocs) == ["json", "log", "prose"]
    assert all(ways[""] > 0.95 for ways in aurocs.values())


def test_select_names_what_kenlm_lacks(benchmarks):
    assert benchmarks("select", "domains", "--kenlm", ".").refused("make kenlm")


def test_merging_is_charged_against_one_model(tables):
    alone, *merged = tables("merge", "domains", "--preset", "fast")["Merging"]
    assert len(merged) == 3
    assert all(row["cost"] == row["bits"] - alone["bits"] < 0.3 for row in merged)


def test_workers_are_compared(monkeypatch):
    seconds = {"--workers=1": 6, "--workers=2": 4}
    monkeypatch.setattr(shards, "run_command", taking(lambda arguments: seconds[arguments[-1]]))
    row = shards.scaling(Path("domains"), "fast", 50_000, "learn")
    assert row == {"one worker s": 6, "two workers s": 4, "gain": 1.5}


def test_a_feature_is_timed_through_each_interface(tables, benchmarks):
    found = tables("interfaces", "--only", "watch", "--scale", 0.001, "--rounds", 1)
    python, watch = found["Time"]
    assert (python["interface"], python["usual"]) == ("Python", "20 lines")
    assert watch["tiny s"] > python["tiny s"]
    assert found["Peak memory"][1]["large MiB"] > 10
    assert benchmarks("interfaces", "--only", "wach").refused("choose from learn words")


@pytest.mark.parametrize("name", features.features())
def test_each_job_runs_in_python_and_as_its_commands(command, tmp_path, monkeypatch, name):
    monkeypatch.setattr(features, "_LEARNED_LINES", 400)
    job, output = features.features()[name].prepare(tmp_path, 40), tmp_path / features.OUTPUT
    job.kernel()
    for arguments in job.commands.values():
        output.unlink(missing_ok=True)
        result = command(*arguments)
        assert result.status == 0, result.err
        assert output.exists() or len(result.out.splitlines()) == 40
