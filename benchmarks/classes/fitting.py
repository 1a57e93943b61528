"""Fitting the constants of `everlearn.classify.calibration`, on splits of training texts.

Each corpus gives tasks of several sizes and numbers of labels. The loss is the mean log loss of a
task, with a charge for confidence in passages that are about none of its labels.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from benchmarks.classes import corpora
from everlearn.bench.labelled import Examples
from everlearn.classify import calibration
from everlearn.classify.calibration import TRAITS, Correction, Matrix, OneLabel, SeveralLabels
from everlearn.classify.evidence import Profile
from everlearn.classify.model import BaseClassifier
from everlearn.classify.parsing import parse
from everlearn.classify.scorer import Reading
from everlearn.classify.word_weights import WordWeights

Formula = TypeVar("Formula", OneLabel, SeveralLabels)

_VARIANTS = [
    (None, 7000, 0),
    (None, 1000, 0),
    (None, 200, 0),
    (2, 40, 0),
    (2, 600, 0),
    (6, 2500, 0.03),
]
"""The most labels, the most examples, and the share of labels that are drawn at random."""
_WITH_LABELS_LEFT_OUT = [(25, 7000, 0), (65, 7000, 0), (130, 12_000, 0)]
_TINY = [(3, 8, 0), (5, 24, 0)]
_SHORT = {"banking77", "clinc150", "sst2", "squad", "questions", "polarity", "chat", "languages"}
_TOPICAL = {"ag", "r8", "reuters", "banking77", "clinc150", "squad"}
_TUNING_BOOKS = "03-shakespeare.txt", "04-kjv.txt", "14-python-docs.txt", "07-federalist.txt"
_MOST_TESTS, _MOST_TEST_CELLS, _STRANGER_SHARE = 1500, 30_000, 5
_STRANGER_CHARGE, _SHRINKAGE, _STEPS = 0.06, 6e-4, 25
_CORRECTION_SHRINKAGE = 3e-3


class Task(NamedTuple):
    """A learned classifier's reading of its test texts, and then of any strangers."""

    name: str
    texts: Reading
    traits: Matrix
    profile: Profile
    weights: WordWeights | None
    truth: NDArray[np.bool_]
    """(test texts, labels)"""


def fit_all(data: Path, nltk: Path) -> str:
    """The text of `constants.py`."""
    kinds = one_label_tasks, several_label_tasks, short_text_tasks
    return fit_tasks(*(list(tasks(data, nltk)) for tasks in kinds))


def fit_tasks(
    tasks: Sequence[Task], several_tasks: Sequence[Task], short_tasks: Sequence[Task]
) -> str:
    """As Python, to be formatted by ruff."""
    tasks = [task for task in tasks if task.truth.shape[1] > 1]
    counted, ridged = (
        [task._replace(weights=None) for task in tasks],
        [t for t in tasks if t.weights],
    )
    by_counts, with_ridge = fit(_start(-0.2), counted), fit(_start(-1.8), ridged)
    calibration.BY_COUNTS = by_counts  # The formula for several labels builds on it.
    formulas = {
        "BY_COUNTS": by_counts,
        "WITH_RIDGE": with_ridge,
        "SEVERAL": fit(several_start(), several_tasks, 2 * _STEPS),
    }
    values: dict[str, object] = {
        name: tuple(each.round(3).tolist() for each in formula)
        for name, formula in formulas.items()
    }
    values["BY_COUNTS_CORRECTION"] = correction(by_counts, counted).round(3).tolist()
    values["WITH_RIDGE_CORRECTION"] = correction(with_ridge, ridged).round(3).tolist()
    short = fit(_start(-0.2), short_tasks)
    values["FOR_SHORT_TEXTS"] = tuple(each.round(3).tolist() for each in short)
    slopes = correction(short, short_tasks, _STRANGER_CHARGE)
    values["FOR_SHORT_TEXTS_CORRECTION"] = slopes.round(3).tolist()
    title = '"""The constants of `calibration.py`, from `python -m benchmarks classes-fit`."""'
    return "\n".join([title, "", *(f"{name} = {value}" for name, value in values.items())])


