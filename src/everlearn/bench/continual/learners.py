"""Naming a learner as `module:factory`, and making one."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from everlearn.bench.domains import TextLearner
from everlearn.core.errors import EverlearnError

CMP = "everlearn.cmp:CMP"
DEPTH_LINE = "everlearn.cmp:CMP.depth_line"
TRANSFORMER = "everlearn.bench.continual.transformer:Transformer"
STREAM = "everlearn:StreamModel"
BIGRAM = "everlearn.bench.continual.bigram:Bigram"


def find(name: str) -> Callable[..., Any]:
    """The factory that `module:factory` names. The current folder is searched last."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        factory = pkgutil.resolve_name(name)
    except EverlearnError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        reason = "name its module without .py" if ".py:" in name else error
        raise EverlearnError(f"cannot find the learner {name}: {reason}") from error
    if not callable(factory):
        raise EverlearnError(f"{name} must be a class or function that makes a learner")
    return factory


def source_file(name: str) -> Path | None:
    """Where a user's learner is defined, so that editing it has its runs repeated."""
    find(name)
    module = name.partition(":")[0]
    file = getattr(sys.modules.get(module), "__file__", None)
    return Path(file) if file and module.partition(".")[0] != "everlearn" else None


def takes(name: str, argument: str) -> bool:
    """Whether the factory has a parameter of this name."""
    return argument in _signature(CMP if name == DEPTH_LINE else name).parameters


def make(name: str, options: Mapping[str, Any], seed: int | None) -> TextLearner:
    """Call the factory with the options, and with the seed if it takes one."""
    arguments = {"seed": seed} if seed is not None and takes(name, "seed") else {}
    try:
        call = _signature(name).bind(**arguments | dict(options))
    except TypeError as error:
        raise EverlearnError(f"cannot call {name}: {error}") from error
    return find(name)(*call.args, **call.kwargs)


def _signature(name: str) -> inspect.Signature:
    factory = find(name)
    try:
        return inspect.signature(factory)
    except ValueError:  # A compiled class may not tell its parameters, so it is given none.
        return inspect.Signature()
