"""The sources that a word model holds, and finding them again within a text."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import xxhash

from everlearn.core.errors import ModelFileError
from everlearn.core.reading import Input, is_url
from everlearn.core.sources import Fingerprint, Source


class Entry(NamedTuple):
    """One file or call, and the text that it brought."""

    name: str
    size: int
    digest: str
    place: str
    """A digest of where its file is, to know the file again when it has grown. Empty if none."""
    counted: bool = True
    """False for a skipped duplicate. It keeps the text in if the original is unlearned."""

    @property
    def source(self) -> Source:
        """What callers see of it."""
        return Source(self.name, self.size, self.digest)


def place_of(source: Input) -> str:
    """The same for every path to one file."""
    if source.size is None:
        return ""
    where = source.name if is_url(source.location) else os.path.realpath(source.location)
    return xxhash.xxh3_64_hexdigest(os.fsencode(where))


class Ledger:
    """Entries by number, oldest first. Stored lines are parsed only when an entry is asked for."""

    def __init__(self, lines: bytes = b"") -> None:
        self.nbytes = len(lines)
        self._unparsed, self._next = lines, 0
        self._entries: dict[int, Entry] = {}
        self._by_digest: defaultdict[str, set[int]] = defaultdict(set)
        self._by_file: defaultdict[str, set[int]] = defaultdict(set)

    @property
    def entries(self) -> dict[int, Entry]:
        """Each entry by its number."""
        if lines := self._unparsed:
            try:
                parsed = [Entry(*json.loads(line)) for line in lines.splitlines()]
                if any(list(map(type, entry)) != [str, int, str, str, bool] for entry in parsed):
                    raise TypeError
            except (ValueError, TypeError, RecursionError) as error:
                raise ModelFileError("the model's list of sources is damaged") from error
            # Readers may race here, and they write the same.
            for number, entry in enumerate(parsed):
                self._index(number, entry)
            self._next, self._unparsed = len(parsed), b""
        return self._entries

    def lines(self) -> bytes:
        """The entries as JSON Lines."""
        return self._unparsed or b"".join(map(_line, self._entries.values()))

    def holds(self, digest: str) -> bool:
        """Whether this text was learned, under any name."""
        return bool(self.entries) and digest in self._by_digest

    def copies(self, number: int) -> set[int]:
        """The other entries with the same text."""
        return self._by_digest[self.entries[number].digest] - {number}

    def of_file(self, name: str, place: str) -> set[int]:
        """The entries that came from one file, by this path or another."""
        if not (self.entries and place):
            return set()
        return self._by_file.get(place) or self._by_file.get(name, set())

    def add(self, entry: Entry) -> int:
        """Add an entry, and return its number."""
        number = max(self._next, len(self.entries))
        self._next, self.nbytes = number + 1, self.nbytes + len(_line(entry))
        self._index(number, entry)
        return number

    def remove(self, number: int) -> None:
        """Remove an entry, if it is still there."""
        if entry := self.entries.pop(number, None):
            self.nbytes -= len(_line(entry))
            for index, key in self._keys(entry):
                index[key].discard(number)
                if not index[key]:
                    del index[key]

    def release(self, number: int) -> bool:
        """Remove an entry if the counts need no change for that, and say whether it went."""
        if self.entries[number].counted:
            copies = sorted(self.copies(number))
            if not copies or any(self.entries[other].counted for other in copies):
                return False
            heir = self.entries[copies[0]]
            self.remove(copies[0])
            self.add(heir._replace(counted=True))
        self.remove(number)
        return True

    def trim(self, size: int) -> None:
        """Drop the oldest entries, down to `size` bytes."""
        for number in list(self.entries):
            if self.nbytes <= size:
                break
            for each in (*self.copies(number), number) if number in self.entries else ():
                self.remove(each)

    def find(self, name: str, place: str, blocks: Iterable[bytes]) -> tuple[list[int], int]:
        """The numbers of the entries within a text, longest first, and the text's size.

        The whole text is recognised under any name. Its start is recognised if that was learned
        from the same file, which has since grown.
        """
        entries, fingerprint, found = self.entries, Fingerprint(), set[int]()
        stops = sorted(self.of_file(name, place), key=lambda number: -entries[number].size)
        for block in blocks:
            while stops and (wanted := entries[stops[-1]].size - fingerprint.size) <= len(block):
                fingerprint.add(block[:wanted])
                block, number = block[wanted:], stops.pop()
                if entries[number].digest == fingerprint.digest:
                    found.add(number)
            fingerprint.add(block)
        found |= self._by_digest.get(fingerprint.digest, set())
        return sorted(found, key=lambda number: (-entries[number].size, number)), fingerprint.size

    def _index(self, number: int, entry: Entry) -> None:
        self._entries[number] = entry
        for index, key in self._keys(entry):
            index[key].add(number)

    def _keys(self, entry: Entry) -> list[tuple[defaultdict[str, set[int]], str]]:
        files = [entry.name, entry.place] if entry.place else []
        return [(self._by_digest, entry.digest), *((self._by_file, key) for key in files)]


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"
