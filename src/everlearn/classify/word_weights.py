"""A solved ridge regression on texts' words, in factors, since words times labels is too large.

A word's row is its own sparse cells, less a number for all labels, less a multiple of its
bucket's row. A text's sum of rows is then mixed across labels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.counts import Amounts, first_cells
from everlearn.classify.lexicon import EXTRAS, Floats, Indices, Lexicon, add_rows
from everlearn.classify.parsing import Parsed
from everlearn.classify.text_code import OWNER, Cells
from everlearn.classify.word_sums import bucket_of, stored_buckets
from everlearn.core.model_file import Snapshot

COMMON, BUCKET_SHARE = range(2)
"""A stem's extras."""


@final
@dataclass(frozen=True)
class WordWeights:
    """Predicts 1 for a text's labels and 0 for the others."""

    cells: Cells
    evidence: Floats
    extras: Floats
    """(2, stems)"""
    bucket_rows: Floats
    mixing: NDArray[np.float64]
    """(labels, labels), or (1, labels) where each label is only scaled."""
    intercepts: Amounts
    heights: Amounts
    """The mean prediction for each label's own texts, which is lower for a rare label."""

    def sums(self, parsed: Parsed, owners: Indices, count: int) -> NDArray[np.float64]:
        """Without the intercepts, what the entries of each of `count` owners add up to."""
        words = np.arange(len(parsed.stems), dtype=np.int32)
        rows, ones = self._lexicon.rows(len(words)), np.ones(len(words), np.float32)
        self._lexicon.add(parsed.stems, words, words, ones, rows)
        buckets = bucket_of(parsed.stems, len(self.bucket_rows))
        add_rows(self._padded_rows, buckets, words, -rows[:, BUCKET_SHARE], rows)
        sums = self._lexicon.rows(count)
        add_rows(rows, parsed.entry_words, owners, parsed.values.astype(np.float32), sums)
        overlaps = sums[:, EXTRAS:].astype(np.float64) - sums[:, [COMMON]]
        return overlaps * self.mixing if len(self.mixing) == 1 else overlaps @ self.mixing

    def stored(self, floats: type = np.float32) -> Snapshot:
        """With its large arrays in this precision."""
        arrays = {name: getattr(self, name) for name in self.__dataclass_fields__}
        large = {"evidence": self.evidence, "extras": self.extras, "bucket_rows": self.bucket_rows}
        # Scaled to at most 1, since half precision has a narrow range.
        rows = {name: np.abs(array).max(initial=1e-30) for name, array in large.items()}
        scales = {name: float(2 ** np.ceil(np.log2(most))) for name, most in rows.items()}
        arrays |= {name: (array / scales[name]).astype(floats) for name, array in large.items()}
        settings = {"buckets": len(self.bucket_rows), "ridge.scales": scales}
        return Snapshot(settings, {f"ridge.{name}": array for name, array in arrays.items()})

    @classmethod
    def restored(cls, snapshot: Snapshot, labels: int, floats: type = np.float32) -> Self | None:
        """None if none was stored."""
        if "ridge.scales" not in snapshot.settings:
            return None

        def large(name: str, *shape: int) -> Floats:
            scale = np.float32(snapshot.settings["ridge.scales"][name])
            return snapshot.array(f"ridge.{name}", floats, *shape).astype(np.float32) * scale

        cells = snapshot.array("ridge.cells", np.uint64, None).copy()
        mixing = snapshot.array("ridge.mixing", np.float64, None, labels)
        heights = snapshot.array("ridge.heights", np.float64, labels)
        ordered = (cells[1:] > cells[:-1]).all() and ((cells & OWNER) < labels).all()
        if not ordered or len(mixing) not in (1, labels) or (heights <= 0).any():
            raise ValueError("its weights are out of order or out of range")
        return cls(
            cells,
            large("evidence", len(cells)),
            large("extras", 2, len(first_cells(cells))),
            large("bucket_rows", stored_buckets(snapshot), labels),
            mixing,
            snapshot.array("ridge.intercepts", np.float64, labels),
            heights,
        )

    @cached_property
    def _lexicon(self) -> Lexicon:
        extras = np.pad(self.extras, ((0, EXTRAS - 2), (0, 0)))
        starts = first_cells(self.cells)
        return Lexicon.of(self.cells, starts, self.evidence, extras, len(self.heights))

    @cached_property
    def _padded_rows(self) -> Floats:
        return np.ascontiguousarray(np.pad(self.bucket_rows, ((0, 0), (EXTRAS, 0))))
