"""Split-MNIST as text: five tasks of two digits, each image read along a Hilbert curve."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.bench.domains import Domain
from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input
from everlearn.io.archives import labelled_part

_IMAGE, _SIDE = 28, 32


def hilbert_curve(side: int) -> NDArray[np.intp]:
    """The (row, column) of each step through a square whose side is a power of two."""
    curve, size = np.zeros((1, 2), np.intp), 1
    while size < side:
        mirrored = curve[:, ::-1]
        last = np.subtract([2 * size - 1, size - 1], mirrored)
        curve = np.concatenate([mirrored, np.add(curve, [0, size]), curve + size, last])
        size *= 2
    return curve


def serialise(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each image as 1,024 bytes, after padding it with black to 32 by 32."""
    border = (_SIDE - _IMAGE) // 2
    rows, columns = hilbert_curve(_SIDE).T
    return np.pad(images, [(0, 0), (border, border), (border, border)])[:, rows, columns]


def load(path: Path, validation: bool = False) -> list[Domain]:
    """The tasks, from `x_train`, `y_train`, `x_test` and `y_test` in an .npz file."""
    images, labels = _part(path, "train")
    if validation:
        cut = len(images) * 9 // 10
        (images, tests), (labels, answers) = np.split(images, [cut]), np.split(labels, [cut])
    else:
        tests, answers = _part(path, "test")
    tasks = []
    for task in range(5):
        name = f"digits {2 * task} and {2 * task + 1}"
        training, test = serialise(images[labels // 2 == task]), tests[answers // 2 == task]
        if not len(training) or not len(test):
            raise EverlearnError(f"{path} lacks training or test images of {name}")
        tasks.append(Domain(name, training.tobytes(), [row.tobytes() for row in serialise(test)]))
    return tasks


def _part(path: Path, part: str) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    images, labels = labelled_part(Input(str(path)), part)
    shaped = images.shape[1:] == (_IMAGE, _IMAGE)
    if not shaped or images.dtype != np.uint8 or labels.dtype.kind not in "iu":
        raise EverlearnError(
            f"{path} must be an .npz file with x_{part} (28 by 28, uint8) and whole y_{part}"
        )
    return images, labels
