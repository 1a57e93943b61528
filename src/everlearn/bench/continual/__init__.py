"""The CMP paper's protocol for any text learner, its baselines, and each of its experiments."""

from everlearn.bench.continual.bigram import Bigram
from everlearn.bench.continual.protocol import Trial, evaluate

__all__ = ["Bigram", "Trial", "evaluate"]
