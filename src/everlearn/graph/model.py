"""`Graph`: the interface to a running graph."""

import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError
from everlearn.graph import editing, online, training
from everlearn.graph.data import from_arrays
from everlearn.graph.inputs import NOT_FINITE, as_numbers, as_rows
from everlearn.graph.live import Live
from everlearn.graph.net import NOBODY, Floats
from everlearn.graph.simulation import Simulation

_log = logging.getLogger(__name__)


class Graph(Simulation):
    """Regions of neurons that keep their state from one input to the next, and across a save.

    A tick takes time in proportion to the neurons, plus the edges of those that are active.
    Calls from several threads take turns.

    >>> graph = Graph("gates")
    >>> question = (1, 0, 0, 0, 0, 1, 1)  # a cue, and two bits
    >>> for _ in range(3):
    ...     graph.reward(1 if graph.ask(question) == 1 else -1)
    >>> graph.ask(question)
    1

    Args:
        model: the name of a shipped model, the path of a TOML file, or such a file's tables.
        seed: replaces the model's own seed.
        settings: changes to the model, such as {"regions.pool.size": 500}. None removes a key.
    """

    def predict(self, inputs: ArrayLike) -> NDArray[Any]:
        """The readout's label or values for each row, or for each step of each sequence.

        A 3-D array is sequences, each of which starts from rest. A 2-D one is independent rows or,
        if the graph last learned a single sequence, the steps that come next in it. This runs a
        frozen copy, and changes nothing.
        """
        return training.predict(self, inputs)

    def fit(self, inputs: ArrayLike, targets: ArrayLike, epochs: int | None = None) -> None:
        """Train the readout further, on inputs shaped as for `predict`. A NaN is not taught.

        The default ridge rule gives what training on all the data at once would. Only the delta
        rule and CHL have `epochs`.
        """
        data = from_arrays(self.spec, inputs, targets)
        if self._coding.series:
            data = data.as_series(continues=True)
        if data.seems_ordered:
            _log.warning("The rows seem to be a series; to learn them as one, pass inputs[None]")
        training.fit(self, data, epochs)

    def learn_online(self, steps: ArrayLike, targets: ArrayLike) -> NDArray[Any]:
        """Run on through rows, as `feed` does, and teach the readout each target in turn.

        Return the answer to each row from before its target was taught. A NaN is not taught.
        """
        return online.learn(self, from_arrays(self.spec, as_rows(steps, self._frame.size), targets))

    def act(self, observation: ArrayLike) -> int | Floats:
        """Hold one row of input, and return the output chosen, or quantities if evolved for them.

        A graph with an actor explores, and learns from `reward`, unless `learning` is False.
        """
        with self._turn:
            if not (self._frame.size and self._votes.size):
                raise EverlearnError("acting needs an input region and an output region")
            if self._votes.size == 1 and not self._answers.bounds:
                raise EverlearnError("one output leaves nothing to choose; `run` gives its value")
            # Checking an environment's own arrays in full would take longer than the graph does.
            if (
                type(observation) is np.ndarray
                and observation.dtype is self._frame.dtype
                and observation.shape == self._frame.shape[1:]
                and not self._coding.inputs
            ):
                self._frame[0] = observation
            else:
                self._frame[:] = self._rows(as_numbers(observation, "the inputs").reshape(1, -1))
            if (choice := self._act(self._frame)) == NOBODY:
                raise EverlearnError(NOT_FINITE)
            return self._answers.quantities(self._votes) if self._answers.bounds else choice

    def set_edges(self, sources: ArrayLike, targets: ArrayLike, weights: ArrayLike) -> None:
        """Set the weights of some edges, given as `edges` gives them. Zero removes an edge."""
        editing.set_edges(self, sources, targets, weights)

    @property
    def thresholds(self) -> Floats:
        """A copy of each neuron's threshold. Assign to this to change them."""
        return self._net.thresholds[self._living()]

    @thresholds.setter
    def thresholds(self, values: ArrayLike) -> None:
        editing.set_thresholds(self, values)

    def live(self, ticks_per_second: float | None = 1000) -> Live:
        """Start running on a background thread, in real time, or flat out if given None."""
        return Live(self, ticks_per_second)
