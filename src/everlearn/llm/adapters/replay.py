"""Which older memories a round trains on again."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.settings import Settings
from everlearn.memory.episodes import distributed
from everlearn.sdm import HammingIndex

_HALF_LIFE = 30 * 86400.0


def choose_replay(
    codes: NDArray[np.uint8],
    times: Sequence[float],
    count: int,
    rng: np.random.Generator,
    sdm: Collection[str] = Settings.sdm,
) -> list[int]:
    """Draw memories by novelty and recency. `sdm` is as in `Settings`."""
    if len(codes) <= count:
        return list(range(len(codes)))
    weights = replay_weights(codes, times, "novelty" in sdm)
    drawn = rng.choice(len(codes), count, replace=False, p=weights / weights.sum()).tolist()
    return list(dict.fromkeys(distributed.read_back(codes, drawn))) if "replay" in sdm else drawn


def replay_weights(
    codes: NDArray[np.uint8], times: Sequence[float], by_sdm: bool
) -> NDArray[np.float64]:
    """Novelty is an SDM's error before the write, or the distance to the nearest other code."""
    if by_sdm:
        novelty = distributed.novelty_in_turn(codes)
    else:
        index = HammingIndex(8 * codes.shape[1])
        index.add(codes)
        novelty = index.search(codes, 2)[0][:, 1].astype(np.int64)
    ages = max(times) - np.array(times)
    return (novelty + 1.0) * (1 + 0.5 ** (ages / _HALF_LIFE))
