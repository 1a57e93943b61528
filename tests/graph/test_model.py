"""The graph as its users meet it: models, trials, health, files and real time."""

import re
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlearn import EverlearnError, ModelFileError
from everlearn.bench.graph import tasks
from everlearn.core import model_file
from everlearn.graph import Graph, kernels
from everlearn.graph.inputs import question_frames
from everlearn.graph.loading import load_spec, shipped_names, shipped_text
from everlearn.graph.spec import Spec

QUESTION = (1, 0, 0, 0, 0, 1, 1)


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_model_is_valid(name):
    assert Graph(name).neurons.keys() == load_spec(name).regions.keys()


def test_the_reference_model_shows_every_key():
    schema, text = Spec.model_json_schema(), shipped_text("reference")
    keys = {key for table in [schema, *schema["$defs"].values()] for key in table["properties"]}
    assert [key for key in keys if not re.search(rf"\b{key}( =|[.\]])", text)] == []


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("regions.memory.leek", 0.5, "regions.memory.leek: no such setting"),
        ("regions.memory.leak", 1.5, "regions.memory.leak: should be less than or equal to 1"),
        ("regions.memory.leak", float("nan"), "regions.memory.leak: should be a finite number"),
        ("regions.memory.size", None, "regions.memory.size: is missing"),
        ("regions.memory.size", "many", "regions.memory.size: should be a valid integer"),
        ("regions.input.leak", 0.5, "regions.input.leak: has no effect"),
        ("edges.sense.to", "memry", "edges.sense.to: 'memry' is not one of: input, memory"),
        ("edges.sense.to", "input", "edges.sense.to: an input region takes no edges"),
        ("edges.sense.chemical", "tea", "edges.sense.chemical: 'tea' is not one of"),
        ("edges.sense.weight", [1, 0], r"edges.sense.weight: must be \[lowest, highest\]"),
        ("edges.sense.rule", "reward", "edges.sense.rule: .* needs spiking"),
        ("edges.read.rule", "oja", "edges.read.rule: has no effect"),
        ("workspace.regions", ["nowhere"], "workspace.regions: 'nowhere'"),
        ("workspace", None, "workspace: the model does not set this"),
        ("regions.memory.size", 10_000_000, "the limits are"),
    ],
)
def test_a_mistake_in_a_model_names_its_field(key, value, message):
    with pytest.raises(EverlearnError, match=message):
        Graph("leak", settings={key: value})


def test_an_ablation_changes_no_other_wiring():
    whole = set(zip(*Graph("reservoir").edges(), strict=True))
    ablated = Graph("reservoir", settings={"edges.recurrent": None})
    assert set(zip(*ablated.edges(), strict=True)) < whole


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: graph.ask((0, 1, 1)), "takes 2 bits, but was given 3"),
        (lambda graph: graph.ask([[0], [1, 1]]), "ragged"),
        (lambda graph: graph.ask((0, 1), 2), "from 0 to 1"),
        (lambda graph: graph.ask((0, 1), "yes"), "from 0 to 1"),
        (lambda graph: graph.feed(np.zeros((4, 2))), "takes 3 inputs, but a row has 2"),
        (lambda graph: graph.run(0), "ticks must be"),
        (lambda graph: graph.reward(float("nan")), "must be a number"),
        (lambda graph: graph.release("tea", 1), "no chemical"),
        (lambda graph: graph.predict(np.zeros((4, 3))), "readout: is missing"),
        (lambda graph: graph.live(0), "ticks_per_second"),
    ],
)
def test_a_bad_call_is_explained_and_takes_no_tick(call, message):
    with pytest.raises(EverlearnError, match=message):
        call(graph := Graph())
    assert graph.ticks == 0


def test_bits_may_come_in_any_sequence_type():
    graphs = [Graph() for _ in range(4)]
    for graph, bits in zip(graphs, [(0, 1), [0, 1], np.array([0, 1]), (False, True)], strict=True):
        graph.ask(bits, np.int64(1))
        np.testing.assert_equal(graph._snapshot().arrays, graphs[0]._snapshot().arrays)


@pytest.mark.parametrize(("threshold", "trouble"), [(100.0, "silent"), (-100.0, "seizing")])
def test_silence_and_seizure_are_reported_once(threshold, trouble, caplog):
    graph = Graph(settings={"regions.hidden.threshold": threshold, "regions.output.threshold": 99})
    for _ in range(5):
        assert graph.ask((1, 1)) is None
    assert caplog.text.count(f"the graph is {trouble}") == 1
    with pytest.raises(EverlearnError, match=f"{trouble}.*hidden"):
        graph.check()


