"""The two readouts, one for texts and one for vectors. Both know labels only by number.

Learning returns the readout to use from then on, so that an error or an interrupt in the middle
of a batch leaves the model as it was.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from everlearn.classify import counts, discriminant, evidence, text_code
from everlearn.classify.counts import Amounts, Counts, Table
from everlearn.classify.inputs import InputError
from everlearn.classify.moments import Moments
from everlearn.classify.vector_code import Matrix, VectorCode
from everlearn.core.model_file import Snapshot

Numbers = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]

NEVER_LEARNED = "cannot unlearn an example that was not learned with that label and weight"

_TEXTS_AT_ONCE = 4096
_ROWS_AT_ONCE = 1024
_FAMILIAR_DEVIATIONS = 5
"""A row is wholly familiar while half its features are this near their means."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TextReadout:
    counts: Counts = Counts.of(counts.EMPTY, 0)  # noqa: RUF009

    def learned(self, texts: Sequence[str], labels: Numbers, weights: Amounts, room: int) -> Self:
        """After learning texts, or unlearning them if the weights are negative."""
        order = labels.argsort()
        texts, labels, weights = [texts[at] for at in order], labels[order], weights[order]
        result, width = self.counts, max(self.counts.sums.shape[1], labels[-1] + 1)
        for part in text_code.batches(texts, _TEXTS_AT_ONCE, 1 << 18):
            cells, sizes = text_code.encode(texts[part])
            # Each cell of a long text counts for less, as in a vector of fixed length.
            each = np.ceil(counts.ONE * np.sqrt(evidence.ORDINARY_SIZE / sizes))
            amounts = np.copysign(np.ceil(each * np.abs(weights[part])), weights[part])
            change = counts.tally(cells, labels[part], amounts)
            changed = result.plus(change, width, more_follow=part.stop < len(texts))
            if changed is None:
                raise InputError(NEVER_LEARNED)
            result = changed.within(room)
        if result.horizon < self.counts.horizon == counts.WHOLE_CODE:
            _log.warning("The classifier has reached max_size, and now keeps fewer word pairs.")
        return replace(self, counts=result)

    def weigh(self, texts: Sequence[str], totals: Amounts) -> tuple[Matrix, Amounts]:
        """The logits of each text, and its familiarity."""
        parts = [
            evidence.weigh(self.counts, totals, *text_code.encode(texts[part]))
            for part in text_code.batches(texts, _TEXTS_AT_ONCE, 1 << 18)
        ]
        logits, familiarity = map(np.concatenate, zip(*parts, strict=True))
        return logits, familiarity

    def relabelled(self, targets: Numbers) -> Self:
        table = self.counts.table().relabelled(targets)
        return replace(self, counts=Counts.of(table, targets.max() + 1, self.counts.horizon))

    def beside(self, other: Self) -> Self:
        """With the labels of `other` numbered after these."""
        first, (cells, amounts) = self.counts.sums.shape[1], other.counts.table()
        horizon = min(self.counts.horizon, other.counts.horizon)
        table = self.counts.table().plus(Table(cells + np.uint64(first), amounts)).below(horizon)
        joined = Counts.of(table, first + other.counts.sums.shape[1], horizon)
        return replace(self, counts=joined)

    def within(self, room: int) -> Self:
        return replace(self, counts=self.counts.within(room))

    def arrays(self) -> Arrays:
        cells, amounts = self.counts.table()
        horizon = np.array([self.counts.horizon], np.uint64)
        return {"text.cells": cells, "text.amounts": amounts, "text.horizon": horizon}

    @classmethod
    def restored(cls, snapshot: Snapshot, totals: Amounts) -> Self:
        cells = snapshot.array("text.cells", np.uint64, None)
        amounts = snapshot.array("text.amounts", np.float64, len(cells))
        horizon = int(snapshot.array("text.horizon", np.uint64, 1)[0])
        # Arrays that are read-only, as from a process pool, would need kernels of their own.
        table = Table(np.require(cells, requirements="W"), np.require(amounts, requirements="W"))
        ordered = (cells[1:] > cells[:-1]).all() and (cells[-1:] < horizon).all()
        in_range = ((amounts >= 1) & (amounts < 1e30)).all() and (table.labels < len(totals)).all()
        if not (ordered and in_range and horizon <= counts.WHOLE_CODE):
            raise ValueError("its counts are out of order or out of range")
        return cls(Counts.of(table, len(totals), horizon))


@dataclass(frozen=True)
class VectorReadout:
    code: VectorCode
    moments: Moments
    refinements: int

    @classmethod
    def empty(cls, width: int, seed: int, refinements: int, room: int) -> Self:
        _check_room(width, 1, room)  # The code has at least as many units.
        code = VectorCode.drawn(width, seed)
        _check_room(sum(code.groups), 1, room)
        return cls(code, Moments.empty(sum(code.groups)), refinements)

    def learned(self, rows: NDArray[Any], labels: Numbers, weights: Amounts, room: int) -> Self:
        """After learning rows, or unlearning them if the weights are negative."""
        unlearning = weights[0] < 0
        if labels.max() >= len(self.moments.totals):
            _check_room(len(self.moments.scatter), labels.max() + 1, room)
        # One short step cannot fail half way, and a copy would cost more than the step.
        moments = self.moments.copy() if unlearning or len(rows) > _ROWS_AT_ONCE else self.moments
        for part, codes in self._encoded(rows):
            moments.add(codes, labels[part], weights[part])
        if unlearning and not moments.could_remain_of(self.moments):
            raise InputError(NEVER_LEARNED)
        return replace(self, moments=moments)

    def weigh(self, rows: NDArray[Any]) -> tuple[Matrix, Amounts]:
        """The logits of each row, and its familiarity."""
        centre, variances = (each[: self.code.width] for each in self.moments.overall())
        varied, familiarity = variances > 0, np.ones(len(rows))
        logits = np.zeros((len(rows), len(self.moments.totals)))
        for part, codes in self._encoded(rows):
            if logits.shape[1] > 1:
                logits[part] = self._discriminant.logits(codes)
            if varied.any():
                squares = np.median((rows[part] - centre)[:, varied] ** 2 / variances[varied], 1)
                familiarity[part] = 1 / np.maximum(squares / _FAMILIAR_DEVIATIONS**2, 1)
        return logits, familiarity

    def relabelled(self, targets: Numbers) -> Self:
        return replace(self, moments=self.moments.relabelled(targets))

    def beside(self, other: Self) -> Self:
        """With the labels of `other` numbered after these."""
        ours, theirs = self.code.arrays().values(), other.code.arrays().values()
        if not all(map(np.array_equal, ours, theirs)):
            raise InputError("cannot merge classifiers of different widths or seeds")
        return replace(self, moments=self.moments.beside(other.moments))

    def arrays(self) -> Arrays:
        scatter = lapack.dtrttp(self.moments.scatter)[0]
        return self.code.arrays() | {"vector.means": self.moments.means, "vector.scatter": scatter}

    @classmethod
    def restored(cls, snapshot: Snapshot, totals: Amounts, refinements: int) -> Self:
        code = VectorCode.restored(snapshot)
        units = sum(code.groups)
        means = snapshot.array("vector.means", np.float64, len(totals), units)
        packed = snapshot.array("vector.scatter", np.float64, units * (units + 1) // 2)
        return cls(code, Moments(totals, means, lapack.dtpttr(units, packed)[0]), refinements)

    @cached_property
    def _discriminant(self) -> discriminant.Discriminant:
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
