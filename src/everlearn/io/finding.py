"""From what a user names (files, folders, archives, globs, URLs) to the inputs it stands for."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from everlearn.core.errors import DamagedInputError, EverlearnError, explaining
from everlearn.core.paths import PathLike, as_path
from everlearn.core.reading import STANDARD_INPUT, Dialect, Input, Member, is_url, open_archive
from everlearn.core.storage import file_system, is_archive
from everlearn.io.formats import BINARY_FORMATS, format_of

Paths = PathLike | Iterable[PathLike]

_HIDDEN = ".", "~$"  # The second is the lock file of an open workbook.


def find_inputs(paths: Paths, dialect: Dialect | None = None) -> list[Input]:
    """Check that every path exists, and replace each folder, archive or glob with its files."""
    if isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable):
        paths = [paths]
    inputs = []
    for given in paths:
        as_path(given)
        locations = _matches(pattern := os.fspath(given))
        for location in locations:
            source = Input(location, dialect=dialect or Dialect())
            if locations != [pattern]:
                fixed = re.split(r"[*?\[]", Input(pattern).name)[0]
                source = replace(source, root=os.path.dirname(fixed) or os.curdir)
            if members := _named_members(source):
                inputs += members
                continue
            holds_files = _is_folder(source) or (is_archive(source.name) and source.size)
            inputs += _readable_files(source) if holds_files else [source]
    return inputs


def find_input(path: PathLike, dialect: Dialect | None = None) -> Input:
    """The one input that a path stands for, which may be the only file in an archive."""
    first, *others = find_inputs(path, dialect)
    if others:
        raise EverlearnError(
            f"{Input(os.fspath(path)).name} holds {len(others) + 1} files; give one"
        )
    return first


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
    return sorted(match for match in found if "**" not in pattern or not _is_folder(Input(match)))


def _named_members(source: Input) -> list[Input]:
    """What a path that leads into an archive stands for. Models list their sources so."""
    path = Path(source.location)
    if is_url(source.location) or os.path.lexists(path):
        return []
    holder = next((str(each) for each in path.parents if os.path.isfile(each)), "")
    if not is_archive(holder):
        return []
    members = _members(replace(source, location=holder), Counter())
    found = [each for each in members if Path(each.name) == path]
    if not found:
        raise EverlearnError(f"{holder} holds no file {path.relative_to(holder)}")
    return found


def _is_folder(source: Input) -> bool:
    if source.location == STANDARD_INPUT:
        return False
    return source.details.get("type") == "directory" or os.path.isdir(source.location)


def _readable_files(folder: Input) -> list[Input]:
    found, skipped = [], Counter[str]()
    for file in _walk(folder, skipped) if _is_folder(folder) else [folder]:
        for each in _members(file, skipped) if is_archive(file.name) and file.size else [file]:
            is_damaged_archive = is_archive(each.name) and not each.member
            is_known = is_damaged_archive or format_of(each.name) in BINARY_FORMATS
            if each.size is None or (not is_known and each.is_binary()):
                skipped["binary"] += 1
            else:
                found.append(replace(each, in_folder=True, root=folder.root or folder.name))
    counts = f"{skipped['hidden']} hidden and {skipped['binary']} binary or special"
    if not found:
        raise EverlearnError(f"{folder.name} holds no text files ({counts} skipped)")
    if skipped.total():
        logging.getLogger(__name__).warning("Skipped in %s: %s", folder.name, counts)
    return found


def _walk(folder: Input, skipped: Counter[str]) -> list[Input]:
    def refuse(error: OSError) -> None:
        with explaining(f"read {error.filename}"):
            raise error

    found, where = [], folder.location
    with folder.explaining():
        files, root = file_system(where) if is_url(where) else (None, where)
        walk = files.walk(root, on_error=refuse) if files else os.walk(root, onerror=refuse)
        for parent, folders, names in walk:
            skipped["hidden"] += sum(name.startswith(_HIDDEN) for name in folders + names)
            folders[:] = sorted(name for name in folders if not name.startswith(_HIDDEN))
            for name in sorted(name for name in names if name and not name.startswith(_HIDDEN)):
                place = files.unstrip_protocol(f"{parent}/{name}") if files else None
                found.append(Input(place or os.path.join(parent, name), dialect=folder.dialect))
    return found


def _members(source: Input, skipped: Counter[str]) -> Iterator[Input]:
    """An archive's files, in the order of a folder's. Archives within it are not opened."""
    location = source.location if is_url(source.location) else os.path.abspath(source.location)
    archive, version = Input(location, source.name), repr(source.details)
    try:
        sizes = open_archive(archive, version).sizes
    except DamagedInputError:
        yield source  # Reading it fails again, where the job can set it aside.
        return
    for path in sorted(sizes, key=lambda path: (path.split("/")[:-1], path)):
        if any(part.startswith(_HIDDEN) for part in path.split("/")):
            skipped["hidden"] += 1
        elif is_archive(path):
            skipped["binary"] += 1
        else:
            member = Member(archive, version, path, sizes[path])
            yield Input(f"{source.name}/{path}", dialect=source.dialect, member=member)
