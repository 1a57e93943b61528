"""Times one peer, and prints the result as JSON.

This runs as a script and imports nothing of everlearn, since Brian2 needs an older NumPy and so
an interpreter of its own: python peer_script.py PEER ARGUMENT...
"""

import itertools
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


def forecast_by_reservoirpy(path: str, trained: str, warmup: str, seed: str) -> dict[str, Any]:
    """300 units, with usual settings and with a grid's best on the end of the training data."""
    from reservoirpy.nodes import Reservoir, Ridge

    series, end, skipped = np.load(path), int(trained), int(warmup)
    inputs, targets = series["inputs"][:, None], series["targets"][:, None]

    def pool(**settings: float) -> Any:
        made = Reservoir(300, seed=int(seed), **settings)
        made.initialize(inputs[:1])
        return made

    def fitted(settings: dict[str, float], ridge: float) -> tuple[list[float], float]:
        reservoir, start = pool(**settings), time.process_time()
        # Quicker than `reservoir >> Ridge()`, whose fit does the same.
        readout = Ridge(ridge).fit(reservoir.run(inputs[:end]), targets[:end], warmup=skipped)
        seconds = time.process_time() - start
        return readout.run(reservoir.run(inputs[end:])).ravel().tolist(), seconds

    tried, cut = [], end * 4 // 5
    for radius, leak, scaling in itertools.product((0.9, 1.25), (0.3, 1.0), (0.1, 0.3, 1.0)):
        states = pool(**(settings := {"sr": radius, "lr": leak, "input_scaling": scaling})).run(
            inputs[:end]
        )
        for ridge in (1e-9, 1e-7, 1e-5):
            readout = Ridge(ridge).fit(states[:cut], targets[:cut], warmup=skipped)
            tried.append(
                (np.mean((readout.run(states[cut:]) - targets[cut:end]) ** 2), settings, ridge)
            )
    usual = [fitted({"sr": 0.9}, 1e-7) for _ in range(3)]
    tuned = fitted(*min(tried, key=lambda trial: trial[0])[1:])[0]
    return {"usual": usual[0][0], "tuned": tuned, "seconds": min(taken for _, taken in usual)}


def _neat_config(**changes: float) -> Any:
    import neat

    lines = [line for name, keys in _NEAT_SETTINGS.items() for line in [f"[{name}]", *keys.split()]]
    pairs = [line.partition("=") for line in lines]
    with tempfile.TemporaryDirectory() as folder:
        text = "\n".join(f"{key}{sign}{changes.get(key, value)}" for key, sign, value in pairs)
        (file := Path(folder, "config")).write_text(text)
        kinds = neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
        return neat.Config(neat.DefaultGenome, *kinds, str(file))


class _SolvedError(Exception):
    """Stops neat-python in the middle of a generation."""


def control_by_neat(task: str, generations: str, seed: str) -> dict[str, Any]:
    """Under everlearn's rules for one environment: it stops as soon as a genome is confirmed."""
    import gymnasium
    import neat

    env, rng, generation = gymnasium.make(task), np.random.default_rng(int(seed)), itertools.count()
    goal: Any = env.spec and env.spec.reward_threshold
    actions: Any = env.action_space
    inputs = len(env.reset()[0])
    config = _neat_config(num_inputs=inputs, num_outputs=actions.n, fitness_threshold=1e9)

    def episode(network: Any, start: int) -> float:
        observation, total, over = env.reset(seed=start)[0], 0.0, False
        while not over:
            votes = network.activate(observation.tolist())
            observation, reward, ended, truncated, _ = env.step(votes.index(max(votes)))
            total, over = total + float(reward), ended or truncated
        return total

    def confirm(network: Any) -> None:
        totals: list[float] = []
        while len(totals) < 100:
            totals.append(episode(network, int(rng.integers(1 << 31))))
            if (margin := np.mean(totals) - goal) < 0:
                return
            if len(totals) >= 30 and margin >= 2 * np.std(totals) / len(totals) ** 0.5:
                raise _SolvedError(network)

    def evaluate(genomes: Any, config: Any) -> None:
        starts = rng.integers(1 << 31, size=min(1 + next(generation) // 10, 5)).tolist()
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, config)
            genome.fitness = float(np.mean([episode(network, start) for start in starts]))
            if genome.fitness >= goal:
                confirm(network)

    start = time.process_time()
    try:
        genome = neat.Population(config, seed=int(seed)).run(evaluate, int(generations))
        best = neat.nn.FeedForwardNetwork.create(genome, config)
    except _SolvedError as solved:
        best = solved.args[0]
    seconds = time.process_time() - start
    reward = float(np.mean([episode(best, (1 << 31) + number) for number in range(100)]))
    return {"seconds": seconds, "reward": reward, "solved": reward >= goal}


def time_neat(seed: str) -> dict[str, Any]:
    """The stateless XOR of neat-python's example."""
    import neat

    rows = [((0.0, 0.0), 0.0), ((0.0, 1.0), 1.0), ((1.0, 0.0), 1.0), ((1.0, 1.0), 0.0)]

    def evaluate(genomes: Any, config: Any) -> None:
        for _, genome in genomes:
            network = neat.nn.FeedForwardNetwork.create(genome, config)
            genome.fitness = 4 - sum((network.activate(x)[0] - y) ** 2 for x, y in rows)

    config, start = _neat_config(), time.perf_counter()
    best = neat.Population(config, seed=int(seed)).run(evaluate, _NEAT_GENERATIONS)
    return {"seconds": time.perf_counter() - start, "solved": best.fitness >= 3.9}


def main(peer: str, *arguments: str) -> None:
    """Print one peer's result, or null if it is not installed."""
    timers: dict[str, Any] = {
        "brian2": time_brian2,
        "reservoirpy": time_reservoirpy,
        "reservoirpy:forecast": forecast_by_reservoirpy,
        "neat-python": time_neat,
        "neat-python:control": control_by_neat,
    }
    try:
        version = metadata.version(peer.partition(":")[0])
    except metadata.PackageNotFoundError:
        print("null")
    else:
        print(json.dumps(timers[peer](*arguments) | {"version": version}))


if __name__ == "__main__":
    main(*sys.argv[1:])
