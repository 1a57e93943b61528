"""Hamming search, sparse distributed memory and its theory."""

from everlearn.core.encoders import Encoder
from everlearn.sdm.index import HammingIndex
from everlearn.sdm.memory import SDM
from everlearn.sdm.recall import Recall

__all__ = ["SDM", "Encoder", "HammingIndex", "Recall"]
