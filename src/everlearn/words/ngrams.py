"""A modified Kneser-Ney model (Chen and Goodman, 1998) over hashed tokens, kept as counts.

The longest n-grams count how often they occur. A shorter one counts how many different tokens have
come before it, so it changes only when a longer one comes or goes. Both depend on the set of texts
and not their order, and counting a text by -1 undoes counting it by 1.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import real_number, whole_number
from everlearn.core.model_file import Snapshot
from everlearn.kernels.scalars import u64
from everlearn.words import counting
from everlearn.words.counting import Batch
from everlearn.words.predicting import Floats, Layout
from everlearn.words.probing import COUNT, PRUNED, TOTAL
from everlearn.words.table import Table, Team
from everlearn.words.tokens import Hashes, Offsets

_FALLBACK_DISCOUNTS = 0.5, 1.0, 1.5
"""For too little text to estimate them. These are KenLM's."""
_LEAST_DISCOUNT = 0.05


class Ngrams:
    """One table for each order, shortest first."""

    def __init__(self, order: int) -> None:
        self.frozen_discounts: Floats | None = None
        """Pruning spoils the counts that discounts are estimated from, so it freezes them."""
        self.pruned_words = 0
        """The counts of the single tokens that were pruned."""
        self.tables = [Table.empty(self.width(number, order)) for number in range(order)]

    @property
    def order(self) -> int:
        """The length of the longest n-grams."""
        return len(self.tables)

    @property
    def is_pruned(self) -> bool:
        """Whether some counts have been given up."""
        return self.frozen_discounts is not None

    @property
    def is_compacted(self) -> bool:
        """Whether the rows hold probabilities in place of counts."""
        return self.tables[0].rows.dtype == np.uint16

    @property
    def nbytes(self) -> int:
        """The bytes that the tables take when stored."""
        return sum(table.nbytes for table in self.tables)

    def width(self, number: int, order: int) -> int:
        """The columns of counts in table `number` of `order`."""
        if number == order - 1:
            return TOTAL
        return PRUNED + 1 if self.is_pruned else PRUNED

    @cached_property
    def discounts(self) -> Floats:
        """For each order, the discount of a count of 0, 1, 2, and 3 or more."""
        if self.frozen_discounts is not None:
            return self.frozen_discounts
        estimates = [_estimate(table.frequencies[:4]) for table in self.tables]
        return np.array([(0, *each) for each in estimates], np.float32)

    @cached_property
    def layout(self) -> Layout:
        """The model as kernels read it."""
        total = self.tables[0].total + self.pruned_words
        spare = float(self.discounts[0, [1, 2, 3, 3, 3]] @ self.tables[0].frequencies)
        spare += self.pruned_words
        places = [
            (table.tags.ctypes.data, table.rows.ctypes.data, table.groups, table.rows.shape[1])
            for table in self.tables
        ]
        scale = 1 / max(total, 1)
        unknown = spare * scale if total else 1.0
        # Compacted rows are discounted already.
        discounts = np.zeros_like(self.discounts) if self.is_compacted else self.discounts
        return Layout(np.array(places), discounts, scale, unknown, self.is_compacted)

    def changed(self) -> None:
        """Forget what was worked out from the tables. Call it whenever they change or move."""
        self.__dict__.pop("discounts", None)
        self.__dict__.pop("layout", None)

    def allow_pruning(self, discounts: Floats, team: Team) -> None:
        """Freeze the discounts, and give each context a column for its pruned counts."""
        if not self.is_pruned:
            self.frozen_discounts = discounts
            self.changed()
            for table in self.tables[:-1]:
                table.rebuild(PRUNED + 1, team)

    def largest_count(self) -> int:
        """The largest number in any row."""
        return max(int(table.rows[:, COUNT : TOTAL + 1].max()) for table in self.tables)

    def snapshot(self, name: str, team: Team) -> Snapshot:
        """Settings and arrays, under one name."""
        arrays: dict[str, NDArray[Any]] = {}
        for length, table in enumerate(self.tables, 1):
            arrays |= (table if self.is_compacted else table.stored(team)).arrays(
                f"{name}.{length}"
            )
        frozen = None if self.frozen_discounts is None else self.frozen_discounts.tolist()
        settings = {"order": self.order, "discounts": frozen, "pruned": self.pruned_words}
        return Snapshot({name: settings}, arrays)

    @classmethod
    def restore(cls, snapshot: Snapshot, name: str, order: int, compacted: bool) -> "Ngrams":
        """What `snapshot` stored."""
        ngrams, settings = cls(order), snapshot.settings[name]
        ngrams.pruned_words = whole_number("pruned", settings["pruned"], 0, 1 << 62)
        if (rows := settings["discounts"]) is not None:
            checked = [[real_number("a discount", row[n], 0, n) for n in range(4)] for row in rows]
            ngrams.frozen_discounts = np.array(checked, np.float32).reshape(order, 4)
        for number in range(order):
            width, dtype = ngrams.width(number, order), np.int32
            shape = (min(order - number, 2), np.uint16) if compacted else (width, dtype)
            ngrams.tables[number] = Table.restore(snapshot, f"{name}.{number + 1}", *shape)
        return ngrams


class Counter:
    """Counts runs of tokens into a model, and keeps its working memory from batch to batch."""

    def __init__(self, ngrams: Ngrams, team: Team, silent: int = 0) -> None:
        self._ngrams, self._team, self._silent = ngrams, team, u64(silent)
        self._batch = Batch.allocate(ngrams.order, 0)

    def count(self, runs: Sequence[Hashes], amount: int, to_come: float = 0) -> list[Offsets]:
        """Count each run but its first n - 1 tokens, by 1 or -1.

        Returns, for each run, the positions of tokens that entered the vocabulary or left it.
        """
        lengths = np.array([len(run) for run in runs])
        stops = (lengths + 1).cumsum() - 1
        ranges = np.stack([stops - lengths, stops], axis=1)
        if stops[-1] >= self._batch.keys.shape[1]:
            self._batch = Batch.allocate(self._ngrams.order, int(stops[-1] * 1.25))
        batch = self._batch

        def fill(share: range) -> None:
            for number in share:
                counting.fill(batch, ranges[number, 0], runs[number], amount, self._silent)

        def news(share: range) -> list[Offsets]:
            return [(batch.amounts[0, slice(*ranges[n])] != 0).nonzero()[0] for n in share]

        self._ngrams.changed()
        self._team.share(fill, len(runs))
        new = int(lengths.sum()) if amount > 0 else 0
        for number, table in reversed(list(enumerate(self._ngrams.tables))):
            # Only a new n-gram can bring a new shorter one.
            new = table.apply(batch.changes(number), ranges, self._team, new, to_come)
        return [each for share in self._team.share(news, len(runs)) for each in share]


def _estimate(seen: list[int]) -> tuple[float, ...]:
    """Discounts, from how many n-grams have each count from 1 to 4."""
    if min(seen) <= 0:
        return _FALLBACK_DISCOUNTS
    ratio = seen[0] / (seen[0] + 2 * seen[1])
    discounts = tuple(n - (n + 1) * ratio * seen[n] / seen[n - 1] for n in (1, 2, 3))
    return discounts if min(discounts) >= _LEAST_DISCOUNT else _FALLBACK_DISCOUNTS
