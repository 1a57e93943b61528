"""The classifier at the jobs of a pipeline, beside its peers. Shares are in percent."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from benchmarks.classes import corpora
from benchmarks.classes.peers import FastText
from benchmarks.classes.protocols import Figures, calibration_error
from everlearn.bench import labelled
from everlearn.bench.labelled import DataSet, Examples
from everlearn.classify import Classifier
from everlearn.jobs.experiments.results import Finished, Table, View
from everlearn.jobs.experiments.runner import Run, Suite

_SETS = {"Banking77": "banking77", "CLINC150": "clinc150", "AG News": "ag", "R8": "r8"}
_UNSEEN_BOOKS = "11-marcus-aurelius.txt", "08-darwin.txt", "06-moby-dick.txt", "09-whitman.txt"
_FOREIGN_BOOKS = "finnish.txt", "french.txt", "german.txt", "portuguese.txt"
_FASTTEXT = {"lr": 1.0, "epoch": 25, "thread": 12}
"""Single words in 100 dimensions, as by default, which makes its smallest and quickest model.
With fewer than ten threads it leaves some weights unset. It predicts on one thread regardless."""
_SURE = 0.9
_HALF_LIFE, _OLD, _NEW = 800, 3000, 2600
_SPLIT_EXAMPLES, _SPLITS = 5, 8
_TIMINGS = 7


def build(folder: Path, nltk: Path | None, parts: Sequence[str], validation: bool) -> Suite:
    """A run for each part, whose value is the rows of its table."""
    protocols = {
        "quality": quality,
        "speed": speed,
        "drift": drift,
        "split": split,
        "several": several,
    }
    given = {"folder": folder, "nltk": nltk, "validation": validation}
    return Suite(
        "pipelines",
        [Run(part, protocols[part], given) for part in parts],
        _tables,
        timed="speed" in parts,
    )


def quality(folder: Path, nltk: Path | None, validation: bool) -> list[Figures]:
    """Accuracy, confidence and size."""
    strangers, rows = corpora.strangers(folder / "domains" / name for name in _UNSEEN_BOOKS), []
    books = [nltk / "genesis" / name for name in _FOREIGN_BOOKS] if nltk else []
    foreign = corpora.strangers(books) if books else []
    held_back = [] if validation else corpora.held_back(folder, nltk)
    for name, (train, test) in [
        *_sets(folder, validation),
        *((n, (s.train, s.test)) for n, s in held_back),
    ]:
        model, names = Classifier().fit(train.inputs, train.labels), np.unique_counts(train.labels)
        answers, confidence = _best(model, test.inputs)
        right, compact = answers == test.labels, model.compact()
        svm = _svm().fit(train.inputs, train.labels).predict(test.inputs)
        rows.append(
            {
                "data": name,
                "commonest": _share(test.labels == names.values[names.counts.argmax()]),
                "accuracy": _share(right),
                "macro F1": 100 * f1_score(test.labels, answers, average="macro"),
                "SVM": _share(svm == test.labels),
                "SVM's macro F1": 100 * f1_score(test.labels, svm, average="macro"),
                "compact": 100 * compact.score(test.inputs, test.labels),
                "calibration error": 100 * calibration_error(confidence, right),
                "sure": _share(confidence > _SURE),
                "sure and right": _share(right[confidence > _SURE]),
                "off topic and sure": _share(_best(model, strangers)[1] > _SURE),
                "MB": _megabytes(model.save),
                "compact MB": _megabytes(compact.save),
            }
            | ({"foreign, above 0.5": _share(_best(model, foreign)[1] > 0.5)} if foreign else {})
            | _fasttext_quality(train, test)
        )
    return rows


def speed(folder: Path, nltk: Path | None, validation: bool) -> list[Figures]:
    """The best label and its confidence for each test text, in turns with fastText."""
    return [{"data": name} | _speed(*each) for name, each in _sets(folder, validation)]


def drift(folder: Path, nltk: Path | None, validation: bool) -> list[Figures]:
    """Two of AG News' labels trade places after the old examples, or none do."""
    train, test = dict(_sets(folder, validation))["AG News"]
    old, new, rows = train[: min(_OLD, len(train.labels) - _NEW)], train[-_NEW:], []
    names = np.unique(train.labels)
    for title, order in (("swapped", [1, 0, 2, 3]), ("unchanged", [0, 1, 2, 3])):
        labels, wanted = (names[order][names.searchsorted(each.labels)] for each in (new, test))
        row: Figures = {"labels": title}
        row["new examples alone"] = 100 * Classifier().fit(new.inputs, labels).score(
            test.inputs, wanted
        )
        for half_life in (None, _HALF_LIFE):
            model = (
                Classifier(half_life=half_life)
                .fit(old.inputs, old.labels)
                .partial_fit(new.inputs, labels)
            )
            row[f"half_life={half_life}"] = 100 * model.score(test.inputs, wanted)
        rows.append(row)
    return rows


