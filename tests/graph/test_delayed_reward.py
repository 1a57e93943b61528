import copy
import time

import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.graph import Graph
from everlearn.graph.tables import GATES

CUE = (1, 0, 0, 0, 0)
XOR = {CUE + bits: answer for bits, answer in GATES["xor"].items()}


def corridor(graph, episodes, seed=0, pay=1.0):
    """Only the first of six actions counts, and the reward comes after the last."""
    right = []
    for cue in np.random.default_rng(seed).integers(2, size=episodes):
        first = graph.act([2 * cue - 1, 0, 0, 0])
        for step in range(1, 6):
            graph.act([0, step, 0, 0])
        right.append(first == cue)
        graph.reward(pay if right[-1] else -pay)
        graph.reset()
    return np.mean(right[-100:])


def wait_out_the_credit(running):
    end = running.graph.ticks + 300
    while running.graph.ticks < end:
        time.sleep(0.001)


@pytest.mark.parametrize("pay", [0.01, 1000.0])
def test_traces_carry_a_reward_of_any_size_back_to_its_cause(pay):
    assert corridor(Graph("agent"), 600, pay=pay) > 0.9
    assert corridor(Graph("agent", settings={"reward.trace": 0.0}), 600, pay=pay) < 0.7


def test_the_critic_learns_the_reward_to_come():
    graph = Graph("agent")
    for _ in range(300):
        graph.act([1, 0, 0, 0])
        graph.reward(3)
        graph.reset()
    assert graph.feed([[1, 0, 0, 0]], every=True)[0, -3] == pytest.approx(3, abs=0.05)


def test_a_frozen_actor_neither_explores_nor_learns():
    graph = Graph("agent")
    corridor(graph, 600)
    twin = graph.frozen_copy()
    assert corridor(twin, 100, pay=-1.0) == 1
    np.testing.assert_equal(twin.edges(), graph.edges())


def test_an_actor_goes_on_from_the_middle_of_an_episode(tmp_path):
    graph = Graph("agent")
    corridor(graph, 20)
    graph.act([1, 2, 3, 4])
    graph.reward(1)
    graph.save(tmp_path / "graph")
    loaded = Graph.load(tmp_path / "graph")
    assert corridor(graph, 20) == corridor(loaded, 20)
    np.testing.assert_equal(loaded._snapshot().arrays, graph._snapshot().arrays)


@pytest.mark.parametrize("row", [np.float32([0, np.nan, 0, 0]), [1, 2, 3], "left"])
def test_a_bad_observation_changes_nothing(row):
    graph = Graph("agent")
    before = copy.copy(graph)
    with pytest.raises(EverlearnError, match="inputs"):
        graph.act(row)
    assert np.array_equal(graph._block, before._block)


def test_a_late_reward_goes_to_the_latest_answer():
    with Graph("gates").live(None) as running:
        for bits, wanted in list(XOR.items()) * 5:
            answer = running.ask(bits)
            wait_out_the_credit(running)
            running.reward(1 if answer == wanted else -1)
        assert {bits: running.ask(bits) for bits in XOR} == XOR


def test_a_late_reward_goes_to_the_input_last_shown():
    with Graph("gates").live(None) as running:
        for bits, wanted in list(XOR.items()) * 5:
            for _ in range(2):  # The second request returns only once `outputs` has caught up.
                running.show((1, *bits))
                wait_out_the_credit(running)
            right = running.outputs[wanted] == 1
            running.show(None)
            wait_out_the_credit(running)
            running.reward(1 if right else -1)
        assert {bits: running.ask(bits) for bits in XOR} == XOR


def test_tagged_rewards_may_come_in_any_order():
    rows, rng = list(XOR.items()) * 3, np.random.default_rng(0)
    with Graph("gates").live(None) as running:
        for _ in range(5):
            right = [running.ask(bits, tag=at) == wanted for at, (bits, wanted) in enumerate(rows)]
            for at in rng.permutation(len(rows)):
                running.reward(1 if right[at] else -1, tag=at)
        assert {bits: running.ask(bits) for bits in XOR} == XOR
        assert running.graph.neurons["situations"] == 4
        with pytest.raises(EverlearnError, match="tags is 'other'"):
            running.reward(1, tag="other")


def test_a_reward_that_nothing_can_take_is_reported(caplog):
    graph = Graph("gates")
    graph.ask((*CUE, 0, 1))
    graph.reward(-1)
    assert not caplog.text
    graph.run(300)
    graph.reward(-1)
    assert "a reward was lost" in caplog.text
