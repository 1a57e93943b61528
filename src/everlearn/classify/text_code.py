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
Letters = NDArray[np.uint32]

FAMILIES = 7
WORD, STEM, LETTERS4, LETTERS2, STEM_BIGRAM, BIGRAM, PAIR = range(FAMILIES)
FAMILY_SHIFT = u64(61)
OWNER = u64((1 << 24) - 1)

PAIR_REACH = 12
_PAIRED_WORDS = 32
"""Pairs tell short texts apart. Further into a long one they would add bulk and little else."""
_CELLS_A_LETTER = 6
_DIGITS, _DIGIT_BITS = 4, 10
"""A unit's 40 bits, as the sort takes them."""

SPACE, _LETTER, _ALONE = 1, 2, 3
_kinds = np.zeros(sys.maxunicode + 1, np.uint8)
"""Each character's kind, looked up when it first occurs: all of them would take half a second."""
BORDER = u64(sys.maxunicode + 1)
_LETTER_BITS = u64(21)


def batches(texts: Sequence[str], most_texts: int, most_letters: int) -> Iterator[slice]:
    """Runs of texts that are small enough to encode at once."""
    ends, start = np.cumsum([0, *map(len, texts)]), 0
    while start < len(texts):
        fitting = int(ends.searchsorted(ends[start] + most_letters, "right")) - 1
        stop = min(max(fitting, start + 1), start + most_texts)
        yield slice(start, stop)
        start = stop


def fold(text: str) -> str:
    """The form in which a text is read, whatever its case and its way of writing accents."""
    return unicodedata.normalize("NFKC", text).casefold()


def encode(texts: Sequence[str]) -> tuple[Cells, NDArray[np.int64]]:
    """The sorted cells of all texts, each owned by its text's position, and how many each has."""
    letters, kinds, lengths = spelled(texts)
    most_pairs = PAIR_REACH * np.minimum(lengths, _PAIRED_WORDS)
    cells = np.empty((_CELLS_A_LETTER * (lengths + 1) + most_pairs).sum(), np.uint64)
    cells = cells[: _hash_texts(letters, kinds, lengths, np.empty(_PAIRED_WORDS, np.uint64), cells)]
    _sort_by_unit(cells, np.empty_like(cells), np.zeros((_DIGITS, 1 << _DIGIT_BITS), np.uint64))
    sizes = np.zeros(len(lengths), np.int64)
    return cells[: _drop_repeats(cells, sizes)], sizes


def spelled(texts: Sequence[str]) -> tuple[Letters, NDArray[np.uint8], NDArray[np.int64]]:
    """The folded letters of all texts, the kind of each, and how many each text has."""
    if (joined := "".join(texts)).isascii():  # Folding then keeps every length.
        folded, joined = texts, joined.lower()
    else:
        joined = "".join(
            folded := [each.lower() if each.isascii() else fold(each) for each in texts]
        )
    letters = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), np.uint32)
    kinds = np.empty(len(letters), np.uint8)
    if not _sort_letters(letters, _kinds, kinds):
        for letter in np.flatnonzero(np.bincount(letters[kinds == 0])).tolist():
            _kinds[letter] = _kind(chr(letter))
        _sort_letters(letters, _kinds, kinds)
    return letters, kinds, np.fromiter(map(len, folded), np.int64, len(folded))


def _kind(letter: str) -> int:
    category = unicodedata.category(letter)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return SPACE
    # Chinese is written without spaces, and one character of it says about as much as a word.
    alone = category[0] in "PS" or unicodedata.name(letter, "").startswith("CJK")
    return _ALONE if alone else _LETTER


_kinds[:128] = [_kind(chr(letter)) for letter in range(128)]


@kernel
def _sort_letters(letters: Letters, known: NDArray[np.uint8], kinds: NDArray[np.uint8]) -> bool:
    unknown = 0
    for at in range(len(letters)):
        kind = known[letters[at]]
        kinds[at] = kind
        unknown += kind == 0
    return unknown == 0


@part
def word_end(kinds: NDArray[np.uint8], start: int, end: int) -> int:
    """Where the word, the lone mark or the space at `start` stops."""
    stop = start + 1
    if kinds[u64(start)] == _LETTER:
        while stop < end and kinds[u64(stop)] == _LETTER:
            stop += 1
    return stop


@part
def put(cells: Cells, at: int, family: int, code: Unsigned, owner: int) -> int:
    """Write the cell of a code, and return the next free place."""
    unit = (u64(family) << FAMILY_SHIFT) | (bind(code, u64(family)) >> (u64(64) - FAMILY_SHIFT))
    cells[at] = (unit & ~OWNER) | u64(owner)
    return at + 1


@part
def put_word(cells: Cells, at: int, word: Letters, code: Unsigned, owner: int) -> int:
    """The word, its stem, and every run of two and of four letters, its borders among them."""
    at = put(cells, at, WORD, code, owner)
    at = put(cells, at, STEM, code_of(word[:5]), owner)
    one, two, three = BORDER, u64(0), u64(0)
    for place in range(len(word) + 1):
        letter = u64(word[place]) if place < len(word) else BORDER
        if place > 1:
            at = put(cells, at, LETTERS4, bind(three, letter), owner)
        three, two, one = (two << _LETTER_BITS) | letter, (one << _LETTER_BITS) | letter, letter
        at = put(cells, at, LETTERS2, two, owner)
    return at


@part
def code_of(word: Letters) -> Unsigned:
    """The 64-bit hash of a word."""
    code = BORDER
    for letter in word:
        code = bind(code, u64(letter))
    return code


@kernel
def _hash_texts(
    letters: Letters,
    kinds: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    stems: Cells,
    cells: Cells,
) -> int:
    at = stop = 0
    for owner, length in enumerate(lengths):
        end, words = stop + length, 0
        last_word = last_stem = BORDER
        while stop < end:
            start, stop = stop, word_end(kinds, stop, end)
            if kinds[start] == SPACE:
                continue
            spelling = letters[start:stop]
            word, stem3, stem4 = code_of(spelling), code_of(spelling[:3]), code_of(spelling[:4])
            at = put_word(cells, at, spelling, word, owner)
            at = put(cells, at, BIGRAM, bind(last_word, word), owner)
            at = put(cells, at, STEM_BIGRAM, bind(last_stem, stem3), owner)
            if words < _PAIRED_WORDS:
                for other in stems[max(0, words - PAIR_REACH) : words]:
                    at = put(cells, at, PAIR, other + stem4, owner)
                stems[words] = stem4
            last_word, last_stem, words = word, stem3, words + 1
        at = put(cells, at, BIGRAM, bind(last_word, BORDER), owner)
        at = put(cells, at, STEM_BIGRAM, bind(last_stem, BORDER), owner)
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
