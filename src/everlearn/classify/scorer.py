"""Adding up what a text's units and words say, from sums that no longer change."""

from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.counts import Counts
from everlearn.classify.evidence import Profile
from everlearn.classify.lexicon import Floats, Indices, Lexicon, add_rows
from everlearn.classify.parsing import Parsed
from everlearn.classify.text_code import OWNER, Cells
from everlearn.classify.word_weights import WordWeights

_CELLS_A_UNIT, _CELLS_A_CALL = 4, 2000
"""What a lexicon for one batch costs, in cells of a whole one that could be made meanwhile."""
_WHOLE_UNIT = ~np.uint64(OWNER)
_MOST_CELLS = 1 << 23
"""A whole lexicon of more could take over 500 MB."""


class Reading(NamedTuple):
    """A row for each text, or for each entry. Rows of evidence start with the units' extras."""

    words: Floats
    """The evidence of words and their parts."""
    links: Floats
    """The evidence of pairs of words."""
    ridge: NDArray[np.float64] | None
    """The regression's predictions, without intercepts."""


@final
class Scorer:
    """Reads batches with a lexicon of their own units, until a whole one would have paid off.

    So one text costs little after a change or a load, and many cost little each. The answers are
    the same either way. `mask` has the bits of a unit that the counts keep.
    """

    def __init__(
        self,
        counts: Counts,
        profile: Profile,
        weights: WordWeights | None,
        mask: np.uint64 = _WHOLE_UNIT,
    ) -> None:
        self.counts, self.profile, self.weights, self._mask = counts, profile, weights, mask
        self._whole: Lexicon | None = None
        self._spent = 0

    def prepare(self) -> None:
        """Make the whole lexicon now."""
        if self._whole is None and len(self.counts) <= _MOST_CELLS:
            self._whole = self.profile.lexicon(self.counts.table())

    def by_text(self, parsed: Parsed) -> Reading:
        """A row for each text."""
        return self._read(
            parsed, parsed.entry_texts, parsed.sizes.shape[1], parsed.link_entries[1:]
        )

    def by_entry(self, parsed: Parsed) -> Reading:
        """A row for each word of each text. The two words of a link get half of it each."""
        entries = np.arange(len(parsed.entry_texts), dtype=np.int32)
        return self._read(parsed, entries, len(entries), parsed.link_entries)

    def _read(self, parsed: Parsed, owners: Indices, count: int, link_ends: Indices) -> Reading:
        word_units, link_units = parsed.word_units & self._mask, parsed.link_units & self._mask
        lexicon, ones = self._lexicon(word_units, link_units), np.ones(len(owners), np.float32)
        distinct = np.arange(len(parsed.stems), dtype=np.int32)
        spellings, words, links = map(lexicon.rows, (len(distinct), count, count))
        lexicon.add(word_units, parsed.unit_words, distinct, ones, spellings)
        add_rows(spellings, parsed.entry_words, owners, ones, words)
        shares = np.full(len(owners), 1 / len(link_ends), np.float32)
        for ends in link_ends:
            lexicon.add(link_units, np.ascontiguousarray(ends), owners, shares, links)
        return Reading(words, links, self.weights and self.weights.sums(parsed, owners, count))

    def _lexicon(self, *units: Cells) -> Lexicon:
        self._spent += _CELLS_A_CALL + _CELLS_A_UNIT * sum(map(len, units))
        if self._spent > len(self.counts):
            self.prepare()
        if self._whole is not None:
            return self._whole
        wanted = np.sort(np.concatenate(units))
        return self.profile.lexicon(self.counts.at(wanted[np.diff(wanted, prepend=OWNER) != 0]))
