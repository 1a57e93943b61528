"""`Classifier`: the interface to the readouts, in scikit-learn's manner."""

import copy
import os
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from everlearn.classify.inputs import InputError, Label, as_inputs, as_label, as_labels, as_weights
from everlearn.classify.knowledge import Knowledge
from everlearn.classify.vector_code import Matrix
from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot

DEFAULT_MAX_SIZE = 1 << 30
SMALLEST_MAX_SIZE = 1_000_000

_PROBABILITIES_AT_ONCE = 1 << 19


class Classifier(Learner, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies texts or vectors, and takes new examples and new labels at any time.

    It keeps sums over a frozen code, and no examples. So the order of the data does not matter:
    learning one label after another gives the model that learning all at once would, and
    `unlearn` takes an example out again. A text is learned in well under a millisecond. With
    vectors or an encoder, the first prediction after a change solves a linear system.

    Any number of threads may predict at once. Learning waits for them, and they for it.

    >>> classifier = Classifier()
    >>> _ = classifier.partial_fit(["where is my parcel", "I want a refund"], ["track", "refund"])
    >>> _ = classifier.partial_fit(["close my account"], ["close"])
    >>> classifier.predict(["my parcel is late", "qwzx"], threshold=0.4).tolist()
    ['track', None]

    Args:
        encoder: a sentence-transformers model's name or folder, whose embeddings then add to the
            evidence of the words.
        max_size: about the most bytes that what is learned may take. None means 1 GiB.
        seed: fixes the code for vectors and embeddings. The code for texts needs none.
    """

    kind = "classifier"

    def __init__(
        self, encoder: str | None = None, *, max_size: int | None = None, seed: int = 0
    ) -> None:
        super().__init__()
        self.encoder, self.max_size, self.seed = encoder, max_size, seed
        self._known = Knowledge()

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in sorted order, which is that of the columns of `predict_proba`."""
        return self._known.labels.array.copy()

    @property
    def class_count_(self) -> NDArray[np.float64]:
        """The weight learned for each of `classes_`: without weights, its number of examples."""
        known = self._known
        counts = np.zeros(len(known.labels.classes))
        counts[known.labels.columns] = known.totals
        return counts

    @property
    def n_features_in_(self) -> int:
        if self._known.text or not self._known.vector:
            raise AttributeError("only a classifier that has learned vectors has n_features_in_")
        return self._known.vector.code.width

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, and learn these examples."""
        with self._lock.writing():
            self._known = self._taught(Knowledge(), X, y, sample_weight, 1)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn more examples, whether their labels are known or new.

        Args:
            X: texts, or a 2-D array of numbers.
            y: a label for each: all strings, or all whole numbers.
            classes: never needed. These labels get a column now, of zeros until they are learned.
            sample_weight: how many times each example counts. It need not be whole.
        """
        with self._lock.writing():
            known = self._known
            if classes is not None:
                known = known.declaring(as_labels(classes, "classes"))
            self._known = self._taught(known, X, y, sample_weight, 1)
        return self

    def unlearn(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take out examples that were learned, given with the same labels and weights.

        A label goes with its last example. To correct an example, unlearn it and learn it again.
        """
        with self._lock.writing():
            self._known = self._taught(self._known, X, y, sample_weight, -1)
        return self

    def predict(self, X: Any, threshold: float | None = None) -> NDArray[Any]:
        """The likeliest label of each example, or None if nothing has been learned.

        With a `threshold`, the answer is also None, for "none of these", where the confidence
        that `rank` gives is below it.
        """
        least = _probability(0 if threshold is None else threshold)
        answers = []
        for known, probabilities, familiarity in self._weighed(X):
            if not known:
                answers.append(np.full(len(probabilities), None))
                continue
            labels = known.labels.array[probabilities.argmax(axis=1)]
            if threshold is not None:
                labels = labels.astype(object)
                labels[probabilities.max(axis=1) * familiarity < least] = None
            answers.append(labels)
        return np.concatenate(answers)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """For each example, the probability of each of `classes_`, given that one is right."""
        return np.vstack([probabilities for _, probabilities, _ in self._weighed(X)])

    def rank(
        self, X: Any, top: int | None = None, threshold: float = 0.0
    ) -> list[list[tuple[Label, float]]]:
        """For each example, its labels with a confidence of at least `threshold`, best first.

        Confidence is the probability, scaled down for a text of mostly unknown words or a vector
        far outside the data. A list may be empty, and is at most `top` long.
        """
        least, most = _probability(threshold), top if top is None else whole_number("top", top, 1)
        ranked = []
        for known, probabilities, familiarity in self._weighed(X):
            if most == 1 and known.labels.classes:
                order = probabilities.argmax(axis=1, keepdims=True)
            else:
                order = np.argsort(-probabilities, axis=1, kind="stable")[:, :most]
            confidences = np.take_along_axis(probabilities, order, 1) * familiarity[:, None]
            ranked += [
                [(known.labels.classes[at], p) for at, p in zip(*row, strict=True) if p >= least]
                for row in zip(order.tolist(), confidences.tolist(), strict=True)
            ]
        return ranked

    def rename_label(self, old: Label, new: Label) -> Self:
        """Give a label a name that is not in use."""
        with self._lock.writing():
            (old,), new = self._existing([old]), as_label(new)
            if new != old and new in self._known.labels:
                raise InputError(f"the label {new!r:.60} exists already; merge the two instead")
            self._known = self._known.renamed({old: new})
        return self

    def merge_labels(self, labels: Iterable[Label], into: Label) -> Self:
        """Make it as if the examples of `labels` had been learned as `into`, old or new."""
        with self._lock.writing():
            self._known = self._known.renamed(dict.fromkeys(self._existing(labels), as_label(into)))
        return self

    def remove_label(self, *labels: Label) -> Self:
        """Stop predicting these labels.

        For texts, it is as if they had never been learned. Vectors and embeddings leave their
        spread in a sum that all labels share, which only `unlearn` takes it out of.
        """
        with self._lock.writing():
            self._known = self._known.renamed(dict.fromkeys(self._existing(labels)))
        return self

    @classmethod
    def merge(cls, classifiers: Iterable["Classifier"]) -> "Classifier":
        """A new classifier, as if it had learned the examples of all, with the first's settings."""
        merged = None
        for classifier in classifiers if isinstance(classifiers, Iterable) else ():
            if not isinstance(classifier, Classifier):
                raise InputError(f"only classifiers merge, not {type(classifier).__name__}")
            twin = copy.copy(classifier)
            if merged and merged._known:
                merged._known = merged._known.joined(twin._known, merged._settings()[1])
            else:
                merged = twin
        if merged is None:
            raise InputError("merge needs a collection of at least one classifier")
        return merged

    def describe(self) -> list[Fact]:
        """Its encoder, and the examples of each label."""
        counts = list(zip(self.classes_.tolist(), self.class_count_.tolist(), strict=True))
        examples = sum(count for _, count in counts)
        return [
            Fact("encoder", self.encoder),
            Fact("dimensions", getattr(self, "n_features_in_", None)),
            Fact("examples", examples, f"{examples:,.10g}"),
            Fact(
                "labels",
                [{"label": label, "examples": count} for label, count in counts],
                rows=[(label, f"{count:,.10g}") for label, count in counts],
            ),
        ]

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._known)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _settings(self) -> tuple[str | None, int, int]:
        """The encoder, size and seed. scikit-learn wants them checked on use, not before."""
        encoder = os.fspath(self.encoder) if isinstance(self.encoder, os.PathLike) else self.encoder
        if encoder is not None and (not isinstance(encoder, str) or not encoder):
            raise InputError(f"encoder must be a model's name or None, not {encoder!r:.60}")
        size = DEFAULT_MAX_SIZE if self.max_size is None else self.max_size
        size = whole_number("max_size", size, SMALLEST_MAX_SIZE)
        return encoder, size, whole_number("seed", self.seed, 0)

    def _taught(self, known: Knowledge, X: Any, y: Any, sample_weight: Any, sign: int) -> Knowledge:
        encoder, room, seed = self._settings()
        inputs, labels = as_inputs(X), as_labels(y)
        if len(labels) != len(inputs):
            raise InputError(f"X has {len(inputs):,} examples, and y {len(labels):,} labels")
        weights = as_weights(sample_weight, len(inputs))
        if not weights.all():
            kept = np.flatnonzero(weights)
            inputs, labels, weights = inputs.at(kept), [labels[at] for at in kept], weights[kept]
        known = known.ready_for(inputs, encoder, seed, room)
        return known.learned(inputs, labels, sign * weights, room)

    def _weighed(self, X: Any) -> Iterator[tuple[Knowledge, Matrix, NDArray[np.float64]]]:
        """Probabilities and familiarity, a few examples at a time so that they stay in cache."""
        inputs = as_inputs(X)
        with self._lock.reading():
            known = self._known
            known.check(inputs)
            step = 1 + _PROBABILITIES_AT_ONCE // (1 + len(known.labels.classes))
            for start in range(0, len(inputs), step):
                yield known, *known.weigh(inputs.at(slice(start, start + step)))

    def _existing(self, labels: Iterable[Label]) -> list[Label]:
        labels = as_labels(labels, "labels")
        for label in labels:
            if label not in self._known.labels:
                raise InputError(f"the classifier has no label {label!r:.60}")
        return labels

    def _snapshot(self) -> Snapshot:
        encoder, size, seed = self._settings()
        learned = self._known.snapshot()
        given = {"encoder": encoder, "max_size": self.max_size and size, "seed": seed}
        return Snapshot(learned.settings | {"parameters": given}, learned.arrays)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        classifier = cls(**snapshot.settings["parameters"])
        try:
            classifier._settings()
        except EverlearnError as error:
            raise ValueError(error) from error
        classifier._known = Knowledge.restored(snapshot)
        return classifier


def _probability(threshold: object) -> float:
    if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r:.40}")
    return float(threshold)
