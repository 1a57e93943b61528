"""The caller's labels, and the numbers by which readouts know them."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.inputs import InputError, Label

MOST_LABELS = 1_000_000


class Labels:
    """Learned labels are numbered as they arrive. Declared ones only have a column until then."""

    def __init__(self, learned: Iterable[Label] = (), declared: Iterable[Label] = ()) -> None:
        self.numbers = {label: number for number, label in enumerate(dict.fromkeys(learned))}
        self.declared = frozenset(declared)
        every = [*self.numbers, *self.declared.difference(self.numbers)]
        if len(every) > MOST_LABELS:
            raise InputError(f"a classifier takes at most {MOST_LABELS:,} labels")
        kinds = {isinstance(label, str): label for label in every}
        if len(kinds) > 1:
            raise InputError(
                f"labels must all be strings or all be numbers, not both {kinds[True]!r:.40} "
                f"and {kinds[False]!r}"
            )
        self.classes = sorted(every)

    def __contains__(self, label: Label) -> bool:
        return label in self.numbers or label in self.declared

    def with_learned(self, labels: list[Label]) -> "Labels":
        known = self.numbers.keys() >= set(labels)
        return self if known else Labels([*self.numbers, *labels], self.declared)

    def with_declared(self, labels: Iterable[Label]) -> "Labels":
        declared = self.declared.union(labels)
        return self if declared == self.declared else Labels(self.numbers, declared)

    @cached_property
    def array(self) -> NDArray[Any]:
        """`classes`, from which answers are taken."""
        return np.array(self.classes)

    @cached_property
    def columns(self) -> NDArray[np.int64]:
        """Where each numbered label stands in `classes`."""
        places = {label: place for place, label in enumerate(self.classes)}
        return np.array([places[label] for label in self.numbers], np.int64)
