"""All that a word model has learned: its n-grams, its vocabulary, and how words are spelled."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from everlearn.core.model_file import Snapshot
from everlearn.words import compacting, merging, pruning, spelling
from everlearn.words.ngrams import Counter, Ngrams
from everlearn.words.pieces import Piece
from everlearn.words.probing import COUNT, MISSING
from everlearn.words.scoring import Scorer
from everlearn.words.spelling import NO_WORDS, Words
from everlearn.words.table import Team
from everlearn.words.tokens import LONGEST, Bytes, Hashes, Tokens, padded, tokenise

_PRUNED_SHARE = 0.7
"""Of the cap, after pruning. Less would lose more, and more would prune more often."""
_LARGEST_COUNT = (1 << 31) - 1
_SPELLED_AT_ONCE = 1 << 15
_LINE_END = Words.packed(np.array([ord("\n")], np.uint8), np.array([1]))


class Counts:
    """Keeps the spelling model in step with the vocabulary."""

    def __init__(self, order: int) -> None:
        self.words, self.letters = Ngrams(order), Ngrams(spelling.ORDER)
        self._vocabulary = [NO_WORDS]
        """It may also hold words that have left, until `vocabulary` is next asked for."""
        self._vocabulary_bytes = 0
        self._headroom = 0

    @property
    def nbytes(self) -> int:
        """The bytes that it takes when stored."""
        return self.words.nbytes + self.letters.nbytes + self._vocabulary_bytes

    def scorer(self, threads: int) -> Scorer:
        """A scorer for the counts as they are now."""
        letters = self.letters.layout
        letters = letters._replace(unknown=letters.unknown / spelling.SYMBOLS)
        return Scorer(self.words.layout, letters, threads)

    def vocabulary(self) -> tuple[Words, Hashes]:
        """The known words and their hashes, in the order of those."""
        words, table = Words.joined(self._vocabulary), self.words.tables[0]
        hashes, firsts = np.unique(words.hashes(), return_index=True)
        slots = table.find(hashes)
        known = (slots != MISSING) & (table.rows[slots, COUNT] > 0)
        return words.select(firsts[known]), hashes[known]

    def speller(self, team: Team) -> Callable[[Words, int], None]:
        """A function to call with words that entered the vocabulary (1) or left it (-1)."""
        counter = Counter(self.letters, team, spelling.START)

        def spell(words: Words, amount: int) -> None:
            count = len(words.lengths)
            self._vocabulary_bytes += amount * (int(words.lengths.sum()) + count)
            if amount > 0 and count:
                self._vocabulary.append(words)
            for start in range(0, count, _SPELLED_AT_ONCE):
                stop = min(start + _SPELLED_AT_ONCE, count)
                shares = np.array_split(np.arange(start, stop), min(team.size, stop - start))
                counter.count([words.select(share).spelled() for share in shares], amount)

        return spell

    def make_room(self, more: int, team: Team) -> None:
        """Halve all counts if adding `more` to one could overflow it, as takes 10 GB of repeats."""
        if more > self._headroom:  # Only a bound, so look at the real counts.
            self._headroom = _LARGEST_COUNT - self._count_bound()
            if more > self._headroom:
                self._headroom = _LARGEST_COUNT - self.words.largest_count()
            while more > self._headroom:
                self._prune(1, team, halve=True)
                self._headroom = _LARGEST_COUNT - self.words.largest_count()
        self._headroom -= more

    def fit_within(self, size: int, team: Team) -> bool:
        """Prune, if the counts take more than `size` bytes. Returns whether they did."""
        was_over = self.nbytes > size
        while self.nbytes > size and len(self.words.tables[0]):
            self.words.allow_pruning(self.words.discounts, team)
            self._prune(_PRUNED_SHARE * size / self.nbytes, team)
        return was_over

    def absorb(self, other: "Counts", team: Team) -> None:
        """Add another model's counts."""
        self.make_room(min(other.words.largest_count(), _LARGEST_COUNT - 1), team)
        words, hashes = other.vocabulary()
        new = merging.merge(self.words, other.words, team)
        self.speller(team)(Words.joined([words.select(np.flatnonzero(np.isin(hashes, new)))]), 1)

    def compacted(self, team: Team) -> "Counts":
        """A read-only copy, which needs no vocabulary."""
        result = copy.copy(self)
        result.words = compacting.compacted(self.words, team)
        result.letters = compacting.compacted(self.letters, team)
        result._vocabulary, result._vocabulary_bytes = [NO_WORDS], 0
        return result

    def snapshot(self, team: Team) -> Snapshot:
        """Settings and arrays. They hold no trace of what was unlearned."""
        words, letters = self.words.snapshot("words", team), self.letters.snapshot("letters", team)
        known = NO_WORDS if self.words.is_compacted else self.vocabulary()[0]
        vocabulary = {
            "vocabulary.letters": known.letters(),
            "vocabulary.lengths": known.lengths.astype(np.uint8),
        }
        return Snapshot(
            words.settings | letters.settings, words.arrays | letters.arrays | vocabulary
        )

    def restore(self, snapshot: Snapshot, compacted: bool) -> None:
        """Take over what `snapshot` stored."""
        self.words = Ngrams.restore(snapshot, "words", self.words.order, compacted)
        self.letters = Ngrams.restore(snapshot, "letters", spelling.ORDER, compacted)
        lengths = snapshot.array("vocabulary.lengths", np.uint8, None).astype(np.int64)
        if lengths.max(initial=0) > LONGEST:
            raise ValueError("a word is too long")
        letters = snapshot.array("vocabulary.letters", np.uint8, int(lengths.sum()))
        self._vocabulary = [Words.packed(letters, lengths)]
        self._vocabulary_bytes = len(letters) + len(lengths)

    def _count_bound(self) -> int:
        """More than any number in a row, found without reading the rows."""
        if self.words.is_pruned:
            return _LARGEST_COUNT
        return sum(table.total for table in self.words.tables)

    def _prune(self, share: float, team: Team, halve: bool = False) -> None:
        words, hashes = self.vocabulary()
        word_bytes = (self.letters.nbytes + self._vocabulary_bytes) / max(len(hashes), 1)
        gone = pruning.prune(self.words, share, word_bytes, halve, team)
        has_gone = np.isin(hashes, gone)
        self._vocabulary = [Words.joined([words.select(np.flatnonzero(~has_gone))])]
        self.speller(team)(words.select(np.flatnonzero(has_gone)), -1)


