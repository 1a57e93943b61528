"""Frozen binding (Eq. 1 and 4), done once for each distinct pair and triple of bytes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from everlearn.cmp.codes import Codes, SparseCodes, sum_rows, winners
from everlearn.cmp.settings import BYTES, Settings

_TILE = 512
"""Rows bound at a time, which keeps their dense form in the processor's cache."""

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True)
class Encoding:
    """The codes of a batch. Positions that have the same codes share a row."""

    fine: Codes
    """z, a row for each pair."""
    coarse: SparseCodes | None
    """h, a row for each triple."""
    last_byte: Tensor  # (pairs,)
    pair_of: Tensor  # (triples,)
    triple_at: Tensor  # (windows, time)

    @property
    def pair_at(self) -> Tensor:
        """The row of `fine` at each position, as (windows, time)."""
        return self.pair_of.take(self.triple_at)

    def sum_errors(self, errors: Tensor) -> tuple[Tensor, Tensor]:
        """Errors (windows, time, 256), summed for each triple and for each pair."""
        by_triple = sum_rows(errors.flatten(0, 1), self.triple_at.flatten(), len(self.pair_of))
        return by_triple, sum_rows(by_triple, self.pair_of, len(self.fine))


class Codebook:
    """The codes of everything in some windows, which may be those of many steps."""

    def __init__(self, settings: Settings, tensors: Tensors, windows: Tensor) -> None:
        keys = (windows[:, :-2] * BYTES + windows[:, 1:-1]) * BYTES + windows[:, 2:]
        triples, self._triple_at = keys.unique(return_inverse=True)
        both = torch.stack([triples // BYTES, triples % BYTES**2])
        pairs, (first, self._second) = both.unique(return_inverse=True)
        self._last_byte = pairs % BYTES
        left, right = tensors["embedding.left"], tensors["embedding.right"]
        self._fine = _bind(left, pairs // BYTES, right, self._last_byte, settings.k)
        self._coarse = coarse_codes(settings, tensors, self._fine, first, self._second)

    def encode(self, windows: slice) -> Encoding:
        """The part of the book that some of its windows use."""
        triples, triple_at = self._triple_at[windows].unique(return_inverse=True)
        pairs, pair_of = self._second[triples].unique(return_inverse=True)
        coarse = None if self._coarse is None else self._coarse.select(triples)
        return Encoding(
            self._fine.select(pairs), coarse, self._last_byte[pairs], pair_of, triple_at
        )


def coarse_codes(
    settings: Settings, tensors: Tensors, fine: Codes, earlier: Tensor, later: Tensor
) -> SparseCodes | None:
    """Eq. 4 for the rows `earlier` and `later` of `fine`, if any term needs it."""
    if not settings.uses("hierarchy", "prediction"):
        return None
    left, right = fine.times(tensors["mixing.left"]), fine.times(tensors["mixing.right"])
    return _bind(left, earlier, right, later, settings.k)


def _bind(left: Tensor, lefts: Tensor, right: Tensor, rights: Tensor, k: int) -> SparseCodes:
    return _joined(
        winners(left.index_select(0, ours).mul_(right.index_select(0, theirs)), k)
        for ours, theirs in zip(lefts.split(_TILE), rights.split(_TILE), strict=True)
    )


def _joined(tiles: Iterable[SparseCodes]) -> SparseCodes:
    parts = list(tiles)
    units, values = torch.cat([p.units for p in parts]), torch.cat([p.values for p in parts])
    return SparseCodes(units, values, parts[0].width)
