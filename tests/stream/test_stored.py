"""Files written in each format version still open, and still mean the same.

Each learned `access_log(0, 120)`, `order_records(0, 120)` and a one-line file, `notes.txt`. If this
fails, a change has altered what stored arrays mean, and needs a new format version and a migration.
"""

import lzma
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.samples import access_log, order_records
from everlearn import StreamModel

SCORES = {
    "format-1-default": {False: [0.77036, 0.64175, 1.73512], True: [0.77225, 0.66515, 1.88778]},
    "format-1-fast": {False: [0.77333, 0.74895, 2.99051], True: [0.76993, 0.76471, 2.84155]},
}
"""Without adapting, and with."""


@pytest.mark.parametrize("name", SCORES)
def test_a_stored_model_opens_whole(name, tmp_path):
    packed = Path(__file__).with_name("stored") / f"{name}.xz"
    (tmp_path / "model").write_bytes(lzma.decompress(packed.read_bytes()))
    model = StreamModel.load(tmp_path / "model")
    probes = [access_log(1, 2), order_records(1, 2), "the list of sources"]
    for model.adapt in (False, True):
        assert model.score_many(probes) == pytest.approx(SCORES[name][model.adapt], abs=1e-4)
    assert model.regimes == [9082, 9540]
    assert [source.name for source in model.sources] == ["notes.txt"]


def test_kernels_for_any_processor_give_the_same_scores():
    test = f"{__file__}::{test_a_stored_model_opens_whole.__name__}"
    command = sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)
