"""CNG's evolution: a small spiking graph that is proved to compute a table of bits."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.threads import thread_count
from everlearn.graph import breeding, fitness
from everlearn.graph.inputs import question_frames
from everlearn.graph.loading import shipped
from everlearn.graph.model import Graph
from everlearn.graph.net import SMALL
from everlearn.graph.search import SURVIVING, Progress
from everlearn.graph.tables import TruthTable
from everlearn.kernels.arrays import aligned_zeros

RULES: dict[str, dict[str, Any]] = {
    "error": {},
    "paper": {
        **{f"edges.{name}.rate": 0.01 for name in shipped("cng")["edges"]},
        "edges.answer.baseline": None,
        "edges.answer.grow": None,
        "regions.hidden.homeostasis.rate": 0.01,
        "reward.when": "always",
        "plasticity.upkeep": 100,
    },
    "none": {
        **{f"edges.{name}.rule": None for name in shipped("cng")["edges"]},
        "edges.answer.grow": None,
        "regions.hidden.homeostasis": None,
        "regions.output.homeostasis": None,
    },
}
"""What each in-life rule changes in the shipped model `cng`."""

MOST_ROWS = 256
_PROVED = 2.0
_PASSES = 3
_PATIENCE = 15  # generations without a new champion, for each row of the table
_RESEEDS = 2  # After this many in vain, the champion's line is given up for a new population.
_LEAST_SHARE = 16  # Fewer graphs than this are not worth waking a thread for.


class Options(NamedTuple):
    """As `everlearn.graph.evolve` describes them."""

    seed: int
    neurons: int | None
    rule: str
    sequential: bool
    listen: int
    population: int
    generations: int
    threads: int | None


def evolve(rows: TruthTable, options: Options, progress: Progress | None) -> Graph:
    """Breed graphs until one is proved right, at which its fitness is 2, and return it running."""
    if len(rows) > MOST_ROWS:
        raise EverlearnError(f"evolve takes at most {MOST_ROWS} rows; teach takes larger tables")
    graph, population, generations = (
        _ancestor(rows, options),
        options.population,
        options.generations,
    )
    workers = max(1, min(thread_count(options.threads), population // _LEAST_SHARE))
    graphs, history = _Population(graph, rows, population, workers), []
    with ThreadPoolExecutor(workers) as pool:
        for generation in range(1, generations + 1):
            scores = graphs.live(pool)
            history.append((scores.max(), scores.clip(0).mean()))
            if progress:
                progress(generation, float(scores.max()))
            if scores.max() == _PROVED:
                graph._block[:] = graphs.blocks[scores.argmax()]
                graph.history = np.array(history, np.float32)
                return graph
            graphs.renew(scores)
    best = min(max(best for best, _ in history), 1)
    raise EverlearnError(
        f"no graph solved the table in {generations:,} generations (the best earned {best:.0%} of "
        "the reward); allow more generations or neurons, or use teach, which grows a graph"
    )


def _ancestor(rows: TruthTable, options: Options) -> Graph:
    seed, neurons, rule, sequential, listen, *_ = options
    if neurons is None:
        neurons = 20 if len(rows) <= 8 else SMALL
    if not isinstance(rule, str) or rule not in RULES:
        raise EverlearnError(f"unknown rule {rule!r}; choose from {', '.join(RULES)}")
    bits = len(next(iter(rows)))
    inputs, outputs = 1 + (1 if sequential else bits), rows.outputs
    if not inputs + outputs < whole_number("neurons", neurons, 1) <= SMALL:
        raise EverlearnError(
            f"this table needs over {inputs + outputs} neurons, and evolution takes at most "
            f"{SMALL}; {neurons} will not do"
        )
    settings = {
        "regions.input.size": inputs,
        "regions.hidden.size": int(neurons) - inputs - outputs,
        "regions.output.size": outputs,
        "trial.sequence": bits if sequential else 1,
        "trial.listen": whole_number("listen", listen, 1),
    }
    return Graph(shipped("cng"), seed, settings | RULES[rule])


def _genes(graph: Graph) -> breeding.Genes:
    net, bundles = graph._net, graph._layout.bundles
    sources, _, places = graph._layout.slots(net)
    odds = [(bundle.density, *bundle.weight_range) for bundle in bundles]
    counts = [bundle.shape[0] * bundle.shape[1] for bundle in bundles]
    columns = [sources, places, *np.repeat(odds, counts, axis=0).T]
    return np.rec.fromarrays(columns, dtype=breeding.GENE).view(np.ndarray)


class _Population:
    """Graphs that live side by side, and the best that their line has had."""

    _record: float
    _bar: float
    """The fitness that a survivor needed last time."""
    _stalled: int
    _reseeds: int

    def __init__(self, ancestor: Graph, rows: TruthTable, size: int, workers: int) -> None:
        spec, net = ancestor.spec, ancestor._net
        answers = np.array(list(rows.values()))
        self._task = np.array([question_frames(spec, bits) for bits in rows]), answers
        # Graphs are born knowing how common each answer is, so that early rewards are fair.
        counts = np.bincount(answers, minlength=len(net.answers_due))
        net.answers_due[:] = 1000 * counts
        self._best_reward = spec.reward.right * float((counts.max() / counts[answers]).mean())
        self._genes, self._rng = _genes(ancestor), np.random.default_rng(spec.seed)
        self._shares = list(itertools.pairwise(np.linspace(0, size, workers + 1, dtype=int)))
        self.blocks = aligned_zeros((size, len(net.block)), np.uint8)
        self.blocks[:] = self._champion = net.block.copy()
        self._scatter()

    def live(self, pool: ThreadPoolExecutor) -> NDArray[np.float64]:
        """One generation. Each graph has its own random numbers, so threads change nothing."""
        scores = np.empty(len(self.blocks))

        def share(first: int, end: int) -> None:
            blocks, own, task = self.blocks[first:end], scores[first:end], self._task
            queue, states = np.zeros_like(task[1]), np.zeros(fitness.MOST_STATES, np.int64)
            fitness.live(blocks, *task, _PASSES, self._bar, self._best_reward, own, queue)
            for flawless in np.flatnonzero(own == 1):
                own[flawless] += fitness.share_proved(blocks[flawless], *task, states)

        others = [pool.submit(share, *span) for span in self._shares[1:]]
        share(*self._shares[0])
        for other in others:
            other.result()
        return scores

    def renew(self, scores: NDArray[np.float64]) -> None:
        """Breed from the survivors, or from the champion alone if progress has stalled."""
        # Ties fall at random, so that the population drifts across a plateau.
        ranking = np.lexsort((self._rng.random(len(scores)), -scores))
        kept, best = len(scores) // SURVIVING, scores[ranking[0]]
        self._stalled += 1
        if best >= self._record:
            self._champion[:] = self.blocks[ranking[0]]
        if best > self._record + 0.02:
            self._stalled = self._reseeds = 0
        self._record, self._bar = max(self._record, best), min(scores[ranking[kept - 1]], 1.0)
        if self._stalled > _PATIENCE * len(self._task[1]):
            if self._reseeds == _RESEEDS:
                self._scatter()
                return
            self._stalled, self._reseeds, kept = 0, self._reseeds + 1, 1
            self.blocks[ranking[0]] = self._champion
        species = np.zeros(kept, np.int64)
        breeding.select(self.blocks, ranking, species, kept)
        parents, others = ranking[:kept], ranking[kept:]
        breeding.breed(self.blocks, parents, species, others, self._genes, self._seeds())

    def _scatter(self) -> None:
        breeding.scatter(self.blocks, self._genes, self._seeds())
        self._record, self._bar, self._stalled, self._reseeds = 0.0, 0.7, 0, 0

    def _seeds(self) -> NDArray[np.int64]:
        return self._rng.integers(1 << 62, size=len(self.blocks))
