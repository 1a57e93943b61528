import json
import os
import signal
from functools import partial
from pathlib import Path

import pytest

from everlearn import EverlearnError, StreamModel
from everlearn.io.records import BadRecords
from everlearn.jobs.models import load_any
from everlearn.jobs.shards import Engine, Shard


def joined(folder, names):
    return "".join(Path(folder, name).read_text() for name in names)


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as running:
        yield running.scheduler_address


@pytest.fixture(params=["processes", "cluster"])
def where(request):
    if request.param == "cluster":
        return {"cluster": request.getfixturevalue("cluster")}
    return {"workers": 2}


def test_shards_give_what_one_process_gives(command, shards, where):
    ((name, value),) = where.items()
    cut, engine = ("--max-percentile", 40), (f"--{name}", value)
    whole = command("filter", "model", "shards", *cut, "--rejects", "rest.jsonl")
    result = command("filter", "model", "shards", *cut, "-o", "kept", "--rejects", "rest", *engine)
    assert joined("kept", shards) == whole.out
    assert joined("rest", shards) == Path("rest.jsonl").read_text()
    assert result.err.splitlines()[-1] == whole.err.splitlines()[-1]

    arguments = "score", "model", "shards", "--by", "line", "--json"
    command(*arguments, "-o", "scores", *engine)
    assert joined("scores", [f"{name}.scores.jsonl" for name in shards]) == command(*arguments).out

    before = StreamModel.load("model")
    assert command("learn", "model", "shards", *engine).status == 0
    after, text = (
        StreamModel.load("model"),
        json.loads(joined("rest", shards).splitlines()[-1])["text"],
    )
    assert [source.name for source in after.sources] == [f"shards/{name}" for name in shards]
    assert after.score(text) < before.score(text) / 2
    assert "Learned 0 bytes" in command("learn", "model", "shards", *engine).err


def test_a_rerun_repeats_only_what_changed(command, shards):
    def rerun(*options):
        result = command("filter", "model", "shards", "-o", "kept/", "--max", 4, *options)
        assert (
            joined("kept", shards) == command("filter", "model", "shards", "--max", 4, *options).out
        )
        return result.err.count("Finished shard")

    assert [rerun(), rerun()] == [4, 0]
    Path("shards/b.jsonl").write_text('{"text": "changed"}\n')
    os.remove("kept/c.jsonl")
    assert rerun() == 2
    assert [rerun("--min", 2), rerun()] == [4, 4]
    command("learn", "model", "in.jsonl")
    assert rerun() == 4


def test_the_limit_on_bad_records_is_for_the_whole_job(command, shards):
    for name in shards[:2]:
        with open(f"shards/{name}", "a") as file:
            file.write("{\n")
    arguments = "filter", "model", "shards", "-o", "kept/", "--bad", "bad.jsonl", "--max-bad"
    assert "b.jsonl, line 51" in command(*arguments, 1).err.splitlines()[-1]
    assert "Read 202 records: 200 kept, 0 rejected, 2 bad" in command(*arguments, 2).err
    assert len(Path("bad.jsonl").read_text().splitlines()) == 2


def test_a_killed_worker_loses_nothing(tmp_path, where):
    def work(number, bad):
        if number == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    shards = [Shard(str(n), str(n), partial(work, n), []) for n in range(5)]
    assert list(Engine(**where).run(shards, tmp_path, BadRecords())) == list(range(5))
    assert (tmp_path / "died").exists()


def test_a_shard_that_always_kills_its_worker_ends_the_job(tmp_path):
    shard = Shard("fatal", "key", lambda bad: os.kill(os.getpid(), signal.SIGKILL), [])
    with pytest.raises(EverlearnError, match="keep dying"):
        list(Engine(2).run([shard], tmp_path, BadRecords()))


def test_a_pipe_cannot_be_a_shard(command, corpus):
    assert command("learn", "model", "--workers", 2, stdin=b"text").refused("is a pipe")


@pytest.mark.parametrize("preset", ["fast", "words"])
def test_workers_skip_what_one_process_skips(command, texts, where, preset):
    prose, log, orders = (text[: text.index(b"\n", 20_000) + 1] for text in texts.values())
    Path("grows").write_bytes(log)
    Path("known").write_bytes(prose[::-1])
    for model in ("one", "many"):
        command("learn", model, "grows", "known", "--preset", preset)
    files = {
        "a/prose": prose,
        "a/orders": orders,
        "grows": texts["log"][:40_000],
        "empty": b"",
        "b/orders": texts["json"][:40_000],
        "b/prose": texts["prose"][-20_000:],
        "copy": prose,
        "known": prose[::-1],
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(text)
    ((option, value),) = where.items()
    results = (
        command("learn", "one", *files),
        command("learn", "many", *files, f"--{option}", value),
    )
    alone, shared = ({line for line in r.err.splitlines() if "Skipped" in line} for r in results)
    assert alone == shared
    assert len(alone) >= 4
    assert "count twice" not in results[1].err
    one, many = load_any("one"), load_any("many")
    assert (many.bytes_learned, set(many.sources)) == (one.bytes_learned, set(one.sources))
    if preset == "words":
        assert many.score_many(texts.values()).tolist() == one.score_many(texts.values()).tolist()
    command("learn", "many", "copy", "copy", "--again", f"--{option}", value)
    assert load_any("many").bytes_learned == one.bytes_learned + 2 * len(prose)
