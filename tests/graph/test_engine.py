"""Each mechanism against its equation in plain NumPy."""

import numpy as np
import pytest

from everlearn.graph import Graph

ACTIVATIONS = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "linear": lambda x: x,
}
RATE = {"kind": "rate", "activation": "linear"}


def relay(region=None, edges=None, size=2, **tables):
    """Each input drives one neuron."""
    return Graph(
        {
            "regions": {
                "in": {"role": "input", "size": size},
                "pool": {"size": size, **(region or {})},
            },
            "edges": {
                "sense": {"from": "in", "to": "pool", "pattern": "one_to_one", "weight": 1.0}
                | (edges or {})
            },
            **tables,
        }
    )


def pool_activity(graph, steps):
    return graph.feed(steps, every=True)[:, len(steps[0]) :]


def matrix(graph):
    sources, targets, weights = graph.edges()
    dense = np.zeros((len(graph.thresholds),) * 2)
    np.add.at(dense, (sources, targets), weights)
    return dense


def recurrent(size, density, **region):
    return Graph(
        {
            "regions": {
                "in": {"role": "input", "size": 3},
                "pool": {"size": size, "inhibitory": 0.4, "threshold": [0.0, 0.8], **region},
            },
            "edges": {
                "sense": {"from": "in", "to": "pool", "density": 0.5},
                "loops": {"from": "pool", "to": "pool", "density": density, "weight": [0.0, 0.3]},
            },
        }
    )


@pytest.mark.parametrize("leak", [0.0, 0.5])
@pytest.mark.parametrize(("size", "density"), [(17, 0.4), (29, 0.4), (90, 0.3), (203, 0.05)])
def test_spiking_neurons_match_the_reference_in_registers_dense_and_sparse(size, density, leak):
    graph = recurrent(size, density, leak=leak)
    assert graph._layout.small == (size < 30)
    steps = np.random.default_rng(0).integers(2, size=(60, 3))
    weights, thresholds = matrix(graph)[:, 3:], graph.thresholds[3:]
    spikes, potential, wanted = np.zeros(size), np.zeros(size), []
    for step in steps:
        potential = leak * potential + np.r_[step, spikes] @ weights
        spikes = potential > thresholds
        potential[spikes] = 0
        wanted.append(spikes)
    assert 0.05 < np.mean(wanted) < 0.95
    assert np.array_equal(pool_activity(graph, steps), wanted)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_rate_neurons_match_the_reference(activation):
    graph = recurrent(70, 0.05, kind="rate", activation=activation, leak=0.3)
    steps = np.random.default_rng(0).normal(size=(30, 3))
    weights, thresholds, activity = matrix(graph)[:, 3:], graph.thresholds[3:], np.zeros(70)
    for step, got in zip(steps, pool_activity(graph, steps), strict=True):
        excess = np.r_[step, activity] @ weights - thresholds
        activity = 0.3 * activity + 0.7 * ACTIVATIONS[activation](excess)
        np.testing.assert_allclose(got, activity, atol=1e-3)


@pytest.mark.parametrize("size", [17, 90])
def test_one_long_run_equals_many_short_ones(size):
    whole, pieces = recurrent(size, 0.3, leak=0.5), recurrent(size, 0.3, leak=0.5)
    whole.run(250, [1, 0, 1])
    pieces.feed([[1, 0, 1]] * 250)
    np.testing.assert_equal(whole._snapshot().arrays, pieces._snapshot().arrays)


def test_a_neurons_edges_all_have_its_sign():
    weights = matrix(recurrent(100, 0.5))[3:]
    assert ((weights >= 0).all(axis=1) | (weights <= 0).all(axis=1)).all()
    assert (weights < 0).any(axis=1).sum() == 40


@pytest.mark.parametrize("delay", [1, 2, 7, 8])
def test_a_delayed_edge_delivers_whole_ticks_late(delay):
    activity = pool_activity(relay(RATE, {"delay": delay}), [[1, 0]] + [[0, 0]] * 20)
    assert np.flatnonzero(activity[:, 0]).tolist() == [delay - 1]


