import json
import lzma
from pathlib import Path

import pytest

from benchmarks.logs import incidents, loghub, methods, speed
from benchmarks.logs.traffic import INCIDENTS


@pytest.fixture(autouse=True)
def in_process(command, monkeypatch):
    def everlearn(*arguments):
        return [json.loads(line) for line in command(*arguments).out.splitlines()]

    for module in (methods, loghub):
        monkeypatch.setattr(module, "everlearn", everlearn)


def packed(name, lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(lzma.compress("".join(f"{line}\n" for line in lines).encode(), preset=0))


def test_planted_messages_blocks_and_causes_are_counted(tables):
    said = ["served"] * 1100 + ["drained", "drained"]
    packed("loghub/A.jsonl.xz", (json.dumps({"line": each, "template": each}) for each in said))
    odd = next(n for n in range(50) if not loghub._is_held_back(f"blk_{n}"))
    steps = [f"blk_{n} {step}" for n in range(3000) for step in ("opened", "closed")]
    packed("HDFS_2pct.log.xz", [*steps, f"blk_{odd} vanished"])
    Path("HDFS_2pct_anomalies.txt").write_text(f"blk_{odd}")
    good = next(name for name in "abcde" if not loghub._is_held_back(name))
    bad = next(name for name in "vwxyz" if not loghub._is_held_back(name))
    jobs = [(good, "Normal", "began\n"), (bad, "Disk full", "began\nnot enough space\n")]
    packed(
        "hadoop-wordcount.jsonl.xz",
        (json.dumps(dict(zip(("job", "label", "log"), job, strict=True))) for job in jobs),
    )
    found = tables("logs", ".")
    ours, _, grep, _ = found["New messages"]
    assert (ours["found"], ours["false"], ours["panics paged"], grep["found"]) == (1, 0, 1, 0)
    assert (found["HDFS blocks"][0]["F1"], found["Hadoop jobs"][0]["first"]) == (1, 1)


def test_an_incident_is_timed_from_its_start(monkeypatch):
    monkeypatch.setattr(incidents, "INCIDENTS", {"file stops": INCIDENTS["file stops"]})
    monkeypatch.setattr(incidents, "_BEFORE", 600)
    (row,) = incidents.caught("plain", 0)
    assert 40 <= row["paged after s"] <= 60
    assert (row["pages"], row["ends"], row["grep"]) == (1, 1, 0)


def test_the_random_words_are_new_in_each_line():
    assert len({line.partition(b" ")[2] for line in speed._searches(500)}) == 500
