"""Evolving the weights and thresholds of any graph, for any way of judging it."""

import copy
import math
from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.graph.inputs import question_frames
from everlearn.graph.model import Graph
from everlearn.graph.net import Block, Floats
from everlearn.graph.spec import LARGEST
from everlearn.graph.tables import TruthTable
from everlearn.kernels.arrays import aligned_zeros

Scores = NDArray[np.float64]
Progress = Callable[[int, float], object]

SURVIVING = 5  # One in this many.
_MOST_BYTES = 2 << 30
# These were chosen on a sine, a ring of points and the classic control tasks, with seeds 0 to 4.
_KEPT = 20  # One in this many goes on unchanged.
_STEP_SIZES = -2.0, 0.5  # powers of ten, of the range of a gene at birth
_FIRST_STEP_SIZES = -0.5, 1.25
_THRESHOLD_SCALE = 0.1  # Larger changes drown the inputs.
_SHARES_MUTATED = -1.3, 0.0  # powers of ten
_BLEND_SPREAD = 1.3
_CHECKING_PASSES = 20


class Verdict(NamedTuple):
    """How one generation did."""

    scores: Scores
    solver: int | None = None
    """A graph that reached the goal. The scores may then stop at it."""


Judge = Callable[[Block, int], Verdict]
"""Takes a graph's block in each row, which it leaves as they are, and the generation."""


