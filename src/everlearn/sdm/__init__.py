"""Hamming search and sparse distributed memory. The theory is in `everlearn.sdm.theory`."""

from everlearn.sdm.algebra import bind, bundle, permute
from everlearn.sdm.encoders import Encoder
from everlearn.sdm.index import HammingIndex
from everlearn.sdm.memory import SDM
from everlearn.sdm.modules import Committee, Hierarchy
from everlearn.sdm.recall import Recall
from everlearn.sdm.sequences import SequenceMemory

__all__ = [
    "SDM",
    "Committee",
    "Encoder",
    "HammingIndex",
    "Hierarchy",
    "Recall",
    "SequenceMemory",
    "bind",
    "bundle",
    "permute",
]
