"""Checking what a caller passes. Where scikit-learn's checks want certain words, they are used."""

import math
import warnings
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import check_array

from everlearn.core.errors import EverlearnError

Label = str | int | float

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
        if self.rows is not None:
            return Inputs(None, self.rows[places], self.columns)
        texts = self.texts or []
        return Inputs(texts[places] if isinstance(places, slice) else [texts[at] for at in places])


def as_inputs(given: Any) -> Inputs:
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
    if isinstance(given, str | bytes):
        raise InputError(f"{name} must be a collection of labels; put a single label in a list")
    if given is None:
        raise InputError("Classifier requires y to be passed, but the target y is None")
    items = _listed(given, name, "labels")
    if items and all(isinstance(item, list) and len(item) == 1 for item in items):
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        items = [item[0] for item in items]
    return [item if type(item) is str else as_label(item) for item in items]


def as_label(given: object) -> Label:
    label = given.item() if isinstance(given, np.generic) else given
    if isinstance(label, str):
        return str.__str__(label)  # A member of an enumeration becomes its value.
    if isinstance(label, Integral):
        return label if isinstance(label, bool) else int(label)
    if isinstance(label, float) and label.is_integer():
        return label
    if isinstance(label, float) and not math.isfinite(label):
        raise InputError("Input y contains NaN or infinity, which cannot be a label")
    raise InputError(f"Unknown label type: {label!r:.40} is neither a string nor a whole number")


def as_weights(given: Any, count: int) -> NDArray[np.float64]:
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
