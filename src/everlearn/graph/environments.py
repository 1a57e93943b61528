"""Graphs in Gymnasium's environments: playing, and judging a population. Gymnasium is optional."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, needing_extra, whole_number
from everlearn.graph import kernels
from everlearn.graph.acting import is_unscaled, note_inputs
from everlearn.graph.inputs import NOT_FINITE, as_rows
from everlearn.graph.model import Graph
from everlearn.graph.net import Block
from everlearn.graph.search import Scores, Verdict, born
from everlearn.kernels.arrays import aligned_zeros

if TYPE_CHECKING:
    from gymnasium import Env
    from gymnasium.vector import VectorEnv

    Environment = Env[Any, Any]

MOST_STEPS = 100_000
"""An episode is truncated here, in case its environment has no time limit."""
_STEPS_SAMPLED = 300
_FEWEST_CONFIRMING, _MOST_CONFIRMING = 30, 100  # episodes; Gymnasium's thresholds are for 100
# Graphs from one batch that are confirmed side by side, and the episodes of each in a round.
# Both were chosen on cart-pole, with seeds 0 to 23.
_CANDIDATES, _CONFIRMING_TOGETHER = 8, 50
_GENERATIONS_AN_EPISODE, _MOST_EPISODES = 10, 5


def play(
    graph: Graph, environment: "str | Environment", episodes: int = 1, seed: int = 0
) -> NDArray[np.float64]:
    """Let a graph act, give it each reward, and return the total of each episode.

    `environment` is a Gymnasium environment or its id. The graph is reset for each episode. One
    with an actor explores and learns, unless its `learning` is False.
    """
    episodes, seed = whole_number("episodes", episodes, 1), whole_number("seed", seed, 0)
    with opened(environment) as env:
        _check_fit(graph, env)
        if bool(graph._answers.bounds) != bool(_bounds(env)):
            kind = "quantities" if _bounds(env) else "choices"
            raise EverlearnError(
                f"these actions are {kind}, and the graph was not evolved for such"
            )
        graph.reset(truncated=True)
        return np.array([_episode(graph, env, None if at else seed) for at in range(episodes)])


@contextmanager
def opened(environment: "str | Environment") -> Iterator["Environment"]:
    """The environment with an id, which is closed afterwards, or else the caller's own."""
    with needing_extra("gym", "a Gymnasium environment"):
        import gymnasium
    if isinstance(environment, gymnasium.Env):
        yield environment
        return
    if not isinstance(environment, str):
        raise EverlearnError(
            f"expected one Gymnasium environment or its id, not {environment!r:.60}"
        )
    try:
        made = gymnasium.make(environment)
    except (gymnasium.error.Error, ImportError) as error:
        raise EverlearnError(f"cannot make {environment:.60}: {error}") from error
    with made:
        yield made


def sizes(env: "Environment") -> tuple[int, int]:
    """The inputs and the outputs that a graph needs."""
    from gymnasium.spaces import Box, Discrete

    seen, done = env.observation_space, env.action_space
    if not isinstance(seen, Box):
        raise EverlearnError(
            f"observations must be a Box, not {seen!s:.40}; wrap the environment in "
            "gymnasium.wrappers.FlattenObservation"
        )
    if isinstance(done, Discrete) and done.start == 0:
        return math.prod(seen.shape), int(done.n)
    if isinstance(done, Box) and len(done.shape) == 1 and done.is_bounded():
        return math.prod(seen.shape), done.shape[0]
    raise EverlearnError(
        f"actions must be Discrete from 0, or a flat, bounded Box, not {done!s:.40}"
    )


def _check_fit(graph: Graph, env: "Environment") -> None:
    have, need = (graph.spec.size_of("input"), graph.spec.size_of("output")), sizes(env)
    if have != need:
        raise EverlearnError(
            f"size mismatch: the graph has {have[0]} inputs and {have[1]} outputs, but the "
            f"environment needs {need[0]} and {need[1]}"
        )


def _bounds(env: "Environment") -> list[list[float]]:
    from gymnasium.spaces import Box

    space = env.action_space
    return [space.low.tolist(), space.high.tolist()] if isinstance(space, Box) else []


def _episode(graph: Graph, env: "Environment", seed: int | None) -> float:
    """From rest, and back to rest."""
    observation, total, ended = env.reset(seed=seed)[0], 0.0, False
    listens = graph.learning and graph.spec.hears_rewards
    for _ in range(MOST_STEPS):
        observation, reward, ended, truncated, _info = env.step(graph.act(observation))
        total += float(reward)
        if listens:
            graph.reward(float(reward))
        if ended or truncated:
            break
    graph.reset(truncated=not ended)
    return total


