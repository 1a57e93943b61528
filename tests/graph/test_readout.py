import copy

import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.graph import Graph
from everlearn.graph.data import from_arrays
from everlearn.graph.training import train

INPUTS = np.random.default_rng(0).uniform(0, 50, (1500, 1))
TARGETS = (INPUTS * np.roll(INPUTS, 2))[:, 0]


def forecaster(**settings):
    sizes = {"regions.input.size": 1, "regions.pool.size": 80, "regions.output.size": 1}
    return Graph("reservoir", 1, sizes | {"readout.kind": "regression"} | settings)


def error(predictions, targets):
    return np.sqrt(np.mean((predictions.ravel() - targets) ** 2) / targets.var())


def test_ridge_is_the_default_and_far_more_accurate_than_the_delta_rule():
    errors = []
    for graph in (forecaster(), forecaster(**{"readout.rule": "delta"})):
        graph.fit(INPUTS[None, :1000], TARGETS[None, :1000])
        errors.append(error(graph.feed(INPUTS[1000:]), TARGETS[1000:]))
    assert errors[0] < min(0.15, errors[1] / 2)


def test_the_first_steps_of_a_new_sequence_are_not_wild():
    graph = forecaster()
    graph.fit(INPUTS[None, :1000], TARGETS[None, :1000])
    assert error(graph.predict(INPUTS[None, 1000:]), TARGETS[1000:]) < 0.25


def test_the_warm_up_is_not_taught():
    spoilt = np.r_[np.full(30, TARGETS[:1000].max()), TARGETS[30:1000]]
    clean, other = forecaster(), forecaster()
    clean.fit(INPUTS[None, :1000], np.r_[np.zeros(30), TARGETS[30:1000]][None])
    other.fit(INPUTS[None, :1000], spoilt[None])
    np.testing.assert_allclose(clean.feed(INPUTS[1000:]), other.feed(INPUTS[1000:]), atol=15)


def test_the_end_of_a_series_is_tested_from_the_state_that_leads_to_it():
    graph = forecaster()
    kept, held = from_arrays(graph.spec, INPUTS[None, :450], TARGETS[None, :450]).split(0.05, 0)
    assert train(graph, kept, held)["test_after"].metrics["r2"] > 0.95


