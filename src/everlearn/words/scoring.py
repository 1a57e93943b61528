"""Scoring texts of any length and number, on several threads."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.io.texts import as_lines, sizes_of
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import i64, u64
from everlearn.words import spelling
from everlearn.words.pieces import SIZE, pieces
from everlearn.words.predicting import UNIT, Layout, Work, predict
from everlearn.words.tokens import (
    BLOCK,
    PADDING,
    SEPARATOR,
    Bytes,
    Hashes,
    Offsets,
    Tokens,
    tokenise_block,
)

Bits = NDArray[np.float64]

_MOST_TOKENS = BLOCK + 8
_MOST_SYMBOLS = _MOST_TOKENS * (spelling.ORDER + 1)
_NO_BITS = np.zeros(0)
_TASKS_AHEAD = 3
"""For each thread. Enough to keep it busy, and few enough to bound memory."""


class Task(NamedTuple):
    """Texts for one call of the kernel."""

    texts: Sequence[bytes]
    sizes: Offsets
    lead: int = 0
    """Of a later piece of a long text: how many tokens are only context."""
    lead_bytes: int = 0


class Costs(NamedTuple):
    """What a task's texts cost."""

    totals: Offsets
    """For each text, in units of 1/UNIT bits."""
    sizes: Offsets
    per_byte: Bits
    continues: bool
    """Whether its one text is the rest of the last task's."""


class _Room(NamedTuple):
    tokens: Tokens
    word_work: Work
    symbols: Hashes
    symbol_classes: Bytes
    letter_work: Work


class _Rooms(threading.local):
    def __init__(self) -> None:
        self.room = _Room(
            Tokens.allocate(_MOST_TOKENS),
            Work.allocate(_MOST_TOKENS),
            np.empty(_MOST_SYMBOLS, np.uint64),
            np.zeros(_MOST_SYMBOLS + 64, np.uint8),
            Work.allocate(_MOST_SYMBOLS),
        )


_rooms = _Rooms()


class Scorer(NamedTuple):
    """Scores with a model of words and one of letters, which must not change meanwhile."""

    words: Layout
    letters: Layout
    threads: int

    def totals(self, tasks: Iterable[Task]) -> tuple[Bits, Offsets]:
        """The bits and the length of each text."""
        totals, sizes = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for costs in self._run(iter(tasks), False):
            if costs.continues:
                totals[-1] += costs.totals
                sizes[-1] += costs.sizes
            else:
                totals.append(costs.totals)
                sizes.append(costs.sizes)
        return np.concatenate(totals) / UNIT, np.concatenate(sizes)

    def per_byte(self, tasks: Iterable[Task]) -> Bits:
        """The bits of each byte, end to end. A token's bytes share its cost equally."""
        return np.concatenate([_NO_BITS, *(each.per_byte for each in self._run(iter(tasks), True))])

    def tasks_of(self, batches: Iterable[Sequence[bytes]]) -> Iterator[Task]:
        """Put short texts together, and cut long ones up."""
        for texts in batches:
            ends = np.cumsum((sizes := sizes_of(texts)) + 1)
            first = 0
            while first < len(texts):
                room = SIZE + (ends[first - 1] if first else 0)
                last = int(ends.searchsorted(room, "right"))
                if last > first:
                    yield Task(texts[first:last], sizes[first:last])
                else:
                    yield from self.tasks_of_stream([texts[first]])
                first = max(last, first + 1)

    def tasks_of_stream(self, blocks: Iterable[bytes]) -> Iterator[Task]:
        """Cut up one text that arrives in blocks."""
        for piece in pieces(blocks, len(self.words.tables) - 1):
            yield Task([piece.text], sizes_of([piece.text]), piece.lead, piece.lead_bytes)

    def _run(self, tasks: Iterator[Task], per_byte: bool) -> Iterator[Costs]:
        first = list(islice(tasks, 2))
        if self.threads == 1 or len(first) < 2:
            yield from (self._score(task, per_byte) for task in chain(first, tasks))
            return
        running: deque[Future[Costs]] = deque()
        with ThreadPoolExecutor(self.threads) as pool:
            for task in chain(first, tasks):
                running.append(pool.submit(self._score, task, per_byte))
                if len(running) > _TASKS_AHEAD * self.threads:
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def _score(self, task: Task, per_byte: bool) -> Costs:
        text = np.frombuffer(b"".join([b"\n", as_lines(task.texts), PADDING]), np.uint8)
        sizes = task.sizes
        separators, totals = np.zeros(len(sizes) + 1, np.int64), np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes + 1, out=separators[1:])
        bits = np.empty(separators[-1]) if per_byte else _NO_BITS
        _score(self.words, self.letters, text, separators, task.lead, _rooms.room, totals, bits)
        if per_byte:
            bits = np.delete(bits, separators[:-1])[task.lead_bytes :]
        return Costs(totals[1:] - totals[:-1], sizes - task.lead_bytes, bits, task.lead > 0)


@kernel
def _score(
    words: Layout,
    letters: Layout,
    text: Bytes,
    separators: Offsets,
    lead: int,
    room: _Room,
    totals: Offsets,
    per_byte: Bits,
) -> None:
    """Write the running total of the costs at the end of each text, after a leading 0."""
    tokens, costs = room.tokens, room.word_work.costs
    tokens.starts[0] = 0
    kept, uncounted, running, item = 0, 1 + lead, 0, u64(0)
    while tokens.starts[kept] < separators[-1]:
        count = tokenise_block(text, separators[item:], tokens, kept)
        unknown = predict(words, tokens.hashes, tokens.classes, count, room.word_work)
        _add_spelling(letters, text, room.word_work.unknown[:unknown], kept, room)
        costs[:uncounted][:] = 0
        for at in range(u64(kept), u64(count)):
            is_separator = tokens.classes[at] == SEPARATOR
            item += u64(is_separator)
            running += i64(costs[at]) & (i64(is_separator) - 1)
            totals[item] = running
        if len(per_byte):
            for index in range(kept, count):
                start, stop = tokens.starts[index], tokens.starts[index + 1]
                per_byte[start:stop] = costs[index] / (UNIT * (stop - start))
        # The last tokens are the next block's context.
        kept, uncounted = min(len(words.tables) - 1, count), 0
        for index in range(kept):
            tokens.hashes[index] = tokens.hashes[count - kept + index]
            tokens.classes[index] = tokens.classes[count - kept + index]
        tokens.starts[kept] = tokens.starts[count]


@part
def _add_spelling(letters: Layout, text: Bytes, unknown: Offsets, first: int, room: _Room) -> None:
    """Add the cost of its letters to that of each unknown token from `first` on."""
    starts, count = room.tokens.starts, 0
    for at in unknown:
        if at >= first:
            count = spelling.spell(
                text, starts[at], starts[at + 1] - starts[at], room.symbols, count
            )
    predict(letters, room.symbols, room.symbol_classes, count, room.letter_work)
    count = 0
    for at in unknown:
        if at >= first:
            start = count + spelling.ORDER - 1
            count = start + starts[at + 1] - starts[at] + 1
            cost = 0
            for index in range(u64(start), u64(count)):
                cost += room.letter_work.costs[index]
            room.word_work.costs[at] += cost