def test_radius_sets_the_spectral_radius():
    weights = matrix(Graph("reservoir", settings={"edges.recurrent.radius": 0.7}))
    assert np.abs(np.linalg.eigvals(weights)).max() == pytest.approx(0.7, abs=0.02)


def test_adaptation_raises_a_threshold_which_then_decays():
    graph = relay({"adaptation": {"strength": 1.0, "decay": 0.5}})
    assert pool_activity(graph, [[0.9, 0]] * 7)[:, 0].tolist() == [1, 0, 0, 1, 0, 0, 1]


def test_only_the_winners_fire():
    drive = np.random.default_rng(0).random((20, 50)) + 1
    fired = pool_activity(relay({"winners": 5}, size=50), drive)
    assert np.array_equal(fired, drive > np.sort(drive)[:, -6:-5])


def test_noise_is_uniform_and_independent():
    noise = pool_activity(relay(RATE | {"noise": 0.5}, size=40), np.zeros((500, 40)))
    assert np.abs(noise).max() <= 0.5
    assert noise.std() == pytest.approx(0.5 / 3**0.5, rel=0.03)
    assert np.abs(np.corrcoef(noise.T) - np.eye(40)).max() < 0.2


def test_polarization_is_a_slow_low_dimensional_bias():
    graph = relay(RATE | {"polarization": {"dimensions": 2, "decay": 0.9, "gain": 0.5}}, size=20)
    steps = np.r_[np.random.default_rng(0).normal(size=(10, 20)), np.zeros((30, 20))]
    echo = pool_activity(graph, steps)[10:]
    assert np.linalg.matrix_rank(echo, tol=1e-5) == 2
    assert 0 < np.abs(echo[-1]).max() < np.abs(echo[0]).max()


def test_the_strongest_region_takes_the_workspace_until_it_tires():
    one = {"size": 1, **RATE}
    graph = Graph(
        {
            "regions": {"in": {"role": "input", "size": 1}, "a": one, "b": one, "stage": one},
            "edges": {
                "weak": {"from": "in", "to": "a", "weight": 0.6},
                "strong": {"from": "in", "to": "b", "weight": 1.0},
                "tell": {"from": ["a", "b"], "to": "stage", "weight": 1.0, "broadcast": True},
            },
            "workspace": {"regions": ["a", "b"], "ignition": 0.5, "fatigue": 0.25},
        }
    )
    stage = graph.feed([[0.4], [1], [0], [0], [0], [1], [0], [0]], every=True)[:, 3]
    np.testing.assert_allclose(stage, [0, 0, 1, 1, 1, 1, 0.6, 0.6])


@pytest.mark.parametrize(("settle", "reached"), [(0, 1.0), (1, 1.5), (100, 2.0)])
def test_an_ignited_region_settles_with_its_input_held(settle, reached):
    model = relay(RATE, size=1, workspace={"regions": "pool", "settle": settle}).spec
    graph = Graph(model, settings={"edges.loop": {"from": "pool", "to": "pool", "weight": 0.5}})
    assert pool_activity(graph, [[1]])[0, 0] == pytest.approx(reached, abs=0.002)


def test_the_controller_switches_gain_and_leak():
    controller = {
        "regimes": {"loud": {"gain": {"pool": 3.0}}, "hold": {"leak": {"pool": 1.0}}},
        "rules": [
            {"region": "in", "above": 1.5, "regime": "loud"},
            {"region": "in", "below": 0.5, "regime": "hold"},
        ],
    }
    activity = pool_activity(relay(RATE, size=1, controller=controller), [[2], [1], [0.25], [1]])
    assert activity[:, 0].tolist() == [2, 3, 0.75, 0.75]


