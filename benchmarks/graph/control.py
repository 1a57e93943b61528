"""Control: evolution beside neat-python, and cart-pole from only a punishment for falling."""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

from benchmarks.graph.speed import peer
from everlearn.graph import Graph, environments, evolve, play
from everlearn.jobs.experiments.results import Finished, Row, Table, View, by_name, estimate

_TEST_EPISODES, _TEST_SEED = 100, 10**6
_AVERAGED, _BALANCED = 100, 400
LEARNERS: dict[str, dict[str, Any]] = {
    "actor and critic": {},
    "no critic": {"edges.value": None},
    "no traces": {"reward.trace": 0.0},
    "no learning": {"edges.choose.rate": 0.0},
}


def evolved(task: str, by_id: bool, generations: int, seed: int) -> Row:
    """Time one search, and then test its graph on other episodes."""
    evolve("CartPole-v1", generations=1, goal=0)  # Loading the kernels is not part of a search.
    with environments.opened(task) as env:
        start = time.process_time()
        graph = evolve(task if by_id else env, seed, generations=generations)
        seconds, goal = time.process_time() - start, env.spec and env.spec.reward_threshold
        reward = play(graph, env, _TEST_EPISODES, _TEST_SEED + seed).mean()
    return {"seconds": seconds, "reward": reward, "solved": bool(reward >= goal)}


def evolved_by_neat(task: str, generations: int, python: str | None, seed: int) -> Any:
    """The same by neat-python, or None if the interpreter lacks it."""
    return peer(python, "neat-python:control", task, generations, seed)


def at_random(task: str, seed: int) -> Row:
    """The mean reward of random actions."""
    with environments.opened(task) as env:
        env.action_space.seed(seed)
        total = 0.0
        for episode in range(_TEST_EPISODES // 10):
            env.reset(seed=seed + episode)
            over = False
            while not over:
                _, reward, ended, truncated, _ = env.step(env.action_space.sample())
                total, over = total + float(reward), ended or truncated
    return {"seconds": 0.0, "reward": total / (_TEST_EPISODES // 10), "solved": False}


def summarise_searches(finished: list[Finished]) -> Iterator[View]:
    """A search that fails counts with the time that it took."""
    rows: list[Row] = [
        {
            "search": name,
            "seeds": len(runs),
            "solved": sum(run.value["solved"] for run in runs),
            "median reward": median(run.value["reward"] for run in runs),
            "median seconds": median(run.value["seconds"] for run in runs),
        }
        for name, runs in by_name(run for run in finished if run.value).items()
    ]
    yield Table(
        "Evolution", rows, f"Solved: at Gymnasium's threshold on {_TEST_EPISODES} new episodes."
    )


def balance(settings: dict[str, Any], episodes: int, seed: int) -> list[int]:
    """The steps of each episode of cart-pole, with -1 for falling and no other reward."""
    graph, lengths = Graph("agent", seed, settings), []
    with environments.opened("CartPole-v1") as env:
        for episode in range(episodes):
            observation = env.reset(seed=None if episode else seed)[0]
            steps, fell, truncated = 0, False, False
            while not (fell or truncated):
                observation, _, fell, truncated, _ = env.step(graph.act(observation))
                steps += 1
            if fell:
                graph.reward(-1)
            graph.reset(truncated=not fell)
            lengths.append(steps)
    return lengths


def summarise_balance(finished: list[Finished]) -> Iterator[View]:
    """When each learner first averaged 400 steps, and whether it still did at the end."""
    rows: list[Row] = []
    for name, runs in by_name(finished).items():
        span = min(_AVERAGED, len(runs[0].value))
        means = [np.convolve(run.value, np.ones(span) / span, "valid") for run in runs]
        reached = [span + int((it >= _BALANCED).argmax()) for it in means if it.max() >= _BALANCED]
        rows.append(
            {
                "learner": name,
                "seeds": len(runs),
                "reached 400": len(reached),
                "median episode": median(reached) if reached else None,
                "400 at the end": sum(bool(it[-1] >= _BALANCED) for it in means),
                "steps at the end": estimate(it[-1] for it in means),
            }
        )
    yield Table("Cart-pole", rows, f"Steps are the mean of {_AVERAGED} episodes in a row.")
