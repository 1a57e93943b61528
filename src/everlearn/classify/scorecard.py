"""Tallying a classifier's answers as they come."""

from collections import Counter
from collections.abc import Collection
from statistics import fmean
from typing import Any


class Scorecard:
    """An answer is right if it is all of a text's labels that the model knows, and no others."""

    def __init__(self, known: Collection[str], multi_label: bool) -> None:
        self._known, self._has_sets = set(known), multi_label
        self.examples = self._exact = self._unknown = self._unanswered = 0
        self._wanted: Counter[str] = Counter()
        self._given: Counter[str] = Counter()
        self._found: Counter[str] = Counter()

    def add(self, labels: set[str], answer: set[str]) -> None:
        """Count one text."""
        self.examples += 1
        self._has_sets |= len(labels) > 1
        if not labels <= self._known:
            self._unknown += 1
        if not answer:
            self._unanswered += 1
        self._exact += answer == labels & self._known
        self._wanted.update(labels)
        self._given.update(answer)
        self._found.update(answer & labels)

    def summary(self) -> dict[str, Any]:
        """Where texts have several labels, accuracy is also given as exact match, with micro F1."""
        scores = [row["f1"] for row in self.by_label() if row["label"] in self._known]
        figures = {"examples": self.examples, "accuracy": self._exact / self.examples}
        if self._has_sets:
            chances = self._given.total() + sum(self._wanted[label] for label in self._known)
            figures["exact_match"] = figures["accuracy"]
            figures["micro_f1"] = 2 * self._found.total() / max(chances, 1)
        return figures | {
            "macro_f1": fmean(scores or [0]),
            "unanswered": self._unanswered,
            "with_unknown_labels": self._unknown,
        }

    def by_label(self) -> list[dict[str, Any]]:
        """A row for each label that was wanted or given."""
        rows = []
        for label in sorted({*self._wanted, *self._given}):
            wanted, given, found = self._wanted[label], self._given[label], self._found[label]
            rates = {"precision": found / max(given, 1), "recall": found / max(wanted, 1)}
            f1 = 2 * found / (wanted + given)
            rows.append({"label": label, "examples": wanted} | rates | {"f1": f1})
        return rows
