"""Giving a trained ridge readout more outputs, for classes that its model had no room for."""

import numpy as np
from numpy.typing import NDArray

from everlearn.graph import readout
from everlearn.graph.answers import Answers
from everlearn.graph.building import Layout
from everlearn.graph.loading import load_spec
from everlearn.graph.net import Net
from everlearn.graph.simulation import Simulation

_BY_EDGE = ("starts", "weights", "eligibility")


def widen(graph: Simulation, solved: readout.Solved, outputs: int) -> None:
    """Rebuild the graph as it would be had the new outputs been spare from the start."""
    old, region = graph._layout, graph.spec.with_role("output")[0]
    settings = {f"regions.{region}.size": outputs, "readout.rule": "ridge"}
    layout = Layout(load_spec(graph.spec, settings))
    net = layout.new_net()
    # The outputs come last, so every other neuron keeps its place.
    for name, array in graph._net.stored().items():
        if name not in _BY_EDGE and array.size:
            rows = {"activity": old.depth, "axes": old.dimensions}.get(name, 1)
            net.stored()[name].reshape(rows, -1)[:, : array.size // rows] = array.reshape(rows, -1)
    net.alive[-1] = outputs
    net.weights[_inner_slots(layout, net)] = graph._net.weights[_inner_slots(old, graph._net)]
    graph._solved = solved.widened(outputs)
    readout.install(graph._solved.solution, layout, net)
    graph._answers = Answers(names=graph._answers.names)
    graph._hold(layout, net)


def _inner_slots(layout: Layout, net: Net) -> NDArray[np.int64]:
    _, targets, slots = layout.slots(net)
    return slots[targets < net.head.first_output]