class Writer:
    """Counts pieces of text, and keeps its working memory from batch to batch."""

    def __init__(self, counts: Counts, team: Team) -> None:
        self._counts, self._team = counts, team
        self._counter, self._spell = Counter(counts.words, team), counts.speller(team)
        self._tokens: dict[int, Tokens] = {}

    def count(self, batch: Sequence[Piece], amount: int, to_come: float = 0) -> None:
        """Count pieces by 1 or -1. About `to_come` times as much text will follow."""

        def tokenise_share(share: range) -> list[tuple[Bytes, Hashes]]:
            return [self._tokenised(batch[number], number) for number in share]

        shares = self._team.share(tokenise_share, len(batch))
        texts, runs = zip(*(pair for share in shares for pair in share), strict=True)
        if amount > 0:
            self._counts.make_room(sum(map(len, runs)), self._team)
        changed = []
        for number, positions in enumerate(self._counter.count(runs, amount, to_come)):
            starts = self._tokens[number].starts
            lengths = starts[positions + 1] - starts[positions]
            changed.append(Words(texts[number], starts[positions], lengths))
        self._spell(Words.joined(changed), amount)

    def _tokenised(self, piece: Piece, number: int) -> tuple[Bytes, Hashes]:
        """A text's first piece gets line ends as the context that it lacks."""
        missing = self._counts.words.order - 1 - piece.lead
        tokens = self._tokens.get(number)
        if tokens is None or len(tokens.hashes) < missing + len(piece.text):
            tokens = self._tokens[number] = Tokens.allocate(missing + len(piece.text) + 4096)
        text = padded(piece.text)
        if missing:
            tokens.hashes[:missing] = _LINE_END.hashes()
        return text, tokens.hashes[: tokenise(text, np.array([len(piece.text)]), tokens, missing)]
