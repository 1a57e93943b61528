"""Replacing a file in one step, with other writers kept away."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from everlearn.core.errors import ConflictError, ModelFileError, explaining

_held: list[Path] = []
"""The files whose locks this process holds."""


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Keep other writers away from a model file. The holder may take the lock again."""
    import filelock  # Only writers pay for this import.

    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ModelFileError(f"cannot write {path}: it is not a regular file")
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), is_singleton=True)
    with explaining(f"write {path}", ModelFileError):
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            if not wait:
                raise ConflictError(f"{path} is in use by another writer") from None
            logging.getLogger(__name__).info("Waiting for another writer of %s...", path)
            lock.acquire()
    _held.append(target)
    try:
        yield
    finally:
        _held.remove(target)
        # Removed while held: filelock starts again if the file that it has locked is gone.
        if lock.lock_counter == 1 and os.name == "posix":
            with suppress(OSError):
                os.unlink(lock.lock_file)
        lock.release()


def is_locked(path: Path) -> bool:
    """Whether this process holds the file's lock, and so means to replace it."""
    return path.resolve() in _held


def clear_leftovers(path: Path) -> None:
    """Remove the lock and temporary file of a killed writer. Those of a live one stay."""
    target = path.resolve()
    if _temporary(target).exists() or target.with_name(f".{target.name}.lock").exists():
        with suppress(ModelFileError, OSError), locked(target, wait=False):
            _temporary(target).unlink(missing_ok=True)


def _temporary(target: Path) -> Path:
    # One fixed name, so that the next save clears away what a killed one left.
    return target.with_name(f".{target.name}.tmp")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, then sync it and rename it over `path`. Needs the lock."""
    target = path.resolve()
    temporary = _temporary(target)
    try:
        temporary.unlink(missing_ok=True)
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        _sync(temporary, os.O_RDWR)
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    if os.name == "posix":
        _sync(target.parent, os.O_RDONLY)


def _sync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
