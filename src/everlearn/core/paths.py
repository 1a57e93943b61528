"""Paths as callers give them."""

import os
from pathlib import Path

from everlearn.core.errors import EverlearnError

PathLike = str | os.PathLike[str]


def as_path(path: object) -> Path:
    """A caller's path, or an error if it is not one."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in str(path):
        raise EverlearnError(f"expected a path, not {path!r:.60}")
    return Path(path)
