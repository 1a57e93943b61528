"""Writing results: whole or not at all, compressed as named, and never over an input or model."""

import codecs
import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from everlearn.core.atomic import locked, replacing
from everlearn.core.compression import compressing
from everlearn.core.display import printable
from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.model_file import is_model
from everlearn.core.paths import PathLike
from everlearn.core.reading import STANDARD_INPUT


@contextmanager
def writing(path: Path | None, compress: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if no error is raised. None is standard output."""
    if path is None:
        sys.stdout.flush()
        yield _Terminal() if sys.stdout.isatty() else sys.stdout.buffer  # type: ignore[misc]
        return
    with ExitStack() as stack:
        with explaining(f"write {path}"):
            target = path
            if path.is_file() or not path.exists():  # A device or a pipe cannot be replaced.
                stack.enter_context(locked(path))
                refuse_model(path)
                target = stack.enter_context(replacing(path))
            file = stack.enter_context(compressing(target, path.suffix if compress else ""))
        try:
            yield _Named(file, path)  # type: ignore[misc]
        except BaseException as error:
            with contextlib.suppress(OSError):  # Closing may fail too, and would hide the cause.
                stack.__exit__(type(error), error, error.__traceback__)
            raise
        with explaining(f"write {path}"):
            stack.close()


def refuse_overwriting(inputs: Iterable[PathLike], outputs: Iterable[Path | None]) -> None:
    """Raise if an output is an input or another output, under whatever name or link."""
    taken = {_identity(sys.stdin if path == STANDARD_INPUT else path) for path in inputs}
    written = set()
    for path in outputs:
        identity = _identity(sys.stdout if path is None else path)
        if identity is not None and (identity in taken or identity in written):
            role = "an input" if identity in taken else "another output"
            raise EverlearnError(f"{path or 'standard output'} is also {role}; choose another")
        written.add(identity)


def refuse_model(path: Path) -> None:
    """Raise if a file that is about to be replaced by results holds a model."""
    if is_model(path):
        raise EverlearnError(f"{path} is a saved model, which no output replaces; choose another")


def _identity(file: Any) -> object:
    """What is the same for all names of a regular file. Anything else has none."""
    is_path = isinstance(file, str | os.PathLike)
    with contextlib.suppress(OSError, AttributeError):
        status = os.stat(file if is_path else file.fileno())
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return os.path.realpath(file) if is_path else None


class _Named:
    """A file that takes the blame for its own failures, and for no other output's."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._action = file, f"write {path}"

    def write(self, data: bytes) -> int:
        with explaining(self._action):
            return self._file.write(data)

    def flush(self) -> None:
        with explaining(self._action):
            self._file.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class _Terminal:
    """Standard output when it is a terminal, which must show records and not obey them."""

    def write(self, data: bytes) -> None:
        lines = data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").split(b"\n")
        sys.stdout.write("\n".join(map(printable, lines)))

    def flush(self) -> None:
        sys.stdout.flush()
