"""What is measured. Accuracies and other shares are in percent."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.classes import peers
from everlearn.bench import labelled as data
from everlearn.bench.labelled import Examples
from everlearn.classify import Classifier

Figures = dict[str, Any]

SMALL_LABEL = 5
_SMALL_LABEL_SHARE = 10
_CHECKPOINTS = 5
_CALIBRATION_BINS = 15
_THRESHOLD = 0.5
_SINGLE_TEXTS = 500


def incremental(
    path: Path, validation: bool, model: str, encoder: str | None, step: int, seed: int
) -> Figures:
    """Learn `step` labels at a time in a random order, testing now and then on those seen."""
    split = data.load(path, validation)
    order = np.random.default_rng(seed).permutation(np.unique(split.train.labels))
    learner = Classifier(encoder) if model == "everlearn" else peers.Online(model, np.sort(order))
    groups, seen, curve = np.split(order, range(step, len(order), step)), 0, []
    for stage in np.array_split(np.arange(len(groups)), min(_CHECKPOINTS, len(groups))):
        for number in stage:
            lesson = split.train.of(groups[number])
            learner.partial_fit(lesson.inputs, lesson.labels)
            seen += len(groups[number])
        test = split.test.of(order[:seen]) if seen < len(order) else split.test
        curve.append({"labels": seen, "accuracy": _accuracy(learner, test)})
    return {"class by class": curve[-1]["accuracy"], "curve": curve}


def joint(path: Path, validation: bool, model: str, encoder: str | None) -> Figures:
    """Learn everything in one shuffled batch; for everlearn, measure its confidence too."""
    split = data.load(path, validation)
    train = split.train.shuffled(0)
    if model != "everlearn":
        peer = peers.Online(model, np.unique(train.labels))
        return {"joint": _accuracy(peer.partial_fit(train.inputs, train.labels), split.test)}
    classifier = Classifier(encoder).fit(train.inputs, train.labels)
    labels, confidence = _best(classifier, split.test.inputs)
    right = labels == split.test.labels
    figures = {
        "joint": 100 * right.mean(),
        "mean confidence": 100 * confidence.mean(),
        "calibration error": 100 * calibration_error(confidence, right),
    }
    if split.strangers is None:
        return figures
    strange = _best(classifier, split.strangers)[1]
    belongs = np.arange(len(right) + len(strange)) < len(right)
    return figures | {
        "out-of-scope AUROC": 100 * roc_auc_score(belongs, np.append(confidence, strange)),
        f"rejected at {_THRESHOLD}": 100 * (strange < _THRESHOLD).mean(),
        f"accuracy at {_THRESHOLD}": 100 * (right & (confidence >= _THRESHOLD)).mean(),
    }


def small_labels(
    path: Path, validation: bool, model: str, encoder: str | None, seed: int
) -> Figures:
    """One label in ten keeps only five examples, and the others all of theirs."""
    split, rng = data.load(path, validation), np.random.default_rng(seed)
    labels = np.unique(split.train.labels)
    small = rng.permutation(labels)[: -(-len(labels) // _SMALL_LABEL_SHARE)]
    kept = np.ones(len(split.train.labels), bool)
    for label in small:
        kept[rng.permutation(np.flatnonzero(split.train.labels == label))[SMALL_LABEL:]] = False
    learner = Classifier(encoder) if model == "everlearn" else peers.linear_svm()
    answers = learner.fit(split.train.inputs[kept], split.train.labels[kept]).predict(
        split.test.inputs
    )
    right, wanted = answers == split.test.labels, np.isin(split.test.labels, small)
    return {
        "small: recall": 100 * right[wanted].mean(),
        "small: precision": 100 * right[wanted].sum() / max(np.isin(answers, small).sum(), 1),
        "large: recall": 100 * right[~wanted].mean(),
    }


def speed(**settings: Any) -> Figures:
    """Learn all the texts at once and predict the test, on one thread of a new process.

    On one thread fastText sets only a tenth of its weights. The rest are zeros in a new process,
    but in a used one they can be whatever was there, and it then stops with "Encountered NaN".
    """
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_speed, **settings).result()


def _speed(
    path: Path, validation: bool, model: str, settings: dict[str, Any], seed: int
) -> Figures:
    split = data.load(path, validation)
    train, test = split.train.shuffled(seed), split.test
    makers: dict[str, Callable[..., Any]] = {
        "everlearn": Classifier,
        "svm": peers.linear_svm,
        "fasttext": peers.FastText,
    }
    learner = makers[model](**settings)
    with threadpool_limits(1):
        if model == "everlearn":  # This compiles the kernels.
            _learn_then_predict(Classifier(), train[:50])
        start = time.perf_counter()
        learner.fit(train.inputs, train.labels)
        learning = getattr(learner, "seconds", time.perf_counter() - start)
        start = time.perf_counter()
        accuracy = _accuracy(learner, test)
        predicting = getattr(learner, "seconds", time.perf_counter() - start)
    figures = {
        "accuracy": accuracy,
        "learn, s": learning,
        "predict, µs a text": 1e6 * predicting / len(test.labels),
    }
    if model == "everlearn":
        times = 1000 * _learn_then_predict(learner, test.shuffled(seed)[:_SINGLE_TEXTS])
        figures |= {
            "learn one and predict, ms": times.mean(),
            "99th percentile": np.quantile(times, 0.99),
        }
    return figures


def calibration_error(confidence: NDArray[np.float64], right: NDArray[np.bool_]) -> float:
    """The mean gap between confidence and accuracy, over equal bins of confidence."""
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _accuracy(learner: Any, test: Examples) -> float:
    return 100 * float(np.mean(learner.predict(test.inputs) == test.labels))


def _best(classifier: Classifier, inputs: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float64]]:
    labels, confidence = zip(*(best for (best,) in classifier.rank(inputs, top=1)), strict=True)
    return np.array(labels), np.array(confidence)


def _learn_then_predict(classifier: Classifier, examples: Examples) -> NDArray[np.float64]:
    times = [time.perf_counter()]
    for text, label in zip(examples.inputs, examples.labels, strict=True):
        classifier.partial_fit([text], [label]).predict([text])
        times.append(time.perf_counter())
    return np.diff(times)
