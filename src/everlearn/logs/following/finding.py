"""Which files there are to follow, now and as more appear, and which are copies of others."""

import glob
import logging
import os
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress

from everlearn.core.compression import COMPRESSIONS
from everlearn.core.encodings import UTF16_MARKS
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import STANDARD_INPUT, Input, is_url
from everlearn.core.storage import is_archive
from everlearn.logs.following.files import Position

_PACKED = r"(?:\.(?:gz|bz2|xz|zst))?"
_DATE = r"[-._]\d{4}-?\d\d-?\d\d[-\d._T]*?"
_ROTATED = re.compile(
    rf"(.+?)(?:\.\d+|[-._]old|{_DATE}|[-_]\d+(?=\.(?:gz|bz2|xz|zst)$)){_PACKED}|(.+?)(?:\.\d+|{_DATE})(\.[a-z]+){_PACKED}"
)
_SNIFFED = 8192

_log = logging.getLogger(__name__)


def original(path: str) -> str:
    """The path that this one is named as an old copy of: app.log for app.log.2.gz. Or itself."""
    folder, name = os.path.split(path)
    if found := _ROTATED.fullmatch(name):
        return os.path.join(folder, found[1] or found[2] + found[3])
    stem, suffix = os.path.splitext(path)
    return stem if suffix in COMPRESSIONS else path


def is_stream(location: str) -> bool:
    """Whether something can be read only from its start to its end, as a pipe or a URL."""
    if location == STANDARD_INPUT or is_url(location):
        return True
    return os.path.exists(location) and not (os.path.isfile(location) or os.path.isdir(location))


class Finder:
    """Lists the files that some names, folders and globs stand for."""

    def __init__(self, patterns: list[str], follow: bool, excluded: Collection[str]) -> None:
        self._patterns, self._excluded = patterns, set(map(os.path.realpath, excluded))
        self._known: set[str] = set()
        self._skipped: dict[str, tuple[int, int]] = {}
        self._outputs = set[tuple[int, int]]()
        for descriptor in (1, 2):
            with suppress(OSError):
                self._outputs.add(((status := os.fstat(descriptor)).st_dev, status.st_ino))
        self.named = {
            os.path.abspath(each)
            for each in patterns
            if os.path.isfile(each) or not (glob.has_magic(each) or os.path.isdir(each))
        }
        """The files that were asked for by name."""
        for pattern in patterns:
            if is_archive(pattern) and os.path.isfile(pattern):
                raise EverlearnError(f"{pattern} is an archive, which cannot be watched; unpack it")
            if next(self._matches(pattern), None):
                continue
            if not follow or not (
                glob.has_magic(pattern) or os.path.isdir(os.path.dirname(os.path.abspath(pattern)))
            ):
                raise EverlearnError(_nothing_at(pattern))
            _log.warning("Waiting for a file at %s", pattern)

    def new_files(self) -> list[tuple[str, str]]:
        """The absolute path and the name of each file that was not listed before."""
        found, skipped = [], 0
        for name in (name for pattern in self._patterns for name in self._matches(pattern)):
            if name in self._known or (path := os.path.abspath(name)) in self._known:
                continue
            with suppress(FileNotFoundError):
                status = os.stat(path)
                if (status.st_dev, status.st_ino) in self._outputs and path in self.named:
                    raise EverlearnError(f"{name} is both an input and the output")
                if path in self.named and os.path.realpath(path) in self._excluded:
                    raise EverlearnError(f"{name} is the model, and no log")
                if path in self.named:
                    require_log(Input(name))
                if self._skipped.get(path) == (status.st_ino, min(status.st_size, _SNIFFED)):
                    continue
                if path in self.named or self._is_log(path, status):
                    self._known |= {name, path}
                    found.append((path, name))
                else:
                    skipped += path not in self._skipped
                    self._skipped[path] = status.st_ino, min(status.st_size, _SNIFFED)
        if skipped:
            _log.warning("Skipped %d files that are binary, special or unreadable", skipped)
        return found

    def forget(self, path: str, name: str) -> None:
        """List a file again if it comes back."""
        self._known -= {path, name}

    def _matches(self, pattern: str) -> Iterator[str]:
        magic = glob.has_magic(pattern) and not os.path.lexists(pattern)
        for match in sorted(glob.glob(pattern, recursive=True)) if magic else [pattern]:
            if match in self._known or os.path.isfile(match):
                yield match
            elif "**" not in pattern:
                for parent, folders, names in os.walk(match):
                    folders[:] = sorted(name for name in folders if not name.startswith("."))
                    yield from (
                        os.path.join(parent, name)
                        for name in sorted(names)
                        if not name.startswith(".")
                    )

    def _is_log(self, path: str, status: os.stat_result) -> bool:
        if not stat.S_ISREG(status.st_mode) or (status.st_dev, status.st_ino) in self._outputs:
            return False
        try:
            with open(path, "rb", buffering=0) as file:
                start = file.read(_SNIFFED)
        except PermissionError:
            return False
        if os.path.splitext(path)[1].lower() in COMPRESSIONS:
            return os.path.realpath(path) not in self._excluded and ".tar." not in path
        return not _is_binary(start)


