"""The sums that a ridge regression on texts' words needs.

Counts cannot tell that two words come together, which is where naive Bayes fails on long texts.
Products of all pairs of words would outgrow any memory, so words share a few thousand buckets in
the products, and only there. All amounts are whole numbers, as counts are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.counts import BYTES_A_CELL, Amounts, Counts, Table
from everlearn.classify.inputs import Lesson
from everlearn.classify.parsing import LETTERS_AT_ONCE, parse
from everlearn.classify.storing import together
from everlearn.classify.text_code import OWNER, Cells, batches
from everlearn.core.model_file import Snapshot
from everlearn.kernels.jit import kernel
from everlearn.kernels.scalars import u64

STEPS = 1 << 12
"""A vector's values are rounded up to multiples of one over this."""
SQUARED = OWNER + u64(1)
"""The bit of a unit which says that its amount is a sum of squares."""
ROW_SHIFT = u64(24)
"""A product's cell holds its first bucket above this bit, and its second below."""

_MOST_BUCKETS, _FEWEST_BUCKETS = 4096, 512
"""Twice the most would gain 0.2 points on R8, for four times the room and eight times the solve."""
_BUCKET_SHIFT = u64(32)
_ROOM_FOR_WORDS = 1 / 8
_FAINTEST = 256
"""A product from one text of a hundred words goes after about ten half-lives."""


def bucket_of(stems: Cells, buckets: int) -> NDArray[np.int32]:
    """The bucket of each stem."""
    return ((stems >> _BUCKET_SHIFT) & np.uint64(buckets - 1)).astype(np.int32)


