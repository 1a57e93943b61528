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


def test_a_readout_stored_without_sums_goes_on_by_the_delta_rule(stored):
    """The numbers are those that version 0.1.0 gives."""
    graph = stored("trained")
    graph.fit([[[3, -8], [0, 0], [-5, 1]]], ["up"], epochs=2)
    np.testing.assert_allclose(graph.feed([[3, -8]]), [[-3.9096, 3.9096]], atol=1e-3)


def test_stored_sums_keep_their_classes_beside_a_new_one(stored):
    graph, corners = stored("ridge"), np.array([[1, 0], [0, 1], [-1, -1]])
    graph.fit(corners[[2] * 20], ["c"] * 20)
    assert graph.predict(corners).tolist() == ["a", "b", "c"]


def test_a_stored_half_adder_keeps_its_tuples_and_names(stored):
    graph = stored("tuples")
    assert (graph.ask((1, 1)), graph.ask((0, 1))) == ((0, 1), (1, 0))
    assert graph.columns == (["a", "b"], ["sum", "carry"])


def test_a_stored_actor_keeps_its_scaling_and_its_policy(stored):
    graph = stored("actor").frozen_copy()
    assert [graph.act([cue, 0, 0, 0]) for cue in (1000, 1001)] == [0, 1]