def test_hebbian_edges_grow_only_where_both_ends_are_active():
    graph = relay(edges={"rule": "hebbian", "rate": 0.1})
    graph.run(3, [1, 0])
    np.testing.assert_allclose(graph.edges()[2], [1.3, 1.0], rtol=1e-6)
    graph.run(50, [1, 0])
    assert graph.edges()[2].max() == 2


def test_the_temporal_rule_follows_the_order_of_firing():
    links = {"from": "pool", "to": "pool", "pattern": "one_to_one", "offset": 1, "weight": 0.2}
    graph = Graph(relay().spec, settings={"edges.links": links | {"rule": "temporal"}})
    graph.feed([[1, 0], [0, 1]])
    weights = matrix(graph)
    np.testing.assert_allclose([weights[2, 3], weights[3, 2]], [0.21, 0.19], rtol=1e-5)


def test_ojas_rule_finds_the_first_principal_component():
    edges = {"pattern": "random", "weight": [-0.5, 0.5], "rule": "oja", "rate": 0.002}
    graph, chance = relay(RATE, edges), np.random.default_rng(0)
    graph.feed(chance.normal(size=(5000, 1)) * [0.6, -0.8] + chance.normal(0, 0.1, (5000, 2)))
    np.testing.assert_allclose(np.abs(matrix(graph)[:2, 2]), [0.6, 0.8], atol=0.03)


def test_a_chemical_scales_learning_and_decays():
    chemistry = {"dopamine": {"decay": 0.5, "reward": 1.0}}
    graph = relay(
        edges={"rule": "hebbian", "rate": 0.1, "chemical": "dopamine"}, chemistry=chemistry
    )
    graph.run(5, [1, 0])
    assert graph.edges()[2][0] == 1
    graph.release("dopamine", 1)
    graph.reward(1)
    graph.run(60, [1, 0])
    assert graph.edges()[2][0] == pytest.approx(1 + 0.1 * 2 * 2)


def test_incoming_weights_are_rescaled_to_their_norm():
    graph = relay(edges={"pattern": "random", "rule": "hebbian", "norm": 1.5}, size=40)
    graph.run(100, np.ones(40))
    np.testing.assert_allclose(np.linalg.norm(matrix(graph)[:, 40:], axis=0), 1.5, rtol=1e-5)


def test_homeostasis_steers_thresholds_under_a_soft_cap():
    graph = relay({"homeostasis": {"rate": 0.1, "soft_cap": 1.0}})
    graph.run(10_000, [1000, 0])
    assert graph.thresholds[2] == pytest.approx(1 + np.log(1 + 9.5), abs=0.1)
    assert graph.thresholds[3] == pytest.approx(0.01)


@pytest.mark.parametrize(("prune", "left"), [(True, 1), (False, 2)])
def test_an_edge_that_reaches_zero_is_pruned_only_if_asked(prune, left):
    graph = relay(edges={"rule": "reward", "rate": 1.0, "prune": prune})
    graph.run(1, [1, 0])
    graph.reward(-5)
    assert graph.edge_count == left


@pytest.mark.parametrize("size", [6, 60])
def test_edges_grow_between_neurons_that_are_active_together(size):
    loops = {"from": "pool", "to": "pool", "density": 0.0, "grow": 0.5}
    graph = Graph(relay(size=size).spec, settings={"edges.loops": loops})
    graph.run(5000, np.arange(size) % (size // 3) == 0)
    active = np.arange(size) % (size // 3) == 0
    grown = matrix(graph)[size:, size:]
    np.testing.assert_allclose(grown, 0.1 * (np.outer(active, active) & ~np.eye(size, dtype=bool)))


def test_credit_goes_to_what_fired_lately_and_by_default_only_after_an_error():
    for when, gain in (("error", 0), ("always", 0.02)):
        graph = relay(edges={"rule": "reward"}, reward={"when": when})
        graph.run(1, [0, 1])
        graph.run(100, [1, 0])
        graph.reward(2)
        graph.reward(-1)
        np.testing.assert_allclose(graph.edges()[2], [0.99 + gain, 1], rtol=1e-6)
