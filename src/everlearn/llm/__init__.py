"""A language model that remembers: episodes, taught facts, and consolidation."""

from everlearn.core.errors import needing_extra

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
