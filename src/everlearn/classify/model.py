"""All of `Classifier` but its ties to scikit-learn, which takes a second to import."""

import copy
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress, pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from everlearn.classify import judges, saving, teaching
from everlearn.classify.calibration import Matrix
from everlearn.classify.compacting import compacted
from everlearn.classify.explaining import Explanation, explain
from everlearn.classify.inputs import InputError, Label, as_inputs, as_label, as_labels
from everlearn.classify.knowledge import Knowledge, Settings
from everlearn.classify.parsing import LETTERS_AT_ONCE
from everlearn.classify.text_code import batches
from everlearn.core.contracts import Fact
from everlearn.core.errors import EverlearnError, real_number, whole_number
from everlearn.core.learner import Learner
from everlearn.core.model_file import Snapshot

DEFAULT_MAX_SIZE = 1 << 30
SMALLEST_MAX_SIZE = 1_000_000

_PROBABILITIES_AT_ONCE = 1 << 18
_EVEN_ODDS = 0.5


class BaseClassifier(Learner):
    """What commands and jobs open. `everlearn.Classifier` describes the parameters."""

    kind = "classifier"

    def __init__(
        self,
        encoder: str | None = None,
        *,
        half_life: float | None = None,
        multi_label: bool = False,
        ridge: bool = True,
        max_size: int | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.encoder, self.half_life, self.multi_label = encoder, half_life, multi_label
        self.ridge, self.max_size, self.seed = ridge, max_size, seed
        self._known = Knowledge()

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels in sorted order, which is that of the columns of `predict_proba`."""
        return self._known.labels.array.copy()

    @property
    def class_count_(self) -> NDArray[np.float64]:
        """The weight learned for each of `classes_`: without weights, its number of examples."""
        known = self._known
        return np.append(known.totals, 0)[known.labels.columns_among(known.labels.numbers)]

    @property
    def n_features_in_(self) -> int:
        """The width of the vectors that it has learned."""
        if self._known.text or not self._known.vector:
            raise AttributeError("only a classifier that has learned vectors has n_features_in_")
        return self._known.vector.code.width

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget everything, learn these examples, and get ready to predict many texts."""
        with self._lock.writing():
            known, settings = Knowledge(), self._settings()
            known = teaching.learn(known, self._examples(known, X, y, sample_weight), settings)
            if scorer := known.judges[0].scorer:
                scorer.prepare()
            self._known = known
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn more examples, whether their labels are known or new.

        Args:
            X: texts, or a 2-D array of numbers.
            y: a label for each: all strings, or all whole numbers. With `multi_label`, a list of
                labels for each, or a table of 0s and 1s with a column for each label.
            classes: never needed. These labels get a column now, of zeros until they are learned.
            sample_weight: how many times each example counts. It need not be whole.
        """
        with self._lock.writing():
            known, settings = self._editable(), self._settings()
            if classes is not None:
                known = known.declaring(as_labels(classes, "classes"))
            self._known = teaching.learn(
                known, self._examples(known, X, y, sample_weight), settings
            )
        return self

    def unlearn(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take out examples that were learned, given with the same labels and weights.

        A label goes with its last example. To correct an example, unlearn it and learn it again.
        """
        with self._lock.writing():
            known, settings = self._editable(), self._settings()
            examples = self._examples(known, X, y, sample_weight)
            self._known = teaching.unlearn(known, examples, settings)
        return self

    def predict(self, X: Any, threshold: float | None = None) -> NDArray[Any]:
        """The likeliest label of each example, or None if nothing has been learned.

        With a `threshold`, the answer is also None, for "none of these", where the confidence
        that `rank` gives is below it.

        With `multi_label`, the answer is a list of the labels whose confidence reaches `threshold`
        or 0.5, or a row of 0s and 1s if the labels were learned as such rows without names.
        """
        if self._known.multi_label:
            return self._label_sets(X, _probability(_EVEN_ODDS if threshold is None else threshold))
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
        """For each example, the probability of each of `classes_`, given that one is right.

        With `multi_label`, each stands alone, and a row need not sum to 1.
        """
        return np.vstack([probabilities for _, probabilities, _ in self._weighed(X)])

    def confidences(self, X: Any) -> NDArray[np.float64]:
        """For each example, the confidence that `rank` gives each of `classes_`."""
        return np.vstack([each * familiarity[:, None] for _, each, familiarity in self._weighed(X)])

    def usual_limits(self, top: int | None, threshold: float | None) -> tuple[int | None, float]:
        """What `rank` needs to answer as `predict` does, where the caller has set no limit."""
        if not self._known.multi_label:
            return top or 1, threshold or 0.0
        return top, (0.0 if top else _EVEN_ODDS) if threshold is None else threshold

    def rank(
        self, X: Any, top: int | None = None, threshold: float = 0.0
    ) -> list[list[tuple[Label, float]]]:
        """For each example, its labels with a confidence of at least `threshold`, best first.

        Confidence is the probability, scaled down for a text of mostly unknown words or a vector
        far outside the data. A list may be empty, and is at most `top` long.
        """
        least, most = _probability(threshold), top if top is None else whole_number("top", top, 1)
        ranked: list[list[tuple[Label, float]]] = []
        for known, probabilities, familiarity in self._weighed(X):
            if most == 1 and known.labels.classes:
                order = probabilities.argmax(axis=1, keepdims=True)
            else:
                order = np.argsort(-probabilities, axis=1, kind="stable")[:, :most]
            confidences = np.take_along_axis(probabilities, order, 1) * familiarity[:, None]
            ranked += _paired(known.labels.objects, order, confidences, least)
        return ranked

    def explain(self, text: str, label: Label | None = None) -> Explanation:
        """The words of one text that count for and against `label`, or the likeliest label.

        With an encoder, this is the words' share of the evidence.
        """
        if not isinstance(text, str | bytes):
            raise InputError(f"explain takes one text, not {type(text).__name__}")
        if not (known := self._known).takes_texts or not known.labels.classes:
            raise InputError("only a classifier that has learned labelled texts can explain")
        text = "".join(as_inputs([text]).texts or ())
        ranked = dict(self.rank([text])[0])
        label = next(iter(ranked)) if label is None else self._existing([label])[0]
        return explain(known, text, label, ranked[label])

    def split_label(self, label: Label, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Replace `label` with the labels in `y`, from a few examples of each.

        All that `label` has learned goes on telling its parts from the other labels, so the new
        examples need only tell the parts apart. One part may keep the old name.
        """
        with self._lock.writing():
            known, (label,) = self._editable(), self._existing([label])
            examples = self._examples(known, X, y, sample_weight)
            self._known = teaching.split(known, label, examples, self._settings())
        return self

    def rename_label(self, old: Label, new: Label) -> Self:
        """Give a label a name that is not in use."""
        with self._lock.writing():
            (old,), new = self._existing([old]), as_label(new)
            spelled = self._known.labels.spellings([new])[new]
            if spelled != old and spelled in self._known.labels:
                raise InputError(f"the label {new!r:.60} exists already; merge the two instead")
            self._known = replace(self._editable().renamed({old: new}), indicators=False)
        return self

    def merge_labels(self, labels: Iterable[Label], into: Label) -> Self:
        """Make it as if the examples of `labels` had been learned as `into`, old or new."""
        with self._lock.writing():
            known, into = self._editable(), as_label(into)
            if known.multi_label:
                raise InputError(
                    "with multi_label, labels cannot merge: sums do not say which examples had both"
                )
            into = known.labels.spellings([into])[into]
            self._known = known.renamed(dict.fromkeys(self._existing(labels), into))
        return self

    def remove_label(self, *labels: Label) -> Self:
        """Stop predicting these labels.

        For short texts, it is as if they had never been learned. Long texts, vectors and embeddings
        leave their spread in a sum that all labels share, which only `unlearn` takes it out of.
        """
        with self._lock.writing():
            self._known = self._editable().without(self._existing(labels))
        return self

    def compact(self) -> Self:
        """A small copy of a classifier of texts, which answers and explains but cannot change."""
        with self._lock.reading():
            known = self._editable()
            if not known.text or known.vector:
                raise InputError("only a classifier of texts with no encoder can be compacted")
            scorers = [compacted(judge.scorer) for judge in known.judges if judge.scorer]
        return self._like(self, replace(known, text=None, frozen=scorers))

    @classmethod
    def merge(cls, classifiers: Iterable["BaseClassifier"]) -> Self:
        """A new classifier, as if it had learned the examples of all, with the first's settings."""
        merged: Self | None = None
        for classifier in classifiers if isinstance(classifiers, Iterable) else ():
            if not isinstance(classifier, BaseClassifier):
                raise InputError(f"only classifiers merge, not {type(classifier).__name__}")
            with classifier._lock.reading():
                known = classifier._editable()
                # Only the sums of vectors ever change in place.
                known = replace(known, vector=copy.deepcopy(known.vector))
            if merged and merged._known:
                merged._known = merged._known.joined(known, merged._settings().room)
            else:
                merged = cls._like(classifier, known)
        if merged is None:
            raise InputError("merge needs a collection of at least one classifier")
        return merged

    def describe(self) -> list[Fact]:
        """Its settings, and the examples of each label."""
        counts = list(zip(self.classes_.tolist(), self.class_count_.tolist(), strict=True))
        known = self._known
        examples = float(known.totals[0] if known.multi_label else known.totals.sum())
        return [
            Fact("encoder", self.encoder),
            Fact("half_life", self.half_life),
            Fact("multi_label", known.multi_label or None, "yes"),
            Fact("read_only", bool(known.frozen) or None, "yes"),
            Fact("dimensions", getattr(self, "n_features_in_", None)),
            Fact("examples", examples, f"{examples:,.10g}"),
            Fact(
                "labels",
                [{"label": label, "examples": count} for label, count in counts],
                rows=[(label, f"{count:,.10g}") for label, count in counts],
            ),
        ]

    @classmethod
    def _like(cls, other: "BaseClassifier", known: Knowledge) -> Self:
        classifier = cls(**other._parameters())
        classifier._known = known
        return classifier

    def _settings(self) -> Settings:
        """scikit-learn wants parameters checked on use, not before."""
        encoder = os.fspath(self.encoder) if isinstance(self.encoder, os.PathLike) else self.encoder
        if encoder is not None and (not isinstance(encoder, str) or not encoder):
            raise InputError(f"encoder must be a model's name or None, not {encoder!r:.60}")
        size = DEFAULT_MAX_SIZE if self.max_size is None else self.max_size
        size = whole_number("max_size", size, SMALLEST_MAX_SIZE)
        half_life = (
            None if self.half_life is None else real_number("half_life", self.half_life, 1, 1e15)
        )
        for name in ("multi_label", "ridge"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r:.60}")
        seed = whole_number("seed", self.seed, 0)
        return Settings(encoder, size, seed, half_life, bool(self.multi_label), bool(self.ridge))

    def _parameters(self) -> dict[str, Any]:
        """As JSON can hold them."""
        given = self._settings()._asdict()
        room = given.pop("room")
        return given | {"max_size": self.max_size and room}

    def _editable(self) -> Knowledge:
        if self._known.frozen:
            raise InputError("a compact classifier is read-only; change the one it was made from")
        return self._known

    def _examples(self, known: Knowledge, X: Any, y: Any, weights: Any) -> teaching.Examples:
        return teaching.Examples.of(known, X, y, weights, self._settings().multi_label)

    def _label_sets(self, X: Any, least: float) -> NDArray[Any]:
        known, chosen = self._known, self.confidences(X) >= least
        if known.indicators:
            return chosen.astype(np.int64)
        sets = (list(compress(known.labels.classes, row)) for row in chosen.tolist())
        return np.fromiter(sets, object, len(chosen))

    def _weighed(self, X: Any) -> Iterator[tuple[Knowledge, Matrix, NDArray[np.float64]]]:
        """Probabilities and familiarity, a few examples at a time so that they stay in cache."""
        inputs = as_inputs(X)
        with self._lock.reading():
            known = self._known
            known.check(inputs)
            step = 1 + _PROBABILITIES_AT_ONCE // (1 + len(known.labels.classes))
            sizes = inputs.texts or [""] * len(inputs)
            for part in batches(sizes, step, LETTERS_AT_ONCE):
                batch = known.batch(inputs.at(part))
                yield known, *judges.weigh(known.judges, known.labels, batch)

    def _existing(self, labels: Iterable[Label]) -> list[Label]:
        labels = list(self._known.labels.spellings(as_labels(labels, "labels")).values())
        for label in labels:
            if label not in self._known.labels:
                raise InputError(f"the classifier has no label {label!r:.60}")
        return labels

    def _snapshot(self) -> Snapshot:
        learned = saving.stored(self._known)
        return Snapshot(learned.settings | {"parameters": self._parameters()}, learned.arrays)

    @classmethod
    def _restore(cls, snapshot: Snapshot) -> Self:
        classifier = cls(**snapshot.settings["parameters"])
        try:
            classifier._settings()
        except EverlearnError as error:
            raise ValueError(error) from error
        classifier._known = saving.restored(snapshot)
        return classifier


def _paired(
    labels: NDArray[Any], order: NDArray[np.int64], confidences: Matrix, least: float
) -> list[list[tuple[Label, float]]]:
    """Each row's labels with their confidences, which fall along it, as far as `least`."""
    sure = confidences >= least
    pairs = list(zip(labels[order[sure]].tolist(), confidences[sure].tolist(), strict=True))
    ends = sure.sum(axis=1).cumsum().tolist()
    return [pairs[start:stop] for start, stop in pairwise([0, *ends])]


def _probability(threshold: object) -> float:
    if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
        raise InputError(f"threshold must be a number from 0 to 1, not {threshold!r:.40}")
    return float(threshold)
