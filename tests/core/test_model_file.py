import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

from everlearn import ModelFileError
from everlearn.core import model_file
from everlearn.core.model_file import Snapshot

SNAPSHOT = Snapshot(
    {"answer": 42},
    {
        "odd": np.arange(3, dtype=np.uint8),
        "lines": np.arange(128, dtype=np.uint8).reshape(2, 64),
        "strided": np.arange(12.0).reshape(3, 4)[:, :2],
        "scalar": np.array(7),
        "empty": np.zeros((0, 4), np.float32),
    },
)


@pytest.fixture
def path(tmp_path):
    model_file.write(tmp_path / "model", "toy", SNAPSHOT)
    return tmp_path / "model"


def test_round_trip_with_aligned_arrays(path):
    snapshot, _ = model_file.read(path, "toy")
    assert snapshot.settings == SNAPSHOT.settings
    np.testing.assert_equal(snapshot.arrays, SNAPSHOT.arrays)
    assert snapshot.arrays["lines"].ctypes.data % 64 == 0
    assert all(array.flags.aligned for array in snapshot.arrays.values())


def test_a_change_to_any_byte_is_refused(path):
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(ModelFileError):
            model_file.read(path, "toy")


def test_a_cut_at_any_length_is_refused(path):
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelFileError, match="cut short"):
            model_file.read(path, "toy")


def test_foreign_files_are_named_for_what_they_are(path, tmp_path):
    with pytest.raises(ModelFileError, match="holds a 'toy' model, not a 'stream' model"):
        model_file.read(path, "stream")
    save_file({"weight": np.zeros(3)}, path)
    with pytest.raises(ModelFileError, match="safetensors file, but not an everlearn model"):
        model_file.read(path, "toy")
    with pytest.raises(ModelFileError, match="No such file"):
        model_file.read(tmp_path / "absent", "toy")
    with pytest.raises(ModelFileError, match="directory"):
        model_file.read(tmp_path, "toy")


def test_a_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(model_file, "FORMAT_VERSION", model_file.FORMAT_VERSION + 1)
        model_file.write(path, "toy", SNAPSHOT)
    with pytest.raises(ModelFileError, match="upgrade everlearn"):
        model_file.read(path, "toy")


def test_numbers_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="not finite"):
        Snapshot({}, {"weights": np.float32([1, np.nan])}).array("weights", np.float32, 2)


def test_a_save_keeps_links_and_permissions(path, tmp_path):
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    model_file.write(link, "toy", Snapshot({"answer": 43}, {}))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert model_file.read(path, "toy")[0].settings == {"answer": 43}


def test_running_out_of_space_keeps_the_old_file(path):
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(ModelFileError, match=r"cannot write .*: File too large"):
            model_file.write(path, "toy", Snapshot({}, {"big": np.zeros(2 << 20, np.uint8)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == before
    assert not list(path.parent.glob("*.tmp"))


SAVING_FOREVER = """
import itertools, pathlib, sys, numpy
from everlearn.core.model_file import Snapshot, write
for turn in itertools.count():
    snapshot = Snapshot({"turn": turn}, {"all": numpy.full(1 << 19, turn)})
    write(pathlib.Path(sys.argv[1]), "toy", snapshot)
    print(turn, flush=True)
"""


@pytest.mark.parametrize("delay", [0, 0.001, 0.003, 0.007, 0.015, 0.04])
def test_a_killed_save_leaves_the_last_finished_one(path, delay):
    with subprocess.Popen(
        [sys.executable, "-c", SAVING_FOREVER, path], stdout=subprocess.PIPE
    ) as child:
        first = child.stdout.readline()
        time.sleep(delay)
        child.send_signal(signal.SIGKILL)
        finished = int((first + child.stdout.read()).split()[-1])
    snapshot, _ = model_file.read(path, "toy")
    assert snapshot.settings["turn"] in (finished, finished + 1)
    assert (snapshot.arrays["all"] == snapshot.settings["turn"]).all()
    model_file.write(path, "toy", SNAPSHOT)
    assert list(path.parent.iterdir()) == [path]


COUNTING = """
import pathlib, sys
from everlearn import ConflictError
from everlearn.core.model_file import locked
path = pathlib.Path(sys.argv[1])
for _ in range(400):
    while True:
        try:
            with locked(path, wait=False):
                with locked(path):
                    count = int(path.read_text())
                path.write_text(str(count + 1))
            break
        except ConflictError:
            pass
"""


def test_a_lock_that_is_removed_after_use_still_keeps_writers_apart(tmp_path):
    (path := tmp_path / "count").write_text("0")
    writers = [subprocess.Popen([sys.executable, "-c", COUNTING, path]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert path.read_text() == "1200"
    assert list(tmp_path.iterdir()) == [path]
