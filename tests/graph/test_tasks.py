"""Evolution for tuples, real numbers, functions and environments, and setting weights."""

import itertools
import sys

import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.graph import Graph, evolve, play, read_table, teach

ADDER = {
    (a, b, c, d): tuple(map(int, f"{2 * a + b + 2 * c + d:03b}"))
    for a, b, c, d in itertools.product((0, 1), repeat=4)
}
POINTS = np.linspace(-1, 1, 9)[:, None]


def closeness(graph):
    return -np.mean((graph.predict(POINTS) - POINTS**2) ** 2)


@pytest.fixture
def gymnasium():
    return pytest.importorskip("gymnasium")


@pytest.mark.parametrize("make", [evolve, teach])
def test_an_adder_stays_right_in_any_order_and_after_a_save(make, tmp_path):
    make(ADDER, 0).save(tmp_path / "adder")
    graph, rows = Graph.load(tmp_path / "adder"), list(ADDER.items())
    for row in np.random.default_rng(0).integers(16, size=300):
        assert graph.ask(*rows[row]) == rows[row][1]
        graph.run(1 + int(row))
    with pytest.raises(EverlearnError, match="a tuple that it can give"):
        graph.ask((0, 0, 0, 0), expected=1)


def test_real_inputs_in_any_units_may_have_tuples_as_answers():
    points = np.random.default_rng(0).uniform([1000, 0], [2000, 0.01], (20, 2))
    table = {(x, y): (int(x > 1500), int(y > 0.003) + int(y > 0.007)) for x, y in points}
    graph = evolve(table)
    assert {row: graph.ask(row) for row in table} == table


def test_a_fitness_function_is_maximised_from_a_seed():
    first, second = (evolve(closeness, inputs=1, outputs=1, goal=-0.01) for _ in range(2))
    assert closeness(first) == closeness(second) >= -0.01
    assert (np.diff(first.history[:, 0]) >= 0).all()


def test_a_starting_graph_is_built_on_and_left_as_it_is(caplog):
    start = evolve(closeness, inputs=1, outputs=1, generations=5)
    before = closeness(start)
    better = evolve(closeness, 1, model=start, generations=5, goal=1)
    assert closeness(better) > closeness(start) == before
    assert better.history[0, 0] >= np.float32(before)
    assert "No graph reached the goal" in caplog.text


def test_a_spiking_model_keeps_its_signs():
    graph = evolve("xor", model="cng")
    assert [graph.ask(bits) for bits in [(0, 0), (1, 1), (0, 1), (1, 0)]] == [0, 0, 1, 1]
    assert np.array_equal(np.sign(graph.edges()[2]), np.sign(Graph("cng").edges()[2]))


@pytest.mark.parametrize("by_id", [True, False])
def test_cart_pole_is_evolved(gymnasium, by_id):
    graph = evolve("CartPole-v1" if by_id else gymnasium.make("CartPole-v1"), seed=0)
    assert play(graph, "CartPole-v1", episodes=5, seed=9).mean() > 400


def test_continuous_actions_stay_within_their_bounds(gymnasium, tmp_path):
    evolve("Pendulum-v1", population=5, generations=1).save(tmp_path / "graph")
    graph = Graph.load(tmp_path / "graph")
    actions = np.array([graph.act(row) for row in np.random.default_rng(0).normal(0, 9, (50, 3))])
    assert actions.shape == (50, 1)
    assert 1 < np.abs(actions).max() <= 2


def test_an_environment_that_does_not_fit_is_explained(gymnasium):
    with pytest.raises(EverlearnError, match="FlattenObservation"):
        evolve("FrozenLake-v1")
    with pytest.raises(EverlearnError, match="has 4 inputs, but the task needs 6"):
        evolve("Acrobot-v1", model=Graph("policy"))


def test_gymnasium_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(EverlearnError, match=r"everlearn\[gym\]"):
        evolve("CartPole-v1")


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (closeness, {}, "needs inputs and outputs"),
        (lambda graph: None, {"model": "policy"}, "must be one number"),
        (closeness, {"model": "policy", "listen": 40}, "listen is only for a table of bits"),
        ("xor", {"goal": 1}, "goal is only for"),
        ({(0,): (0, 1), (1,): 1}, {}, "answers differ in length"),
        ({(0.5,): 0.3}, {}, "for quantities"),
        ({(float("nan"),): 1}, {}, "finite numbers"),
    ],
)
def test_a_bad_task_is_explained(task, options, message):
    with pytest.raises(EverlearnError, match=message):
        evolve(task, **options)


def test_a_gate_can_be_wired_by_hand():
    graph = Graph("cng")
    graph.set_edges(*graph.edges()[:2], 0)
    graph.set_edges([1, 2, 3], [3, 3, 19], 1)
    graph.thresholds = np.where(np.arange(20) == 3, 1.5, 0.5)
    assert graph.edge_count == 3
    assert [graph.ask(bits) for bits in [(0, 1), (1, 1), (1, 0)]] == [None, 1, None]


@pytest.mark.parametrize("model", ["reservoir", "delay", "cng"])
def test_weights_come_back_as_they_were_set(model):
    graph = Graph(model)
    sources, targets, weights = graph.edges()
    graph.set_edges(sources, targets, fresh := np.arange(1.0, len(weights) + 1))
    np.testing.assert_equal(graph.edges(), (sources, targets, fresh))


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (([1, 3], [3, 0], 1), "no room for 3 -> 0"),
        (([1], [20], 1), "numbered from 0 to 19"),
        (([1, 2], [3, 4, 5], 1), "differ in length"),
        (([1], [3], np.nan), "within a million"),
    ],
)
def test_bad_edges_change_nothing(edges, message):
    graph = Graph("cng")
    with pytest.raises(EverlearnError, match=message):
        graph.set_edges(*edges)
    np.testing.assert_equal(graph.edges(), Graph("cng").edges())


@pytest.mark.parametrize("model", ["policy", "reservoir"])
def test_saturated_candidates_raise_no_warnings(model, caplog):
    def fitness(graph):
        return graph.frozen_copy().run(200, [1e4])[0]

    evolve(fitness, model=model, inputs=1, outputs=1, population=10, generations=2)
    assert not caplog.records


def test_a_controller_with_one_output_runs_quietly_and_cannot_choose(caplog):
    graph = evolve(closeness, inputs=1, outputs=1, population=10, generations=1)
    graph.run(1, [1e4])
    assert not caplog.records
    with pytest.raises(EverlearnError, match="nothing to choose"):
        graph.act([1])


def test_a_fitness_that_is_never_a_number_is_an_error():
    with pytest.raises(EverlearnError, match="NaN"):
        evolve(lambda graph: np.nan, inputs=1, outputs=1, population=10, generations=2)


def test_a_table_may_be_a_file(tmp_path):
    (path := tmp_path / "half.csv").write_text("a,b,sum,carry\n0,0,0,0\n0,1,1,0\n1,1,0,1\n")
    assert teach(read_table(path, ["sum", "carry"])).ask((1, 1)) == (0, 1)
    path.write_text("a,b,answer\n0,0,0\n0,1,1\n1,0,1\n1,1,1\n")
    assert evolve(str(path)).columns == (["a", "b"], ["answer"])
