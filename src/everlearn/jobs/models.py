"""The kinds of model that learn and score text."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from everlearn.core import model_file
from everlearn.core.errors import one_of

_CLASSES = {
    "stream": "everlearn.stream:StreamModel",
    "logs": "everlearn.jobs.logs:LogModel",
    "cmp": "everlearn.cmp:CMP",
}
_PRESETS = "default", "fast", "logs", "paper"


def load_model(path: Path) -> Any:
    """Open a text model of whichever kind the file holds."""
    kind, _ = model_file.identify(path)
    return resolve_name(_CLASSES.get(kind, _CLASSES["stream"])).load(path)


def new_model(preset: str, max_size: int | None) -> Any:
    if one_of("preset", preset, _PRESETS) == "paper":
        return resolve_name(_CLASSES["cmp"])()
    if preset == "logs":
        return resolve_name(_CLASSES["logs"])(max_size)
    return resolve_name(_CLASSES["stream"])(preset, max_size)
