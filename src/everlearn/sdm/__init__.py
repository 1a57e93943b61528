"""Hamming search, sparse distributed memory and its theory."""

from everlearn.core.encoders import Encoder
from everlearn.sdm.index import HammingIndex

__all__ = ["Encoder", "HammingIndex"]
