import gzip
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from everlearn import EverlearnError, StreamModel
from everlearn.io.output import writing
from everlearn.io.records import BadRecords
from everlearn.jobs import shards as sharding
from everlearn.jobs.bounds import Bounds
from everlearn.jobs.shards import Engine, Shard


def put(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps({"text": text}) + "\n")


def held(folder="out"):
    """The text in each visible file."""
    paths = (path for path in Path(folder).rglob("*.jsonl") if ".everlearn" not in path.parts)
    return {str(path.relative_to(folder)): json.loads(path.read_text())["text"] for path in paths}


@pytest.mark.parametrize("other", ["other", "other.zst"])
@pytest.mark.parametrize("option", ["-o", "--rejects", "--bad"])
def test_no_output_replaces_a_model(command, corpus, option, other):
    StreamModel.load("model").save(other)
    before = Path(other).read_bytes()
    assert command("filter", "model", "in.jsonl", option, other).refused("is a saved model")
    with pytest.raises(EverlearnError, match="is a saved model"), writing(Path(other)):
        pass
    assert Path(other).read_bytes() == before


@pytest.mark.parametrize("output", [(), ("-o", "out/")])
@pytest.mark.parametrize("change", [reversed, lambda lines: [], lambda lines: ["{\n"] * 200])
def test_an_input_that_changes_between_the_passes_is_refused(
    command, corpus, monkeypatch, change, output
):
    def resolved(bounds, files, real=Bounds.resolved):
        path.write_text("".join(change(path.read_text().splitlines(True))))
        return real(bounds, files)

    path = Path("in.jsonl")
    monkeypatch.setattr(Bounds, "resolved", resolved)
    result = command("filter", "model", path, "--max-percentile", 50, *output)
    assert (result.status, result.out, held()) == (1, "", {})
    assert "the input changed" in result.err


@pytest.mark.parametrize("given", [["in"], ["in/*/p.jsonl"], None])
def test_more_input_does_not_rename_an_output(command, corpus, given):
    for day in ("day1", "day2"):
        put(f"in/{day}/p.jsonl", day)
        command("filter", "model", *given or sorted(Path("in").iterdir()), "-o", "out/")
    assert held() == {"day1/p.jsonl" if given else "p.jsonl": "day1", "day2/p.jsonl": "day2"}


def test_one_jobs_output_does_not_replace_anothers(command, corpus):
    for day in ("day1", "day2", "day1"):
        put(f"in/{day}/p.jsonl", day)
        result = command("filter", "model", f"in/{day}", "-o", "out/")
    assert "also holds the results of 1 other" in result.err
    shutil.rmtree("in/day1")
    command("filter", "model", "in/day2", "-o", "out/")
    assert held() == {"p.jsonl": "day1", "day2/p.jsonl": "day2"}


def test_the_output_of_an_input_that_has_gone_is_moved_aside(command, corpus):
    for name in "ab":
        put(f"in/{name}.jsonl", name)
    command("filter", "model", "in", "-o", "out/")
    os.remove("in/a.jsonl")
    assert "Moved 1 outputs" in command("filter", "model", "in", "-o", "out/").err
    assert held() == {"b.jsonl": "b"}
    assert Path("out/.everlearn/stale/a.jsonl").exists()


def test_an_archive_is_filtered_as_a_folder(command, shards):
    shutil.make_archive("all", "gztar", "shards")
    command("filter", "model", "all.tar.gz", "-o", "out/")
    assert (
        "".join(Path("out", name).read_text() for name in shards)
        == command("filter", "model", "shards").out
    )
    assert command("filter", "model", "all.tar.gz", "--bad", "all.tar.gz").refused("also an input")


@pytest.mark.parametrize("options", [(), ("-o", "out/"), ("--max-percentile", 100)])
def test_a_cut_off_shard_is_set_aside(command, shards, options):
    Path("shards/b.jsonl.gz").write_bytes(gzip.compress(Path("shards/b.jsonl").read_bytes())[:-20])
    assert "cannot read shards/b.jsonl.gz" in command("filter", "model", "shards", *options).err
    result = command("filter", "model", "shards", *options, "--max-bad", 1)
    assert "Set aside shards/b.jsonl.gz, line 50: the rest of the file" in result.err
    assert "249 kept, 0 rejected, 1 bad" in result.err


def test_a_damaged_archive_among_shards_is_set_aside(command, shards):
    shutil.make_archive("all", "tar", "shards")
    content = Path("all.tar").read_bytes()
    Path("shards/more.tar").write_bytes(content[: content.index(b"./b.jsonl") + 100])
    for options in (), ("--field", "text"):
        result = command("filter", "model", "shards", *options, "--max-bad", 1)
        assert "Set aside shards/more.tar" in result.err
        assert "200 kept, 0 rejected, 1 bad" in result.err


