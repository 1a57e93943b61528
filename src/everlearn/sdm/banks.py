"""`Bank`: a row of counters for each location, and what the kernels need beside them."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from everlearn.core.model_file import Snapshot
from everlearn.kernels.arrays import aligned_zeros
from everlearn.sdm import counters
from everlearn.sdm.counters import BLOCK, Counters, Reals, Words, Work
from everlearn.sdm.design import Design
from everlearn.sdm.packed import Packed, byte_width, every_bit
from everlearn.sdm.store import Hits

Answers = tuple[Packed, Reals]
"""Patterns, and for each a row of the report that `counters.read` fills."""

_MOST_USAGE = 2.0**32
"""A write adds at most 1, which is lost in rounding long before this."""


class Bank:
    """A row of counters for each location, and how much each has been used."""

    def __init__(self, bits: int, rows: int, design: Design) -> None:
        self.width, self.word_count = byte_width(bits), -(-bits // BLOCK)
        self.counters: Counters = aligned_zeros((rows, BLOCK * self.word_count), np.int8)
        self.usage: Reals = np.zeros(rows, np.float32)
        self.valid = self.words(every_bit(bits)[None])[0]
        self.settings = design.for_kernels()

    @property
    def nbytes(self) -> int:
        """The memory of the counters and their usage."""
        return self.counters.nbytes + self.usage.nbytes

    def words(self, rows: Packed) -> Words:
        """Rows of bytes as the 64-bit words that kernels take."""
        if padding := -self.width % 8:
            rows = np.pad(rows, [(0, 0), (0, padding)])
        return rows.view(np.int64)

    def packed(self, words: Words) -> Packed:
        """The reverse of `words`."""
        rows = words.view(np.uint8)
        return np.ascontiguousarray(rows[:, : self.width]) if self.width % 8 else rows

    def work(self, hits: int) -> Work:
        """Scratch space for a kernel, given the most locations that a cue activates."""
        return np.empty(counters.work_bytes(self.word_count, hits), np.uint8)

    def write(self, hits: Hits, data: Packed) -> None:
        """Add each row of data to the locations that it hit."""
        words, work = self.words(data), self.work(hits[0].shape[1])
        counters.write(self.counters, self.usage, *hits, words, self.valid, self.settings, work)

    def read(self, hits: Hits) -> Answers:
        """One pass over each row of hits."""
        count, work = len(hits[0]), self.work(hits[0].shape[1])
        patterns = np.empty((count, self.word_count), np.int64)
        report, none = np.zeros((count, 3), np.float32), patterns[:0]
        given = self.counters, *hits, self.valid, self.settings, work
        counters.read(*given, none, np.arange(count), none, patterns, report)
        return self.packed(patterns), report

    def copy(self) -> Self:
        """A bank that can change without changing this one."""
        twin = copy.copy(self)
        twin.counters, twin.usage = aligned_zeros(self.counters.shape, np.int8), self.usage.copy()
        twin.counters[...] = self.counters
        return twin

    def arrays(self, name: str, rows: int) -> dict[str, NDArray[Any]]:
        """The first rows, named for a snapshot."""
        return {f"{name}.counters": self.counters[:rows], f"{name}.usage": self.usage[:rows]}

    def restore(self, snapshot: Snapshot, name: str, rows: int) -> None:
        """Take over what `arrays` stored."""
        self.counters = snapshot.array(f"{name}.counters", np.int8, rows, BLOCK * self.word_count)
        self.usage = snapshot.array(f"{name}.usage", np.float32, rows)
        if ((self.usage < 0) | (self.usage > _MOST_USAGE)).any():
            raise ValueError(f"{name}.usage is out of range")
