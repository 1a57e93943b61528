"""Drawing a new graph's edges, and packing them into rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from everlearn.graph.net import LANES, ROW_STEP, SMALL
from everlearn.graph.spec import Edges, Spec

DENSE_FROM = 0.1  # A vector adds 16 slots in the time that a sparse row takes for one or two.
_SPARE_SLOTS = 8
_POWER_STEPS = 300

EdgeList = tuple[NDArray[Any], NDArray[Any], NDArray[np.float32]]
"""Sources, in order, with their targets and weights."""


def rng_for(spec: Spec, *names: str) -> np.random.Generator:
    """Each named thing draws on its own, so that an ablation changes nothing else."""
    return np.random.default_rng([spec.seed, xxhash.xxh64_intdigest(ascii(names).encode())])


def padded(length: Any, step: int = LANES) -> Any:
    """A length, rounded up to a multiple of `step`."""
    return length + -length % step


@dataclass(frozen=True)
class Bundle:
    """The edges of one table that run from one region to one region."""

    spec: Spec
    name: str
    source: str
    target: str

    @property
    def edges(self) -> Edges:
        """The table that it comes from."""
        return self.spec.edges[self.name]

    @property
    def shape(self) -> tuple[int, int]:
        """Its sources and its targets, counted."""
        return self.spec.regions[self.source].capacity, self.spec.regions[self.target].capacity

    @property
    def density(self) -> float:
        """The chance of each edge at birth."""
        if self.edges.mirror:
            return self._mirrored.density
        return 1 / self.shape[1] if self.edges.pattern == "one_to_one" else self.edges.density

    @property
    def dense(self) -> bool:
        """Whether each row has a slot for every target."""
        grows = any(self.spec.regions[name].max_size for name in (self.source, self.target))
        return self.density >= DENSE_FROM or self.shape[1] <= SMALL or grows

    @property
    def slots(self) -> int:
        """About how many slots it takes."""
        row = padded(self.shape[1]) if self.dense else self.density * self.shape[1] + _SPARE_SLOTS
        return int(self.shape[0] * row)

    @property
    def weight_range(self) -> tuple[float, float]:
        """The model's own range at birth, or the default for these neurons."""
        if self.edges.mirror:
            return self._mirrored.weight_range
        if self.edges.weight:
            return self.edges.weight[0], self.edges.weight[1]
        if self.spec.reads_out(self.target):
            return 0.0, 0.0
        if self.spec.regions[self.target].kind == "spiking":
            return 0.0, 1.0
        bound = (3 / max(1.0, self.density * self.shape[0])) ** 0.5  # keeps the variance of inputs
        return -bound, bound

    @property
    def signed(self) -> bool:
        """Whether weights take either sign, and not that of their source neuron."""
        return self.weight_range[0] < 0 or self.spec.reads_out(self.target)

    @property
    def _mirrored(self) -> "Bundle":
        return Bundle(self.spec, str(self.edges.mirror), self.target, self.source)

    def draw(self) -> EdgeList:
        """The edges at birth, before inhibitory neurons get their sign."""
        if self.edges.mirror:
            targets, sources, weights = self._mirrored.draw()
            order = np.argsort(sources, kind="stable")
            return sources[order], targets[order], weights[order]
        rng = rng_for(self.spec, self.name, self.source, self.target)
        rows, columns = (self.spec.regions[name].size for name in (self.source, self.target))
        if self.edges.pattern == "one_to_one":
            sources = np.arange(min(rows, columns))
            targets = (sources + self.edges.offset) % max(columns, 1)
        else:
            sources, targets = np.divmod(_chosen(rng, rows * columns, self.density), columns or 1)
        low, high = self.weight_range
        weights = rng.random(len(sources), np.float32) * np.float32(high - low) + np.float32(low)
        return sources.astype(np.int32), targets.astype(np.int32), weights

    def pack(self, signs: NDArray[np.float32]) -> EdgeList:
        """The length of each row, and the targets (if sparse) and weights of all their slots."""
        sources, targets, weights = self.draw()
        rows, columns = self.shape
        if not self.signed:
            weights *= signs[sources]
        if self.edges.radius is not None:
            weights *= self.edges.radius / (_spectral_radius(sources, targets, weights, rows) or 1)
        if self.dense:
            matrix = np.zeros((rows, padded(columns)), np.float32)
            matrix[sources, targets] = weights
            return np.full(rows, padded(columns)), np.zeros(0, np.uint32), matrix.ravel()
        counts = np.bincount(sources, minlength=rows)
        lengths = padded(counts + (_SPARE_SLOTS if self.edges.grow else 0), ROW_STEP)
        used = np.repeat(np.tile([True, False], rows), np.c_[counts, lengths - counts].ravel())
        # Empty slots point at different targets, since adding to one over and over would stall.
        all_targets = np.arange(len(used), dtype=np.uint32) % np.uint32(columns)
        all_weights = np.zeros(len(used), np.float32)
        all_targets[used], all_weights[used] = targets, weights
        return lengths, all_targets, all_weights


def bundles(spec: Spec) -> list[Bundle]:
    """Every pair of regions that a table connects, the sparse ones first."""
    found = [
        Bundle(spec, name, source, target)
        for name, edges in spec.edges.items()
        for source in edges.sources
        for target in edges.targets
    ]
    return sorted(found, key=lambda bundle: bundle.dense)


def _chosen(rng: np.random.Generator, count: int, share: float) -> NDArray[np.int64]:
    """Each number below `count` with probability `share`, in time that follows the result."""
    if share in (0, 1):
        return np.arange(count * int(share))
    expected = count * share
    gaps = rng.geometric(share, int(expected + 8 * expected**0.5 + 16))
    places = np.cumsum(np.minimum(gaps, count + 1, out=gaps), out=gaps)
    places -= 1
    return places[: np.searchsorted(places, count)]


def _spectral_radius(sources: Any, targets: Any, weights: Any, size: int) -> float:
    """The mean growth of a vector under the weights. Eigensolvers stall on random matrices."""
    from scipy import sparse

    matrix = sparse.csr_array((weights, (targets, sources)), shape=(size, size))
    vector, growth = np.random.default_rng(0).standard_normal(size), []
    for _ in range(_POWER_STEPS):
        vector = matrix @ vector
        growth.append(np.linalg.norm(vector))
        if not growth[-1]:
            return 0.0
        vector /= growth[-1]
    return float(np.exp(np.log(growth[_POWER_STEPS // 3 :]).mean()))
