"""The sums that are kept of vectors. They know labels only by number."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from everlearn.classify import discriminant
from everlearn.classify.inputs import NEVER_LEARNED, InputError, Lesson
from everlearn.classify.vector_code import VectorCode
from everlearn.core.model_file import Snapshot
from everlearn.core.ridge import Matrix, Moments, Vector

_ROWS_AT_ONCE = 1024
_FAMILIAR_DEVIATIONS = 5
"""A row is wholly familiar while half its features are this near their means."""


@final
@dataclass(frozen=True)
class VectorReadout:
    """A frozen code, and the moments of what it gave. With `multi_label`, label 0 has all rows."""

    code: VectorCode
    moments: Moments
    refinements: int
    multi_label: bool

    @classmethod
    def empty(cls, width: int, seed: int, refinements: int, multi_label: bool, room: int) -> Self:
        """For rows of `width` numbers."""
        _check_room(width, 1, room)  # The code has at least as many units.
        code = VectorCode.drawn(width, seed)
        _check_room(sum(code.groups), 1, room)
        return cls(code, Moments.empty(sum(code.groups)), refinements, multi_label)

    def learned(self, rows: NDArray[Any], lesson: Lesson, room: int) -> Self:
        """After learning rows, or unlearning them if the weights are negative."""
        unlearning = lesson.weights[0] < 0
        if lesson.labels.max() >= len(self.moments.totals):
            _check_room(len(self.moments.scatter), lesson.labels.max() + 1, room)
        # One short step cannot fail half way, and a copy would cost more than the step.
        moments = self.moments.copy() if unlearning or len(rows) > _ROWS_AT_ONCE else self.moments
        for part, codes in self._encoded(rows):
            examples, labels, weights = lesson.within(part)
            if not self.multi_label:
                moments.add(codes, labels, weights)
                continue
            # Each row is scattered once, around the mean of all rows, which is that of label 0.
            examples, labels = examples[labels > 0], labels[labels > 0]
            if len(labels):
                moments.move_means(codes[examples], labels, weights[examples])
            moments.add(codes, np.zeros(len(codes), np.int64), weights)
        if unlearning and not moments.could_remain_of(self.moments):
            raise InputError(NEVER_LEARNED)
        return replace(self, moments=moments)

    def weigh(self, rows: NDArray[Any]) -> tuple[Matrix, Vector]:
        """The logits of each row, and its familiarity."""
        centre, variances = (each[: self.code.width] for each in self._partition.overall())
        varied, familiarity = variances > 0, np.ones(len(rows))
        logits = np.zeros((len(rows), len(self.moments.totals)))
        for part, codes in self._encoded(rows):
            if logits.shape[1] > 1:
                logits[part] = self._discriminant.logits(codes)
            if varied.any():
                squares = np.median((rows[part] - centre)[:, varied] ** 2 / variances[varied], 1)
                familiarity[part] = 1 / np.maximum(squares / _FAMILIAR_DEVIATIONS**2, 1)
        return logits, familiarity

    def faded(self, share: float) -> Self:
        """As if every row had been learned with this share of its weight."""
        return replace(self, moments=self.moments.faded(share))

    def relabelled(self, targets: NDArray[np.int64]) -> Self:
        """With each label replaced by its target, or dropped if that is negative."""
        moments = self.moments.relabelled(targets)
        if self.multi_label:  # Only the rows of label 0 are in the scatter.
            moments.scatter = self.moments.relabelled(np.where(targets == 0, 0, -1)).scatter
        return replace(self, moments=moments)

    def beside(self, other: Self) -> Self:
        """With the labels of `other` numbered after these."""
        ours, theirs = self.code.arrays().values(), other.code.arrays().values()
        if not all(map(np.array_equal, ours, theirs)):
            raise InputError("cannot merge classifiers of different widths or seeds")
        return replace(self, moments=self.moments.beside(other.moments))

    def stored(self) -> Snapshot:
        """What `restored` needs."""
        sums = {"vector.means": self.moments.means, "vector.scatter": self.moments.packed_scatter()}
        return Snapshot({}, self.code.arrays() | sums)

    @classmethod
    def restored(
        cls, snapshot: Snapshot, totals: Vector, refinements: int, multi_label: bool
    ) -> Self:
        """Raises ValueError if the arrays do not fit."""
        code = VectorCode.restored(snapshot)
        units = sum(code.groups)
        means = snapshot.array("vector.means", np.float64, len(totals), units)
        packed = snapshot.array("vector.scatter", np.float64, units * (units + 1) // 2)
        return cls(code, Moments.unpacked(totals, means, packed), refinements, multi_label)

    @property
    def _partition(self) -> Moments:
        """The labels that hold each row once."""
        moments, labels = self.moments, slice(1 if self.multi_label else None)
        return Moments(moments.totals[labels], moments.means[labels], moments.scatter)

    @cached_property
    def _discriminant(self) -> discriminant.Discriminant | discriminant.Regression:
        if self.multi_label:
            return discriminant.regress(self._partition, self.moments, self.code, self.refinements)
        return discriminant.solve(self.moments, self.code, self.refinements)

    def _encoded(self, rows: NDArray[Any]) -> Iterator[tuple[slice, Matrix]]:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = slice(start, start + _ROWS_AT_ONCE)
            yield part, self.code.encode(rows[part].astype(np.float64, order="C"))


def _check_room(units: int, labels: int, room: int) -> None:
    needed = 8 * (units**2 + units * labels + labels**2)
    if needed > room:
        raise InputError(
            f"vectors of this width with {labels:,} labels need a max_size of at least "
            f"{needed:,}, not {room:,}"
        )
