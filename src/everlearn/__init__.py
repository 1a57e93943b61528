"""Models that keep learning after they ship: in one pass, on a CPU, without forgetting."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from everlearn.core.errors import ConflictError, EverlearnError, ModelFileError

if TYPE_CHECKING:
    from everlearn.classify import Classifier
    from everlearn.logs import LogModel
    from everlearn.memory import Memory
    from everlearn.sdm import SDM
    from everlearn.stream import StreamModel
    from everlearn.words import WordModel

__version__ = "0.1.0"
__all__ = [
    "SDM",
    "Classifier",
    "ConflictError",
    "EverlearnError",
    "LogModel",
    "Memory",
    "ModelFileError",
    "StreamModel",
    "WordModel",
]

# Imported on first use, so that `everlearn --help` does not wait for Numba.
_LEARNERS = {
    "Classifier": "everlearn.classify",
    "LogModel": "everlearn.logs",
    "Memory": "everlearn.memory",
    "SDM": "everlearn.sdm",
    "StreamModel": "everlearn.stream",
    "WordModel": "everlearn.words",
}


def __getattr__(name: str) -> Any:
    if name not in _LEARNERS:
        raise AttributeError(f"module 'everlearn' has no attribute {name!r}")
    return getattr(import_module(_LEARNERS[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