class Arena:
    """Judges graphs by their rewards. One that reaches the goal must do so again on new episodes.

    Given the id of an environment that has a vectorised form, a whole population plays at once.
    A caller's own object is always used as it is, since it may have been changed.
    """

    def __init__(
        self, ancestor: Graph, env: "Environment", by_id: bool, goal: float | None, seed: int
    ) -> None:
        self._ancestor, self._env, self._goal = ancestor, env, math.inf if goal is None else goal
        self._rng = np.random.default_rng([seed, 1])
        vectorised = by_id and env.spec is not None and env.spec.vector_entry_point is not None
        self.together = vectorised and not ancestor.spec.hears_rewards
        ancestor._answers = replace(ancestor._answers, bounds=_bounds(env))
        if is_unscaled(ancestor._net):
            note_inputs(ancestor._block, self._random_play())

    def __call__(self, blocks: Block, generation: int) -> Verdict:
        """Later generations differ less, so they get more episodes to tell them apart."""
        episodes = min(1 + (generation - 1) // _GENERATIONS_AN_EPISODE, _MOST_EPISODES)
        seeds, scores = [self._seed() for _ in range(episodes)], np.zeros(len(blocks))
        batch = len(blocks) if self.together else 1
        for first in range(0, len(blocks), batch):
            some = slice(first, first + batch)
            scores[some] = np.mean([self._totals(blocks[some], seed) for seed in seeds], axis=0)
            best = first + np.argsort(-scores[some], kind="stable")[:_CANDIDATES]
            if (solver := self._confirmed(blocks, best[scores[best] >= self._goal])) is not None:
                return Verdict(scores[: some.stop], solver)
        return Verdict(scores)

    def _confirmed(self, blocks: Block, members: NDArray[np.int64]) -> int | None:
        """One whose mean on new episodes keeps to the goal, and ends 2 standard errors above it."""
        at_once, totals = _CONFIRMING_TOGETHER if self.together else 1, np.zeros((len(members), 0))
        while len(members) and totals.shape[1] < _MOST_CONFIRMING:
            fresh = self._totals(blocks[members.repeat(at_once)], self._seed())
            totals = np.c_[totals, fresh.reshape(-1, at_once)]
            margins, count = totals.mean(axis=1) - self._goal, totals.shape[1]
            sure = margins - 2 * totals.std(axis=1) / math.sqrt(count)
            if count >= _FEWEST_CONFIRMING and sure.max() >= 0:
                return int(members[sure.argmax()])
            members, totals = members[margins >= 0], totals[margins >= 0]
        return None

    def _totals(self, blocks: Block, seed: int) -> Scores:
        if not self.together:
            return np.array([_episode(born(self._ancestor, it), self._env, seed) for it in blocks])
        import gymnasium

        assert self._env.spec is not None
        with closing(gymnasium.make_vec(self._env.spec.id, len(blocks))) as envs:
            return self._totals_together(blocks, envs, seed)

    def _totals_together(
        self, blocks: Block, envs: "VectorEnv[Any, Any, Any]", seed: int
    ) -> Scores:
        graph, count = self._ancestor, len(blocks)
        players = aligned_zeros(blocks.shape, np.uint8)
        players[:], observations = blocks, envs.reset(seed=seed)[0]
        votes, playing = np.zeros((count, len(graph._outputs)), np.float32), np.ones(count, bool)
        totals, how = np.zeros(count), (graph._action_ticks, votes, graph._general, graph._extras)
        frames, scaling = np.zeros((count, graph._frame.size), np.float32), graph._coding.inputs
        for _ in range(MOST_STEPS):
            frames[:] = observations.reshape(frames.shape)
            scaled = scaling.apply(frames) if scaling else frames
            if not kernels.act_each(players, playing, scaled, *how):
                raise EverlearnError(NOT_FINITE)
            actions = graph._answers.quantities(votes) if graph._answers.bounds else votes.argmax(1)
            observations, rewards, ended, truncated, _info = envs.step(actions)
            np.add(totals, rewards, out=totals, where=playing)
            playing[ended | truncated] = False
            if not np.count_nonzero(playing):
                break
        return totals

    def _random_play(self) -> NDArray[np.float32]:
        env, over = self._env, True
        seen: list[NDArray[Any]] = []
        env.action_space.seed(self._seed())
        while len(seen) < _STEPS_SAMPLED:
            if over:
                env.reset(seed=self._seed())
            observation, _, ended, truncated, _ = env.step(env.action_space.sample())
            seen.append(np.array(observation).ravel())
            over = ended or truncated
        return as_rows(seen, len(seen[0]))

    def _seed(self) -> int:
        return int(self._rng.integers(1 << 31))