def correction(
    formula: OneLabel, tasks: Sequence[Task], charge: float = _STRANGER_CHARGE / 2
) -> Matrix:
    """By Newton's method, shrunk towards changing nothing. A stranger counts as a wrong answer."""
    rows, truths, weights = [], [], []
    for task in tasks:
        given, tests = (task.traits, task.profile, task.weights), len(task.truth)
        best, _, _, terms = Correction.terms(formula.logits(task.texts, *given), *given)
        strangers = len(best) - tests
        rows.append(terms)
        truths += [task.truth[np.arange(tests), best[:tests]], np.zeros(strangers)]
        shares = [1 / tests, charge / max(strangers, 1)]
        weights.append(np.repeat(shares, [tests, strangers]) * _weight(task) / len(tasks))
    terms, truth, weight = np.vstack(rows), np.concatenate(truths), np.concatenate(weights)
    slopes = start = np.eye(terms.shape[1])[1]
    penalty = _CORRECTION_SHRINKAGE * np.where(np.arange(len(start)) < 4, 0.01, 1)
    for _ in range(10):
        predicted = expit(terms @ slopes)
        curvature = (terms.T * (weight * predicted * (1 - predicted))) @ terms + np.diag(penalty)
        slopes = slopes - np.linalg.solve(
            curvature, terms.T @ (weight * (predicted - truth)) + penalty * (slopes - start)
        )
    return slopes


def _weight(task: Task) -> float:
    """Tasks of a few examples are noisy, and say less."""
    return 1.0 if task.profile.totals.sum() > 250 else 0.4


def one_label_tasks(data: Path, nltk: Path) -> Iterator[Task]:
    """Each corpus in each of the variants."""
    strangers = corpora.strangers(data / "domains" / name for name in _TUNING_BOOKS)
    for name, corpus in corpora.for_fitting(data, nltk):
        for examples, size, rng in _variants(corpus, _VARIANTS):
            others = list(rng.permutation(strangers)) if name in _TOPICAL else []
            yield _task(name, examples, size, others, _MOST_TEST_CELLS)


def short_text_tasks(data: Path, nltk: Path) -> Iterator[Task]:
    """The corpora of short texts. Half of the strangers are texts of labels that were left out."""
    passages = corpora.strangers(data / "domains" / name for name in _TUNING_BOOKS)
    for name, corpus in corpora.for_fitting(data, nltk):
        if name not in _SHORT:
            continue
        variants = _VARIANTS + (_WITH_LABELS_LEFT_OUT + _TINY if name in _TOPICAL else [])
        for examples, size, rng in _variants(corpus, variants):
            near = rng.permutation(corpus.inputs[~np.isin(corpus.labels, examples.labels)])
            mixed = rng.permutation([*near[: len(passages)], *passages]).tolist()
            yield _task(
                name, examples, size, mixed if name in _TOPICAL else [], 5 * _MOST_TEST_CELLS
            )


def _variants(
    corpus: Examples, variants: Sequence[tuple[int | None, int, float]]
) -> Iterator[tuple[Examples, int, np.random.Generator]]:
    names, counts = np.unique(corpus.labels, return_counts=True)
    for seed, (labels, size, noise) in enumerate(variants):
        rng = np.random.default_rng(seed)
        chosen = rng.choice(
            names, min(labels or len(names), len(names)), False, counts / counts.sum()
        )
        examples = corpus.of(chosen).shuffled(seed)
        wrong = rng.random(len(examples.labels)) < noise
        examples.labels[wrong] = rng.permutation(examples.labels)[wrong]
        yield examples, size, rng


def several_label_tasks(data: Path, nltk: Path) -> Iterator[Task]:
    """Reuters' stories and titles, and other corpora's examples alone and in twos and threes.

    Where a topical corpus has labels to spare, their texts are the strangers.
    """
    stories = corpora.reuters(nltk, "training").shuffled(0)
    titles = Examples(
        np.array([text.partition("\n")[0] for text in stories.inputs], object), stories.labels
    )
    sets = [("reuters", stories, stories[:0], list[str]()), ("titles", titles, titles[:0], [])]
    for name, corpus in corpora.for_fitting(data, nltk):
        if name in ("banking77", "clinc150", "ag", "questions", "chat"):
            for labels in (4,) if name == "ag" else (5, 100):
                names, counts = np.unique(corpus.labels, return_counts=True)
                examples = corpus.of(names[np.argsort(-counts, kind="stable")[:labels]]).shuffled(0)
                cut = len(examples.labels) * 7 // 10
                train, test = (
                    corpora.joined(examples[:cut], cut),
                    corpora.joined(examples[cut:], 1000),
                )
                spare = corpus[~np.isin(corpus.labels, examples.labels)].shuffled(0)
                others = spare.inputs.tolist() if name in _TOPICAL else []
                sets.append((f"{name} {labels}", train, test, others))
                if labels < 10:
                    alone = np.fromiter(([each] for each in examples.labels.tolist()), object)
                    single = Examples(examples.inputs, alone)
                    sets.append((f"{name} alone", single[:cut], single[cut:], others))
    for name, train, test, others in sets:
        for size in (8, 24, 60, 600, 6000):
            held = test if len(test.labels) else train[-_MOST_TESTS:]
            yield _read(f"{name} {size}", train[:size], held, others, multi_label=True)


