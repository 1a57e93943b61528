"""Labelled data for a readout: independent rows or sequences, from arrays, CSV or NPZ."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike
from everlearn.core.reading import Dialect, Input, suffix_of
from everlearn.graph.inputs import as_numbers, as_rows
from everlearn.graph.loading import load_spec
from everlearn.graph.net import Floats
from everlearn.graph.spec import Spec
from everlearn.io.archives import open_archive
from everlearn.io.columns import usual_columns
from everlearn.io.finding import find_input
from everlearn.io.labels import as_class
from everlearn.io.records import as_number, as_string, chosen_format, column_names, open_records
from everlearn.io.records.base import locate

TARGET_NAMES = ("target", "label", "class", "y")
SEQUENCE_NAME = "sequence"

_TELLING_ROWS, _ROWS_COMPARED = 50, 1000
_SMOOTH = 0.5  # A step's mean square over the variance. Shuffled rows give 2.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    """Steps in order. Independent rows are sequences of one step."""

    inputs: Floats
    targets: NDArray[Any]
    """A label for each step, or a row of numbers. None or NaN is neither taught nor scored."""
    starts: NDArray[np.bool_]
    """Whether a step is the first of its sequence."""
    columns: list[str] = field(default_factory=list)
    target_columns: list[str] = field(default_factory=list)
    lead: int = 0
    """How many of the first steps are only there to lead up to those held out."""
    continues: bool = False
    """Whether the steps go on from the graph's present state, and not from rest."""

    @property
    def resets(self) -> NDArray[np.bool_]:
        """Whether the graph returns to rest before each step."""
        return np.append(False, self.starts[1:]) if self.continues else self.starts

    @property
    def sequences(self) -> int:
        """How many there are."""
        return int(self.starts.sum())

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The steps in each sequence."""
        return np.diff(np.flatnonzero(np.append(self.starts, True)))

    @property
    def scored(self) -> NDArray[np.bool_]:
        """Whether each step has a target."""
        if self.targets.ndim == 2:
            return ~np.isnan(self.targets).any(axis=1)
        return np.not_equal(self.targets, np.array(None))

    @property
    def seems_ordered(self) -> bool:
        """Whether independent rows of quantities are each so like the last as to be a series."""
        if self.targets.ndim != 2 or len(self.starts) < _TELLING_ROWS or not self.starts.all():
            return False
        columns = np.c_[self.inputs, self.targets][self.scored][:_ROWS_COMPARED]
        varying = columns[:, columns.std(axis=0) > 0].astype(float)
        changes = np.square(np.diff(varying, axis=0)).mean(axis=0) / varying.var(axis=0)
        return len(changes) > 1 and bool(np.median(changes) < _SMOOTH)

    def as_series(self, continues: bool) -> "Dataset":
        """Independent rows as the steps of one sequence. Sequences stay as they are."""
        if not self.starts.all():
            return self
        return replace(self, starts=np.arange(len(self.starts)) == 0, continues=continues)

    def steps_of(self, sequences: NDArray[np.int64]) -> NDArray[np.int64]:
        """The steps of the given sequences, one sequence after another."""
        bounds = np.flatnonzero(np.append(self.starts, True))
        lengths = np.diff(bounds)[sequences]
        shifts = bounds[sequences] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(shifts, lengths)

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset"]:
        """Hold out whole sequences at random, or the end of the only one."""
        if self.sequences == 1:
            steps = np.arange(len(self.starts))
            parts = np.split(steps, [len(steps) - math.ceil(share * len(steps))])
        else:
            order = np.random.default_rng(seed).permutation(self.sequences)
            held, kept = np.split(order, [math.ceil(share * len(order))])
            parts = [self.steps_of(np.sort(kept)), self.steps_of(np.sort(held))]
        if not all(self.scored[steps].any() for steps in parts):
            raise EverlearnError("too few targets to hold some out; pass --holdout 0 or --test")
        if self.sequences > 1:
            return self.only(parts[0]), self.only(parts[1])
        # The end of a sequence can only be answered from the state that its start leads to.
        targets = self.targets.copy()
        targets[parts[0]] = np.nan if targets.ndim == 2 else None
        return self.only(parts[0]), replace(self, targets=targets, lead=len(parts[0]))

    def only(self, steps: NDArray[np.int64]) -> "Dataset":
        """Just these steps, of which the first starts a sequence."""
        starts = self.starts[steps] | (steps == steps[0])
        return replace(self, inputs=self.inputs[steps], targets=self.targets[steps], starts=starts)


def as_steps(spec: Spec, inputs: ArrayLike) -> tuple[Floats, NDArray[np.bool_], tuple[int, ...]]:
    """Rows or sequences as steps, with their starts, and the shape that their answers take."""
    array, width = as_numbers(inputs, "the inputs"), spec.size_of("input")
    sequential = array.ndim == 3 and array.shape[2] == width
    shape = array.shape[: 1 + sequential]
    if not array.ndim or not array.size:
        raise EverlearnError("the data is empty")
    if (given := array.size // math.prod(shape)) != width:
        found = f"{array.shape[2]} a step or {given} a row" if array.ndim == 3 else given
        raise EverlearnError(
            f"size mismatch: {_size_field(spec, 'input')}, but the data has {found}"
        )
    starts = np.zeros((len(array), math.prod(shape[1:])), bool)
    starts[:, 0] = True
    return as_rows(array.reshape(-1, width), width), starts.ravel(), shape


def from_arrays(spec: Spec, inputs: ArrayLike, targets: ArrayLike) -> Dataset:
    """A sequence has a target for each step, or one for its last."""
    rows, starts, shape = as_steps(spec, inputs)
    outputs, regression = spec.size_of("output"), is_regression(spec)
    given = as_numbers(targets, "the targets") if regression else np.asarray(targets, object)
    per_step = given.shape[: len(shape)] == shape and not (
        regression and outputs > 1 and given.ndim == len(shape)
    )
    if not given.ndim or len(given) != shape[0]:
        count = len(given) if given.ndim else 1
        raise EverlearnError(f"size mismatch: {shape[0]:,} inputs have {count:,} targets")
    values = given.reshape(len(rows) if per_step else shape[0], -1)
    if values.shape[1] != outputs and (regression or values.shape[1] > 1):
        raise EverlearnError(
            f"size mismatch: {_size_field(spec, 'output')}, but a target has {values.shape[1]}"
        )
    if regression:
        as_rows(np.nan_to_num(values, posinf=np.inf, neginf=-np.inf), outputs)
        filled: NDArray[Any] = np.full((len(rows), outputs), np.nan, np.float32)
    else:
        one_hot = values.shape[1] > 1
        values = (
            as_numbers(values.tolist(), "one-hot targets").argmax(1) if one_hot else values[:, 0]
        )
        values = np.array([_as_label(value) for value in values.tolist()], object)
        filled = np.full(len(rows), None)
    filled[slice(None) if per_step else np.roll(starts, -1)] = values
    return Dataset(rows, filled, starts)


def read(
    spec: Spec,
    path: PathLike,
    *,
    targets: Sequence[str] = (),
    sequence: str | None = None,
    sequential: bool = False,
    continues: bool = False,
    any_size: bool = False,
    inputs: Sequence[str] = (),
    earlier_targets: Sequence[str] = (),
    labelled: bool = True,
    dialect: Dialect | None = None,
) -> tuple[Dataset, Dataset | None]:
    """The data in a file, and its test set if it has one.

    In a table, every column is an input but `targets` and `sequence`, unless `inputs` names them.
    With `sequential`, rows that name no sequence are all one, which with `continues` goes on from
    the graph's state. Unless `labelled`, targets are not read. With no `targets`, they are the
    `earlier_targets` if the table has them. With `any_size`, a table need not fit the model.
    """
    source = find_input(path, dialect)
    if suffix_of(source.name) == ".npz":
        data, test = _read_archive(spec, source, labelled)
    else:
        targets = targets or _usual_targets(source, earlier_targets, labelled)
        data, test = _read_table(spec, source, targets, sequence, inputs, labelled, any_size), None
    if sequential:
        data, test = data.as_series(continues), test and test.as_series(continues=False)
    return (_with_targets(data, source.name) if labelled else data), test


def is_regression(spec: Spec) -> bool:
    """Whether targets are quantities. A model with no readout is an error."""
    if spec.readout is None:
        raise EverlearnError('readout: is missing; add a [readout] table, with kind = "softmax"')
    return spec.readout.kind == "regression"


def sizes_for(spec: Spec, inputs: int, outputs: int) -> dict[str, int]:
    """The settings that give a model with one input region so many inputs and outputs."""
    sizes = {"input": inputs, "output": outputs}
    return {f"regions.{spec.with_role(role)[0]}.size": size for role, size in sizes.items()}


def _with_targets(data: Dataset, name: str) -> Dataset:
    """Leave out what teaches nothing, such as a row of totals, which would spoil the scaling."""
    kept = np.unique(np.cumsum(data.starts)[data.scored] - 1)
    if not len(kept):
        raise EverlearnError(f"{name} has no targets")
    if not (dropped := data.sequences - len(kept)):
        return data
    _log.warning("%s: left out rows or sequences that have no target: %d", name, dropped)
    return data.only(data.steps_of(kept))


def _size_field(spec: Spec, role: str) -> str:
    fields = " + ".join(f"regions.{name}.size" for name in spec.with_role(role))
    return f"the graph has {spec.size_of(role)} {role}s ({fields})"


def unlabelled(spec: Spec, inputs: ArrayLike) -> Dataset:
    """Steps to be answered."""
    rows, starts, _ = as_steps(spec, inputs)
    return Dataset(rows, np.full(len(rows), None), starts)


def _as_label(value: Any) -> int | str | None:
    if isinstance(value, np.ndarray | list | tuple):
        raise EverlearnError("the targets are ragged: their rows differ in length")
    return as_class(value)


def _as_target(value: Any) -> float:
    return as_number(value) if _as_name(value) else math.nan


def _as_name(value: Any) -> str:
    """An empty cell is null in JSON, and NaN in a data frame."""
    if isinstance(value, str) and value.isascii():  # Nearly all are, and this is much quicker.
        return value.strip()
    return "" if value is None or value != value else as_string(value)


def _read_archive(spec: Spec, source: Input, labelled: bool) -> tuple[Dataset, Dataset | None]:
    def part(suffix: str) -> Dataset | None:
        if (arrays := archive.part(suffix, labelled)) is None:
            return None
        data = from_arrays(spec, *arrays) if labelled else unlabelled(spec, arrays[0])
        sequences = archive.get(SEQUENCE_NAME + suffix)
        if sequences is None:
            return data
        return replace(data, starts=_starts(sequences.tolist(), data))

    with open_archive(source) as archive:
        if train := part("_train") or part(""):
            return train, part("_test")
        raise archive.lacks("x and y, or x_train and y_train")


def _usual_targets(source: Input, earlier: Sequence[str], needed: bool) -> Sequence[str]:
    names = [name.strip() for name in column_names(source)]
    if needed and earlier and set(earlier) <= set(names):
        return earlier
    if not (usual := usual_columns(names, TARGET_NAMES)[:1]) and needed:
        raise EverlearnError(
            f"{source.name} has no column called {', '.join(earlier or TARGET_NAMES)}; name the "
            f"target (it has {', '.join(name[:20] for name in names[:12]) or 'none'})"
        )
    return usual


def _read_table(
    spec: Spec,
    source: Input,
    targets: Sequence[str],
    sequence: str | None,
    columns: Sequence[str],
    labelled: bool,
    any_size: bool,
) -> Dataset:
    names = [name.strip() for name in column_names(source)]
    keys = [*targets, *([sequence] if sequence else usual_columns(names, [SEQUENCE_NAME]))]
    try:
        taken = {locate(key, names) for key in keys}
    except EverlearnError as error:
        raise EverlearnError(f"{source.name}: {error}") from error
    # A column with no name is the row number that a data frame wrote.
    inputs = list(columns) or [name for at, name in enumerate(names) if name and at not in taken]
    if len({*inputs, *keys}) < len(inputs) + len(keys):
        raise EverlearnError(f"{source.name}: one column is named twice, or has two uses")
    if not inputs:
        raise EverlearnError(
            f"{source.name} has no column left to be an input; to forecast a column, add a target "
            "column that holds its later values"
        )
    if any_size:
        outputs = len(targets) if is_regression(spec) else spec.size_of("output")
        spec = load_spec(spec, sizes_for(spec, len(inputs), outputs))
    convert = _as_target if is_regression(spec) else _as_name
    fields = dict.fromkeys(inputs, as_number) | dict.fromkeys(keys, as_string)
    numbers, rest = [np.zeros((0, len(inputs)))], [[] for _ in keys]  # type: ignore[var-annotated]
    fields |= dict.fromkeys(targets, convert)
    try:
        for batch in open_records(source, fields, chosen_format(source, None, "csv")):
            numbers.append(np.reshape(batch.columns[: len(inputs)], (len(inputs), len(batch))).T)
            for column, values in zip(rest, batch.columns[len(inputs) :], strict=True):
                column += values
    except EverlearnError as error:
        if columns or not any(f"field {name!r}" in str(error) for name in inputs):
            raise
        raise EverlearnError(f"{error}; to leave it out, name each --input") from error
    try:
        rows, kind = np.concatenate(numbers), float if is_regression(spec) else object
        answers = np.array(rest[: len(targets)], kind).T
        data = from_arrays(spec, rows, answers) if labelled else unlabelled(spec, rows)
        data = replace(data, columns=inputs, target_columns=list(targets))
        return replace(data, starts=_starts(rest[-1], data)) if len(keys) > len(targets) else data
    except EverlearnError as error:
        raise EverlearnError(f"{source.name}: {error}") from error


def _starts(names: Any, data: Dataset) -> NDArray[np.bool_]:
    """Where the name of the sequence changes."""
    if np.shape(names) != data.starts.shape:
        raise EverlearnError(f"size mismatch: {SEQUENCE_NAME} needs one entry for each row")
    starts = np.append(True, [one != other for one, other in pairwise(names)])
    if starts.sum() > len(set(names)):
        raise EverlearnError("the rows of a sequence must be together; sort them by sequence")
    return starts