def test_runaway_rates_are_a_seizure_and_stay_finite():
    settings = {"regions.pool.activation": "linear", "edges.recurrent.radius": 3.0}
    graph = Graph("reservoir", settings=settings)
    assert np.isfinite(graph.feed(np.ones((500, 2)), every=True)).all()
    with pytest.raises(EverlearnError, match="without bound"):
        graph.check()


def test_rare_answers_and_corrections_earn_more():
    """Output 0 follows the clock, and output 1 comes on for good once the clock has been heard."""
    graph = Graph(
        {
            "regions": {
                "in": {"role": "input", "size": 2},
                "out": {"role": "output", "size": 2},
            },
            "edges": {"sense": {"from": "in", "to": "out"}, "loop": {"from": "out", "to": "out"}},
        }
    )
    _, _, places = graph._layout.slots(graph._net)
    graph._net.weights[places] = [1, 0, 0, 0, 0, 1, 0, 1]

    def earned(expected):
        graph.reset()
        return kernels.trial(graph._block, question_frames(graph.spec, [0]), expected, None, None)

    assert [earned(0) for _ in range(3)] == [(1, -1.0)] * 3
    assert earned(1) == (1, pytest.approx(2 * 3 + 0.1))


def test_one_graph_learns_five_gates_in_turn_from_reward_alone():
    result = tasks.learn_in_turn("gates", {}, trials=60, seed=7)
    assert result["matrix"][-1] == [1.0] * 5
    assert result["neurons"] == 8 + 20 + 2
    without = tasks.learn_in_turn("gates", {"edges.answer.rule": None}, trials=60, seed=7)
    assert min(without["matrix"][-1]) < 0.95


def test_a_grown_graph_can_change_its_mind_and_stops_at_its_limit():
    graph = Graph("gates", settings={"regions.situations.max_size": 2})
    for wanted in (1, 0, 1):
        for _ in range(6):
            graph.reward(1 if graph.ask(QUESTION) == wanted else -1)
        assert graph.ask(QUESTION) == wanted
    for cue in np.eye(7):
        graph.ask(cue, 0)
    assert graph.neurons["situations"] == 2


@pytest.mark.parametrize("name", ["workspace", "controller", "polarization", "delay", "adaptation"])
def test_running_state_survives_a_save_in_mid_sequence(name, tmp_path):
    graph, steps = Graph(name), np.r_[np.eye(4)[[1, 1, 1]], np.zeros((20, 4))]
    graph.feed(steps[:5])
    graph.save(tmp_path / "graph")
    rest = graph.feed(steps[5:], every=True)
    assert rest.any()
    assert np.array_equal(Graph.load(tmp_path / "graph").feed(steps[5:], every=True), rest)


@pytest.mark.parametrize("name", ["starts", "targets", "alive", "modes", "life"])
def test_wiring_that_points_outside_the_graph_never_reaches_a_kernel(name, tmp_path):
    snapshot = Graph("reservoir")._snapshot()
    snapshot.arrays[name][int(name == "starts")] = -1 if name == "life" else 1 << 20
    model_file.write(tmp_path / "graph", Graph.kind, snapshot)
    with pytest.raises(ModelFileError, match="damaged"):
        Graph.load(tmp_path / "graph")


@given(st.integers(1, 70), st.floats(0, 1), st.integers(0, 99))
def test_any_size_and_density_gives_distinct_edges_and_loads_again(size, density, seed):
    settings = {"regions.pool.size": size, "edges.recurrent.density": density}
    graph = Graph("reservoir", seed, settings)
    sources, targets, _ = graph.edges()
    assert len(set(zip(sources, targets, strict=True))) == graph.edge_count
    assert np.array_equal(graph.frozen_copy().feed([[1, 0]] * 3), graph.feed([[1, 0]] * 3))


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("speed", [20_000, None])
def test_a_live_graph_keeps_ticking_and_learns_meanwhile(speed, tmp_path):
    graph = Graph("gates")
    with graph.live(speed) as running:
        wait_for(lambda: graph.ticks > 300)
        for _ in range(4):
            running.ask(QUESTION, expected=1)
        running.show((1, *QUESTION))
        wait_for(lambda: running.outputs[1] == 1)
        running.reward(-2)
        wait_for(lambda: running.outputs[0] == 1)
        with pytest.raises(EverlearnError, match="takes 7 bits"):
            running.ask((1,))
        graph.save(tmp_path / "graph")
    assert 300 < Graph.load(tmp_path / "graph").ticks <= graph.ticks
    with pytest.raises(EverlearnError, match="stopped"):
        running.reward(1)


def test_a_live_graph_does_not_outrun_the_clock():
    graph, start = Graph(), time.monotonic()
    with graph.live(1000):
        wait_for(lambda: graph.ticks > 50)
    assert graph.ticks <= 2 + 1000 * (time.monotonic() - start)
