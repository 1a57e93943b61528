"""The sparse code of a text: its words, their parts and their pairs, each hashed to one unit.

A *cell* is a unit in its high bits and an *owner* (a text or a label) in the low ones, so that one
sort groups a batch by unit. A unit starts with its family, the least expendable first.
"""

import sys
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from everlearn.kernels.hashing import bind
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import Unsigned, u64

Cells = NDArray[np.uint64]

FAMILIES = 7
WORD, STEM, LETTERS4, LETTERS2, STEM_BIGRAM, BIGRAM, PAIR = range(FAMILIES)
FAMILY_SHIFT = u64(61)
OWNER = u64((1 << 24) - 1)

_PAIR_REACH = 12
_PAIRED_WORDS = 32
"""Pairs tell short texts apart. Further into a long one they would add bulk and little else."""
_CELLS_A_LETTER = 6
_LETTERS_AT_ONCE = 1 << 18
_DIGITS, _DIGIT_BITS = 4, 10
"""A unit's 40 bits, as the sort takes them."""

_SPACE, _LETTER, _ALONE = 1, 2, 3
_kinds = np.zeros(sys.maxunicode + 1, np.uint8)
"""Each character's kind, looked up when it first occurs: all of them would take half a second."""
_BORDER = u64(sys.maxunicode + 1)
_LETTER_BITS = u64(21)


def batches(texts: Sequence[str], most_texts: int) -> Iterator[slice]:
    """Runs of texts that are small enough to encode at once."""
    ends, start = np.cumsum([0, *map(len, texts)]), 0
    while start < len(texts):
        fitting = int(ends.searchsorted(ends[start] + _LETTERS_AT_ONCE, "right")) - 1
        stop = min(max(fitting, start + 1), start + most_texts)
        yield slice(start, stop)
        start = stop


def encode(texts: Sequence[str]) -> tuple[Cells, NDArray[np.int64]]:
    """The sorted cells of all texts, each owned by its text's position, and how many each has."""
    folded = [unicodedata.normalize("NFKC", text).casefold() for text in texts]
    letters = np.frombuffer("".join(folded).encode("utf-32-le", "surrogatepass"), np.uint32)
    kinds = _kinds.take(letters)
    if not kinds.all():
        for letter in np.unique(letters[kinds == 0]).tolist():
            _kinds[letter] = _kind(chr(letter))
        kinds = _kinds.take(letters)
    lengths = np.fromiter(map(len, folded), np.int64, len(folded))
    most_pairs = _PAIR_REACH * np.minimum(lengths, _PAIRED_WORDS)
    cells = np.empty((_CELLS_A_LETTER * (lengths + 1) + most_pairs).sum(), np.uint64)
    cells = cells[: _hash_texts(letters, kinds, lengths, np.empty(_PAIRED_WORDS, np.uint64), cells)]
    _sort_by_unit(cells, np.empty_like(cells), np.zeros((_DIGITS, 1 << _DIGIT_BITS), np.uint64))
    sizes = np.zeros(len(folded), np.int64)
    return cells[: _drop_repeats(cells, sizes)], sizes


def _kind(letter: str) -> int:
    category = unicodedata.category(letter)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return _SPACE
    # Chinese is written without spaces, and one character of it says about as much as a word.
    alone = category[0] in "PS" or unicodedata.name(letter, "").startswith("CJK")
    return _ALONE if alone else _LETTER


@part
def _put(cells: Cells, at: int, family: int, code: Unsigned, owner: int) -> int:
    unit = (u64(family) << FAMILY_SHIFT) | (bind(code, u64(family)) >> (u64(64) - FAMILY_SHIFT))
    cells[at] = (unit & ~OWNER) | u64(owner)
    return at + 1


@part
def _put_letters(cells: Cells, at: int, word: NDArray[np.uint32], owner: int) -> int:
    """Every run of two and of four letters, with the word's borders counted as letters."""
    one, two, three = _BORDER, u64(0), u64(0)
    for place in range(len(word) + 1):
        letter = u64(word[place]) if place < len(word) else _BORDER
        if place > 1:
            at = _put(cells, at, LETTERS4, bind(three, letter), owner)
        three, two, one = (two << _LETTER_BITS) | letter, (one << _LETTER_BITS) | letter, letter
        at = _put(cells, at, LETTERS2, two, owner)
    return at


@part
def _code(word: NDArray[np.uint32]) -> Unsigned:
    code = _BORDER
    for letter in word:
        code = bind(code, u64(letter))
    return code


@kernel
def _hash_texts(
    letters: NDArray[np.uint32],
    kinds: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    stems: Cells,
    cells: Cells,
) -> int:
    at = stop = 0
    for owner, length in enumerate(lengths):
        end, words = stop + length, 0
        last_word = last_stem = _BORDER
        while stop < end:
            start, stop = stop, stop + 1
            if kinds[start] == _SPACE:
                continue
            while kinds[start] == _LETTER and stop < end and kinds[stop] == _LETTER:
                stop += 1
            spelling = letters[start:stop]
            word, stem3, stem4 = _code(spelling), _code(spelling[:3]), _code(spelling[:4])
            at = _put(cells, at, WORD, word, owner)
            at = _put(cells, at, STEM, _code(spelling[:5]), owner)
            at = _put(cells, at, BIGRAM, bind(last_word, word), owner)
            at = _put(cells, at, STEM_BIGRAM, bind(last_stem, stem3), owner)
            at = _put_letters(cells, at, spelling, owner)
            if words < _PAIRED_WORDS:
                for other in stems[max(0, words - _PAIR_REACH) : words]:
                    at = _put(cells, at, PAIR, other + stem4, owner)
                stems[words] = stem4
            last_word, last_stem, words = word, stem3, words + 1
        at = _put(cells, at, BIGRAM, bind(last_word, _BORDER), owner)
        at = _put(cells, at, STEM_BIGRAM, bind(last_stem, _BORDER), owner)
    return at


@part
def _digit(cell: Unsigned, place: int) -> Unsigned:
    return (cell >> u64(64 - _DIGIT_BITS * (_DIGITS - place))) & u64((1 << _DIGIT_BITS) - 1)


@kernel
def _sort_by_unit(cells: Cells, spare: Cells, starts: NDArray[np.uint64]) -> None:
    """A radix sort. Owners come in order and stay so, which makes it much quicker than NumPy's."""
    for cell in cells:
        for place in range(_DIGITS):
            starts[place, _digit(cell, place)] += u64(1)
    for place in range(_DIGITS):
        next_free, total = starts[place], u64(0)
        for digit, count in enumerate(next_free):
            next_free[digit], total = total, total + count
        for cell in cells:
            digit = _digit(cell, place)
            at = next_free[digit]
            spare[at], next_free[digit] = cell, at + u64(1)
        cells, spare = spare, cells


@kernel
def _drop_repeats(cells: Cells, sizes: NDArray[np.int64]) -> int:
    kept, last = 0, ~u64(0)
    for cell in cells:
        fresh = cell != last
        cells[kept] = last = cell
        sizes[cell & OWNER] += fresh
        kept += fresh
    return kept