def split(folder: Path, nltk: Path | None, validation: bool) -> list[Figures]:
    """Two labels are learned as one, and then a few examples of each come under their own names."""
    rows = []
    for name, (train, test) in _sets(folder, validation):
        rng, figures = np.random.default_rng(0), []
        for _ in range(_SPLITS if name.endswith(("77", "150")) else _SPLITS // 2):
            pair = rng.choice(np.unique(train.labels), 2, replace=False)
            few = np.concatenate(
                [
                    rng.permutation(np.flatnonzero(train.labels == each))[:_SPLIT_EXAMPLES]
                    for each in pair
                ]
            )
            rest = train[np.delete(np.arange(len(train.labels)), few)]
            merged = Classifier().partial_fit(
                rest.inputs, np.where(np.isin(rest.labels, pair), "both", rest.labels)
            )
            learned, parted = Classifier.merge([merged]), Classifier.merge([merged])
            learned.partial_fit(train.inputs[few], train.labels[few])
            parted.split_label("both", train.inputs[few], train.labels[few])
            inside = np.isin(test.labels, pair)
            rights = [
                each.predict(test.inputs) == test.labels for each in (parted, learned, merged)
            ]
            figures.append(
                [
                    _share(rights[0][inside]),
                    _share(rights[1][inside]),
                    *(_share(rights[at][~inside]) for at in (0, 2)),
                ]
            )
        titles = "parts, by split_label", "parts, by partial_fit", "others, after", "others, before"
        rows.append(
            {"data": name} | dict(zip(titles, np.mean(figures, axis=0).tolist(), strict=True))
        )
    return rows


def several(folder: Path, nltk: Path | None, validation: bool) -> list[Figures]:
    """Sets of labels: Reuters' topics, and CLINC150's queries joined in ones, twos and threes."""
    train, test = dict(_sets(folder, validation))["CLINC150"]
    sets, rows = (
        {"CLINC150, joined": (corpora.joined(train, 10_000), corpora.joined(test, 2000))},
        [],
    )
    if nltk and not validation:
        sets["Reuters"] = corpora.reuters(nltk, "training"), corpora.reuters(nltk, "test")
    for name, (train, test) in sets.items():
        coder = MultiLabelBinarizer().fit([*train.labels, *test.labels])
        taught, wanted = coder.transform(train.labels), coder.transform(test.labels)
        model = Classifier(multi_label=True).fit(train.inputs, taught)
        answers = {
            "everlearn": model.predict(test.inputs),
            "SVM for each label": _svm(OneVsRestClassifier)
            .fit(train.inputs, taught)
            .predict(test.inputs),
            "commonest label": np.eye(len(coder.classes_), dtype=int)[
                [taught.sum(0).argmax()] * len(wanted)
            ],
        }
        for title, given in answers.items():
            f1 = {
                f"{kind} F1": 100 * f1_score(wanted, given, average=kind, zero_division=0)
                for kind in ("micro", "macro")
            }
            rows.append(
                {"data": name, "model": title}
                | f1
                | {"exact match": _share((given == wanted).all(axis=1))}
            )
        chances = model.predict_proba(test.inputs)
        rows[-len(answers)]["calibration error above 0.1"] = 100 * calibration_error(
            chances[chances > 0.1], wanted[chances > 0.1]
        )
    return rows


def _tables(finished: list[Finished]) -> Iterator[View]:
    return (Table(each.name.capitalize(), each.value) for each in finished)


def _sets(folder: Path, validation: bool) -> Iterator[tuple[str, tuple[Examples, Examples]]]:
    found = labelled.find(folder)
    for title, name in _SETS.items():
        if name in found:
            data: DataSet = labelled.load(found[name], validation)
            yield title, (data.train.shuffled(0), data.test)


def _svm(wrap: Callable[[Any], Any] = lambda model: model) -> Any:
    return make_pipeline(TfidfVectorizer(sublinear_tf=True), wrap(LinearSVC(random_state=0)))


def _fasttext_quality(train: Examples, test: Examples) -> Figures:
    peer = FastText(**_FASTTEXT).fit(train.inputs, train.labels)
    accuracy = _share(peer.predict(test.inputs) == test.labels)
    return {
        "fastText": accuracy,
        "fastText's MB": _megabytes(lambda path: peer.model.save_model(str(path))),
    }


def _speed(train: Examples, test: Examples) -> Figures:
    texts, lines = test.inputs.tolist(), list(map(FastText.split, test.inputs))
    with threadpool_limits(1), tempfile.TemporaryDirectory() as folder:
        Classifier().fit(train.inputs[:200], train.labels[:200]).rank(
            texts[:9]
        )  # Loads the kernels.
        model, peer = Classifier(), FastText(**_FASTTEXT).fit(train.inputs, train.labels)
        figures = {
            "learning, s": _seconds(lambda: model.fit(train.inputs, train.labels)),
        }
        works = {
            "predicting, µs": lambda: model.rank(texts, top=1),
            "fastText's, µs": lambda: peer.model.predict(list(map(FastText.split, texts))),
            "on split words, µs": lambda: peer.model.predict(lines),
        }
        times = np.median([list(map(_seconds, works.values())) for _ in range(_TIMINGS)], axis=0)
        figures |= dict(zip(works, (1e6 * times / len(texts)).tolist(), strict=True))
        model.save(path := Path(folder, "model"))
        command = [sys.executable, "-m", "everlearn", "classify", "predict", str(path)]
        start = partial(
            subprocess.run, command, input=texts[0].encode(), capture_output=True, check=True
        )
        figures["starting, s"] = float(np.median([_seconds(start) for _ in range(5)]))
        one = test[:1]
        steps = [
            _seconds(lambda: model.partial_fit(one.inputs, one.labels).predict(one.inputs))
            for _ in range(3)
        ]
    return figures | {"learn one and predict, ms": 1000 * min(steps)}


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _best(model: Classifier, texts: Any) -> tuple[NDArray[Any], NDArray[np.float64]]:
    confidences = model.confidences(texts)
    return model.predict(texts), confidences.max(axis=1)


def _share(chosen: NDArray[np.bool_]) -> float:
    return 100 * float(chosen.sum() / max(len(chosen), 1))


def _megabytes(save: Callable[[Path], object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "model"))
        return path.stat().st_size / 1e6