@final
@dataclass(frozen=True)
class WordSums:
    """Sums over the vectors of texts."""

    buckets: int
    """0 if no products are kept. The other sums still serve calibration."""
    words: Counts = Counts()  # noqa: RUF009
    """By label, the sum of each stem's values, and that of their squares."""
    products: Counts = Counts()  # noqa: RUF009
    """Over all labels, the upper triangle of the buckets' products."""

    @classmethod
    def fitting(cls, room: int) -> Self:
        """With as many buckets as can fill half of `room`, unless that is too few."""
        buckets = min(
            1 << (math.isqrt(max(room // BYTES_A_CELL, 1)).bit_length() - 1), _MOST_BUCKETS
        )
        return cls(buckets if buckets >= _FEWEST_BUCKETS else 0)

    def reserved(self, room: int) -> int:
        """The most bytes that this may come to take of `room`."""
        return BYTES_A_CELL * self.buckets**2 // 2 + int(room * _ROOM_FOR_WORDS)

    def within(self, room: int) -> Self:
        """With fewer words if there are too many, and no products if they could not fit."""
        words = self.words.within(int(room * _ROOM_FOR_WORDS))
        fits = BYTES_A_CELL * self.buckets**2 <= room
        return replace(self, words=words) if fits else type(self)(0, words)

    def learned(self, texts: Sequence[str], lesson: Lesson, room: int) -> Self:
        """After learning texts, or unlearning them if the weights are negative."""
        words, products = self.words, self.products
        for part in batches(texts, len(texts), LETTERS_AT_ONCE):
            parsed, (examples, labels, weights) = parse(texts[part]), lesson.within(part)
            kept, more_follow = parsed.values > 0, part.stop < len(texts)
            owners, stems = parsed.entry_texts[kept], parsed.stems[parsed.entry_words[kept]]
            values = np.ceil(parsed.values[kept] * STEPS)
            ends = owners.searchsorted(np.arange(len(weights) + 1))
            # Each entry once for each label of its text.
            sizes = np.diff(ends)[examples]
            at = np.arange(sizes.sum()) + np.repeat(ends[examples] + sizes - sizes.cumsum(), sizes)
            cells = stems[at] | np.repeat(labels, sizes).astype(np.uint64)
            powers = np.concatenate([values[at] * STEPS, values[at] ** 2])
            amounts = np.ceil(powers * np.tile(np.abs(weights)[owners[at]], 2))
            change = Table.summed(np.append(cells, cells | SQUARED), amounts * np.sign(weights[0]))
            words = words.plus(change, more_follow).within(int(room * _ROOM_FOR_WORDS))
            if self.buckets:
                buckets = bucket_of(stems, self.buckets)
                change = self._products(buckets, values, owners, ends, weights)
                products = products.plus(change, more_follow)
        return replace(self, words=words, products=products)

    def values(self) -> tuple[Table, Amounts]:
        """The sum of each stem's values by label, and beside each that of the squares."""
        table = self.words.table()
        plain = (table.cells & SQUARED) == 0
        sums = Table(table.cells[plain], table.amounts[plain] / STEPS**2)
        return sums, table.amounts_at(sums.cells | np.uint64(SQUARED)) / STEPS**2

    def faded(self, share: float) -> Self:
        """As if every text had been learned with this share of its weight."""
        words, products = (each.faded(share, _FAINTEST) for each in (self.words, self.products))
        return replace(self, words=words, products=products)

    def relabelled(self, targets: NDArray[np.int64]) -> Self:
        """With each label replaced by its target, or dropped if that is negative."""
        return replace(self, words=self.words.relabelled(targets))

    def beside(self, other: Self, first: int) -> Self:
        """With the labels of `other` numbered from `first`. Products need the same buckets."""
        words = self.words.beside(other.words, first)
        if self.buckets != other.buckets:
            return type(self)(0, words)
        return replace(self, words=words, products=self.products.beside(other.products, 0))

    def stored(self) -> Snapshot:
        """What `restored` needs."""
        own = Snapshot({"buckets": self.buckets}, {})
        return together(own, self.words.stored("words"), self.products.stored("products"))

    @classmethod
    def restored(cls, snapshot: Snapshot, labels: int) -> Self | None:
        """None for a classifier that keeps counts alone."""
        if "buckets" not in snapshot.settings:
            return None
        buckets = stored_buckets(snapshot) if snapshot.settings["buckets"] else 0
        products = Counts.restored(snapshot, "products", buckets)
        if (products.settled.cells[-1:] >> ROW_SHIFT >= buckets).any():
            raise ValueError("its products do not fit its buckets")
        return cls(buckets, Counts.restored(snapshot, "words", labels), products)

    def _products(
        self,
        buckets: NDArray[np.int32],
        values: Amounts,
        owners: NDArray[np.int32],
        ends: NDArray[np.int64],
        weights: Amounts,
    ) -> Table:
        most = min(int((np.diff(ends) ** 2).sum()), self.buckets * (self.buckets + 1) // 2) + 1
        cells, amounts = np.empty(most, np.uint64), np.empty(most)
        order, row = buckets.astype(np.uint16).argsort(kind="stable"), np.zeros(self.buckets)
        size = _multiply(order, buckets, values, owners, ends, np.abs(weights), row, cells, amounts)
        return Table(cells[:size].copy(), amounts[:size] * np.sign(weights[0]))


def stored_buckets(snapshot: Snapshot) -> int:
    """The number of buckets in a file, checked."""
    buckets = snapshot.settings["buckets"]
    if not _FEWEST_BUCKETS <= buckets <= _MOST_BUCKETS or buckets & (buckets - 1):
        raise ValueError("its number of buckets is out of range")
    return int(buckets)


@kernel
def _multiply(
    order: NDArray[np.int64],
    buckets: NDArray[np.int32],
    values: Amounts,
    owners: NDArray[np.int32],
    ends: NDArray[np.int64],
    weights: Amounts,
    row: Amounts,
    cells: Cells,
    amounts: Amounts,
) -> int:
    """One row of the products at a time, from the entries in `order` of their buckets."""
    size = 0
    for at, entry in enumerate(order):
        bucket, text = buckets[entry], owners[entry]
        value, weight = values[entry], weights[text]
        for other in range(ends[text], ends[text + 1]):
            row[u64(buckets[u64(other)])] += np.ceil(value * values[u64(other)] * weight)
        if at + 1 < len(order) and buckets[order[at + 1]] == bucket:
            continue
        # Rows come in order, so what lies left of the diagonal is never read again.
        for column in range(bucket, len(row)):
            cells[u64(size)] = (u64(bucket) << ROW_SHIFT) | u64(column)
            amounts[u64(size)], row[u64(column)] = row[u64(column)], 0
            size += amounts[u64(size)] != 0
    return size
