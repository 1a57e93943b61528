import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.graph import Graph, breeding, evolve, fitness, proving, teach
from everlearn.graph.tables import GATES, as_table


def mistakes(graph, table, trials=5000, idle=False):
    rows, chance, wrong = list(as_table(table).items()), np.random.default_rng(0), 0
    for row in chance.integers(len(rows), size=trials):
        wrong += graph.ask(*rows[row]) != rows[row][1]
        if idle:
            graph.run(1 + int(row) * 7)
    return wrong


@pytest.mark.parametrize("table", [*GATES, "01101001", "00010111", "0000", "0121"])
def test_an_evolved_graph_stays_right_with_plasticity_on(table):
    graph = evolve(table, seed=3)
    assert sum(graph.neurons.values()) == 20
    assert mistakes(graph, table) == 0
    assert mistakes(graph, table, 300, idle=True) == 0


def test_a_table_beyond_evolution_is_taught_by_reward():
    column = "".join(map(str, np.random.default_rng(0).integers(7, size=128)))
    assert mistakes(teach(column), column, 500) == 0


def test_the_papers_rule_forgets():
    assert mistakes(evolve("xor", seed=3, rule="paper"), "xor") > 100


@pytest.mark.parametrize("option", [{"sequential": True}, {"listen": 40}, {"rule": "none"}])
def test_harder_trials_are_solved(option):
    assert mistakes(evolve("xor", seed=3, **option), "xor", 500) == 0


def test_threads_change_nothing():
    first, second = (evolve("01101001", seed=1, threads=count)._snapshot() for count in (1, 3))
    np.testing.assert_equal(first.arrays, second.arrays)


@pytest.mark.parametrize(
    ("table", "option", "message"),
    [
        ("maybe", {}, "neither a gate"),
        ("011", {}, "neither a gate"),
        ({}, {}, "maps bits to answers"),
        ({(0, "1"): 1}, {}, "needs bits"),
        ({(0, 1): 1, (1,): 0}, {}, "ragged"),
        ({(0, 1): "yes"}, {}, "the answer"),
        ("01" * 256, {}, "at most 256 rows"),
        ("xor", {"neurons": 5}, "needs over 5 neurons"),
        ("xor", {"neurons": 33}, "at most 32"),
        ("xor", {"rule": "magic"}, "unknown rule"),
        ("01101001", {"generations": 1}, "no graph solved the table"),
    ],
)
def test_a_bad_request_is_explained(table, option, message):
    with pytest.raises(EverlearnError, match=message):
        evolve(table, **option)


def population(size=10):
    return proving._Population(Graph(), GATES["xor"], size, workers=1)


def nets(graphs):
    return [type(Graph()._net)(block) for block in graphs.blocks]


def test_a_graph_cut_off_from_an_input_or_an_output_is_not_viable():
    graphs = population()
    sources, targets, places = Graph()._layout.slots(nets(graphs)[0])
    for net in nets(graphs):
        net.weights[places] = 1
    nets(graphs)[0].weights[places[sources == 1]] = 0
    nets(graphs)[1].weights[places[targets == 19]] = 0
    assert np.flatnonzero(graphs.live(None) == fitness.DEAD).tolist() == [0, 1]


def test_one_species_cannot_take_every_place():
    graphs, ranking, species = population(), np.arange(10), np.zeros(4, np.int64)
    graphs.blocks[1:6] = graphs.blocks[0]
    breeding.select(graphs.blocks, ranking, species, 4)
    assert ranking[:4].tolist() == [0, 1, 6, 7]
    assert species[:3].tolist() == [0, 0, 2]


def test_children_inherit_what_was_learned_and_lose_no_edge():
    graphs = population(30)
    graphs.live(None)
    parent, *children = nets(graphs)
    one = np.zeros(1, np.int64)
    breeding.breed(graphs.blocks, one, one, np.arange(1, 30), graphs._genes, graphs._seeds())
    for child in children:
        assert (child.weights[parent.weights != 0] != 0).all()
        assert (np.abs(child.weights) != np.abs(parent.weights)).sum() <= 4


def test_a_stalled_population_is_reseeded_from_its_champion():
    graphs = population()
    champion = nets(graphs)[4].weights.copy()
    graphs.renew(np.eye(10)[4])
    graphs.blocks[4], graphs._stalled = graphs.blocks[0], 10**6
    nets(graphs)[4].weights[:] = 0
    graphs.renew(np.full(10, 0.5))
    assert all((np.abs(net.weights) != np.abs(champion)).sum() <= 4 for net in nets(graphs))
