"""`Graph`: the interface to a running graph."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from everlearn.graph import training
from everlearn.graph.data import from_arrays
from everlearn.graph.live import Live
from everlearn.graph.simulation import Simulation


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

        A 2-D array is independent rows, and a 3-D one is sequences. Each starts from rest, on a
        frozen copy, so this changes nothing.
        """
        return training.predict(self, inputs)

    def fit(self, inputs: ArrayLike, targets: ArrayLike, epochs: int | None = None) -> None:
        """Train the readout further, on inputs shaped as for `predict`. A NaN is not taught."""
        training.fit(self, from_arrays(self.spec, inputs, targets), epochs)

    def live(self, ticks_per_second: float | None = 1000) -> Live:
        """Start running on a background thread, in real time, or flat out if given None."""
        return Live(self, ticks_per_second)
