"""Writing results: whole or not at all, compressed as the name says, and never over an input."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from everlearn.core.atomic import locked, replacing
from everlearn.core.display import printable
from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.paths import PathLike
from everlearn.core.reading import STANDARD_INPUT, compressing


@contextmanager
def writing(path: Path | None) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if no error is raised. None is standard output."""
    if path is None:
        sys.stdout.flush()
        yield _Terminal() if sys.stdout.isatty() else sys.stdout.buffer  # type: ignore[misc]
        return
    with explaining(f"write {path}"), ExitStack() as stack:
        target = path
        if path.is_file() or not path.exists():  # A device or a pipe cannot be replaced.
            stack.enter_context(locked(path))
            target = stack.enter_context(replacing(path))
        yield stack.enter_context(compressing(target, path.suffix))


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


def _identity(file: Any) -> object:
    """What is the same for all names of a regular file. Anything else has none."""
    is_path = isinstance(file, str | os.PathLike)
    with contextlib.suppress(OSError, AttributeError):
        status = os.stat(file if is_path else file.fileno())
        return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
    return os.path.realpath(file) if is_path else None


class _Terminal:
    """Standard output when it is a terminal, which must show records and not obey them."""

    def write(self, data: bytes) -> None:
        sys.stdout.write("\n".join(map(printable, data.split(b"\n"))))

    def flush(self) -> None:
        sys.stdout.flush()
