"""A memory for agents and assistants: what was said, found again. It needs no PyTorch."""

from everlearn.core.errors import needing_extra

with needing_extra("memory", "the memory"):
    from everlearn.memory.api import Memory
from everlearn.memory.episodes.recall import HEURISTICS, Recalled
from everlearn.memory.episodes.store import Episode
from everlearn.memory.erasing import Erased, Forgotten
from everlearn.memory.errors import MemoryFullError, NoSuchMemoryError
from everlearn.memory.listening import Heard

__all__ = [
    "HEURISTICS",
    "Episode",
    "Erased",
    "Forgotten",
    "Heard",
    "Memory",
    "MemoryFullError",
    "NoSuchMemoryError",
    "Recalled",
]
