"""A script that measures a byte preset in whichever checkout is first on the PYTHONPATH.

    python -P byte_worker.py learn DOMAINS MODEL PRESET ADAPT
    python -P byte_worker.py score DOMAINS MODEL

It prints one JSON object, and imports only what the first release has.
"""

import json
import sys
from collections.abc import Callable
from statistics import median

from everlearn import StreamModel
from everlearn.bench import domains
from everlearn.bench.metrics import backward_transfer, final_bits, forgetting

_ROUNDS = 3


def learn(folder: str, path: str, preset: str, adapt: str) -> dict[str, float]:
    """Learn the domains in turn, and save the model."""
    model = StreamModel(preset, threads=1)
    if adapt == "adapt":
        model.adapt = True
    matrix = domains.learn_in_turn(model, domains.load(folder)).matrix
    model.save(path)
    return {
        "final": final_bits(matrix),
        "bwt": backward_transfer(matrix),
        "worst_forgetting": float(forgetting(matrix).max()),
    }


def score(folder: str, path: str) -> dict[str, float]:
    """Time the saved model on the test passages, with the checkout's own defaults."""
    passages = [passage for domain in domains.load(folder) for passage in domain.passages]
    model = StreamModel.load(path)
    model.threads = 1
    model.score_many(passages)
    seconds = median(domains.timed(lambda: model.score_many(passages)) for _ in range(_ROUNDS))
    return {"mb_per_s": sum(map(len, passages)) / seconds / 1e6}


if __name__ == "__main__":
    parts: dict[str, Callable[..., object]] = {"learn": learn, "score": score}
    print(json.dumps(parts[sys.argv[1]](*sys.argv[2:])))
