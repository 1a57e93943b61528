"""Tallying a classifier's answers as they come."""

from collections import Counter
from collections.abc import Collection
from statistics import fmean
from typing import Any


class Scorecard:
    """An answer is right if it is one of the true labels, or None where none of them is known."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known
        self.examples = self._right = self._unknown = 0
        self._wanted: Counter[str] = Counter()
        self._given: Counter[str | None] = Counter()
        self._found: Counter[str | None] = Counter()

    def add(self, labels: list[str], answer: str | None) -> None:
        unknown = not any(label in self._known for label in labels)
        self.examples += 1
        self._unknown += unknown
        self._right += unknown if answer is None else answer in labels
        self._wanted.update(labels)
        self._given[answer] += 1
        self._found[answer] += answer in labels

    def summary(self) -> dict[str, Any]:
        scores = [row["f1"] for row in self.by_label() if row["label"] in self._known]
        return {
            "examples": self.examples,
            "accuracy": self._right / self.examples,
            "macro_f1": fmean(scores or [0]),
            "unanswered": self._given[None],
            "with_unknown_labels": self._unknown,
        }

    def by_label(self) -> list[dict[str, Any]]:
        """A row for each label that was wanted or given."""
        rows = []
        for label in sorted(label for label in {*self._wanted, *self._given} if label is not None):
            wanted, given, found = self._wanted[label], self._given[label], self._found[label]
            rates = {"precision": found / max(given, 1), "recall": found / max(wanted, 1)}
            f1 = 2 * found / (wanted + given)
            rows.append({"label": label, "examples": wanted} | rates | {"f1": f1})
        return rows
