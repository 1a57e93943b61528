"""Checking what a caller passes. Where scikit-learn's checks want certain words, they are used.

scikit-learn takes a second to import, so only what needs it does that.
"""

import math
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import compress
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError

Label = str | int | float

NEVER_LEARNED = "cannot unlearn an example that was not learned with that label and weight"
MOST_WEIGHT = 1e9
_WEIGHT_STEP = 2.0**-24
"""Weights are rounded up to multiples of this, which add and subtract without error."""
_LARGEST_VALUE = 1e50
"""The readout takes fourth powers, which must not overflow."""


class InputError(EverlearnError, ValueError, TypeError):
    """Also of the two types that scikit-learn's users catch."""


@dataclass(frozen=True)
class Inputs:
    """Either texts or rows, with the names of the columns if they came from a data frame."""

    texts: list[str] | None = None
    rows: NDArray[Any] | None = None
    columns: list[str] | None = None

    def __len__(self) -> int:
        return len(self.texts or ()) if self.rows is None else len(self.rows)

    def at(self, places: NDArray[np.intp] | slice) -> "Inputs":
        """Only these examples."""
        if self.rows is not None:
            return Inputs(None, self.rows[places], self.columns)
        texts = self.texts or []
        return Inputs(texts[places] if isinstance(places, slice) else [texts[at] for at in places])


class Lesson(NamedTuple):
    """Which examples of a batch have which labels. Negative weights unlearn."""

    examples: NDArray[np.int64]
    """In order, and each as often as it has labels."""
    labels: NDArray[np.int64]
    """The number of a label for each of `examples`."""
    weights: NDArray[np.float64]
    """One for each example of the batch."""

    def within(self, part: slice) -> "Lesson":
        """For a run of the batch."""
        span = slice(*self.examples.searchsorted([part.start, part.stop]))
        return Lesson(self.examples[span] - part.start, self.labels[span], self.weights[part])


def as_inputs(given: Any) -> Inputs:
    """Texts, or rows of numbers, from any container."""
    if isinstance(given, str | bytes):
        raise InputError("X must be a collection of texts; put a single text in a list")
    items = given if getattr(given, "shape", ()) else _listed(given, "X", "texts or rows")
    shape = getattr(items, "shape", None) or (len(items),)
    if not shape[0]:
        raise InputError("X is empty; it needs at least one example")
    if shape[1:] in ((), (1,)):
        column = items if isinstance(items, list) else np.ravel(items)
        if any(isinstance(item, str | bytes) for item in column):
            return Inputs([x if type(x) is str else _text(x, at) for at, x in enumerate(column)])
    names = list(getattr(given, "columns", ()))
    return Inputs(None, _rows(items), names if {type(name) for name in names} == {str} else None)


def as_labels(given: Any, name: str = "y") -> list[Label]:
    """One label for each example."""
    if isinstance(given, str | bytes):
        raise InputError(f"{name} must be a collection of labels; put a single label in a list")
    if given is None:
        raise InputError("Classifier requires y to be passed, but the target y is None")
    items = _listed(given, name, "labels")
    if items and all(isinstance(item, list) and len(item) == 1 for item in items):
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        items = [item[0] for item in items]
    return [item if type(item) is str else as_label(item) for item in items]


def as_label_sets(given: Any, rows_expected: bool | None) -> tuple[list[list[Label]], list[Label]]:
    """Each example's labels, and the label of each column if they came as indicator rows.

    `rows_expected` says in which form labels came before, since [[0, 1]] could be either.
    """
    if isinstance(given, str | bytes) or given is None:
        raise InputError("y must hold a list of labels, or a row of 0s and 1s, for each example")
    names, is_table = getattr(given, "columns", None), len(getattr(given, "shape", ())) == 2
    items = _listed(given.toarray() if hasattr(given, "toarray") else given, "y", "labels")
    items = [item.tolist() if isinstance(item, np.ndarray) else item for item in items]
    if (is_table or rows_expected is not False) and are_indicators(items, 1 if is_table else 2):
        columns = list(map(as_label, range(len(items[0])) if names is None else names))
        if len(set(columns)) < len(columns):
            raise InputError("two columns of y have the same name")
        return [list(compress(columns, row)) for row in items], columns
    sets = []
    for at, item in enumerate(items):
        several = isinstance(item, list | tuple | Set)
        labels = list(map(as_label, item if several else [item]))
        if several and is_stray_indicator(item):
            raise InputError(
                f"y holds lists of labels, but item {at:,} is a row of 0s and 1s; "
                "give rows of one length throughout, or lists throughout"
            )
        sets.append(sorted(labels, key=str) if isinstance(item, Set) else labels)
    if is_table and any(len(row) > 1 and not isinstance(row[0], str) for row in sets):
        raise InputError("a table of numbers as y must hold only 0s and 1s, a column a label")
    return sets, []


