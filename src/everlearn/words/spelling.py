"""Words as bytes: the vocabulary, and the runs of letters that the spelling model counts.

A word that the model does not know costs what its letters cost under a second Kneser-Ney model.
That one counts each word of the vocabulary once, since new words resemble rare ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from everlearn.kernels.jit import kernel, part
from everlearn.kernels.scalars import u64
from everlearn.kernels.simd import U8x64, load, store
from everlearn.words.tokens import PADDING, Bytes, Hashes, Offsets, hash_token

ORDER = 4
SYMBOLS = 257
"""The bytes, and the end of a word."""

_HASHES = np.array([xxhash.xxh3_64_intdigest(b"%d" % n) for n in range(SYMBOLS + 1)], np.uint64)
_END = SYMBOLS - 1
START = int(_HASHES[SYMBOLS])
"""The hash of the symbol that stands before a word, as its first letters' context."""


class Words(NamedTuple):
    """Words that lie within a padded text."""

    text: Bytes
    starts: Offsets
    lengths: Offsets

    @classmethod
    def packed(cls, letters: Bytes, lengths: Offsets) -> "Words":
        """Words whose bytes are end to end."""
        text = np.concatenate([letters, np.frombuffer(PADDING, np.uint8)])
        return cls(text, lengths.cumsum() - lengths, lengths)

    @classmethod
    def joined(cls, groups: Sequence["Words"]) -> "Words":
        """All the words of several groups, in a text of their own."""
        letters = np.concatenate([group.letters() for group in groups])
        return cls.packed(letters, np.concatenate([group.lengths for group in groups]))

    def select(self, chosen: Offsets) -> "Words":
        """Some of the words, by position."""
        return Words(self.text, self.starts[chosen], self.lengths[chosen])

    def letters(self) -> Bytes:
        """Their bytes, end to end."""
        out = np.empty(self.lengths.sum() + len(PADDING), np.uint8)
        _gather(self, out)
        return out[: -len(PADDING)]

    def hashes(self) -> Hashes:
        """Each word's hash as a token."""
        out = np.empty(len(self.starts), np.uint64)
        _hash_all(self, out)
        return out

    def spelled(self) -> Hashes:
        """The run of symbols that spells them."""
        out = np.empty(self.lengths.sum() + ORDER * len(self.starts), np.uint64)
        _spell_all(self, out)
        return out


NO_WORDS = Words.packed(np.zeros(0, np.uint8), np.zeros(0, np.int64))


@part
def spell(text: Bytes, start: int, length: int, symbols: Hashes, at: int) -> int:
    """Write a word's symbols from `at` on, and return the position after them."""
    for step in range(ORDER - 1):
        symbols[u64(at + step)] = _HASHES[SYMBOLS]
    at += ORDER - 1
    for step in range(length):
        symbols[u64(at + step)] = _HASHES[text[u64(start + step)]]
    symbols[u64(at + length)] = _HASHES[_END]
    return at + length + 1


@kernel
def _spell_all(words: Words, symbols: Hashes) -> None:
    at = 0
    for index in range(len(words.starts)):
        at = spell(words.text, words.starts[index], words.lengths[index], symbols, at)


@kernel
def _hash_all(words: Words, hashes: Hashes) -> None:
    for index in range(len(words.starts)):
        hashes[index] = hash_token(words.text, words.starts[index], words.lengths[index])


@kernel
def _gather(words: Words, out: Bytes) -> None:
    at = 0
    for index in range(len(words.starts)):
        store(out, at, load(U8x64, words.text, words.starts[index]))
        at += words.lengths[index]
