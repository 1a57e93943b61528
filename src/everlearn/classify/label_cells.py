"""The labels in a file's records: one, a list, a row of 0s and 1s, or a column for each."""

import ast
import re
from contextlib import suppress

from everlearn.io.labels import as_label

NOT_UTF8 = re.compile("[\udc80-\udcff]")

_SEPARATORS = re.compile("[,;|]")
_SPACED_ROW = re.compile(r"\[?\s*[01](\.0*)?(\s+[01](\.0*)?)+\s*\]?")
_FLAGS = dict.fromkeys(["1", "1.0", "1.", "true", "yes"], True) | dict.fromkeys(
    ["0", "0.0", "0.", "false", "no"], False
)


def as_labels(value: object) -> list[str]:
    """One label or a list of them. Like the others here, it raises ValueError with a reason."""
    if isinstance(value, str) and value.isascii() and (label := value.strip()):
        return [label]
    labels = [as_label(each) for each in (value if isinstance(value, list) else [value])]
    if not labels or not all(labels):
        raise ValueError("is empty")
    if any(map(NOT_UTF8.search, labels)):
        raise ValueError("is not UTF-8; save the file as UTF-8")
    return labels


def as_any_labels(value: object) -> list[str]:
    """Any number of labels. A cell may hold a printed list, or separate them by , ; or |."""
    if isinstance(value, str | bytes):
        value = _listed(as_label(value))
    return [] if value == [] else as_labels(value)


def as_flag(value: object) -> bool:
    """A cell that says whether its column's label applies. An empty one says no."""
    cell = "" if value is None else as_label(value).casefold()
    if cell and cell not in _FLAGS:
        raise ValueError(f"is {cell!r:.40}, not 0 or 1")
    return _FLAGS.get(cell, False)


class LabelLists:
    """Reads one file's lists either all as labels, or all as rows of 0s and 1s.

    Its first records decide, since [0, 1] alone could be either.
    """

    def __init__(self, first: list[list[str]], multi_label: bool) -> None:
        rows = [labels for labels in first if _is_row(labels)]
        are_rows = len(rows) == len(first) or any(map(_repeats, rows))
        self._width, self._multi_label = len(rows[0]) if are_rows else None, multi_label

    def labels(self, listed: list[str]) -> list[str]:
        """A row gives the places of its 1s, counted from 0."""
        if self._width is None and len(listed) < 2:
            return listed
        if self._width is None:
            if _is_row(listed) and _repeats(listed):
                raise ValueError("are a row of 0s and 1s, and the first records' are not")
            return list(dict.fromkeys(listed))
        if not self._multi_label:
            raise ValueError("are rows of 0s and 1s, for a model made with --multi-label")
        if len(listed) != self._width or not _is_row(listed):
            raise ValueError(f"are not a row of {self._width} 0s and 1s, as the first records' are")
        return [str(place) for place, flag in enumerate(listed) if _FLAGS[flag.casefold()]]


def _is_row(labels: list[str]) -> bool:
    return len(labels) > 1 and all(label.casefold() in _FLAGS for label in labels)


def _repeats(labels: list[str]) -> bool:
    return len(set(labels)) < len(labels)


def _listed(cell: str) -> list[object]:
    if _SPACED_ROW.fullmatch(cell):  # As NumPy prints a row.
        return list(cell.strip("[]").split())
    if cell[:1] + cell[-1:] in ("[]", "()", "{}"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy prints no commas, and Python would join its strings into one.
            if isinstance(
                items := ast.literal_eval(cell.replace("' '", "', '")), list | tuple | set
            ):
                return sorted(items) if isinstance(items, set) else list(items)
        cell = cell[1:-1]
    return [label for label in _SEPARATORS.split(cell) if label.strip()]
