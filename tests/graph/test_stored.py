"""Files written in each format version still open, and still mean the same.

If this fails, a change has altered what stored arrays or a model's defaults mean, and needs a new
format version and a migration.
"""

import lzma
from pathlib import Path

import numpy as np
import pytest

from everlearn.graph import Graph


@pytest.fixture
def stored(tmp_path):
    def load(name):
        packed = Path(__file__).with_name("stored") / f"format-1-{name}.xz"
        (tmp_path / name).write_bytes(lzma.decompress(packed.read_bytes()))
        return Graph.load(tmp_path / name)

    return load


@pytest.mark.parametrize(("name", "neurons"), [("evolved", 20), ("grown", 9)])
def test_a_stored_gate_is_still_xor(stored, name, neurons):
    graph = stored(name)
    assert [graph.ask(bits) for bits in [(0, 0), (0, 1), (1, 0), (1, 1)]] == [0, 1, 1, 0]
    assert sum(graph.neurons.values()) == neurons


def test_a_stored_readout_goes_on_from_the_middle_of_a_sequence(stored):
    """It has sparse, delayed and Hebbian edges, noise, adaptation, polarization and scalings."""
    graph = stored("trained")
    assert graph.labels == ["down", "up"]
    wanted = [[-1.3616, 1.3616], [-1.511, 1.511], [-1.637, 1.637]]
    np.testing.assert_allclose(graph.feed([[3, -8], [0, 0], [-5, 1]]), wanted, atol=1e-3)
