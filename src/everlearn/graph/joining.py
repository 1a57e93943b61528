"""Putting graphs that each give one part of an answer side by side in one graph."""

import numpy as np

from everlearn.graph.answers import Answers
from everlearn.graph.model import Graph
from everlearn.graph.wiring import DENSE_FROM


def side_by_side(parts: list[Graph]) -> Graph:
    """Graphs of the model `cng`, at rest. They share only inputs, so each answers as before."""
    spec, inputs = parts[0].spec, parts[0].neurons["input"]
    hidden, outputs = (
        np.array([it.neurons[name] for it in parts]) for name in ("hidden", "output")
    )
    settings = {"regions.hidden.size": int(hidden.sum()), "regions.output.size": int(outputs.sum())}
    # Only dense rows have room for any edge.
    densities = {f"edges.{n}.density": max(e.density, DENSE_FROM) for n, e in spec.edges.items()}
    whole = Graph(spec, settings=settings | densities)
    whole._net.weights[:] = 0
    next_hidden, next_output = inputs, inputs + hidden.sum()
    for part, neurons, answers in zip(parts, hidden, outputs, strict=True):
        numbers = np.r_[:inputs, next_hidden + np.arange(neurons), next_output + np.arange(answers)]
        sources, targets, weights = part.edges()
        whole.set_edges(numbers[sources], numbers[targets], weights)
        for name in ("thresholds", "signs", "rates"):
            whole._net.arrays[name][whole._living()[numbers]] = part._net.arrays[name][
                part._living()
            ]
        next_hidden, next_output = next_hidden + neurons, next_output + answers
    whole._answers = Answers(parts=outputs.tolist())
    whole.history = np.concatenate([part.history for part in parts])
    return whole
