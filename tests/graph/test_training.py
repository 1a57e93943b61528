import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.bench.graph import tasks
from everlearn.graph import Graph
from everlearn.graph.data import from_arrays
from everlearn.graph.loading import load_spec
from everlearn.jobs import graph_probe as probe
from everlearn.jobs.experiments import runner

SMALL_POOL = {"regions.pool.size": 60}


def linear(kind, outputs, **readout):
    regions = {"in": {"role": "input", "size": 2}, "out": {"role": "output", "size": outputs}}
    edges = {"read": {"from": "in", "to": "out"}}
    return Graph({"regions": regions, "edges": edges, "readout": {"kind": kind, **readout}})


def test_the_softmax_readout_takes_the_step_that_cognia_gives():
    graph = linear("softmax", 4, rate=0.5)
    graph.fit([[1.0, -0.5]], [7], epochs=1)
    step = 0.5 * np.outer([1.0, -0.5], np.eye(4)[0] - 0.25)
    np.testing.assert_allclose(graph.edges()[2], step.ravel())


def test_regression_copes_with_large_offset_quantities():
    inputs = np.random.default_rng(0).normal([2000, -3], [5, 100], (300, 2))
    targets = inputs @ [[4e5, 1], [2e3, 0]]
    graph = linear("regression", 2)
    graph.fit(inputs, targets)
    assert (np.abs(graph.predict(inputs) - targets).max(axis=0) < 0.01 * targets.std(axis=0)).all()
    np.testing.assert_allclose(graph.feed(inputs), graph.predict(inputs))


def test_the_units_of_the_inputs_do_not_matter_unless_scaling_is_off():
    inputs = np.random.default_rng(0).normal(size=(200, 2))

    def error(unit, **readout):
        graph = linear("regression", 1, **readout)
        graph.fit(inputs * unit, inputs[:, 0])
        return np.abs(graph.predict(inputs * unit)[:, 0] - inputs[:, 0]).max()

    assert max(error(1e-9), error(1e-3), error(1), error(1e6)) < 0.01
    assert error(1e-3, scale=False, rule="delta") > 1


def test_a_rate_that_would_diverge_is_refused():
    with pytest.raises(EverlearnError, match=r"readout\.rate: must be under"):
        linear("regression", 1, rate=5.0).fit([[1, 1]], [1])


def test_labels_are_kept_and_a_late_one_takes_a_spare_output():
    graph, inputs = linear("softmax", 3), np.array([[1, 0], [0, 1], [-1, -1]])
    graph.fit(inputs[:2], ["pear", "apple"])
    graph.fit(inputs, ["pear", "apple", "fig"])
    assert graph.labels == ["apple", "pear", "fig"]
    assert graph.predict(inputs).tolist() == ["pear", "apple", "fig"]
    with pytest.raises(EverlearnError, match=r"2 outputs \(regions.out.size\).* 3 classes"):
        linear("softmax", 2).fit(inputs, ["pear", "apple", "fig"])


def test_rows_are_independent_and_sequences_are_not():
    graph = Graph("reservoir", settings=SMALL_POOL | {"readout.kind": "regression"})
    steps = np.random.default_rng(0).normal(size=(20, 5, 2))
    graph.fit(steps, np.roll(steps, 1, axis=1))
    assert np.array_equal(graph.predict(steps[0])[::-1], graph.predict(steps[0, ::-1]))
    assert np.array_equal(graph.predict(steps)[3], graph.predict(steps[3:4])[0])
    assert not np.allclose(graph.predict(steps)[0], graph.predict(steps[0]), atol=0.1)


def test_a_sequence_may_have_one_label_at_its_end_or_one_hot_labels():
    spec, steps = load_spec("reservoir"), np.zeros((2, 3, 2))
    assert from_arrays(spec, steps, [1, 0]).targets.tolist() == [None, None, 1, None, None, 0]
    assert from_arrays(spec, steps[0], [[0, 1], [1, 0], [0, 1]]).targets.tolist() == [1, 0, 1]


def test_holding_out_never_splits_a_sequence():
    steps = np.arange(10).repeat(6).reshape(10, 3, 2)
    kept, held = from_arrays(load_spec("reservoir"), steps, np.zeros(10)).split(0.2, seed=0)
    assert (kept.sequences, held.sequences) == (8, 2)
    assert not set(kept.inputs.ravel()) & set(held.inputs.ravel())


def test_chl_learns_xor_through_a_hidden_layer():
    graph, inputs = Graph("chl"), np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    graph.fit(np.tile(inputs, (50, 1)), [0, 1, 1, 0] * 50)
    assert graph.predict(inputs).tolist() == [0, 1, 1, 0]


def test_unseen_sequences_are_recalled_and_only_with_recurrence():
    assert tasks.recall({}, length=10, seed=7)["exact"] >= 0.95
    assert tasks.recall({"edges.recurrent": None}, length=10, seed=7)["exact"] < 0.01


@pytest.mark.parametrize(
    ("name", "fails_under"),
    [
        ("leak", "distractors"),
        ("delay", "longer tail"),
        ("adaptation", "more noise"),
        ("workspace", "longer tail"),
        ("polarization", "longer tail"),
        ("controller", "more noise"),
    ],
)
def test_each_memory_example_works_somewhere_and_fails_somewhere(name, fails_under):
    results = runner.run(probe.suite(load_spec(name), None, range(2), "a command"))
    tables = {table.title: table.rows for table in results.tables}
    rows = {row["condition"]: row for row in tables["Accuracy on the tail"]}
    assert rows["as trained"]["model"].mean > 0.9
    assert rows["as trained"]["difference"].mean > 0.15
    assert rows[fails_under]["model"].mean < 0.9
    assert any(fails_under in row["finding"] for row in tables["Negative results"])


def test_a_graph_with_no_memory_scores_chance_exactly():
    result = probe.measure(load_spec("leak", {"regions.memory.leak": None}).as_table(), seed=0)
    for condition in probe.conditions(load_spec("leak")):
        assert (result[condition.name]["by_depth"] == 0.25).all()
