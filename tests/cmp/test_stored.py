"""Files written in each format version still open, and still mean the same.

Each has r = 32 and learned two one-line domains. If this fails, a change has altered what stored
arrays mean, and needs a new format version and a migration.
"""

import lzma
from pathlib import Path

import pytest

from everlearn.cmp import CMP

PROBES = "the cat sat", "a hen", "quantum flux"
EXPECTED = {
    "format-1": ([1.8609, 0.88695, 7.59297], 0.61499),
    "format-1-blocks": ([4.6754, 2.78478, 8.38342], 0.58749),
    "format-1-recurrent": ([2.39596, 1.64027, 7.702], 0.6417),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_opens_whole(name, tmp_path):
    packed = Path(__file__).with_name("stored") / f"{name}.xz"
    (tmp_path / "model").write_bytes(lzma.decompress(packed.read_bytes()))
    model, (scores, throttle) = CMP.load(tmp_path / "model"), EXPECTED[name]
    assert model.score_many(PROBES) == pytest.approx(scores, abs=1e-4)
    assert model.throttles["bias"] == pytest.approx(throttle, abs=1e-4)
    assert model.domains == [216, 126]
