"""From what a user names (files, folders, globs, URLs) to the inputs that it stands for."""

import glob
import logging
import os
from collections.abc import Iterable

from everlearn.core.errors import EverlearnError, explaining
from everlearn.core.paths import PathLike, as_path
from everlearn.core.reading import STANDARD_INPUT, Input, file_system, is_url, suffix_of

Paths = PathLike | Iterable[PathLike]


def find_inputs(paths: Paths) -> list[Input]:
    """Check that every path exists, and replace each folder or glob with its files, in order."""
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        paths = [paths]
    inputs = []
    for given in paths:
        as_path(given)
        for location in _matches(os.fspath(given)):
            inputs += _readable_files(location) if _is_folder(location) else [Input(location)]
    return inputs


def _matches(pattern: str) -> list[str]:
    # In a URL, a question mark starts the query.
    if "*" in pattern.partition("?")[0] and is_url(pattern):
        with Input(pattern).explaining():
            files, path = file_system(pattern)
            found = [files.unstrip_protocol(match) for match in files.glob(path)]
    elif glob.has_magic(pattern) and not is_url(pattern) and not os.path.lexists(pattern):
        found = glob.glob(pattern, recursive=True)
    else:
        return [pattern]
    if not found:
        raise EverlearnError(f"no file matches {Input(pattern).name}")
    # A pattern that descends by itself would otherwise give each file once for each level.
    return sorted(match for match in found if "**" not in pattern or not _is_folder(match))


def _is_folder(location: str) -> bool:
    if location == STANDARD_INPUT:
        return False
    return Input(location).details.get("type") == "directory" or os.path.isdir(location)


def _readable_files(folder: str) -> list[Input]:
    def refuse(error: OSError) -> None:
        with explaining(f"read {error.filename}"):
            raise error

    found, hidden, binary, named = [], 0, 0, Input(folder)
    with named.explaining():
        files, root = file_system(folder) if is_url(folder) else (None, folder)
        walk = files.walk(root, on_error=refuse) if files else os.walk(root, onerror=refuse)
        for parent, folders, names in walk:
            hidden += sum(name.startswith(".") for name in folders + names)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for name in sorted(name for name in names if name and not name.startswith(".")):
                place = files.unstrip_protocol(f"{parent}/{name}") if files else None
                file = Input(place or os.path.join(parent, name), in_folder=True)
                if file.size is None or (suffix_of(name) != ".parquet" and file.is_binary()):
                    binary += 1
                else:
                    found.append(file)
    skipped = f"{hidden} hidden and {binary} binary or special"
    if not found:
        raise EverlearnError(f"{named.name} holds no text files ({skipped} skipped)")
    if hidden or binary:
        logging.getLogger(__name__).warning("Skipped in %s: %s", named.name, skipped)
    return found