def fit(start: Formula, tasks: Sequence[Task], steps: int = _STEPS) -> Formula:
    """Minimise the tasks' mean loss, staying near `start` where they say little."""
    first = np.concatenate([each.ravel() for each in start])
    ends = np.cumsum([each.size for each in start])[:-1]

    def formula(flat: NDArray[np.float64]) -> Formula:
        parts = zip(np.split(flat, ends), start, strict=True)
        return type(start)(*(part.reshape(like.shape) for part, like in parts))

    def cost(flat: NDArray[np.float64]) -> float:
        losses = [_weight(task) * loss(formula(flat), task) for task in tasks]
        return float(np.mean(losses) + _SHRINKAGE * ((flat - first) ** 2).sum())

    # The formulas work in single precision, so differences need a long step.
    found = minimize(cost, first, method="L-BFGS-B", options={"eps": 5e-4, "maxiter": steps})
    return formula(found.x)


def probabilities(formula: OneLabel | SeveralLabels, task: Task) -> Matrix:
    """For the test texts and then the strangers."""
    logits = formula.logits(task.texts, task.traits, task.profile, task.weights)
    odds = np.exp(logits.clip(-40, 40)).astype(np.float64)
    if isinstance(formula, SeveralLabels):
        return odds / (1 + odds)
    return odds / (odds @ np.ones(odds.shape[1]))[:, None]


def loss(formula: OneLabel | SeveralLabels, task: Task) -> float:
    """In nats a text. With several labels, it is scaled down where there are many to get wrong."""
    tests, others = np.split(probabilities(formula, task), [len(task.truth)])
    if isinstance(formula, SeveralLabels):
        right = np.where(task.truth, tests, 1 - tests)[:, 1:]
        charge = -np.log(1 - others[:, 1:] + 1e-9).mean() if len(others) else 0
        mean = -np.log(right + 1e-9).mean() + _STRANGER_CHARGE * charge
        return float(mean * right.shape[1] ** 0.8)
    charge = -np.log(1.02 - others.max(axis=1)).mean() if len(others) else 0
    return float(-np.log(tests[task.truth]).mean() + _STRANGER_CHARGE * charge)


def several_start() -> SeveralLabels:
    """A label is as likely as not where the ridge gives it about a half."""
    return SeveralLabels(
        np.outer([0, -4], np.eye(TRAITS)[0]), np.array([4, 4, 3, 0, 0.5]), np.zeros((2, 4))
    )


def _start(log_weight: float) -> OneLabel:
    gains = np.zeros((4, TRAITS))
    gains[:, 0], gains[:2, 1] = (log_weight, log_weight, 1.6, 2), -0.4
    return OneLabel(gains, np.array([[0.258, 0.395, -0.672]] * 2), np.array([0.12, 0.5]))


def _task(name: str, examples: Examples, size: int, others: list[str], cells: int) -> Task:
    cut = min(size, len(examples.labels) * 7 // 10)
    title = f"{name} {len(np.unique(examples.labels))} {size}"
    test = examples[cut:].of(examples.labels[:cut])
    return _read(title, examples[:cut], test, others, multi_label=False, cells=cells)


def _read(
    name: str,
    train: Examples,
    test: Examples,
    others: list[str],
    multi_label: bool,
    cells: int = _MOST_TEST_CELLS,
) -> Task:
    classifier = BaseClassifier(multi_label=multi_label).partial_fit(train.inputs, train.labels)
    (judge,) = classifier._known.judges
    test = test[: min(_MOST_TESTS, max(cells // len(judge.keys), 300))]
    assert judge.scorer is not None
    parsed = parse([*test.inputs, *others[: len(test.labels) // _STRANGER_SHARE]])
    texts, profile = judge.scorer.by_text(parsed), judge.scorer.profile
    wanted = [set(each) if multi_label else {each} for each in test.labels.tolist()]
    truth = np.array([[key in each for key in judge.keys] for each in wanted])
    traits = calibration.traits(texts, parsed.sizes, profile)
    return Task(name, texts, traits, profile, judge.scorer.weights, truth)
