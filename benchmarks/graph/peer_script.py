"""Times one peer, and prints the result as JSON.

This runs as a script and imports nothing of everlearn, since Brian2 needs an older NumPy and so
an interpreter of its own: python peer_script.py PEER ARGUMENT...
"""

import json
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

_NEAT_GENERATIONS = 300
# The values of neat-python's own XOR example, and its defaults for the keys added since.
_NEAT_SETTINGS = {
    "NEAT": "fitness_criterion=max fitness_threshold=3.9 pop_size=150 reset_on_extinction=False "
    "no_fitness_termination=False",
    "DefaultGenome": "num_inputs=2 num_outputs=1 num_hidden=0 feed_forward=True "
    "initial_connection=full_direct activation_default=sigmoid activation_options=sigmoid "
    "activation_mutate_rate=0 aggregation_default=sum aggregation_options=sum "
    "aggregation_mutate_rate=0 compatibility_disjoint_coefficient=1 "
    "compatibility_weight_coefficient=0.5 conn_add_prob=0.5 conn_delete_prob=0.5 node_add_prob=0.2 "
    "node_delete_prob=0.2 enabled_default=True enabled_mutate_rate=0.01 enabled_rate_to_true_add=0 "
    "enabled_rate_to_false_add=0 single_structural_mutation=False "
    "structural_mutation_surer=default "
    + " ".join(
        f"{gene}_init_mean={mean} {gene}_init_stdev={spread} {gene}_init_type=gaussian "
        f"{gene}_min_value=-30 {gene}_max_value=30 {gene}_mutate_power={spread / 2} "
        f"{gene}_mutate_rate={rate} {gene}_replace_rate={spread / 10}"
        for gene, mean, spread, rate in [
            ("bias", 0, 1, 0.7),
            ("response", 1, 0, 0),
            ("weight", 0, 1, 0.8),
        ]
    ),
    "DefaultSpeciesSet": "compatibility_threshold=3",
    "DefaultStagnation": "species_fitness_func=max max_stagnation=20 species_elitism=2",
    "DefaultReproduction": "elitism=2 survival_threshold=0.2 min_species_size=1",
}


def time_brian2(path: str, ticks: str) -> dict[str, Any]:
    """The same threshold neurons and edges, in Brian2's Cython mode, less its time to start."""
    import brian2

    brian2.prefs.codegen.target, step, graph = "cython", brian2.defaultclock.dt, np.load(path)
    size = len(graph["thresholds"])
    neurons = brian2.NeuronGroup(size, "v : 1\ntheta : 1 (constant)", threshold="v > theta")
    neurons.theta = graph["thresholds"]
    neurons.run_regularly("v = 0", when="after_thresholds")
    synapses = brian2.Synapses(neurons, neurons, "w : 1 (constant)", on_pre="v_post += w")
    synapses.connect(i=graph["sources"], j=graph["targets"])
    synapses.w = graph["weights"]
    spikes = brian2.SpikeMonitor(neurons, record=False)
    network = brian2.Network(neurons, synapses, spikes)
    network.run(200 * step)
    firing, spikes.active = spikes.num_spikes / size / 200, False

    def seconds(count: int) -> float:
        start = time.perf_counter()
        network.run(count * step)
        return time.perf_counter() - start

    taken = min(seconds(int(ticks) + 1) for _ in range(3)) - min(seconds(1) for _ in range(3))
    return {"ticks_per_second": int(ticks) / taken, "firing": float(firing)}


def time_reservoirpy(path: str, ticks: str) -> dict[str, Any]:
    """The same edges between rate units, dense if that is faster. Its state is float64."""
    from reservoirpy.nodes import Reservoir
    from scipy import sparse

    graph = np.load(path)
    size = len(graph["thresholds"])
    ends = graph["targets"].astype(np.int32), graph["sources"].astype(np.int32)
    matrix = sparse.csr_array((graph["weights"].astype(float), ends), (size, size))
    drive, inputs = np.ones((size, 1)), np.ones((int(ticks), 1))
    pool = Reservoir(W=matrix.toarray() if size < 200 else matrix, Win=drive)
    taken = []
    for _ in range(3):
        start = time.perf_counter()
        pool.run(inputs)
        taken.append(time.perf_counter() - start)
    return {"ticks_per_second": int(ticks) / min(taken)}


def time_neat(seed: str) -> dict[str, Any]:
    """The stateless XOR of neat-python's example."""
    import neat

    rows = [((0.0, 0.0), 0.0), ((0.0, 1.0), 1.0), ((1.0, 0.0), 1.0), ((1.0, 1.0), 0.0)]

    def evaluate(genomes: Any, config: Any) -> None:
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, config)
            genome.fitness = 4 - sum((network.activate(x)[0] - y) ** 2 for x, y in rows)

    with tempfile.TemporaryDirectory() as folder:
        sections = [
            line for name, keys in _NEAT_SETTINGS.items() for line in [f"[{name}]", *keys.split()]
        ]
        (file := Path(folder, "config")).write_text("\n".join(sections))
        kinds = neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
        config = neat.Config(neat.DefaultGenome, *kinds, str(file))
    start = time.perf_counter()
    best = neat.Population(config, seed=int(seed)).run(evaluate, _NEAT_GENERATIONS)
    return {"seconds": time.perf_counter() - start, "solved": best.fitness >= 3.9}


def main(peer: str, *arguments: str) -> None:
    timers: dict[str, Any] = {
        "brian2": time_brian2,
        "reservoirpy": time_reservoirpy,
        "neat-python": time_neat,
    }
    try:
        version = metadata.version(peer)
    except metadata.PackageNotFoundError:
        print("null")
    else:
        print(json.dumps(timers[peer](*arguments) | {"version": version}))


if __name__ == "__main__":
    main(*sys.argv[1:])
