"""The time of CMP's training step, beside the dense transcription's in the same run."""

from pathlib import Path
from statistics import median

import numpy as np

from everlearn.bench import domains
from everlearn.core.errors import needing_extra

with needing_extra("torch", "CMP"):
    import torch

    from benchmarks.cmp import dense
    from everlearn.cmp import CMP, tensors
    from everlearn.cmp.settings import Settings
    from everlearn.cmp.windows import Sampler

_STEPS = 32
"""Timed together through `learn`, so that drawing windows and making frozen codes are counted."""


def measure(folder: Path, device: str, r: int, rounds: int) -> dict[str, float]:
    """Medians over rounds in which the two take turns, on one thread."""
    text, model = domains.load(folder)[0].training, CMP(r, _STEPS, device)
    settings = Settings(**model.settings)
    weights = {name: each.to(device) for name, each in tensors.initial(settings).items()}
    sampler = Sampler(text, settings.context, settings.length, np.random.default_rng(0))

    def sparse_steps() -> float:
        model.learn(text)
        return model.throttles["bias"]  # Reading a result waits for a GPU to finish.

    def dense_step() -> float:
        windows = sampler.draw(settings.batch, model.device)
        return float(dense.step(weights, windows, settings.rate, settings.protection)[0, 0, 0])

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        turns = [
            (domains.timed(sparse_steps) / _STEPS, domains.timed(dense_step)) for _ in range(rounds)
        ]
    finally:
        torch.set_num_threads(threads)
    return {
        "step_ms": 1000 * median(ours for ours, _ in turns),
        "dense_step_ms": 1000 * median(theirs for _, theirs in turns),
        "times_as_fast": median(theirs / ours for ours, theirs in turns),
    }