def are_indicators(items: Sequence[object], least_width: int = 2) -> bool:
    """Whether these are all rows of 0s and 1s, of one length."""
    rows = [item for item in items if isinstance(item, list | tuple) and len(item) >= least_width]
    same_length = len(rows) == len(items) and len(set(map(len, rows))) == 1
    return same_length and all(value in (0, 1) for row in rows for value in row)


def is_stray_indicator(item: Collection[object]) -> bool:
    """Whether a list can only be a row of 0s and 1s, since as labels it would repeat one."""
    return all(value in (0, 1) for value in item) and len(set(item)) < len(item)


def as_label(given: object) -> Label:
    """A string or a whole number, of Python's own types."""
    label = given.item() if isinstance(given, np.generic) else given
    if isinstance(label, str):
        return str.__str__(label)  # A member of an enumeration becomes its value.
    if isinstance(label, Integral):
        return label if isinstance(label, bool) else int(label)
    if isinstance(label, float) and label.is_integer():
        return label
    if isinstance(label, float) and not math.isfinite(label):
        raise InputError("Input y contains NaN or infinity, which cannot be a label")
    advice = "; several labels need multi_label=True" if isinstance(label, Collection) else ""
    raise InputError(
        f"Unknown label type: {label!r:.40} is neither a string nor a whole number{advice}"
    )


def as_weights(given: Any, count: int) -> NDArray[np.float64]:
    """A weight for each of `count` examples."""
    if given is None:
        return np.ones(count)
    try:
        weights = np.asarray(np.full(count, given) if isinstance(given, Real) else given, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"sample_weight must hold numbers: {error}") from error
    if weights.shape != (count,):
        raise InputError(f"sample_weight has the shape {weights.shape}, and X {count:,} examples")
    if not ((weights >= 0) & (weights <= MOST_WEIGHT)).all():
        raise InputError(f"each sample_weight must be a number from 0 to {MOST_WEIGHT:,.0f}")
    if not weights.any():
        raise InputError("every sample_weight is zero, so there is nothing to learn")
    return rounded_up(weights)


def rounded_up(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weights that add and subtract without error."""
    return np.ceil(weights / _WEIGHT_STEP) * _WEIGHT_STEP


def _listed(given: Any, name: str, what: str) -> list[Any]:
    if hasattr(given, "__array__"):
        given = np.asarray(given).tolist()
    # Sets and mappings have no order to pair examples with labels by.
    if not isinstance(given, Iterable) or isinstance(given, Mapping | Set | str | bytes):
        raise InputError(f"{name} must be a sequence of {what}, not {type(given).__name__}")
    return list(given)


def _text(item: object, at: int) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="surrogateescape")
    if not isinstance(item, str):
        raise InputError(f"X holds texts, but item {at:,} is {item!r:.40}")
    return item


def _rows(items: Any) -> NDArray[Any]:
    from sklearn.utils import check_array

    try:
        rows = check_array(items, ensure_2d=False, allow_nd=True, input_name="X")
        if rows.dtype.kind not in "fiub":
            rows = check_array(rows, dtype=np.float64, ensure_2d=False, input_name="X")
    except (ValueError, TypeError, OverflowError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"X must hold texts, or rows of numbers: {reason}") from error
    if rows.ndim != 2:
        raise InputError(f"X has the shape {rows.shape}. Reshape your data to one row an example")
    if max(float(rows.max()), -float(rows.min())) > _LARGEST_VALUE:
        raise InputError(f"X holds a number beyond the limit of {_LARGEST_VALUE:g}")
    return rows
