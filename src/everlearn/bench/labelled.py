"""Labelled data sets in a folder.

Texts are NAME_train.csv and NAME_test.csv, or any other format that `everlearn classify` reads,
with queries that fit no label in NAME_oos_test.csv. Vectors are NAME.npz, which holds x_train,
y_train, x_test and y_test.
"""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.classify.examples import Layout, read_examples
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input
from everlearn.io.archives import labelled_part

_VALIDATION_SHARE = 5


@dataclass(frozen=True)
class Examples:
    """Texts or vectors, each with one label."""

    inputs: NDArray[Any]
    labels: NDArray[Any]

    def __getitem__(self, chosen: NDArray[Any] | slice) -> "Examples":
        return Examples(self.inputs[chosen], self.labels[chosen])

    def shuffled(self, seed: int) -> "Examples":
        """The same examples in an order that the seed fixes."""
        return self[np.random.default_rng(seed).permutation(len(self.labels))]

    def of(self, labels: NDArray[Any]) -> "Examples":
        """The examples that have one of these labels."""
        return self[np.isin(self.labels, labels)]


@dataclass(frozen=True)
class DataSet:
    """Examples to learn, and others to be tested on."""

    train: Examples
    test: Examples
    strangers: NDArray[Any] | None = None
    """Inputs that fit no label."""


def find(folder: Path) -> dict[str, Path]:
    """Each data set's name, and the file with its training examples."""
    texts = (path for path in folder.rglob("*_train.*") if _beside(path, "test").exists())
    found = {path.name.rpartition("_train.")[0]: path for path in texts}
    found |= {path.stem: path for path in folder.rglob("*.npz")}
    if not found:
        raise EverlearnError(f"{folder} has no NAME_train.csv with a NAME_test.csv, nor NAME.npz")
    return dict(sorted(found.items()))


def holds_texts(path: Path) -> bool:
    """Whether a data set that `find` named has texts, and not vectors."""
    return path.suffix != ".npz"


def load(path: Path, validation: bool = False) -> DataSet:
    """For `validation`, the last fifth of each label's training examples stands in for the test."""
    train = _read(path, "train")
    if validation:
        held = np.zeros(len(train.labels), bool)
        for label in np.unique(train.labels):
            places = np.flatnonzero(train.labels == label)
            held[places[len(places) - len(places) // _VALIDATION_SHARE :]] = True
        return DataSet(train[~held], train[held])
    has_strangers = holds_texts(path) and _beside(path, "oos_test").exists()
    strangers = _read(path, "oos_test").inputs if has_strangers else None
    return DataSet(train, _read(path, "test"), strangers)


def _beside(path: Path, part: str) -> Path:
    name, _, suffix = path.name.rpartition("_train.")
    return path.with_name(f"{name}_{part}.{suffix}")


def _read(path: Path, part: str) -> Examples:
    if holds_texts(path):
        source = Input(str(_beside(path, part)))
        examples = list(chain.from_iterable(read_examples(source, Layout())))
        if not examples:
            raise EverlearnError(f"{source.name} holds no examples")
        texts = np.array([example.text for example in examples], object)
        return Examples(texts, np.array([example.labels[0] for example in examples]))
    inputs, labels = labelled_part(Input(str(path)), part)
    return Examples(inputs.reshape(len(labels), -1), labels)
