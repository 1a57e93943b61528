"""All the logs of one watch: the files that are found, and the pipes."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input
from everlearn.io.finding import find_inputs
from everlearn.logs.following.files import Block, FollowedFile, Position
from everlearn.logs.following.finding import Finder, Relatives, is_stream, original
from everlearn.logs.following.streams import FollowedStream

_MOST_OPEN = 200
"""Below the limit of 256 that macOS sets by default. A closed file is found again by its mark."""
_SEARCH_SECONDS, _GONE_SECONDS = 1.0, 600.0
_SHARE_FOR_SEARCHING = 0.02

_log = logging.getLogger(__name__)

Follower = FollowedFile | FollowedStream


class Logs:
    """Reads what names, folders, globs, pipes and URLs stand for, and updates `positions`."""

    def __init__(
        self,
        locations: list[str],
        positions: dict[str, Position],
        follow: bool,
        model_path: str = "",
        is_cut_short: Callable[[bytes], bool] = lambda _: False,
    ) -> None:
        self._positions, self._follow, self._is_cut_short = positions, follow, is_cut_short
        patterns = [each for each in locations if not is_stream(each)]
        self._finder, self._relatives = Finder(patterns, follow, [model_path]), Relatives(positions)
        self._waits = follow and bool(patterns)
        self.arrived = threading.Event()
        """Set when a pipe has more to give."""
        streams = find_inputs([each for each in dict.fromkeys(locations) if is_stream(each)])
        self.streams = [FollowedStream(source, self.arrived) for source in streams]
        self.files: dict[str, FollowedFile] = {}
        self._open: dict[FollowedFile, None] = {}
        self._bases: dict[str, str] = {}
        self._missing_since: dict[str, float] = {}
        self._failed: dict[str, str] = {}
        self._search_at, self._first_round = 0.0, True
        self._search()
        if patterns and not (follow or self.files):
            raise EverlearnError(f"{patterns[0]} holds no text files")
        self.gone = [
            path for path in positions if path not in self.files and not os.path.exists(path)
        ]
        """The paths that were read once and no longer exist, until `forget_gone` is called."""

    @property
    def ended(self) -> bool:
        """Whether there is nothing more to wait for."""
        files_ended = not (self._waits or self._first_round)
        return files_ended and all(each.ended for each in self.streams)

    def round(self) -> Iterator[tuple[Follower, Block | None]]:
        """A block from each log that has one, and None from each that has not.

        Files that are not followed are read to their end, one after another.
        """
        if self._waits and time.monotonic() >= self._search_at:
            self._search()
        self._relatives.refresh()
        for file in list(self.files.values()) if self._waits or self._first_round else ():
            # What an old copy holds is known only once the log itself has been read.
            base = self.files.get(self._bases[file.path], file)
            if base is not file and not base.caught_up and not file.position.offset:
                continue
            yield file, (block := self._read(file))
            while block and not self._follow:
                yield file, (block := self._read(file))
        self._first_round = False
        yield from ((each, each.read()) for each in self.streams if not each.ended)

    def rest(self) -> Iterator[tuple[Follower, Block]]:
        """What would be lost by stopping: lines taken from pipes, and lines with no end."""
        for stream in self.streams:
            yield from ((stream, block) for block in stream.rest())
        for file in self.files.values():
            if file.has_unfinished_line and (block := self._read(file, last=True)):
                yield file, block

    def is_expected(self, follower: Follower) -> bool:
        """Whether its silence means anything. That of a deleted file does only if it was named."""
        if isinstance(follower, FollowedStream):
            return not follower.ended
        return self._follow and (not follower.missing or follower.path in self._finder.named)

    def forget_gone(self) -> list[str]:
        """Drop the positions of the paths in `gone`, and return those."""
        gone, self.gone = self.gone, []
        for path in gone:
            if path in self._positions and path not in self.files:
                self._relatives.forget(path)
        return gone

    def close(self) -> None:
        """Let go of all files."""
        for file in self.files.values():
            file.close()

    def _search(self) -> None:
        began = time.monotonic()
        found = self._finder.new_files()
        self._bases |= {path: original(path) for path, _ in found}
        # An old copy comes after the log that it is named for.
        copies = {path for path, _ in found if path != self._bases[path] in self._bases}
        for path, name in sorted(found, key=lambda pair: pair[0] in copies):
            position = self._positions.setdefault(path, Position())
            self.files[path] = FollowedFile(
                path, name, position, self._relatives, self._follow, self._is_cut_short
            )
            self._relatives.followed.add(path)
            self._relatives.note(path)
        for path, file in list(self.files.items()):
            if not file.missing or path in self._finder.named:
                self._missing_since.pop(path, None)
            elif began > self._missing_since.setdefault(path, began) + _GONE_SECONDS:
                file.close()
                self._finder.forget(path, file.name)
                for table in (self.files, self._bases, self._missing_since, self._failed):
                    table.pop(path, None)
                self.gone.append(path)
        spent = time.monotonic() - began
        self._search_at = began + max(_SEARCH_SECONDS, min(spent / _SHARE_FOR_SEARCHING, 5.0))

    def _read(self, file: FollowedFile, last: bool = False) -> Block | None:
        heads = file.position.heads
        try:
            block = file.read(last)
        except Exception as cause:  # Each decompressor has error types of its own.
            self._fail(file, cause)
            return None
        if file.position.heads is not heads:
            self._relatives.note(file.path)
        if block:
            self._missing_since.pop(file.path, None)
        if file.is_open and (block or file not in self._open):
            self._open.pop(file, None)
            self._open[file] = None
            if len(self._open) > _MOST_OPEN:
                del self._open[oldest := next(iter(self._open))]
                oldest.close()
        return block

    def _fail(self, file: FollowedFile, cause: Exception) -> None:
        """One bad file ends the watch only if it was named, and only at the start."""
        file.close()
        file.caught_up = True
        try:
            with Input(file.path, file.name).explaining():
                raise cause
        except EverlearnError as error:
            if self._first_round and file.path in self._finder.named:
                raise
            if self._failed.get(file.path) != str(error):
                _log.warning("%s", error)
            self._failed[file.path] = str(error)
