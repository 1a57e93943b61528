"""Rows of codes, sparse or dense, and the two products that a local rule needs of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from everlearn.cmp import loops

_CPU_ROWS = 128
"""A processor picks winners in this many rows at a time, so that they stay in its cache."""


@dataclass(frozen=True)
class SparseCodes:
    """Codes as the places and values of their k active units."""

    units: Tensor  # (rows, k)
    values: Tensor  # (rows, k)
    width: int

    def __len__(self) -> int:
        return len(self.units)

    def select(self, rows: Tensor) -> Self:
        """The codes in these rows, which may repeat."""
        return type(self)(
            self.units.index_select(0, rows), self.values.index_select(0, rows), self.width
        )

    def times(self, weights: Tensor) -> Tensor:
        """codes @ weights"""
        if not loops.can_take(weights):
            return self.dense() @ weights
        totals = weights.new_empty(len(self), weights.shape[1])
        loops.times(*loops.arrays(self.units, self.values, weights, totals))
        return totals

    def outer(self, errors: Tensor, counts: Tensor | None = None) -> Tensor:
        """codes.T @ errors, with each row taken `counts` times."""
        values = self.values if counts is None else self.values * counts[:, None]
        if not loops.can_take(errors):
            return type(self)(self.units, values, self.width).dense().T @ errors
        totals = errors.new_zeros(self.width, errors.shape[1])
        loops.outer(*loops.arrays(self.units, values, errors, totals))
        return totals

    def __neg__(self) -> Self:
        return type(self)(self.units, -self.values, self.width)

    def add_to(self, dense: Tensor) -> Tensor:
        """Add the codes to dense rows in place, and return those."""
        return dense.scatter_add_(1, self.units, self.values)

    def dense(self) -> Tensor:
        """The codes with their zeros written out."""
        return self.add_to(self.values.new_zeros(len(self), self.width))


@dataclass(frozen=True)
class DenseCodes:
    """Codes with every unit active, which is how learned blocks leave them."""

    values: Tensor  # (rows, width)

    def __len__(self) -> int:
        return len(self.values)

    def select(self, rows: Tensor) -> Self:
        """The codes in these rows, which may repeat."""
        return type(self)(self.values.index_select(0, rows))

    def times(self, weights: Tensor) -> Tensor:
        """codes @ weights"""
        return self.values @ weights

    def outer(self, errors: Tensor) -> Tensor:
        """codes.T @ errors"""
        return self.values.T @ errors

    def add_to(self, dense: Tensor) -> Tensor:
        """Add the codes to dense rows in place, and return those."""
        return dense.add_(self.values)


Codes = SparseCodes | DenseCodes


def winners(activity: Tensor, k: int) -> SparseCodes:
    """normalize(k-WTA(activity)) for each row. The largest magnitudes win, and keep their signs."""
    strips = activity.split(_CPU_ROWS if activity.is_cpu else len(activity))
    units = torch.cat([_largest(strip, k) for strip in strips])
    return SparseCodes(units, normalize(activity.gather(1, units)), activity.shape[1])


def random_codes(count: int, width: int, k: int, rng: torch.Generator) -> Tensor:
    """Dense rows that are distributed as Eq. 1's codes of unrelated pairs are."""
    left, right = torch.randn(2, count, width, generator=rng)
    return winners(left * right, k).dense()


def sum_rows(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    """The sum of the rows in each of `count` groups."""
    return rows.new_zeros(count, rows.shape[1]).index_add_(0, groups, rows)


def _largest(activity: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest magnitudes, in order."""
    magnitudes = activity.abs()
    if activity.is_cpu:  # NumPy selects with vector instructions, in half the time of `topk`.
        bits = magnitudes.numpy().view(f"i{activity.itemsize}")
        found = np.flatnonzero(bits >= np.partition(bits, -k)[:, -k, None])
        if len(found) == k * len(bits):  # No row has a tie for last place.
            return torch.from_numpy(found % bits.shape[1]).view(-1, k)
    return magnitudes.topk(k, sorted=False).indices.sort().values
