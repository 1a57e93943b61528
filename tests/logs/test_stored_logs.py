"""Files written in each format version still open, and still mean the same.

It learned `service_log(0, 600)` and a hundred of `EXIT`, then flagged `DISK` three times. If this
fails, a change has altered folding or what is stored, and needs a new version and a migration.
"""

import lzma
from pathlib import Path

import pytest

from benchmarks.samples import service_log
from everlearn import LogModel

EXIT, DISK = b"worker exited with code 0", b"12:17:05 disk quota exceeded"


def test_a_stored_log_model_opens_whole(tmp_path):
    packed = Path(__file__).with_name("stored") / "format-1-logs.xz"
    (tmp_path / "model").write_bytes(lzma.decompress(packed.read_bytes()))
    model = LogModel.load(tmp_path / "model")
    scores = model.score_many([service_log(1, 1), EXIT, EXIT.replace(b"0", b"9"), DISK])
    assert scores == pytest.approx([13.146, 16.353, 39.863, 76.718], abs=1e-3)
    assert (model.lines_learned, model.warm_up) == (700, 200)
    assert model.threshold == pytest.approx(50.854, abs=1e-3)
    assert [(each.id, each.count, each.example) for each in model.suspects] == [
        ("0e9677c269", 3, DISK)
    ]
    assert model.positions["/var/log/app.log"]["offset"] == 5
    # The same line is still known by its hash, and new user names are still no surprise.
    assert [alarm.id for alarm in model.watch([DISK, *service_log(2, 50).splitlines()])] == [
        "0e9677c269"
    ]