@pytest.mark.parametrize(("rule", "keeps"), [("ridge", True), ("delta", False)])
def test_classes_may_come_one_at_a_time_across_saves(rule, keeps, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(400) % 4
    lit = rng.random((4, 40)) < 0.4  # Each class is dark where the others may be bright.
    images = 255 * (lit[labels] & (rng.random((400, 40)) < 0.6))
    sizes = {"regions.input.size": 40, "regions.pool.size": 60, "regions.output.size": 4}
    joint = Graph("reservoir", 0, sizes | {"readout.rule": rule})
    in_turn = copy.copy(joint)
    joint.fit(images, labels)
    for label in range(4):
        in_turn.fit(images[labels == label], labels[labels == label])
        in_turn.save(tmp_path / "graph")
        in_turn = Graph.load(tmp_path / "graph")
    assert np.array_equal(in_turn.predict(images), joint.predict(images)) == keeps
    assert (joint.predict(images) == labels).mean() > 0.95


@pytest.mark.parametrize("method", ["fit", "learn_online"])
def test_a_trained_readout_grows_outputs_as_if_they_had_been_spare(method, tmp_path):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    rows = rng.uniform(-0.9, 0.9, (20, 6))[labels] + rng.uniform(-0.05, 0.05, (200, 6))
    settings = {"regions.input.size": 6, "regions.pool.size": 60, "edges.recurrent.delay": 2}
    settings["readout.scale"], results = False, []
    for outputs in (2, 20):  # Past 16, the arrays' width changes too.
        graph = Graph("reservoir", 0, settings | {"regions.output.size": outputs})
        graph.thresholds = graph.thresholds * 2  # It is no longer as its model was born.
        graph.fit(rows[:20], labels[:20])
        for label in range(2, 20):
            getattr(graph, method)(rows[labels == label], labels[labels == label])
        graph.save(tmp_path / "graph")
        results.append(Graph.load(tmp_path / "graph").feed(rows))
    np.testing.assert_allclose(*results, atol=1e-3)


def test_delayed_edges_into_the_readout_are_solved_for():
    regions = {"in": {"role": "input", "size": 1}, "out": {"role": "output", "size": 1}}
    edges = {f"lag{n}": {"from": "in", "to": "out", "delay": n} for n in (1, 4)}
    graph = Graph({"regions": regions, "edges": edges, "readout": {"kind": "regression"}})
    targets = (INPUTS - 2 * np.roll(INPUTS, 3))[:, 0]
    graph.fit(INPUTS[None, :1000], targets[None, :1000])
    assert error(graph.feed(INPUTS[1000:]), targets[1000:]) < 1e-4


def test_online_learning_is_the_ridge_solution_after_every_row():
    settings = {"readout.penalty": 0.01, "readout.warmup": 0, "readout.scale": False}
    inputs, targets = INPUTS[:331] / 50, TARGETS[:331] / 2500
    online, at_once = forecaster(**settings), forecaster(**settings)
    answers = online.learn_online(inputs, targets)
    at_once.fit(inputs[None, :330], targets[None, :330])
    np.testing.assert_allclose(answers[-1], at_once.feed(inputs[330:])[0], rtol=1e-3)


def test_online_learning_goes_on_row_by_row_and_across_saves(tmp_path):
    whole, pieces, answers = forecaster(), forecaster(), []
    for rows in np.split(np.arange(800), [1, 2, 60, 101, 102, 500]):
        answers.append(pieces.learn_online(INPUTS[rows], TARGETS[rows]))
        pieces.save(tmp_path / "graph")
        pieces = Graph.load(tmp_path / "graph")
    wanted = whole.learn_online(INPUTS[:800], TARGETS[:800])
    assert error(wanted[500:], TARGETS[500:800]) < 0.15
    assert error(np.concatenate(answers)[500:], wanted[500:, 0]) < 0.01


def test_a_label_met_online_is_learned_beside_the_old_ones():
    graph = Graph("reservoir", 0, {"regions.pool.size": 40, "regions.output.size": 3})
    corners, names = np.array([[1, 0], [0, 1], [-1, -1]]), np.array(["a", "b", "c"])
    order = np.random.default_rng(0).integers(3, size=400)
    first = order[order < 2]
    graph.fit(corners[first][None], names[first][None])
    assert (graph.learn_online(corners[order], names[order])[50:] == names[order][50:]).all()


def test_a_readout_too_wide_for_its_sums_keeps_the_delta_rule():
    wide = {"regions.pool.size": 20_000, "edges.recurrent": None}
    assert forecaster(**wide).spec.readout_rule == "delta"
    with pytest.raises(EverlearnError, match="ridge takes 1 to 16,384"):
        forecaster(**wide, **{"readout.rule": "ridge"})


def test_refused_data_changes_nothing():
    graph = forecaster()
    graph.fit(INPUTS[None, :1000], TARGETS[None, :1000])
    before = copy.deepcopy(graph)._snapshot().arrays
    with pytest.raises(EverlearnError, match="within the warm-up"):
        graph.fit(INPUTS[None, :300], np.r_[1.0, np.full(299, np.nan)][None])
    with pytest.raises(EverlearnError, match="size mismatch"):
        graph.learn_online(INPUTS[:5], TARGETS[:4])
    np.testing.assert_equal(graph._snapshot().arrays, before)


def test_rows_go_on_from_the_series_that_was_learned():
    whole, in_parts = (forecaster(**{"readout.penalty": 0.01}) for _ in range(2))
    for graph in (whole, in_parts):
        graph.fit(INPUTS[None, :500], TARGETS[None, :500])
    whole.fit(INPUTS[500:520], TARGETS[500:520])
    for at in range(500, 520):
        in_parts.fit(INPUTS[at : at + 1], TARGETS[at : at + 1])
    predicted = in_parts.predict(INPUTS[520:525])
    np.testing.assert_array_equal(predicted, in_parts.feed(INPUTS[520:525]))
    np.testing.assert_allclose(predicted, whole.predict(INPUTS[520:525]), atol=1)


def test_an_untrained_readout_does_not_predict():
    with pytest.raises(EverlearnError, match="not trained"):
        forecaster().predict(INPUTS)


def test_a_reward_that_no_edge_hears_is_explained_once(caplog):
    graph = forecaster()
    graph.reward(1)
    graph.reward(1)
    assert caplog.text.count("no edge has the rule") == 1
