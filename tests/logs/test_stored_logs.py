"""Files written in each version of the log model still open, and still mean the same.

Release 0.1 wrote the two format-1 samples. One learned `service_log(0, 600)` and a hundred of
`EXIT`, then flagged `DISK` three times. The other watched `service_log(0, 1500)`, flagged `LAG` and
`CORRUPT`, and accepted `LAG`. The folding-2 sample learned `before()` but for its last line, which
it flagged. If a test here fails, a change has altered how lines are read or what is stored, and
needs a new version and a migration.
"""

import lzma
from pathlib import Path

from benchmarks.logs.traffic import DAY, START, entries, log
from benchmarks.samples import service_log
from everlearn import LogModel

EXIT, DISK = b"worker exited with code 0", b"12:17:05 disk quota exceeded"
LAG, CORRUPT = b"ERROR replica lagging behind the primary", b"FATAL ledger is corrupt"


def before():
    return log("json", entries(0, START, 1200, 10)) + CORRUPT + b"\n"


def unpacked(name, path):
    path.write_bytes(lzma.decompress((Path(__file__).with_name("stored") / name).read_bytes()))
    return LogModel.load(path)


def test_a_released_model_keeps_its_lines_codes_suspects_and_positions(tmp_path):
    model = unpacked("format-1-logs.xz", tmp_path / "model")
    assert (model.lines_learned, model.warm_up) == (700, 200)
    assert [(each.id, each.count, each.example) for each in model.suspects] == [
        ("0e9677c269", 3, DISK)
    ]
    assert model.positions["/var/log/app.log"].offset == 5
    lines = [DISK, EXIT.replace(b"0", b"9"), EXIT, *service_log(2, 2000).splitlines()]
    alarms = model.watch(lines)
    assert ([alarm.index for alarm in alarms], alarms[0].id) == ([0, 1], "0e9677c269")


def test_what_a_released_model_accepted_lasts_through_saves(tmp_path):
    unpacked("format-1-accepted.xz", path := tmp_path / "model").save(path)
    model = LogModel.load(path)
    lines = [LAG, *service_log(3, 500).splitlines(), CORRUPT, b"INFO replica promoted"]
    assert [alarm.line for alarm in model.watch(lines)] == lines[-2:]
    model.accept("c20b1809fb")
    assert model.watch([CORRUPT]) == []


def test_a_model_of_this_version_keeps_its_messages_and_rates(watch):
    model = unpacked("folding-2-logs.xz", Path("model"))
    assert [each.example for each in model.suspects] == [CORRUPT]
    (event,) = watch(log("json", entries(1, START + DAY, 50, 10, "latency", range(50))))[:1]
    assert (event["kind"], event["severity"]) == ("value", "page")
