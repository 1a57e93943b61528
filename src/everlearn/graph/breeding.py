"""CNG's Lamarckian breeding. A population is an array with one small graph's block in each row.

A child starts as a copy of a parent, with all that the parent learned and its running state.
"""

import numpy as np
from numpy.typing import NDArray

from everlearn.graph.net import LANES, Block, Net, Record, opened
from everlearn.graph.neurons import draw, magnitude
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import f32, i64, u64
from everlearn.kernels.simd import F32x16, U8x64, bit_count, bitmask, load, store

Numbers = NDArray[np.int64]
Genes = NDArray[np.void]
GENE = np.dtype(
    [("source", "u4"), ("place", "u4"), ("density", "f4"), ("low", "f4"), ("high", "f4")]
)
"""A slot for an edge: its source, its place in `weights`, its odds at birth and its range."""

SAME_SPECIES = 0.6
"""Graphs are of one species from this Jaccard similarity of their edges on."""
_CROSSING = 0.2
_MOST_MUTATIONS = 4
_WEAKEST = f32(0.001)  # Breeding never prunes, but punishment soon removes an edge this weak.
# A mutation's kind is the first whose bound a random number is under, or else a change of sign.
_WEAKENING, _NEW_WEIGHT, _NEW_EDGE, _NEW_THRESHOLD = 0.15, 0.4, 0.75, 0.95
_TRIES = 32  # to find a slot that suits the mutation
_HIDDEN, _OUTPUT = 1, 2


@part
def below(net: Net, count: int) -> int:
    """A random whole number from 0 up to `count`."""
    return min(i64(draw(net) * count), count - 1)


@part
def _similarity(first: Net, second: Net) -> float:
    """Jaccard's index: the edges that both have, over those that either has."""
    both = either = 0
    for at in range(0, len(first.weights), LANES):
        ours = bitmask(magnitude(load(F32x16, first.weights, at)) > 0.0)
        theirs = bitmask(magnitude(load(F32x16, second.weights, at)) > 0.0)
        both, either = both + bit_count(ours & theirs), either + bit_count(ours | theirs)
    return both / max(either, 1)


@part
def _cross(child: Net, mate: Net, genes: Genes) -> None:
    """Give the child half of its mate's edges. Their signs stay those of its own neurons."""
    for index in range(len(genes)):
        gene = genes[index]
        theirs = mate.weights[gene.place]
        if theirs != 0 and draw(child) < 0.5:
            child.weights[gene.place] = abs(theirs) * child.signs[gene.source]


@part
def _redraw_edge(net: Net, gene: Record, low: float, high: float) -> None:
    size = max(low + draw(net) * (high - low), _WEAKEST)
    net.weights[gene.place] = size * net.signs[gene.source]


@part
def _redraw_threshold(net: Net, neuron: int) -> None:
    region = net.regions[_OUTPUT if neuron >= net.head.first_output else _HIDDEN]
    net.thresholds[u64(neuron)] = region.lowest + draw(net) * (region.highest - region.lowest)


@part
def _mutate(net: Net, genes: Genes) -> None:
    hidden, kind = net.regions[_HIDDEN], draw(net)
    if kind < _NEW_EDGE:
        for _ in range(_TRIES):
            gene = genes[u64(below(net, len(genes)))]
            if draw(net) < gene.density if kind >= _NEW_WEIGHT else net.weights[gene.place] != 0:
                scale = f32(kind >= _WEAKENING)
                _redraw_edge(net, gene, gene.low * scale, gene.high * scale)
                break
    elif kind < _NEW_THRESHOLD:
        _redraw_threshold(net, hidden.first + below(net, hidden.capacity + net.head.outputs))
    else:
        neuron = hidden.first + below(net, hidden.capacity)
        net.signs[u64(neuron)] *= -1
        for index in range(len(genes)):
            if genes[index].source == neuron:
                net.weights[genes[index].place] *= -1


@kernel
def scatter(population: Block, genes: Genes, seeds: Numbers) -> None:
    """Give each graph random edges and thresholds, and shuffle its inhibitory neurons."""
    for member in range(len(population)):
        net = opened(population[member])
        net.life.rng_state, first = seeds[member], net.regions[_HIDDEN].first
        for neuron in range(first, net.head.first_output + net.head.outputs):
            _redraw_threshold(net, neuron)
            other = first + below(net, neuron - first + 1)
            if neuron < net.head.first_output:
                net.signs[neuron], net.signs[other] = net.signs[other], net.signs[neuron]
        for index in range(len(genes)):
            gene = genes[index]
            net.weights[gene.place] = 0
            if draw(net) < gene.density:
                _redraw_edge(net, gene, gene.low, gene.high)


@kernel
def select(population: Block, ranking: Numbers, species: Numbers, kept: int) -> None:
    """Move the `kept` survivors to the front of the ranking, and note the species of each.

    No species may take more than half the places, unless too few others are left.
    """
    chosen = 0
    for rank in range(len(ranking)):
        candidate, founder, kin = opened(population[ranking[rank]]), chosen, 0
        for other in range(chosen):
            if founder == chosen and species[other] == other:
                alike = _similarity(candidate, opened(population[ranking[other]]))
                founder = other if alike >= SAME_SPECIES else founder
            kin += species[other] == founder
        if 2 * kin < kept or len(ranking) - rank <= kept - chosen:
            ranking[chosen], ranking[rank] = ranking[rank], ranking[chosen]
            species[chosen] = founder
            chosen += 1
            if chosen == kept:
                return


@kernel
def breed(
    population: Block,
    parents: Numbers,
    species: Numbers,
    places_to_fill: Numbers,
    genes: Genes,
    seeds: Numbers,
) -> None:
    """Fill each place with a mutated child of a parent, at times crossed within its species."""
    for number in range(len(places_to_fill)):
        block, rank = population[places_to_fill[number]], seeds[number] % len(parents)
        rank = min(rank, (seeds[number] >> 20) % len(parents))  # The fitter of two
        for at in range(0, len(block), 64):
            store(block, at, load(U8x64, population[parents[rank]], at))
        child = opened(block)
        child.life.rng_state = seeds[number]
        other = below(child, len(parents))
        if species[other] == species[rank] and draw(child) < _CROSSING:
            _cross(child, opened(population[parents[other]]), genes)
        for _ in range(1 + below(child, _MOST_MUTATIONS)):
            _mutate(child, genes)
