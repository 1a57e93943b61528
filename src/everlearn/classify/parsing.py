"""A batch of texts as prediction reads it, in which each distinct word is spelled out only once.

A *token* is one occurrence of a word. An *entry* is one word of one text, however often it occurs
there. A *link* is a unit made of two words. The units are those that `text_code.encode` learns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.text_code import (
    BIGRAM,
    BORDER,
    OWNER,
    PAIR,
    PAIR_REACH,
    SPACE,
    STEM_BIGRAM,
    Cells,
    Letters,
    code_of,
    put,
    put_word,
    spelled,
    word_end,
)
from everlearn.kernels.hashing import bind, scramble
from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64

Indices = NDArray[np.int32]

LETTERS_AT_ONCE = 1 << 20

_LINKED_WORDS, _PAIRED_WORDS, _LONGEST_PAIRED = 48, 16, 28
"""Links are read only this far into a text, and pairs of distant words only in a short one.
More of them cost time, and gave no accuracy on validation splits."""

# These shape a text's vector, and so what is stored. Each was the best of a few values on splits
# of R8's and AG News' training texts. Only exactly rounded operations are used on them, so that
# every machine unlearns what any other has learned.
_STEM_LETTERS = 6
_LEAD, _LEAD_WORDS = 3.0, 20.0
"""The first word counts 1 + _LEAD times, and half of that bonus is gone after _LEAD_WORDS."""
_REPEAT_OFFSET = 0.45
"""The nth repeat adds 1 / (n + this), which sums to nearly the usual 1 + log(count)."""
_VECTOR_WORDS = 1024
"""A vector holds a text's first distinct words, since learning costs the square of their number."""

_QUICK, _CODE, _STEM3, _STEM4, _ENTRY, _TIMES = range(6)
_MULTIPLIER = u64(0x9E3779B97F4A7C15)
_STEM_SHIFT = u64(3)


class Parsed(NamedTuple):
    """Flat arrays. Entries and links come in the order of their texts."""

    token_entries: Indices
    token_spans: Indices
    """(tokens, 2): where each starts and stops in the folded batch."""
    entry_texts: Indices
    entry_words: Indices
    values: NDArray[np.float64]
    """Each entry's value in its text's vector, which has a length of 1."""
    stems: Cells
    """For each distinct word, the unit under which vectors hold it."""
    word_units: Cells
    unit_words: Indices
    """The word of each of `word_units`."""
    link_units: Cells
    link_entries: Indices
    """(2, links): the earlier and the later entry of each of `link_units`."""
    sizes: NDArray[np.int64]
    """(2, texts): each text's entries, and the words, stems and runs of four letters in them."""


