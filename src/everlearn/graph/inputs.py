"""Checking what a caller gives a graph, and shaping it into frames for the input neurons."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError, whole_number
from everlearn.core.model_file import Snapshot
from everlearn.graph.kernels import LARGEST_INPUT
from everlearn.graph.net import Floats
from everlearn.graph.spec import LARGEST, MOST_TICKS, Spec

NOT_FINITE = "the inputs hold a number that is missing, infinite or over 1e18"

_FAINT = 0.25  # A column that spans less than this barely moves a neuron.
_TELLING_ROWS = 20  # Fewer may span little by chance.
# Columns are of one unit, as pixels are, if this many and this share of them reach about as far.
_ALIKE_COLUMNS, _ALIKE_SHARE, _ABOUT = 8, 1 / 3, 0.9


def as_numbers(values: Any, what: str) -> NDArray[Any]:
    """A regular array of real numbers."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise EverlearnError(f"{what} are ragged: their rows differ in length") from error
    if array.dtype.kind not in "biuf":
        raise EverlearnError(f"{what} must be numbers, not {values!r:.60}")
    return array


def as_rows(steps: Any, width: int) -> Floats:
    """Rows with a finite number for each of `width` input neurons."""
    rows = as_numbers(steps, "the inputs")
    if rows.ndim != 2:
        raise EverlearnError(f"expected rows of {width} inputs, not an array of shape {rows.shape}")
    if rows.shape[1] != width:
        raise EverlearnError(f"the graph takes {width} inputs, but a row has {rows.shape[1]}")
    if rows.size and not -LARGEST_INPUT < float(rows.min()) <= float(rows.max()) < LARGEST_INPUT:
        raise EverlearnError(NOT_FINITE)
    return np.require(rows, np.float32, ["C", "A", "W"])


def question_frames(spec: Spec, bits: Any) -> Floats:
    """What the input neurons show in a trial: a row for each part of the question."""
    trial, inputs = spec.trial, spec.size_of("input")
    if not inputs or not spec.size_of("output"):
        raise EverlearnError("a trial needs an input region and an output region")
    values, count = as_numbers(bits, "the bits"), (inputs - trial.clock) * trial.sequence
    if values.ndim > 1 or values.size != count:
        raise EverlearnError(f"the graph takes {count} bits, but was given {values.size}")
    parts = values.reshape(trial.sequence, -1)
    return as_rows(np.c_[np.ones((len(parts), int(trial.clock))), parts], inputs)


@dataclass(frozen=True)
class Scaling:
    """Brings each column within -1 to 1, where neurons can tell values apart."""

    table: Floats
    """Each column's offset and factor."""

    @classmethod
    def fitted(cls, rows: Floats, count: int | None = None, partial: bool = False) -> "Scaling":
        """Columns that suit neurons already stay as they are, and so do zeros.

        `count` is the number of rows, if only their extremes are given. `partial` rows, such as
        those of one class, may span far less than later ones will.
        """
        low, high = rows.min(axis=0), rows.max(axis=0)
        faint = (high - low > 1 / LARGEST_INPUT) & (high - low < _FAINT)
        unsuited = (np.maximum(-low, high) > 1) | (faint & ((count or len(rows)) >= _TELLING_ROWS))
        offset = np.clip(0, low, high) * unsuited
        if partial:
            size = np.maximum(-low, high)
            offset, unsuited = 0 * offset, unsuited & ((size > 1) | (size < _FAINT))
        reach = np.maximum(high - offset, offset - low)
        widest = np.count_nonzero(unsuited & (reach >= _ABOUT * reach.max()))
        if widest >= max(_ALIKE_COLUMNS, _ALIKE_SHARE * np.count_nonzero(reach)):
            # A pixel that was dark in the first images may be as bright as any in later ones.
            unsuited, reach = unsuited | (reach == 0), np.full_like(reach, reach.max())
        factor = 1 / np.where(unsuited & (reach > 0), reach, 1)
        return cls(np.array([offset, factor], np.float32))

    @classmethod
    def identity(cls, rows: Floats) -> "Scaling":
        """Leaves rows of this width as they are."""
        return cls.fitted(np.zeros_like(rows[:1]))

    def apply(self, rows: Floats) -> Floats:
        """From the data's units to the neurons'."""
        scaled = rows - self.table[0]
        scaled *= self.table[1]
        return np.clip(scaled, -LARGEST, LARGEST, out=scaled)

    def undo(self, rows: Floats) -> Floats:
        """From the neurons' units to the data's."""
        return rows / self.table[1] + self.table[0]


@dataclass(frozen=True)
class Coding:
    """How the data that a readout was trained on maps onto neurons."""

    columns: list[str] = field(default_factory=list)
    """The names of the inputs, if they had any."""
    labels: list[Any] = field(default_factory=list)
    """The class that each output stands for."""
    inputs: Scaling | None = None
    targets: Scaling | None = None
    sequential: bool = False
    """Whether the latest data had sequences."""
    warmup: int = 0
    """The steps that the graph is given to forget that it was at rest."""
    extremes: Floats | None = None
    """The least and the most of each input and target, until online learning has warmed up."""
    series: bool = False
    """Whether the latest data was one sequence, as further files are then taken to be."""

    def settings(self) -> dict[str, Any]:
        """The part of a snapshot that JSON holds."""
        names = "columns", "labels", "sequential", "warmup", "series"
        return {name: getattr(self, name) for name in names}

    def arrays(self) -> dict[str, Floats]:
        """The rest of it."""
        return {
            name: scaling.table if scaling else np.zeros((2, 0), np.float32)
            for name, scaling in (("input_scaling", self.inputs), ("target_scaling", self.targets))
        } | ({} if self.extremes is None else {"extremes": self.extremes})

    @classmethod
    def restored(cls, snapshot: Snapshot, spec: Spec) -> "Coding":
        """Raise ValueError if it does not fit the model."""

        def scaling(name: str, role: str) -> Scaling | None:
            if not snapshot.array(name, np.float32, 2, None).size:
                return None
            return Scaling(snapshot.array(name, np.float32, 2, spec.size_of(role)).copy())

        columns, labels = list(snapshot.settings["columns"]), list(snapshot.settings["labels"])
        if len(labels) > spec.size_of("output"):
            raise ValueError("it has more labels than outputs")
        scalings = scaling("input_scaling", "input"), scaling("target_scaling", "output")
        if scalings[1] and not (spec.readout and spec.readout.kind == "regression"):
            raise ValueError("it scales targets, but its readout is not a regression")
        warmup, extremes = (
            whole_number("warmup", snapshot.settings.get("warmup", 0), 0, MOST_TICKS),
            None,
        )
        if "extremes" in snapshot.arrays:
            width = sum(scaling.table.shape[1] for scaling in scalings if scaling)
            extremes = snapshot.array("extremes", np.float32, 2, width).copy()
        sequential, series = snapshot.settings["sequential"], snapshot.settings.get("series")
        return cls(columns, labels, *scalings, bool(sequential), warmup, extremes, bool(series))
