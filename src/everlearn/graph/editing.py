"""Setting a graph's weights and thresholds from outside."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.graph.inputs import as_numbers
from everlearn.graph.net import Floats
from everlearn.graph.simulation import Simulation
from everlearn.graph.spec import LARGEST


def set_edges(graph: Simulation, sources: Any, targets: Any, weights: Any) -> None:
    """Check every edge, and then give each its weight."""
    given = [as_numbers(sources, "the sources"), as_numbers(targets, "the targets")]
    try:
        *ends, values = map(np.ravel, np.broadcast_arrays(*given, _bounded(weights, "the weights")))
    except ValueError as error:
        raise EverlearnError("the sources, targets and weights differ in length") from error
    with graph._turn:
        living = graph._living()
        if not np.isin(ends, np.arange(len(living))).all():
            raise EverlearnError(f"neurons are numbered from 0 to {len(living) - 1}")
        sources, targets = living[np.array(ends, np.int64)]
        places = _places(graph, sources, targets)
        if (places < 0).any():
            source, target = (int(end[places.argmin()]) for end in ends)
            raise EverlearnError(
                f"the model has no room for {source} -> {target}: it is named twice, or its "
                "regions are not connected, or too sparsely (a density of 0.1 has room for all)"
            )
        _changed(graph, targets[graph._net.weights[places] != values])
        graph._net.weights[places] = values


def set_thresholds(graph: Simulation, thresholds: Any) -> None:
    """One for each neuron, or one for all."""
    values = _bounded(thresholds, "the thresholds")
    with graph._turn:
        living = graph._living()
        if values.shape not in ((), living.shape):
            raise EverlearnError(f"got {values.size:,} thresholds for {len(living):,} neurons")
        _changed(graph, living[graph._net.thresholds[living] != values])
        graph._net.thresholds[living] = values


def _bounded(values: Any, what: str) -> Floats:
    array = as_numbers(values, what)
    if not (np.abs(array) <= LARGEST).all():
        raise EverlearnError(f"{what} must be within a million of 0")
    return array.astype(np.float32)


def _changed(graph: Simulation, neurons: NDArray[np.int64]) -> None:
    graph._net.head.stale = 1
    if not np.isin(neurons, graph._outputs).all():
        graph._solved = None  # The readout's sums are of activity that can no longer arise.


def _places(graph: Simulation, sources: NDArray[np.int64], targets: NDArray[np.int64]) -> Any:
    """The slot of each edge, or -1. A pair that two tables connect may be named twice."""
    net, width = graph._net, graph._layout.width
    starts, ends, places = graph._layout.slots(net)
    pairs = starts * width + ends
    order = np.lexsort((net.weights[places] == 0, pairs))  # A pair's edges precede its empty slots.
    pairs, places = np.append(pairs[order], width**2), np.append(places[order], -1)
    wanted = sources * width + targets
    by_pair, repeats = np.argsort(wanted, kind="stable"), np.empty(len(wanted), np.int64)
    repeats[by_pair] = np.arange(len(wanted)) - np.searchsorted(wanted[by_pair], wanted[by_pair])
    found = np.minimum(np.searchsorted(pairs, wanted) + repeats, len(pairs) - 1)
    return np.where(pairs[found] == wanted, places[found], -1)