def search(
    ancestor: Graph,
    judge: Judge,
    population: int,
    generations: int,
    seed: int,
    progress: Progress | None,
) -> tuple[Graph, bool]:
    """The first graph to reach the goal, or else the last generation's best, and which it is."""
    if population * ancestor.size > _MOST_BYTES:
        raise EverlearnError(f"{population:,} such graphs take over 2 GiB; lower the population")
    rng, genes, history = np.random.default_rng(seed), _Genes(ancestor), []
    blocks = aligned_zeros((population, ancestor.size), np.uint8)
    blocks[:] = ancestor._block
    values = blocks.view(np.float32)
    genes.write(values, _offspring(values[:1, genes.places], population, genes.scales, rng))
    for generation in range(1, generations + 1):
        scores, solver = judge(blocks, generation)
        finite = scores[np.isfinite(scores)].clip(-1e30, 1e30)
        history.append((finite.max(), finite.mean()) if len(finite) else (-1e30, -1e30))
        if progress:
            progress(generation, float(scores.max()))
        if solver is not None or generation == generations:
            break
        # Ties fall at random, so that the population drifts across a plateau.
        ranking = np.lexsort((rng.random(population), -scores))[: population // SURVIVING]
        parents = values[np.ix_(ranking, genes.places)]
        genes.write(values, _offspring(parents, population, genes.scales, rng))
    if scores.max() == -math.inf:
        raise EverlearnError("the fitness was NaN or minus infinity for a whole generation")
    best = born(ancestor, blocks[scores.argmax() if solver is None else solver])
    best.history = np.array(history, np.float32)
    return best, solver is not None


def born(ancestor: Graph, block: Block) -> Graph:
    """A graph of its own, with the contents of one block of the ancestor's population."""
    child = copy.copy(ancestor)
    child._block[:] = block
    return child


class _Genes:
    """The weights that are edges, and the thresholds, as places in a block of 32-bit numbers."""

    def __init__(self, graph: Graph) -> None:
        layout, net = graph._layout, graph._net
        _, targets, slots = layout.slots(net)
        ends = net.starts[net.groups["rows"]]
        owners = np.searchsorted(ends, slots, "right") - 1
        # A readout's edges are all there, even while they weigh nothing.
        used = (net.weights[slots] != 0) | (
            np.isin(targets, graph._outputs) & bool(net.head.readout)
        )
        slots, groups = slots[used], net.groups[owners[used]]
        neurons = np.setdiff1d(graph._living(), layout.indices("input"))
        weights, thresholds = (
            (array.ctypes.data - net.block.ctypes.data) // array.itemsize
            for array in (net.weights, net.thresholds)
        )
        self.places = np.r_[weights + slots, thresholds + neurons]
        ranges = np.maximum(np.abs(groups["low"]), np.abs(groups["high"]))
        self.scales = np.r_[
            np.where(ranges > 1e-3, ranges, 0.5), np.full(len(neurons), _THRESHOLD_SCALE)
        ]
        signs = np.where(groups["signed"], 0, np.sign(net.weights[slots]))
        self._signs = np.r_[signs, np.zeros(len(neurons))]

    def write(self, values: Floats, genomes: Floats) -> None:
        """An edge that has its neuron's sign keeps it."""
        signed = np.where(self._signs, np.abs(genomes) * self._signs, genomes)
        values[:, self.places] = signed.clip(-LARGEST, LARGEST)


def _offspring(parents: Floats, count: int, scales: Scores, rng: np.random.Generator) -> Floats:
    """The best parents as they are, then blends of all of them, then mutants of one each.

    Blends vary as the parents do, which follows narrow valleys. Mutants come in every size of step,
    so that no task needs one tuned.
    """
    fitter = rng.integers(len(parents), size=(2, count)).min(axis=0)
    children, kept = parents[fitter], min(len(parents), max(1, count // _KEPT))
    steps = 10 ** rng.uniform(*_STEP_SIZES, (count, 1)) * scales
    mutated = rng.random(children.shape) < 10 ** rng.uniform(*_SHARES_MUTATED, (count, 1))
    if len(parents) == 1:  # The first generation must spread out.
        steps, mutated = (
            10 ** rng.uniform(*_FIRST_STEP_SIZES, (count, 1)) * scales,
            np.ones_like(mutated),
        )
    children += mutated * steps * rng.standard_normal(children.shape, np.float32)
    if len(parents) > 1:
        centre, mixes = parents.mean(axis=0), rng.standard_normal((count // 2, len(parents)))
        spread = mixes @ (parents - centre) * (_BLEND_SPREAD / math.sqrt(len(parents)))
        children[kept : kept + len(spread)] = centre + spread
    children[:kept] = parents[:kept]
    return children


def by_function(ancestor: Graph, fitness: Callable[[Graph], float], goal: float | None) -> Judge:
    """Give a caller's function a fresh graph each time. NaN counts as the worst."""

    def judge(blocks: Block, generation: int) -> Verdict:
        scores: list[float] = []
        for block in blocks:
            candidate = born(ancestor, block)
            candidate._watched = False  # Most mutants are unhealthy, and selection deals with them.
            score = fitness(candidate)
            if isinstance(score, np.ndarray | np.bool_) and score.size == 1:
                score = score.item()
            if not isinstance(score, Real):
                raise EverlearnError(f"the fitness must be one number, not {score!r:.40}")
            scores.append(-math.inf if math.isnan(score) else float(score))
            if goal is not None and scores[-1] >= goal:
                return Verdict(np.array(scores), len(scores) - 1)
        return Verdict(np.array(scores))

    return judge


def by_table(ancestor: Graph, table: TruthTable, seed: int) -> Judge:
    """Score the chance that a softmax of the votes gives each row's answer, as a geometric mean."""
    questions = [question_frames(ancestor.spec, row) for row in table]
    answers, rng = np.array(list(table.values())), np.random.default_rng([seed, 1])
    spans = ancestor._answers.spans(len(ancestor._outputs))
    firsts = [span.start for span in spans]
    wanted, graph = answers.reshape(len(answers), -1) + firsts, copy.copy(ancestor)

    def one_pass() -> tuple[float, bool]:
        order, votes = rng.permutation(len(questions)), np.empty((len(wanted), spans[-1].stop))
        for row in order.tolist():
            votes[row] = graph._poll(questions[row])
        right = np.take_along_axis(votes, wanted, axis=1)
        log_likelihoods = right - np.logaddexp.reduceat(votes, firsts, axis=1)
        np.put_along_axis(votes, wanted, -np.inf, axis=1)
        flawless = (right > np.maximum.reduceat(votes, firsts, axis=1)).all()
        return math.exp(log_likelihoods.mean()), bool(flawless)

    def judge(blocks: Block, generation: int) -> Verdict:
        scores = np.zeros(len(blocks))
        for member, block in enumerate(blocks):
            graph._block[:] = block
            scores[member], flawless = one_pass()
            if flawless and all(one_pass()[1] for _ in range(_CHECKING_PASSES)):
                return Verdict(np.append(scores[:member], 1.0), member)
        return Verdict(scores)

    return judge
