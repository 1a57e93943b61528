"""The sparse code of a text: its words, their parts and their pairs, each hashed to one unit.

A *cell* is a unit in its high bits and an *owner* (a text or a label) in the low ones, so that one
sort groups a batch by unit. A unit starts with its family, the least expendable first.
"""

import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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

_PAIR_REACH = 12
_PAIRED_WORDS = 32
"""Pairs tell short texts apart. Further into a long one they would add bulk and little else."""
_PAIRS_READ = 16
"""Prediction pairs only this many words. Each further one costs as much as six unpaired ones."""
_CELLS_A_LETTER = 6
_DIGITS, _DIGIT_BITS = 4, 10
"""A unit's 40 bits, as the sort takes them."""

_SPACE, _LETTER, _ALONE = 1, 2, 3
_kinds = np.zeros(sys.maxunicode + 1, np.uint8)
"""Each character's kind, looked up when it first occurs: all of them would take half a second."""
_BORDER = u64(sys.maxunicode + 1)
_LETTER_BITS = u64(21)
_CODE, _STEM3, _STEM4, _LAST_TEXT, _TIMES = range(5)
"""What parsing notes of each distinct word."""


class Parsed(NamedTuple):
    """A batch of texts for prediction, in which each distinct word is spelled out only once.

    A *token* is one occurrence of a word, and a *link* is a unit made of two tokens.
    """

    tokens: NDArray[np.int32]
    """(6, tokens): the rows are named below."""
    word_units: Cells
    unit_words: NDArray[np.int32]
    """The word of each of `word_units`."""
    link_units: Cells
    link_tokens: NDArray[np.int32]
    """(2, links): the earlier and the later token of each of `link_units`."""


TEXT, SPELLING, POSITION, REPEATS, START, STOP = range(6)
"""A token's text, its word, its place in the text, how often that word came before it there, and
its span in the folded batch."""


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
    letters, kinds, lengths = _spelled(texts)
    most_pairs = _PAIR_REACH * np.minimum(lengths, _PAIRED_WORDS)
    cells = np.empty((_CELLS_A_LETTER * (lengths + 1) + most_pairs).sum(), np.uint64)
    cells = cells[: _hash_texts(letters, kinds, lengths, np.empty(_PAIRED_WORDS, np.uint64), cells)]
    _sort_by_unit(cells, np.empty_like(cells), np.zeros((_DIGITS, 1 << _DIGIT_BITS), np.uint64))
    sizes = np.zeros(len(lengths), np.int64)
    return cells[: _drop_repeats(cells, sizes)], sizes


def parse(texts: Sequence[str]) -> Parsed:
    """The same units as `encode` gives, with no sort, and with fewer of those that repeat."""
    letters, kinds, lengths = _spelled(texts)
    tokens, codes = np.empty((6, len(letters)), np.int32), np.empty(len(letters), np.uint64)
    count = _split(letters, kinds, lengths, tokens, codes)
    # Only the part of these arrays that is written takes memory.
    word_units = np.empty(2 * len(letters) + 2 * count, np.uint64)
    link_units = np.empty(2 * len(lengths) + (2 + _PAIR_REACH) * count, np.uint64)
    link_tokens = np.empty((2, len(link_units)), np.int32)
    unit_words = np.empty(len(word_units), np.int32)
    slots, words = np.zeros(2 << count.bit_length(), np.int32), np.empty((count, 5), np.uint64)
    units = _number_words(letters, codes[:count], tokens, slots, words, word_units, unit_words)
    links = _link(tokens, count, words, link_units, link_tokens)
    return Parsed(
        tokens[:, :count],
        word_units[:units],
        unit_words[:units],
        link_units[:links],
        link_tokens[:, :links],
    )


def _spelled(texts: Sequence[str]) -> tuple[Letters, NDArray[np.uint8], NDArray[np.int64]]:
    """The folded letters of all texts, the kind of each, and how many each text has."""
    folded = list(map(fold, texts))
    letters = np.frombuffer("".join(folded).encode("utf-32-le", "surrogatepass"), np.uint32)
    kinds = np.empty(len(letters), np.uint8)
    if not _sort_letters(letters, _kinds, kinds):
        for letter in set(letters[kinds == 0].tolist()):
            _kinds[letter] = _kind(chr(letter))
        _sort_letters(letters, _kinds, kinds)
    return letters, kinds, np.fromiter(map(len, folded), np.int64, len(folded))


def _kind(letter: str) -> int:
    category = unicodedata.category(letter)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return _SPACE
    # Chinese is written without spaces, and one character of it says about as much as a word.
    alone = category[0] in "PS" or unicodedata.name(letter, "").startswith("CJK")
    return _ALONE if alone else _LETTER


@kernel
def _sort_letters(letters: Letters, known: NDArray[np.uint8], kinds: NDArray[np.uint8]) -> bool:
    least = 255
    for at, letter in enumerate(letters):
        kinds[at] = known[letter]
        least = min(least, known[letter])
    return least > 0


@part
def _word_end(kinds: NDArray[np.uint8], start: int, end: int) -> int:
    stop = start + 1
    if kinds[u64(start)] == _LETTER:
        while stop < end and kinds[u64(stop)] == _LETTER:
            stop += 1
    return stop


@part
def _put(cells: Cells, at: int, family: int, code: Unsigned, owner: int) -> int:
    unit = (u64(family) << FAMILY_SHIFT) | (bind(code, u64(family)) >> (u64(64) - FAMILY_SHIFT))
    cells[at] = (unit & ~OWNER) | u64(owner)
    return at + 1