def parse(texts: Sequence[str]) -> Parsed:
    """Split texts into words, and hash what is needed to weigh them."""
    letters, kinds, lengths = spelled(texts)
    # Only the part of each array that is written takes memory.
    most = len(letters) + len(lengths)
    spans, quick = np.empty((most, 2), np.int32), np.empty(most, np.uint64)
    ends = np.empty(len(lengths), np.int64)
    _split(letters, kinds, lengths, spans, quick, ends)
    tokens = int(ends[-1])
    units = 2 * len(letters) + 3 * tokens
    links = 2 * (len(lengths) + tokens) + PAIR_REACH * min(tokens, _PAIRED_WORDS * len(lengths))
    room = Parsed(
        np.empty(tokens, np.int32),
        spans[:tokens],
        np.empty(tokens, np.int32),
        np.empty(tokens, np.int32),
        np.empty(tokens),
        np.empty(tokens, np.uint64),
        np.empty(units, np.uint64),
        np.empty(units, np.int32),
        np.empty(links, np.uint64),
        np.empty((2, links), np.int32),
        np.zeros((2, len(lengths)), np.int64),
    )
    slots = np.zeros(1 << (tokens + tokens // 4).bit_length(), np.int32)
    notes = np.empty((tokens, 6), np.uint64)
    entries, words, units, links = _read(letters, quick, ends, slots, notes, room)
    return room._replace(
        entry_texts=room.entry_texts[:entries],
        entry_words=room.entry_words[:entries],
        values=room.values[:entries],
        stems=room.stems[:words],
        word_units=room.word_units[:units],
        unit_words=room.unit_words[:units],
        link_units=room.link_units[:links],
        link_entries=room.link_entries[:, :links],
    )


@kernel
def _split(
    letters: Letters,
    kinds: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    spans: Indices,
    quick: Cells,
    ends: NDArray[np.int64],
) -> None:
    """Find the tokens, each with a hash that is cheaper than its code, and each text's last."""
    count = start = 0
    for text, length in enumerate(lengths):
        end, first = start + length, count
        while start < end:
            if kinds[u64(start)] == SPACE:
                start += 1
                continue
            stop, code = word_end(kinds, start, end), u64(1)
            for at in range(start, stop):
                code = (code ^ u64(letters[u64(at)])) * _MULTIPLIER + u64(1)
            spans[u64(count), 0], spans[u64(count), 1], quick[u64(count)] = start, stop, code
            count, start = count + 1, stop
        if count == first:  # A text with no words has one of no letters.
            spans[count, 0], spans[count, 1], quick[count], count = end, end, 1, count + 1
        ends[text] = count


@kernel
def _read(
    letters: Letters,
    quick: Cells,
    ends: NDArray[np.int64],
    slots: Indices,
    notes: Cells,
    to: Parsed,
) -> tuple[int, int, int, int]:
    """Number the words through a hash table, whose `slots` hold a number plus one."""
    mask, first_token = u64(len(slots) - 1), 0
    entries = words = units = links = 0
    for text, end in enumerate(ends):
        first_entry = entries
        for token in range(first_token, end):
            code = quick[u64(token)]
            start, stop = to.token_spans[u64(token), 0], to.token_spans[u64(token), 1]
            slot = (scramble(code) >> u64(32)) & mask
            while slots[slot] and notes[u64(slots[slot] - 1), _QUICK] != code:
                slot = (slot + u64(1)) & mask
            if not slots[slot]:
                notes[words, _QUICK] = code
                units = _spell_out(letters[start:stop], words, notes[words], units, to)
                slots[slot] = words = words + 1
            word = u64(slots[slot] - 1)
            if notes[word, _ENTRY] <= u64(first_entry):  # It holds an entry plus one.
                to.entry_texts[u64(entries)], to.entry_words[u64(entries)] = text, word
                to.values[u64(entries)], entries = 0, entries + 1
                notes[word, _ENTRY], notes[word, _TIMES] = entries, 0
                to.sizes[1, text] += stop - start + 1
            entry, repeats = notes[word, _ENTRY] - u64(1), notes[word, _TIMES]
            lead = 1 + _LEAD * _LEAD_WORDS / (_LEAD_WORDS + (token - first_token))
            to.values[entry] += lead / (repeats + _REPEAT_OFFSET if repeats else 1.0)
            to.token_entries[u64(token)], notes[word, _TIMES] = entry, repeats + u64(1)
        to.sizes[0, text] = entries - first_entry
        _normalise(to.values[first_entry:entries])
        links = _link(to.token_entries[first_token:end], notes, links, to)
        first_token = end
    return entries, words, units, links


@part
def _spell_out(spelling: Letters, word: int, note: Cells, units: int, to: Parsed) -> int:
    note[_CODE], note[_ENTRY] = code_of(spelling), 0
    note[_STEM3], note[_STEM4] = code_of(spelling[:3]), code_of(spelling[:4])
    # Stems stay within the first family, and leave their lowest bit free.
    stem = code_of(spelling[:_STEM_LETTERS]) >> _STEM_SHIFT
    to.stems[word] = stem & ~(OWNER + OWNER + u64(1))
    stop = put_word(to.word_units, units, spelling, note[_CODE], 0)
    to.unit_words[units:stop] = word
    return stop


@part
def _normalise(values: NDArray[np.float64]) -> None:
    values[_VECTOR_WORDS:] = 0
    squares = 0.0
    for value in values:
        squares += value * value
    scale = 1 / math.sqrt(squares)
    for at in range(len(values)):
        values[at] *= scale


@part
def _link(entries: Indices, notes: Cells, size: int, to: Parsed) -> int:
    last_word = last_stem = BORDER
    newest, last_is_new = -1, True
    for position, entry in enumerate(entries[:_LINKED_WORDS]):
        note, is_new = notes[u64(to.entry_words[u64(entry)])], entry > newest
        first = size
        # Two words that have both come before say little, and a repeated phrase nothing.
        if is_new or last_is_new:
            size = put(to.link_units, size, BIGRAM, bind(last_word, note[_CODE]), 0)
            size = put(to.link_units, size, STEM_BIGRAM, bind(last_stem, note[_STEM3]), 0)
        last_word, last_stem = note[_CODE], note[_STEM3]
        if position + 1 == len(entries):
            size = put(to.link_units, size, BIGRAM, bind(last_word, BORDER), 0)
            size = put(to.link_units, size, STEM_BIGRAM, bind(last_stem, BORDER), 0)
        for link in range(first, size):
            to.link_entries[0, u64(link)] = entries[u64(max(position - 1, 0))]
            to.link_entries[1, u64(link)] = entry
        if is_new and position < _PAIRED_WORDS and len(entries) <= _LONGEST_PAIRED:
            for other in entries[max(0, position - PAIR_REACH) : position]:
                to.link_entries[0, u64(size)], to.link_entries[1, u64(size)] = other, entry
                pair = notes[u64(to.entry_words[u64(other)]), _STEM4] + note[_STEM4]
                size = put(to.link_units, size, PAIR, pair, 0)
        newest, last_is_new = max(newest, entry), is_new
    return size
