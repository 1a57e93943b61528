"""Hamming search and sparse distributed memory. The theory is in `everlearn.sdm.theory`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

# Imported on first use, so that an encoder does not wait for Numba, nor an index for the memory.
_HOMES = {
    "SDM": "memory",
    "Committee": "modules",
    "Encoder": "encoders",
    "HammingIndex": "index",
    "Hierarchy": "modules",
    "Recall": "recall",
    "SequenceMemory": "sequences",
    "bind": "algebra",
    "bundle": "algebra",
    "permute": "algebra",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