@part
def _put_word(cells: Cells, at: int, word: Letters, code: Unsigned, owner: int) -> int:
    """The word, its stem, and every run of two and of four letters, its borders among them."""
    at = _put(cells, at, WORD, code, owner)
    at = _put(cells, at, STEM, _code(word[:5]), owner)
    one, two, three = _BORDER, u64(0), u64(0)
    for place in range(len(word) + 1):
        letter = u64(word[place]) if place < len(word) else _BORDER
        if place > 1:
            at = _put(cells, at, LETTERS4, bind(three, letter), owner)
        three, two, one = (two << _LETTER_BITS) | letter, (one << _LETTER_BITS) | letter, letter
        at = _put(cells, at, LETTERS2, two, owner)
    return at


@part
def _code(word: Letters) -> Unsigned:
    code = _BORDER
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
        last_word = last_stem = _BORDER
        while stop < end:
            start, stop = stop, _word_end(kinds, stop, end)
            if kinds[start] == _SPACE:
                continue
            spelling = letters[start:stop]
            word, stem3, stem4 = _code(spelling), _code(spelling[:3]), _code(spelling[:4])
            at = _put_word(cells, at, spelling, word, owner)
            at = _put(cells, at, BIGRAM, bind(last_word, word), owner)
            at = _put(cells, at, STEM_BIGRAM, bind(last_stem, stem3), owner)
            if words < _PAIRED_WORDS:
                for other in stems[max(0, words - _PAIR_REACH) : words]:
                    at = _put(cells, at, PAIR, other + stem4, owner)
                stems[words] = stem4
            last_word, last_stem, words = word, stem3, words + 1
        at = _put(cells, at, BIGRAM, bind(last_word, _BORDER), owner)
        at = _put(cells, at, STEM_BIGRAM, bind(last_stem, _BORDER), owner)
    return at


@kernel
def _split(
    letters: Letters,
    kinds: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    tokens: NDArray[np.int32],
    codes: Cells,
) -> int:
    count = start = 0
    for text, length in enumerate(lengths):
        end, first = start + length, count
        while start < end:
            if kinds[u64(start)] == _SPACE:
                start += 1
                continue
            at, stop = u64(count), _word_end(kinds, start, end)
            tokens[TEXT, at], tokens[POSITION, at] = text, count - first
            tokens[START, at], tokens[STOP, at] = start, stop
            codes[at] = _code(letters[u64(start) : u64(stop)])
            count, start = count + 1, stop
    return count


@kernel
def _number_words(
    letters: Letters,
    codes: Cells,
    tokens: NDArray[np.int32],
    slots: NDArray[np.int32],
    words: Cells,
    units: Cells,
    unit_words: NDArray[np.int32],
) -> int:
    """Number the distinct words through a hash table, whose `slots` hold a number plus one."""
    mask, distinct, size = u64(len(slots) - 1), 0, 0
    for at, code in enumerate(codes):
        slot, text = (code >> u64(32)) & mask, u64(tokens[TEXT, at])
        while slots[slot] and words[u64(slots[slot] - 1), _CODE] != code:
            slot = (slot + u64(1)) & mask
        if not slots[slot]:
            spelling, first = letters[tokens[START, at] : tokens[STOP, at]], size
            size = _put_word(units, size, spelling, code, 0)
            unit_words[first:size] = distinct
            new = words[distinct]
            new[_CODE], new[_STEM3], new[_STEM4] = code, _code(spelling[:3]), _code(spelling[:4])
            new[_LAST_TEXT], new[_TIMES] = text, 0
            slots[slot] = distinct = distinct + 1
        number = u64(slots[slot] - 1)
        times = words[number, _TIMES] * u64(words[number, _LAST_TEXT] == text)
        tokens[SPELLING, at], tokens[REPEATS, at] = number, times
        words[number, _LAST_TEXT], words[number, _TIMES] = text, times + u64(1)
    return size


@kernel
def _link(
    tokens: NDArray[np.int32], count: int, words: Cells, units: Cells, ends: NDArray[np.int32]
) -> int:
    size, last_word, last_stem = 0, _BORDER, _BORDER
    for at in range(count):
        position, word, first = tokens[POSITION, at], words[u64(tokens[SPELLING, at])], size
        before = at - (position > 0)
        if not position:
            last_word = last_stem = _BORDER
        # Two words that have both come before say little, and a repeated phrase nothing.
        if not (tokens[REPEATS, at] and tokens[REPEATS, before]):
            size = _put(units, size, BIGRAM, bind(last_word, word[_CODE]), 0)
            size = _put(units, size, STEM_BIGRAM, bind(last_stem, word[_STEM3]), 0)
        last_word, last_stem = word[_CODE], word[_STEM3]
        if at + 1 == count or not tokens[POSITION, at + 1]:
            size = _put(units, size, BIGRAM, bind(last_word, _BORDER), 0)
            size = _put(units, size, STEM_BIGRAM, bind(last_stem, _BORDER), 0)
        for link in range(first, size):
            ends[0, link], ends[1, link] = before, at
        if position < _PAIRS_READ and not tokens[REPEATS, at]:
            for other in range(at - min(position, _PAIR_REACH), at):
                ends[0, size], ends[1, size] = other, at
                pair = words[u64(tokens[SPELLING, other]), _STEM4] + word[_STEM4]
                size = _put(units, size, PAIR, pair, 0)
    return size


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
