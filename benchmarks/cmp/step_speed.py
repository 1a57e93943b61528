"""The time of CMP's training step, beside the dense transcription's in the same run."""

from functools import partial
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
    """Medians over rounds in which each takes a turn, on one thread.

    The transcription's memory is stepwise: a Python loop over bytes would be too easy to beat.
    """
    text, model = domains.load(folder)[0].training, CMP(r, _STEPS, device)
    stepwise = CMP(r, _STEPS, device, memory="stepwise")
    settings = Settings(**stepwise.settings)
    weights = {name: each.to(device) for name, each in tensors.initial(settings).items()}
    sampler = Sampler(text, settings.context, settings.length, np.random.default_rng(0))

    def sparse_steps(learner: CMP) -> float:
        learner.learn(text)
        return learner.throttles["bias"]  # Reading a result waits for a GPU to finish.

    def dense_step() -> float:
        windows = sampler.draw(settings.batch, model.device)
        logits = dense.step(weights, windows, settings.rate, settings.protection, recurrent=False)
        return float(logits[0, 0, 0])

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        turns = [
            (
                domains.timed(partial(sparse_steps, model)) / _STEPS,
                domains.timed(partial(sparse_steps, stepwise)) / _STEPS,
                domains.timed(dense_step),
            )
            for _ in range(rounds)
        ]
    finally:
        torch.set_num_threads(threads)
    times = 1000 * np.median(turns, axis=0)
    row = dict(zip(("step_ms", "stepwise_ms", "dense_step_ms"), times.tolist(), strict=True))
    return row | {"times_as_fast": median(theirs / ours for ours, _, theirs in turns)}
