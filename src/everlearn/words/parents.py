"""Finding each n-gram's two parents: its context, and its last n - 1 tokens.

Tables hold no tokens, only a key and half of the last token's hash. With the vocabulary, that is
enough to undo the last step of the key.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from everlearn.words.counting import MULTIPLIER
from everlearn.words.ngrams import Ngrams
from everlearn.words.probing import LINK, MISSING
from everlearn.words.table import Table
from everlearn.words.tokens import Hashes, Offsets

_INVERSE = np.uint64(pow(MULTIPLIER, -1, 1 << 64))
_HALF = np.uint64(32)


class Level(NamedTuple):
    """The n-grams of one order. Parents are positions in the level below."""

    keys: Hashes
    slots: Offsets
    words: Hashes
    """The hash of each one's last token."""
    contexts: Offsets
    suffixes: Offsets
    """MISSING where unlearning took it from a pruned model."""


def levels(ngrams: Ngrams) -> Iterator[Level]:
    """Each order's n-grams, shortest first, less any that no text can reach."""
    keys, slots = ngrams.tables[0].entries()
    no_parents = np.zeros(0, np.int64)
    yield (below := Level(keys, slots, keys, no_parents, no_parents))
    vocabulary, suffix_keys = _Vocabulary(keys), np.zeros(len(keys), np.uint64)
    for shorter, table in zip(ngrams.tables, ngrams.tables[1:], strict=False):
        # One spare entry at the end turns MISSING into itself.
        positions = np.full(len(shorter.rows) + 1, MISSING)
        positions[below.slots] = np.arange(len(below.slots))
        keys, slots = table.entries()
        words, context_slots = vocabulary.resolve(keys, table.rows[slots, LINK], shorter)
        contexts = positions[context_slots]
        if (contexts == MISSING).any():
            reached = contexts != MISSING
            keys, slots, words, contexts = (x[reached] for x in (keys, slots, words, contexts))
        suffix_keys = suffix_keys[contexts] * np.uint64(MULTIPLIER) + words
        yield (below := Level(keys, slots, words, contexts, positions[shorter.find(suffix_keys)]))


class _Vocabulary:
    """Finds tokens by the high halves of their hashes."""

    def __init__(self, hashes: Hashes) -> None:
        self._hashes = np.append(np.sort(hashes), ~np.uint64(0))
        self._shift = np.uint64(64 - min(len(hashes).bit_length() + 2, 32))
        buckets = np.bincount(
            (hashes >> self._shift).astype(np.int64), minlength=1 << 64 - int(self._shift)
        )
        self._firsts = buckets.cumsum() - buckets

    def resolve(self, keys: Hashes, links: np.ndarray, shorter: Table) -> tuple[Hashes, Offsets]:
        """Each n-gram's last token, and the slot of its context or MISSING.

        Tokens that share a link are tried in turn: only the right one gives a context that exists.
        """
        floors = links.view(np.uint32).astype(np.uint64) << _HALF
        tried = self._firsts[floors >> self._shift]
        words = self._hashes[tried]
        slots = shorter.find((keys - words) * _INVERSE)
        left = np.flatnonzero(slots == MISSING)
        while len(left := left[(words[left] >> _HALF <= floors[left] >> _HALF)]):
            tried[left] += 1
            left = left[tried[left] < len(self._hashes)]
            words[left] = self._hashes[tried[left]]
            slots[left] = shorter.find((keys[left] - words[left]) * _INVERSE)
            left = left[slots[left] == MISSING]
        return words, slots
