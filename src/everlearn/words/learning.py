"""Putting whole sources into a word model and taking them out, within its cap."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import chain, islice
from typing import TypeVar

from everlearn.core.sources import Fingerprint
from everlearn.words import pieces
from everlearn.words.counts import Counts, Writer
from everlearn.words.pieces import Piece
from everlearn.words.sources import Entry, Ledger
from everlearn.words.table import Team

Result = TypeVar("Result")

_PIECES_IN_A_BATCH = 16
_CAP_PER_PIECE = 1024
"""A batch can add about 20 times its size, and should add no more than a third of the cap."""
_LEAST_PIECE = 4096
_STORED_PER_BYTE = 3
"""What a byte of Wikipedia adds to a model. Tables never grow ahead for text past the cap."""
_THREADED_FROM = 128 << 10
_HEADER_BYTES = 8192
_LEDGER_SHARE = 0.25
"""Of the cap. Past that the oldest sources leave the list, and can no longer be unlearned."""


class Corpus:
    """A word model's counts, and the list of the sources that they came from."""

    def __init__(self, order: int, max_size: int) -> None:
        self.counts, self.ledger = Counts(order), Ledger()
        self.max_size, self.bytes_learned = max_size, 0

    @property
    def size(self) -> int:
        """No less than the bytes of its file."""
        return self.counts.nbytes + self.ledger.nbytes + _HEADER_BYTES

    def learn(
        self,
        start: Entry,
        blocks: Iterable[bytes],
        size: int,
        threads: int,
        lock: Callable[[], AbstractContextManager[None]],
        extends: int | None = None,
        later: int = 0,
    ) -> Iterator[int]:
        """Learn a text, yielding how many of its bytes are done after each batch.

        Between batches the ledger holds what is done as a source, like a file that will grow.

        Args:
            start: the name and place to list it under.
            blocks: all of the text.
            size: its length if known, and otherwise 0.
            threads: how many may share the work.
            lock: held while anything changes.
            extends: the number of the entry that holds the text's start already.
            later: about how many bytes of other texts will follow.
        """
        fingerprint, last, blocks = Fingerprint(), None, iter(blocks)
        if extends is not None:
            # The last tokens learned may go on, so the last piece is taken out and learned again.
            rest: list[bytes] = []
            known = _first_bytes(blocks, self.ledger.entries[extends].size, rest)
            for piece in self._pieces(known):
                if last:
                    fingerprint.add(last.new_text)
                last = piece
            blocks = chain(rest, blocks)

        def step(batch: list[Piece]) -> None:
            nonlocal extends, last
            if last:
                writer.count([last], -1)
                last = None
            before = fingerprint.size
            for piece in batch:
                fingerprint.add(piece.new_text)
            room = (self.max_size - self.size) // _STORED_PER_BYTE
            coming = max(min(size + later - fingerprint.size, room), 0)
            writer.count(batch, 1, coming / (fingerprint.size - before))
            if extends in self.ledger.entries:
                before = self.ledger.entries[extends].size
                self.ledger.remove(extends)
            self.bytes_learned += fingerprint.size - before
            extends = self.ledger.add(
                start._replace(size=fingerprint.size, digest=fingerprint.digest)
            )
            self.fit(team)

        def locked_step(batch: list[Piece]) -> None:
            with lock():
                step(batch)

        # A step runs on a thread of its own, where no signal can stop it half way.
        threads = threads if not 0 < size < _THREADED_FROM else 1
        with Team(threads) as team, ThreadPoolExecutor(1) as stepper:
            writer, batches = Writer(self.counts, team), _batches(self._pieces(blocks, last))
            batch = next(batches, None)
            while batch:
                running = stepper.submit(locked_step, batch)
                if threads == 1:
                    running.result()
                batch = next(batches, None)
                running.result()
                yield fingerprint.size

    def unlearn(self, texts: Mapping[int, Iterable[bytes]], threads: int) -> None:
        """Take out entries. `texts` has, for each one's number, a text that starts with it."""
        entries = self.ledger.entries
        # Duplicates go first, so that none takes over a text that is to go altogether.
        for number, blocks in sorted(texts.items(), key=lambda pair: entries[pair[0]].counted):
            if self.ledger.release(number):
                continue
            size = self.ledger.entries[number].size
            with Team(threads if size >= _THREADED_FROM else 1) as team:
                writer = Writer(self.counts, team)
                for batch in _batches(self._pieces(_first_bytes(iter(blocks), size, []))):
                    writer.count(batch, -1)
            self.ledger.remove(number)
            self.bytes_learned -= size

    def note_duplicate(self, entry: Entry) -> None:
        """List a file whose text is counted already, unless it is listed with that text."""
        listed = self.ledger.of_file(entry.name, entry.place)
        if all(self.ledger.entries[number].digest != entry.digest for number in listed):
            self.ledger.add(entry._replace(counted=False))
            self.fit(Team())

    def absorb(self, other: "Corpus", threads: int) -> None:
        """Add another model's counts and sources."""
        entries = list(other.ledger.entries.values())
        twice = [
            entry.name
            for entry in entries
            if self.ledger.holds(entry.digest) or self.ledger.of_file("", entry.place)
        ]
        if twice:
            logging.getLogger(__name__).warning(
                "%s will count twice: more than one model learned it, or a version of it", twice[0]
            )
        with Team(threads) as team:
            self.counts.absorb(other.counts, team)
            for entry in entries:
                self.ledger.add(entry)
            self.max_size = max(self.max_size, other.max_size)
            self.bytes_learned += other.bytes_learned
            self.fit(team)

    def fit(self, team: Team) -> None:
        """Prune, if the model has passed its cap."""
        if self.size <= self.max_size:
            return
        if not self.counts.words.is_pruned:
            logging.getLogger(__name__).warning(
                "The model has reached its max_size, and from now on gives up its rarest n-grams"
            )
        self.counts.words.allow_pruning(self.counts.words.discounts, team)
        if self.ledger.nbytes > _LEDGER_SHARE * self.max_size:
            self.ledger.trim(int(_LEDGER_SHARE / 2 * self.max_size))
        self.counts.fit_within(self.max_size - self.ledger.nbytes - _HEADER_BYTES, team)

    def _pieces(self, blocks: Iterable[bytes], resuming: Piece | None = None) -> Iterator[Piece]:
        size = min(max(self.max_size // _CAP_PER_PIECE, _LEAST_PIECE), pieces.SIZE)
        return pieces.pieces(blocks, self.counts.words.order - 1, size, resuming)


def uninterrupted(work: Callable[[], Result]) -> Result:
    """Do work that must not stop half way. Signals reach only the main thread, which waits."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def _batches(all_pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
    while batch := list(islice(all_pieces, _PIECES_IN_A_BATCH)):
        yield batch


def _first_bytes(blocks: Iterator[bytes], size: int, rest: list[bytes]) -> Iterator[bytes]:
    """The first `size` bytes. What is left of their last block is added to `rest`."""
    while size > 0 and (block := next(blocks, None)) is not None:
        yield block[:size]
        if len(block) > size:
            rest.append(block[size:])
        size -= len(block)