def test_tables_of_several_spellings_share_an_output_or_are_refused(command, corpus):
    Path("plain.tsv").write_text('id\ttext\n1\t"open\n')
    Path("quoted.tsv").write_text('id\ttext\n2\t"two\nlines"\n')
    command("filter", "model", "quoted.tsv", "plain.tsv", "-o", "both.tsv")
    lines = command("filter", "--scored", "both.tsv", "--json").out.splitlines()
    assert [json.loads(line)["text"] for line in lines] == ["two\nlines", '"open']
    assert command("filter", "model", "plain.tsv", "quoted.tsv", "-o", "x").refused("is quoted")


def test_scored_points_to_the_field_that_minus_wrote(command, corpus):
    command("filter", "model", "in.jsonl", "--minus", "model", "-o", "out.jsonl")
    assert command("filter", "--scored", "out.jsonl").refused("--score-field difference")
    again = command("filter", "--scored", "out.jsonl", "--score-field", "difference")
    assert again.out == Path("out.jsonl").read_text()


def test_a_failure_is_blamed_on_its_own_output(tmp_path):
    with pytest.raises(BrokenPipeError), writing(tmp_path / "rejects"):
        raise BrokenPipeError
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_model_is_not_mapped_when_it_is_replaced(command, corpus, monkeypatch):
    def replace(self, target, real=Path.replace):
        mapped.append(f"{target}\n" in Path("/proc/self/maps").read_text())
        return real(self, target)

    mapped = []
    monkeypatch.setattr(Path, "replace", replace)
    assert command("learn", "model", "in.jsonl").status == 0
    assert mapped == [False]


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_an_interrupted_job_leaves_no_temporary_files(tmp_path):
    script = """
import functools, pathlib, time
from everlearn.io.output import writing
from everlearn.io.records import BadRecords
from everlearn.jobs.shards import Engine, Shard
def work(path, bad):
    with writing(path):
        time.sleep(600)
paths = [pathlib.Path(name).absolute() for name in "ab"]
shards = [Shard(path.name, path.name, functools.partial(work, path), [path]) for path in paths]
list(Engine(2).run(shards, pathlib.Path("work"), BadRecords()))
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL
    ) as job:
        while job.poll() is None and len(list(tmp_path.glob(".*.tmp"))) < 2:
            time.sleep(0.05)
        job.send_signal(2)
    assert job.returncode == -2
    assert [path.name for path in tmp_path.rglob("*")] == ["work"]


def test_a_cluster_with_no_workers_ends_the_job(tmp_path, monkeypatch, caplog):
    from distributed import LocalCluster

    monkeypatch.setattr(sharding, "_IDLE_SECONDS", 1)
    shards = [Shard(str(n), str(n), partial(max, 0), []) for n in range(3)]
    with (
        LocalCluster(n_workers=0, dashboard_address=None, host="127.0.0.1") as cluster,
        pytest.raises(EverlearnError, match="has no workers; finished shards are kept"),
    ):
        list(Engine(cluster=cluster.scheduler_address).run(shards, tmp_path, BadRecords()))
    assert "has no workers; waiting" in caplog.text


@pytest.mark.parametrize(
    ("rows", "mark"),
    [
        ("price;text\n1.234,50;the cat\n", ","),
        ("\ufeffday;text\n01.02.24;the cat\n", ","),
        ("id;text\n1;the cat\n", "."),
        ("price;text\n2.5;the cat\n", "."),
        ("price\ttext\n2,5\tthe cat\n", ","),
        ("price\ttext\n2,500\tthe cat\n", "."),
        ('price,text\n"2,5",the cat\n', "."),
    ],
)
def test_a_score_has_its_tables_decimal_mark(command, shards, rows, mark):
    Path("a.csv").write_text(rows)
    command("filter", "model", "a.csv", "-o", "scored.csv")
    added = Path("scored.csv").read_text().partition("the cat")[2][1:]
    assert added.strip().replace(mark, "", 1).isdigit()
    assert "1 kept" in command("filter", "--scored", "scored.csv", "--max", 20).err


@pytest.mark.parametrize("preset", ["words", "fast"])
def test_learning_tells_of_a_file_that_is_all_bad(command, shards, preset):
    Path("cut.txt.gz").write_bytes(gzip.compress(b"the cat")[:10])
    result = command("learn", "new", "cut.txt.gz", "--preset", preset, "--max-bad", 1)
    assert "Set aside cut.txt.gz" in result.err
