"""A language model that remembers: episodes, taught facts, and consolidation."""

import os

from everlearn.core.errors import needing_extra

# PyTorch's threads spin while they wait, so on a busy machine each holds up the one that it waits
# for. A thirtieth of OpenMP's usual spin did best in `python -m benchmarks serving --part threads`.
# It is read when PyTorch is first imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

with needing_extra("llm", "the assistant"):
    from everlearn.llm.assistant import Assistant
from everlearn.llm.facts.book import Fact
from everlearn.llm.sampling import Sampling
from everlearn.llm.settings import FeedForward, Settings, TopK
from everlearn.memory import Episode, Recalled

__all__ = [
    "Assistant",
    "Episode",
    "Fact",
    "FeedForward",
    "Recalled",
    "Sampling",
    "Settings",
    "TopK",
]
