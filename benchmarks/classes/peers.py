"""The tools that the classifier is measured against, with scikit-learn's `fit` and `predict`."""

import re
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

_TOKEN = re.compile(r"\w+|[^\w\s]")


def linear_svm() -> Any:
    """TF-IDF of words, word pairs and letters under a linear SVM. It needs all the data at once."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    return make_pipeline(make_union(words, letters), LinearSVC(random_state=0))


class Online:
    """One of scikit-learn's incremental learners, which must be told all labels in advance."""

    def __init__(self, kind: str, labels: NDArray[Any]) -> None:
        self._model = (
            MultinomialNB(alpha=0.003) if kind == "bayes" else SGDClassifier(random_state=0)
        )
        self._hasher = HashingVectorizer(
            n_features=1 << 16, ngram_range=(1, 2), alternate_sign=False
        )
        self._labels = labels

    def partial_fit(self, inputs: NDArray[Any], labels: NDArray[Any]) -> Self:
        with np.errstate(divide="ignore"):  # Naive Bayes takes the log of 0 for labels to come.
            self._model.partial_fit(self._features(inputs), labels, classes=self._labels)
        return self

    def predict(self, inputs: NDArray[Any]) -> NDArray[Any]:
        return self._model.predict(self._features(inputs))

    def _features(self, inputs: NDArray[Any]) -> Any:
        return self._hasher.transform(inputs) if inputs.ndim == 1 else inputs


class FastText:
    """fastText on one thread. Its times leave out splitting words and writing its file.

    Give it shuffled examples: it reads them in order, and would forget the early labels.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self.seconds = 0.0

    def fit(self, texts: NDArray[Any], labels: NDArray[Any]) -> Self:
        import fasttext

        self._labels, numbers = np.unique(labels, return_inverse=True)
        lines = [
            f"__label__{n} {self.split(text)}\n" for n, text in zip(numbers, texts, strict=True)
        ]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "train.txt")
            path.write_text("".join(lines), encoding="utf-8", errors="replace")
            start = time.perf_counter()
            self.model = fasttext.train_supervised(
                str(path), verbose=0, **{"thread": 1} | self._settings
            )
            self.seconds = time.perf_counter() - start
        return self

    def predict(self, texts: NDArray[Any]) -> NDArray[Any]:
        lines, start = list(map(self.split, texts)), time.perf_counter()
        answers, _ = self.model.predict(lines)
        self.seconds = time.perf_counter() - start
        return self._labels[[int(best.removeprefix("__label__")) for (best,) in answers]]

    @staticmethod
    def split(text: str) -> str:
        """fastText splits only at spaces, so case and punctuation are left to its caller."""
        return " ".join(_TOKEN.findall(text.lower()))
