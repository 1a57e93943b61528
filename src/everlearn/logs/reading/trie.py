"""A trie of the sequences of words that are known, in one hash table that a kernel walks."""

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.hashing import bind
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, i64, u64
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.reading.records import Records
from everlearn.logs.reading.words import FAILURE, FIXED, GRAVE, LEVEL, MOST_WORDS, REFUSAL

Path = tuple[int, ...]
"""The hashes of a message's words, among which may be these wildcards."""

ANY, TEXT, ANY_TEXT, _END = 1, 2, 3, 4
"""One word; any number of words, but none of failure; and any number, but none that is grave."""

_NODE = np.dtype([("node", "u8"), ("message", "i8")])
_ROOT, _TOP_BITS = u64(0x5EED), u64(32)
_MOST_STEPS = 20 * MOST_WORDS
"""Wildcards make the walk backtrack, which this keeps from taking long on any line."""


class Trie:
    """Finds the message of each record. An exact word is tried before a wildcard."""

    def __init__(self) -> None:
        self._table = np.zeros(1024, _NODE)
        self.nodes = 0

    def add(self, path: Path, message: int) -> None:
        """Make a path lead to a message."""
        while 2 * (self.nodes + len(path) + 1) > len(self._table):
            full, self._table = self._table, np.zeros(2 * len(self._table), _NODE)
            _copy(full, self._table)
        self.nodes += _add(self._table, np.array([*path, _END], np.uint64), message)

    def leads_on(self, path: Path) -> bool:
        """Whether a known path starts so, with or without wildcards for the words."""
        return _leads_on(self._table, np.array(path, np.uint64))

    def match(self, records: Records, start: int, found: NDArray[np.int64]) -> int:
        """Fill in `found` from `start` up to the first unknown record, and return its index."""
        stack = np.empty((2 * MOST_WORDS, 3), np.uint64)
        return _match(self._table, records.rows, records.words, start, stack, found)


@part
def _place(table: Table, node: Unsigned) -> int:
    at = i64(node >> _TOP_BITS) & (len(table) - 1)
    while table[at]["node"] and table[at]["node"] != node:
        at = (at + 1) & (len(table) - 1)
    return at


@kernel
def _copy(full: Table, table: Table) -> None:
    for at in range(len(full)):
        if full[at]["node"]:
            table[_place(table, full[at]["node"])] = full[at]


@kernel
def _add(table: Table, path: NDArray[np.uint64], message: int) -> int:
    node, added, at = _ROOT, 0, 0
    for code in path:
        node = bind(node, code)
        at = _place(table, node)
        added += table[at]["node"] == 0
        table[at]["node"] = node
    table[at]["message"] = message
    return added


@kernel
def _leads_on(table: Table, path: NDArray[np.uint64]) -> bool:
    node = _ROOT
    for code in path:
        exact = bind(node, code)
        node = exact if table[_place(table, exact)]["node"] else bind(node, u64(ANY))
        if not table[_place(table, node)]["node"]:
            return False
    return True


@kernel
def _match(
    table: Table,
    rows: Table,
    words: Table,
    start: int,
    stack: NDArray[np.uint64],
    found: NDArray[np.int64],
) -> int:
    for index in range(start, len(rows)):
        at = i64(rows[index]["first_word"])
        stop, node, message = at + rows[index]["words"], _ROOT, -1
        # `way` counts the ways on from a node that were tried, and `within` is the run it ends.
        depth = way = within = 0
        for _ in range(_MOST_STEPS):
            flags = words[at]["flags"] if at < stop else LEVEL | FIXED
            child, step, entered = u64(0), 1, 0
            if way == 0:
                child = bind(node, words[at]["code"] if at < stop else u64(_END))
            elif way == ANY and not flags & FIXED:
                child = bind(node, u64(ANY))
            elif (way == TEXT or way == ANY_TEXT) and not within:
                child, step, entered = bind(node, u64(way)), 0, way
            elif way == _END and within:
                if not flags & (LEVEL | REFUSAL | (FAILURE if within == TEXT else GRAVE)):
                    at, way = at + 1, 0
                    continue
            elif way > _END:
                if not depth:
                    break
                depth -= 1
                node, at, state = stack[depth, 0], i64(stack[depth, 1]), i64(stack[depth, 2])
                way, within = state >> 3, state & 7
                continue
            way += 1
            if not child:
                continue
            place = _place(table, child)
            if table[place]["node"]:
                if at == stop and step:
                    message = table[place]["message"]
                    break
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = node, at, way << 3 | within
                node, at, depth, way, within = child, at + step, depth + 1, 0, entered
        if message < 0:
            return index
        found[index] = message
    return len(rows)
