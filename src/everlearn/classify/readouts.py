"""The sums that are kept of texts. They know labels only by number.

Learning returns the sums to use from then on, so that an error or an interrupt in the middle of a
batch leaves the model as it was.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from everlearn.classify import counts, text_code
from everlearn.classify.calibration import LONG_TEXT
from everlearn.classify.counts import Amounts, Counts, Table
from everlearn.classify.evidence import ORDINARY_SIZE, Profile
from everlearn.classify.inputs import Lesson
from everlearn.classify.scorer import Scorer
from everlearn.classify.storing import together
from everlearn.classify.word_sums import WordSums
from everlearn.classify.word_weights import WordWeights
from everlearn.core.model_file import Snapshot

Numbers = NDArray[np.int64]

_TEXTS_AT_ONCE, _LETTERS_AT_ONCE = 4096, 1 << 18
_MOST_MIXED_LABELS = 2000
"""The ridge inverts a matrix of labels by labels, unless each label stands alone."""

_log = logging.getLogger(__name__)


@final
@dataclass(frozen=True)
class TextReadout:
    """Counts of units, and sums for a ridge regression unless those were given up."""

    counts: Counts = Counts()  # noqa: RUF009
    sums: WordSums | None = None

    @property
    def has_ridge(self) -> bool:
        """Whether it keeps all that a ridge regression needs."""
        return bool(self.sums and self.sums.buckets)

    def learned(self, texts: Sequence[str], lesson: Lesson, room: int) -> Self:
        """After learning texts, or unlearning them if the weights are negative."""
        order = lesson.labels.argsort()
        examples, labels = lesson.examples[order], lesson.labels[order]
        copies, weights = [texts[at] for at in examples], lesson.weights[examples]
        fitted = self.within(room)
        result, sums = fitted.counts, fitted.sums
        for part in text_code.batches(copies, _TEXTS_AT_ONCE, _LETTERS_AT_ONCE):
            cells, sizes = text_code.encode(copies[part])
            # Each cell of a long text counts for less, as in a vector of fixed length.
            each = np.ceil(counts.ONE * np.sqrt(ORDINARY_SIZE / sizes))
            amounts = np.copysign(np.ceil(each * np.abs(weights[part])), weights[part])
            change = counts.tally(cells, labels[part], amounts)
            result = result.plus(change, more_follow=part.stop < len(copies))
            result = result.within(_room_for_counts(sums, room))
        if result.horizon < self.counts.horizon == counts.WHOLE_CODE:
            _log.warning("The classifier has reached max_size, and now keeps fewer word pairs.")
        return replace(self, counts=result, sums=sums and sums.learned(texts, lesson, room))

    def scorer(self, totals: Amounts, multi_label: bool, solved: WordWeights | None) -> Scorer:
        """Solves the ridge if it helps, unless it comes `solved`."""
        profile = self._profile(totals)
        if self.sums and self.has_ridge and not solved and (multi_label or _needs_ridge(profile)):
            from everlearn.classify.word_ridge import solve  # SciPy is slow to import.

            solved = solve(self.sums, totals, multi_label)
        if profile.length < LONG_TEXT and not multi_label:
            # Whole words alone say too little of how much a label's short texts repeat each other.
            mass, squares = self.counts.sizes(len(totals))
            profile = profile._replace(mass=mass, squares=squares)
        if multi_label:
            profile = profile._replace(novelty=self._profile_of_all(totals).novelty)
        return Scorer(self.counts, profile, solved)

    def without_traces(self, totals: Amounts) -> Self:
        """After a label is removed: without the products, which hold its texts too, if unused."""
        if not self.sums or _needs_ridge(self._profile(totals)):
            return self
        return replace(self, sums=WordSums(0, self.sums.words))

    def faded(self, share: float) -> Self:
        """As if every text had been learned with this share of its weight."""
        return type(self)(self.counts.faded(share), self.sums and self.sums.faded(share))

    def relabelled(self, targets: Numbers) -> Self:
        """With each label replaced by its target, or dropped if that is negative."""
        sums = self.sums and self.sums.relabelled(targets)
        return type(self)(self.counts.relabelled(targets), sums)

    def beside(self, other: Self, first: int) -> Self:
        """With the labels of `other` numbered from `first`."""
        sums = self.sums and other.sums and self.sums.beside(other.sums, first)
        both = type(self)(self.counts.beside(other.counts, first), sums)
        if not both.has_ridge and (self.has_ridge or other.has_ridge):
            _warn_of_counts_alone("The classifiers keep different sums")
        return both

    def within(self, room: int) -> Self:
        """In at most `room` bytes."""
        sums = self.sums and self.sums.within(room)
        fitted = type(self)(self.counts.within(_room_for_counts(sums, room)), sums)
        if self.has_ridge and not fitted.has_ridge:
            _warn_of_counts_alone("The classifier's max_size was lowered")
        return fitted

    def stored(self) -> Snapshot:
        """What `restored` needs."""
        return together(self.counts.stored("text"), self.sums and self.sums.stored())

    @classmethod
    def restored(cls, snapshot: Snapshot, labels: int) -> Self:
        """Raises ValueError if the arrays do not fit."""
        return cls(Counts.restored(snapshot, "text", labels), WordSums.restored(snapshot, labels))

    def _profile(self, totals: Amounts) -> Profile:
        return Profile.of(self.counts.words(), totals, self.sums and self.sums.values())

    def _profile_of_all(self, totals: Amounts) -> Profile:
        """Of label 0 alone. Sets of labels hold each text several times, so no word seems new."""

        def first(table: Table) -> Table:
            return Table(*(column[table.labels == 0] for column in table))

        values = None
        if self.sums:
            sums, squares = self.sums.values()
            values = first(sums), squares[sums.labels == 0]
        return Profile.of(first(self.counts.words()), totals[:1], values)


def _needs_ridge(profile: Profile) -> bool:
    return profile.length >= LONG_TEXT and len(profile.totals) <= _MOST_MIXED_LABELS


def _room_for_counts(sums: WordSums | None, room: int) -> int:
    """Room is set aside whether it is used or not, so that the order of learning cannot matter."""
    return room - sums.reserved(room) if sums else room


def _warn_of_counts_alone(cause: str) -> None:
    _log.warning("%s, so only counts are left, which are less accurate on long texts.", cause)
