"""Measures of a text that need no model: how much of it repeats, and how many words it has."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from everlearn.core.contracts import Scores
from everlearn.io.scanning import Bytes, Offsets
from everlearn.io.texts import Texts, joined, sizes_of
from everlearn.kernels.hashing import scramble
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import load

SHORTEST_REPEAT = 48
"""In characters, so that a script of three-byte letters does not look more repetitive."""

_SHORTEST_RUN = 8
"""In bytes, of a copy of the one to four just before it: padding, or a rule of dashes."""
_WINDOW, _STRIDE = 32, 16
"""Bytes hashed, and bytes between look-ups. The shortest repeat must hold both."""
_MOST_TABLE_BITS = 22
_MOST_BITS_PER_WORD = 1023
"""Two to this power is still a finite float, which JSON can hold."""


def repeated_shares(texts: Sequence[bytes]) -> Scores:
    """The share of each text's bytes that lie in a long copy of an earlier part of it.

    >>> repeated_shares([b"Buy the best watches here. " * 50, b"Said once."]).round(2).tolist()
    [0.98, 0.0]
    """
    data, ends = _joined(texts)
    shares, table = np.zeros(len(texts)), np.empty(1 << _MOST_TABLE_BITS, np.uint32)
    _measure_repeats(data, ends, table, shares)
    return shares


def word_perplexities(texts: Sequence[bytes], bits_per_byte: Scores) -> Scores:
    """Perplexity as KenLM counts it: for each word between spaces, and each end of a line.

    >>> word_perplexities([b"one two six"], np.array([4.0])).tolist()  # 44 bits in 4 tokens
    [2048.0]
    """
    data, ends = _joined(texts)
    tokens = np.empty(len(texts), np.int64)
    _count_tokens(data, ends, tokens)
    bits = bits_per_byte * np.diff(ends, prepend=0) / tokens
    return np.exp2(np.minimum(bits, _MOST_BITS_PER_WORD))


def _joined(texts: Sequence[bytes]) -> tuple[Bytes, Offsets]:
    return np.frombuffer(joined(Texts.of(texts)), np.uint8), sizes_of(texts).cumsum()


@kernel
def _count_tokens(data: Bytes, ends: Offsets, tokens: Offsets) -> None:
    start = 0
    for number, end in enumerate(ends):
        text = data[start:end]
        # The last line ends with the text, and a line of no words is not a sentence.
        count, previous, line_has_words = 0, 32, False
        for byte in text:
            is_letter = byte > 32
            count += (is_letter & (previous <= 32)) + ((byte == 10) & line_has_words)
            line_has_words = is_letter | (line_has_words & (byte != 10))
            previous = byte
        tokens[number] = max(1, count + line_has_words)
        start = end


@kernel
def _measure_repeats(data: Bytes, ends: Offsets, table: NDArray[np.uint32], shares: Scores) -> None:
    start = 0
    for number, end in enumerate(ends):
        if end - start > _SHORTEST_RUN:
            shares[number] = _repeated_bytes(data[start:end], table) / (end - start)
        start = end


@part
def _repeated_bytes(text: Bytes, table: NDArray[np.uint32]) -> int:
    """Greedy matching, as in LZ77. Every position is stored, and one in `_STRIDE` looked up."""
    bits = 6
    while bits < _MOST_TABLE_BITS and 1 << bits < len(text):
        bits += 1
    for slot in range(1 << bits):
        table[u64(slot)] = 0
    shift, window = u64(64 - bits), u64(0)
    repeated = covered = 0
    for at in range(len(text)):
        # Each byte moves the others up, and is itself gone after `_WINDOW` more.
        window = (window << u64(64 // _WINDOW)) + u64(text[u64(at)])
        place = scramble(window) >> shift
        if at % 4 == 0 and at >= max(covered, 4):
            first = stop = at
            if at % _STRIDE == 0 and table[place]:
                first, stop = _copy_around(text, at, at - table[place], covered)
                stop = stop if _is_long(text[first:stop]) else first
            if stop == first and at + _SHORTEST_RUN <= len(text):
                for distance in range(1, 5):
                    if load(np.uint64, text, at) == load(np.uint64, text, at - distance):
                        first, stop = _copy_around(text, at, distance, covered)
                        break
            repeated += stop - first
            covered = stop if stop > first else covered
        table[place] = at
    return repeated


@part
def _copy_around(text: Bytes, at: int, distance: int, covered: int) -> tuple[int, int]:
    """The span about `at`, after `covered`, that is also `distance` back."""
    first = stop = at
    while (
        first > max(covered, distance) and text[u64(first - 1)] == text[u64(first - 1 - distance)]
    ):
        first -= 1
    while stop < len(text) and text[u64(stop)] == text[u64(stop - distance)]:
        stop += 1
    return first, stop


@part
def _is_long(copy: Bytes) -> bool:
    characters = 0
    for byte in copy:
        characters += byte & 0xC0 != 0x80
    # No character has more than four bytes. Without this, bytes that are not UTF-8 could be
    # compared again at every look-up.
    return max(characters, len(copy) // 4) >= SHORTEST_REPEAT
