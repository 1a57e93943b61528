"""The classifier as a scikit-learn estimator."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags

from everlearn.classify.model import BaseClassifier


class Classifier(BaseClassifier, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies texts or vectors, and takes new examples and new labels at any time.

    It keeps sums over a frozen code, and no examples. So the order of the data does not matter:
    learning one label after another gives the model that learning all at once would, and
    `unlearn` takes an example out again. A text is learned in under a millisecond. With long
    texts, several labels, vectors or an encoder, the first prediction after a change solves a
    linear system.

    Any number of threads may predict at once. Learning waits for them, and they for it.

    >>> classifier = Classifier()
    >>> _ = classifier.partial_fit(["where is my parcel", "I want a refund"], ["track", "refund"])
    >>> _ = classifier.partial_fit(["close my account"], ["close"])
    >>> classifier.predict(["my parcel is late", "qwzx"], threshold=0.4).tolist()
    ['track', None]

    Args:
        encoder: a sentence-transformers model's name or folder, whose embeddings then add to the
            evidence of the words.
        half_life: after this many more examples, an example counts half. Order then matters, and
            `unlearn` refuses. None forgets nothing.
        multi_label: whether an example has any number of labels, each with its own probability.
        ridge: False keeps only the counts of texts, which never need a solve, take less room, and
            are less accurate on long texts.
        max_size: about the most bytes that what is learned may take. None means 1 GiB.
        seed: fixes the code for vectors and embeddings. The code for texts needs none.
    """

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of right answers. With `multi_label`, an answer must be the whole set."""
        if not self._known.multi_label:
            return float(super().score(X, y, sample_weight))
        inputs, wanted, weights, _ = self._examples(self._known, X, y, sample_weight)
        ranked, spelled = (
            self.rank(inputs.texts or inputs.rows, threshold=0.5),
            self._known.labels.spellings,
        )
        right = [
            dict(got).keys() == set(spelled(each).values())
            for got, each in zip(ranked, wanted, strict=True)
        ]
        return float(np.average(right, weights=weights))

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._known)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.classifier_tags.multi_label = self.multi_label is True
        return tags
