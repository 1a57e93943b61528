"""Training a readout one step at a time while the graph runs on: recursive least squares."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas

from everlearn.core.errors import EverlearnError
from everlearn.core.ridge import Ridge, Solution, solve_penalised
from everlearn.graph import readout, training
from everlearn.graph.data import Dataset, is_regression
from everlearn.graph.inputs import Scaling
from everlearn.graph.net import Floats
from everlearn.graph.readout import Solved
from everlearn.graph.simulation import Simulation

# The penalty is chosen again, and rounding error cleared, after a quarter more rows or this many.
_GROWTH, _MOST_BETWEEN_SOLVES = 1.25, 1000


def learn(graph: Simulation, data: Dataset) -> NDArray[Any]:
    """Answer each step and then learn its target, from the state that the graph is in."""
    if graph.spec.readout_rule != "ridge":
        raise EverlearnError('learning online needs readout.rule = "ridge"; use fit')
    with graph._turn:
        training.refuse_frozen(graph)
        if not is_regression(graph.spec):
            training.add_labels(graph, data)
        warming = _warm_up(graph, data)
        outputs = np.zeros((len(data.starts), len(graph._outputs)), np.float32)
        if warming < len(outputs):
            wanted = training.wanted_outputs(graph._coding, data, len(graph._outputs))
            outputs[warming:] = _follow(graph, data.inputs[warming:], wanted[warming:])
        graph._watch()
        return training.decoded(graph, outputs)


def _warm_up(graph: Simulation, data: Dataset) -> int:
    """Run an untrained graph's first steps, which fix its scalings. Return how many there were."""
    coding, settings = graph._coding, training.settings_of(graph)
    if coding.inputs and coding.extremes is None:
        return 0
    needed = training.LONGEST_WARMUP if settings.warmup is None else settings.warmup
    count = min(max(needed - coding.warmup, 0), len(data.starts))
    rows, width = data.inputs[: max(count, 1)], data.inputs.shape[1]
    if is_regression(graph.spec):
        rows = np.c_[rows, np.nan_to_num(data.targets[: len(rows)])]
    if coding.extremes is not None:
        rows = np.r_[rows, coding.extremes]
    extremes, seen = np.array([rows.min(axis=0), rows.max(axis=0)]), coding.warmup + count
    inputs, targets = extremes[:, :width], extremes[:, width:]
    graph._coding = replace(
        coding,
        inputs=Scaling.fitted(inputs, seen, partial=True)
        if settings.scale
        else Scaling.identity(inputs),
        targets=Scaling.fitted(targets, seen, partial=True) if targets.size else None,
        sequential=True,
        series=True,
        warmup=seen,
        extremes=extremes if seen < needed else None,
    )
    graph._step(graph._rows(data.inputs[:count]), graph._layout.step_ticks)
    return count


def _follow(graph: Simulation, inputs: Floats, wanted: Floats) -> Floats:
    layout, outputs = graph._layout, np.zeros_like(wanted)
    places, learner = readout.taps(layout, graph._net)[0], _Recursion(graph)
    for piece in training.pieces(len(inputs)):
        states = graph._step(graph._rows(inputs[piece]), layout.step_ticks, places)
        for step, state in enumerate(states.astype(np.float64), piece.start):
            outputs[step] = state @ learner.weights + learner.intercepts
            if not np.isnan(wanted[step, 0]):
                learner.add(state, wanted[step])
        learner.flush()
    if learner.count:
        graph._solved = learner.solved()
        readout.install(graph._solved.solution, layout, graph._net)
    return outputs


class _Recursion:
    """Keeps the ridge solution exact after each row, in time that is square in the sources."""

    def __init__(self, graph: Simulation) -> None:
        self._ridge: Ridge = readout.sums_to_extend(graph._solved, graph._layout)
        self._fixed_penalty = training.settings_of(graph).penalty
        self._waiting: list[NDArray[np.float64]] = []
        units, outputs = self._ridge.units, len(graph._outputs)
        self.count, self._means = self._ridge.count, np.zeros(units + outputs)
        self.weights, self.intercepts = np.zeros((units, outputs)), np.zeros(outputs)
        self._penalty, self._due, self._inverse = 1.0, 0.0, np.zeros((0, 0))
        if solved := graph._solved:
            self.weights, self.intercepts, self._penalty = solved.solution
            self._means = self._ridge.moments.means[0]
            if solved.inverse is not None:
                self._due, self._inverse = solved.due, solved.inverse.copy(order="F")

    def add(self, state: NDArray[np.float64], target: Floats) -> None:
        units, joined = len(state), np.concatenate([state, target])
        self._waiting.append(joined)
        self.count += 1
        gap = joined - self._means
        self._means = self._means + gap / self.count
        if self.count >= self._due:
            self._solve()
            return
        # Sherman and Morrison's formula, for the row's share of the centred scatter.
        gain = blas.dsymv(1.0, self._inverse, gap[:units])
        share = 1 / (self.count / (self.count - 1) + max(gain @ gap[:units], 0))
        self.weights = self.weights + np.outer(
            gain * share, gap[units:] - gap[:units] @ self.weights
        )
        self.intercepts = self._means[units:] - self._means[:units] @ self.weights
        blas.dsyr(-share, gain, a=self._inverse, overwrite_a=True)

    def flush(self) -> None:
        """Add the waiting rows to the sums, which is far quicker for many at once."""
        if self._waiting:
            self._ridge.add(*np.hsplit(np.array(self._waiting), [self._ridge.units]))
            self._waiting.clear()

    def solved(self) -> Solved:
        solution = Solution(self.weights, self.intercepts, self._penalty)
        return Solved(self._ridge, solution, self._inverse if self._due else None, self._due)

    def _solve(self) -> None:
        self.flush()
        units = self._ridge.units
        self.weights, self.intercepts, self._penalty = self._ridge.solve(self._fixed_penalty)
        scatter = self._ridge.moments.scatter[:units, :units]
        self._inverse = np.asfortranarray(solve_penalised(scatter, self._penalty, np.eye(units)))
        self._due = min(self.count * _GROWTH, self.count + _MOST_BETWEEN_SOLVES)
