"""From what a caller passes as X, y and weights to a change of what is known."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from everlearn.classify.counts import Amounts
from everlearn.classify.inputs import (
    NEVER_LEARNED,
    InputError,
    Inputs,
    Label,
    as_inputs,
    as_label_sets,
    as_labels,
    as_weights,
    rounded_up,
)
from everlearn.classify.knowledge import FORGOTTEN, Knowledge, Settings
from everlearn.classify.labels import EVERY, Key


class Examples(NamedTuple):
    """Checked examples, each with its labels and a weight above 0."""

    inputs: Inputs
    labels: Sequence[Sequence[Label]]
    weights: Amounts
    columns: list[Label]
    """The labels' names, if they came as rows of 0s and 1s."""

    @classmethod
    def of(cls, known: Knowledge, X: Any, y: Any, weights: Any, multi_label: bool) -> "Examples":
        """Raises InputError if they do not fit one another."""
        inputs = as_inputs(X)
        if multi_label:
            labels, columns = as_label_sets(y, known.indicators if known else None)
        else:
            labels, columns = [[label] for label in as_labels(y)], []
        if len(labels) != len(inputs):
            raise InputError(f"there are {len(inputs):,} examples and {len(labels):,} labels")
        return cls(inputs, labels, np.ones(0), columns).weighted(as_weights(weights, len(inputs)))

    def weighted(self, weights: Amounts) -> "Examples":
        """With these weights, and without the examples that get 0."""
        if weights.all():
            return self._replace(weights=weights)
        kept = np.flatnonzero(weights)
        labels = [self.labels[at] for at in kept.tolist()]
        return Examples(self.inputs.at(kept), labels, weights[kept], self.columns)


def learn(known: Knowledge, examples: Examples, settings: Settings) -> Knowledge:
    """With a half-life, each example ages all that came before it, in its own batch too."""
    if examples.columns:
        unnamed = examples.columns == list(range(len(examples.columns)))
        known = replace(known, indicators=known.indicators if known else unnamed)
        known = known.declaring(examples.columns)
    known = known.ready_for(examples.inputs, settings)
    if settings.half_life:
        count = len(examples.weights)
        shares = 0.5 ** (np.arange(count)[::-1] / settings.half_life)
        examples = examples.weighted(rounded_up(examples.weights * shares) * (shares > FORGOTTEN))
        known = known.faded(0.5 ** (count / settings.half_life))
    keys = _keys(known, examples, settings)
    return known.learned(examples.inputs, keys, examples.weights, settings.room)


def unlearn(known: Knowledge, examples: Examples, settings: Settings) -> Knowledge:
    """A name that outlived its split may also mean the examples that it had before."""
    if settings.half_life or known.has_faded:
        raise InputError(
            "a classifier with a half_life cannot unlearn, since it does not know how far an "
            "example has faded; learn the right label instead"
        )
    known = known.ready_for(examples.inputs, settings)
    keys, weights = _keys(known, examples, settings), -examples.weights
    known.check(examples.inputs)
    for key in chain.from_iterable(keys):
        if key not in known.labels.numbers and key not in known.labels.parents and key != EVERY:
            raise InputError(
                f"{NEVER_LEARNED}: there is no label {key!r:.60}; if it was renamed or merged, "
                "give its new name"
            )
    try:
        return known.learned(examples.inputs, keys, weights, settings.room)
    except InputError:
        before = [
            [known.labels.former(label) or key for label, key in zip(*pair, strict=False)]
            for pair in zip(examples.labels, keys, strict=True)
        ]
        if not known.labels.parents or before == keys:
            raise
        return known.learned(examples.inputs, before, weights, settings.room)


def split(known: Knowledge, label: Label, examples: Examples, settings: Settings) -> Knowledge:
    """Set aside the examples of `label`, and learn those of its parts, which age nothing."""
    if known.multi_label:
        raise InputError("with multi_label there is no split; learn the new label beside the old")
    if label not in known.labels.numbers:
        raise InputError(f"the label {label!r:.60} has no examples to split")
    spelled = known.labels.spellings(chain.from_iterable(examples.labels))
    parts = set(spelled.values())
    if len(parts) < 2:
        raise InputError(
            f"a split needs examples of two parts or more, one of which may be {label!r:.60} itself"
        )
    if taken := parts.intersection(known.labels.numbers) - {label}:
        raise InputError(f"the label {min(taken)!r:.60} exists already; the parts must be new")
    examples = examples._replace(labels=[[spelled[each]] for (each,) in examples.labels])
    return learn(known.splitting(label, parts), examples, settings._replace(half_life=None))


def _keys(known: Knowledge, examples: Examples, settings: Settings) -> list[list[Key]]:
    keys = known.labels.keys(chain.from_iterable(examples.labels))
    if settings.multi_label:
        return [[EVERY, *dict.fromkeys(map(keys.__getitem__, each))] for each in examples.labels]
    return [[keys[label]] for (label,) in examples.labels]
