"""Reading a model file, changing single settings, and naming the field that is wrong."""

import copy
import functools
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from pydantic import ValidationError

from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike, as_path
from everlearn.core.reading import Input
from everlearn.graph.spec import Spec

Model = PathLike | Mapping[str, Any] | Spec

_LARGEST_FILE = 1 << 20
_SHIPPED = resources.files("everlearn.graph") / "models"


def shipped_names() -> list[str]:
    """The models that come with everlearn."""
    return sorted(file.name.removesuffix(".toml") for file in _SHIPPED.iterdir())


def shipped_text(name: str) -> str:
    """The file of a model that comes with everlearn."""
    if name not in shipped_names():
        raise EverlearnError(
            f"{name} is neither a file nor a shipped model ({', '.join(shipped_names())})"
        )
    return (_SHIPPED / f"{name}.toml").read_text(encoding="utf-8")


@functools.cache
def shipped(name: str) -> Mapping[str, Any]:
    """A shipped model's tables, whatever files the working folder holds."""
    return tomllib.loads(shipped_text(name))


def load_spec(model: Model, settings: Mapping[str, Any] | None = None) -> Spec:
    """Validate a model, after changing `settings`: dotted keys, where None removes a key.

    The model is the name of a shipped one, the path of a TOML file, or such a file's tables.
    """
    if isinstance(model, Spec):
        model = model.as_table()
    table = copy.deepcopy(dict(model)) if isinstance(model, Mapping) else _read(model)
    for key, value in (settings or {}).items():
        _change(table, key, value)
    try:
        return Spec.model_validate(table)
    except ValidationError as error:
        # A misspelt key explains the missing one that it was meant to be.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        problem = {"extra_forbidden": "no such setting", "missing": "is missing"}.get(
            first["type"], first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        )
        place = ["" if isinstance(model, Mapping) else str(model), ".".join(map(str, first["loc"]))]
        raise EverlearnError(": ".join([*filter(None, place), problem])) from error


def parse_setting(text: str) -> tuple[str, Any]:
    """Split "regions.memory.leak=0.9" into its key and its TOML value."""
    key, _, value = text.partition("=")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except (ValueError, RecursionError) as error:
        if value.strip().isidentifier():  # The shell has taken the quotes off a word.
            return key.strip(), value.strip()
        raise EverlearnError(
            f"{text!r:.80} is not a setting such as regions.pool.size=50"
        ) from error


def _read(model: PathLike) -> dict[str, Any]:
    path = as_path(model)
    if path.is_dir() and str(model) not in shipped_names():
        raise EverlearnError(f"{path} is a folder, not a model file")
    if isinstance(model, str) and model.isidentifier() and not path.is_file():
        return copy.deepcopy(dict(shipped(model)))
    text = b""
    for block in Input(str(path)).blocks():
        text += block
        if len(text) > _LARGEST_FILE:
            raise EverlearnError(f"{path} is over 1 MiB, too large for a model file")
    try:
        return tomllib.loads(text.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise EverlearnError(f"{path} is not a TOML file in UTF-8: {error}") from error


def _change(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = str(key).split(".")
    for parent in parents:
        table = table.setdefault(parent, {})
        if not isinstance(table, dict):
            raise EverlearnError(f"{key}: {parent} is not a table")
    if value is not None:
        table[last] = value
    elif table.pop(last, None) is None:
        raise EverlearnError(f"{key}: the model does not set this, so it cannot be left out")
