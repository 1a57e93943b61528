"""The record of which files a model has learned, so that none is learned twice by accident."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property

import xxhash

from everlearn.core.errors import ModelFileError


@dataclass(frozen=True)
class Source:
    """A file or stream that was learned."""

    name: str
    size: int
    """Bytes of text."""
    digest: str


class Fingerprint:
    """Measures a text as its blocks go by."""

    def __init__(self) -> None:
        self.size = 0
        self._hash = xxhash.xxh3_128()

    @property
    def digest(self) -> str:
        """Of all that has been added so far."""
        return self._hash.hexdigest()

    def add(self, block: bytes | memoryview) -> None:
        """Measure the next piece of the text."""
        self.size += len(block)
        self._hash.update(block)

    def passing(self, blocks: Iterable[bytes], skip: int) -> Iterator[bytes]:
        """Measure all of the blocks, and pass on what follows their first `skip` bytes."""
        for block in blocks:
            unseen = block[max(0, skip - self.size) :]
            self.add(block)
            yield unseen


class Ledger:
    """Sources as lines of JSON, oldest first. Scoring never has to parse them."""

    def __init__(self) -> None:
        self.lines = bytearray()
        self.max_bytes = 0
        """Past this, the oldest sources leave the record. What was learned from them stays."""

    def __iter__(self) -> Iterator[Source]:
        try:
            return iter([Source(*json.loads(line)) for line in self.lines.splitlines()])
        except (ValueError, TypeError) as error:
            raise ModelFileError("the model's list of sources is damaged") from error

    def add(self, source: Source) -> None:
        """List a source, and drop the oldest if that passes `max_bytes`."""
        self.lines += json.dumps(astuple(source)).encode() + b"\n"
        self._digests.add(source.digest)
        self._sizes[os.path.basename(source.name)].add(source.size)
        if len(self.lines) > self.max_bytes:
            # Dropping a batch keeps the cost of rebuilding the indexes small.
            del self.lines[
                : self.lines.index(b"\n", len(self.lines) - self.max_bytes * 3 // 4 - 1) + 1
            ]
            del self._digests, self._sizes

    def holds(self, digest: str) -> bool:
        """Whether this text was learned, under any name."""
        return digest in self._digests

    def already_learned(self, name: str, blocks: Iterable[bytes]) -> tuple[int, int]:
        """How many of a text's first bytes were learned before, and how many it has in all.

        The whole text is recognised under any name. Its start is recognised if a file of that name
        was learned when it was that long, as happens to a growing log.
        """
        fingerprint, known = Fingerprint(), 0
        stops = sorted(self._sizes.get(os.path.basename(name), ()), reverse=True)
        for block in blocks:
            while stops and (wanted := stops[-1] - fingerprint.size) <= len(block):
                fingerprint.add(block[:wanted])
                block, size = block[wanted:], stops.pop()
                known = size if fingerprint.digest in self._digests else known
            fingerprint.add(block)
        return fingerprint.size if fingerprint.digest in self._digests else known, fingerprint.size

    @cached_property
    def _digests(self) -> set[str]:
        return {source.digest for source in self}

    @cached_property
    def _sizes(self) -> defaultdict[str, set[int]]:
        sizes = defaultdict(set)
        for source in self:
            sizes[os.path.basename(source.name)].add(source.size)
        return sizes
