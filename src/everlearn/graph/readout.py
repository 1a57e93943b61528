"""The default readout: ridge regression from running sums, so the order of data cannot matter."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.core.ridge import Matrix, Moments, Ridge, Solution
from everlearn.graph.building import Layout
from everlearn.graph.net import Net


@dataclass(frozen=True)
class Solved:
    """The sums of all that a readout was taught, and their solution.

    Copies of a graph share one of these, so nothing may change it.
    """

    ridge: Ridge
    solution: Solution
    inverse: Matrix | None = None
    """Of the penalised scatter, while learning online. Only the upper triangle is filled."""
    due: float = 0
    """The number of rows at which online learning solves afresh."""

    def widened(self, outputs: int) -> "Solved":
        """With more outputs, whose targets have all been zero so far."""
        moments, (weights, intercepts, penalty) = self.ridge.moments, self.solution
        more = 0, outputs - len(intercepts)
        means, scatter = np.pad(moments.means, ((0, 0), more)), np.pad(moments.scatter, more)
        ridge = Ridge(Moments(moments.totals, means, np.asfortranarray(scatter)), self.ridge.units)
        solution = Solution(np.pad(weights, ((0, 0), more)), np.pad(intercepts, more), penalty)
        return replace(self, ridge=ridge, solution=solution)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """For a snapshot."""
        moments, (weights, intercepts, penalty) = self.ridge.moments, self.solution
        return {
            "ridge_numbers": np.array([self.ridge.count, penalty, self.due]),
            "ridge_means": moments.means,
            "ridge_scatter": moments.packed_scatter(),
            "ridge_weights": np.vstack([weights, intercepts]),
        } | ({} if self.inverse is None else {"ridge_inverse": self.inverse.T})

    @classmethod
    def restored(cls, snapshot: Snapshot, layout: Layout) -> "Solved | None":
        """What `arrays` stored, or None if the snapshot has no sums."""
        if "ridge_numbers" not in snapshot.arrays:
            return None

        def array(name: str, *shape: int) -> Matrix:
            return snapshot.array(f"ridge_{name}", np.float64, *shape).copy()

        units, outputs = layout.spec.readout_sources, layout.spec.size_of("output")
        (count, penalty, due), size = array("numbers", 3).tolist(), units + outputs
        if count < 1 or penalty <= 0:
            raise ValueError("its readout's sums are impossible")
        scatter, weights = (
            array("scatter", size * (size + 1) // 2),
            array("weights", units + 1, outputs),
        )
        moments = Moments.unpacked(np.array([count]), array("means", 1, size), scatter)
        inverse = array("inverse", units, units).T if "ridge_inverse" in snapshot.arrays else None
        return cls(
            Ridge(moments, units), Solution(weights[:-1], weights[-1], penalty), inverse, due
        )


def sums_to_extend(solved: Solved | None, layout: Layout) -> Ridge:
    """A copy of a readout's sums, or empty ones."""
    if solved is None:
        return Ridge.empty(layout.spec.readout_sources, layout.spec.size_of("output"))
    return Ridge(solved.ridge.moments.copy(), solved.ridge.units)


def taps(layout: Layout, net: Net) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each source of the readout, where `kernels.run` finds it, and its first weight."""
    found = [np.zeros((2, 0), np.int64)]
    for bundle, group in zip(layout.bundles, net.groups, strict=True):
        if layout.spec.reads_out(bundle.target):
            span, rows = layout.spans[bundle.source], group["rows"]
            places = np.arange(span.start, span.stop) - group["lag"] * layout.width
            found.append(np.array([places, net.starts[rows : rows + len(places)]]))
    places, starts = np.concatenate(found, axis=1)
    return places, starts


def install(solution: Solution, layout: Layout, net: Net) -> None:
    """Make a solution the weights and thresholds of the outputs."""
    outputs = layout.indices("output")
    net.weights[taps(layout, net)[1][:, None] + np.arange(len(outputs))] = solution.weights
    net.thresholds[outputs] = -solution.intercepts