def require_log(source: Input) -> None:
    """Refuse a binary file that was named as a log. A pipe is not waited for."""
    if source.size and _is_binary(source.start):
        raise EverlearnError(f"{source.name} is a binary file, and no log")


def _is_binary(start: bytes) -> bool:
    # Zero bytes at the start are what copy-and-truncate leaves, and a crash leaves a run.
    text = re.sub(rb"\A\0+|\0{64,}", b"", start) if b"\0" in start else start
    return b"\0" in text and not start.startswith(UTF16_MARKS)


def _nothing_at(pattern: str) -> str:
    if os.path.isdir(pattern):
        return f"{pattern} holds no text files"
    return (
        f"no file matches {pattern}"
        if glob.has_magic(pattern)
        else f"cannot read {pattern}: No such file or directory"
    )


class Relatives:
    """Knows a file by its content and not by its name, as `files.Neighbours` asks.

    Two logs may start alike, so the same start makes a copy only with the same inode, or with the
    name of an old copy.
    """

    def __init__(self, positions: dict[str, Position]) -> None:
        self._positions = positions
        self.followed: set[str] = set()
        self._families: dict[str, set[str]] = defaultdict(set)
        self._owners: dict[int, str] = {}
        self._listings: dict[str, tuple[int, dict[int | str, list[str]]]] = {}
        for path in positions:
            self.note(path)

    def note(self, path: str) -> None:
        """Take in what has been read at a path."""
        self._families[original(path)].add(path)
        for *_, inode in self._positions[path].heads:
            self._owners[inode] = path

    def forget(self, path: str) -> None:
        """Drop the position of a path that is gone."""
        self.followed.discard(path)
        for *_, inode in self._positions.pop(path).heads:
            if self._owners.get(inode) == path:
                del self._owners[inode]
        self._families[original(path)].discard(path)
        if not self._families[original(path)]:
            del self._families[original(path)]

    def refresh(self) -> None:
        """List the folders afresh when next asked."""
        self._listings.clear()

    def with_inode(self, path: str, inode: int) -> list[str]:
        """The files in the same folder that have an inode."""
        return self._listing(os.path.dirname(path)).get(inode, [])

    def rotated(self, path: str) -> list[str]:
        """The files that are named as old copies of a path, oldest first."""
        times = {}
        for other in self._listing(os.path.dirname(path)).get(path, []):
            with suppress(FileNotFoundError):
                times[other] = os.stat(other).st_mtime_ns
        return sorted(times, key=times.__getitem__)

    def is_copy(self, path: str, status: os.stat_result, head: bytes) -> bool:
        """Whether a file's content was read under another name."""
        owner = self._owners.get(status.st_ino, path)
        if owner != path and self._positions[owner].has_read(head, status.st_ino):
            return True
        base = original(path)
        if base == path:
            return False
        if base in self._positions and status.st_mtime < self._positions[base].unknown_before:
            return True
        return any(
            self._positions[other].has_read(head)
            for other in self._families.get(base, ())
            if other != path
        )

    def hand_over(self, path: str, status: os.stat_result) -> bool:
        """If a file was renamed and nothing follows its old name, move the position to the new."""
        owner = self._owners.get(status.st_ino, path)
        if owner in self.followed or self._positions[owner].inode != status.st_ino:
            return False
        vars(self._positions[path]).update(vars(self._positions[owner]))
        self.forget(owner)
        self.note(path)
        return True

    def _listing(self, folder: str) -> dict[int | str, list[str]]:
        """A folder's files, by inode and by the path that they are named as copies of."""
        try:
            changed = os.stat(folder).st_mtime_ns
            if self._listings.get(folder, (None,))[0] != changed:
                listing: dict[int | str, list[str]] = defaultdict(list)
                for entry in os.scandir(folder):
                    listing[entry.inode()].append(entry.path)
                    if (base := original(entry.path)) != entry.path:
                        listing[base].append(entry.path)
                self._listings[folder] = changed, listing
        except FileNotFoundError:
            return {}
        return self._listings[folder][1]
