"""The one result format. Any suite's tables and charts print and appear in the report as they are.

A row is a dict of cells, and a cell is a number, a string, a bool, None or an `Estimate`.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from numbers import Real
from statistics import fmean, stdev
from typing import Any, Literal

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, give or take `margin` at 95% confidence. One seed gives no margin."""

    mean: float
    margin: float | None
    count: int


Cell = bool | int | float | str | Estimate | None
Row = Mapping[str, Cell]


@dataclass(frozen=True)
class Table:
    """Rows of figures under a title. A row may lack some columns."""

    title: str
    rows: Sequence[Row]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        """Every column, in the order in which rows first have it."""
        return list(dict.fromkeys(column for row in self.rows for column in row))


@dataclass(frozen=True)
class Chart:
    """Column `y` of `rows` against column `x`, in a colour for each value of column `series`.

    Estimates get error bars, and rows that lack x or y are left out. x may hold names.
    """

    kind: Literal["lines", "scatter", "bars"]
    title: str
    rows: Sequence[Row]
    x: str
    y: str
    series: str | None = None
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class HeatMap:
    """`values[i][j]` at `y_names[i]` and `x_names[j]`. Maps with the same `unit` share a scale."""

    title: str
    values: Sequence[Sequence[float | None]]
    x_names: Sequence[str]
    y_names: Sequence[str]
    x: str = ""
    y: str = ""
    unit: str = ""

    def __post_init__(self) -> None:
        lengths = [len(row) for row in self.values]
        if not any(lengths) or lengths != [len(self.x_names)] * len(self.y_names):
            raise ValueError("a heat map needs a value for each pair of names")


View = Table | Chart | HeatMap


@dataclass(frozen=True)
class Finished:
    """A run that has ended, and what its function returned, as JSON holds it."""

    name: str
    settings: dict[str, Any]
    seed: int | None
    value: Any
    seconds: float
    versions: dict[str, str]
    hardware: dict[str, str]


@dataclass(frozen=True)
class Results:
    """All that one run of a suite found, as it is saved and reported."""

    suite: str
    description: str
    settings: dict[str, Any]
    """The settings on which all runs agree."""
    versions: dict[str, str]
    hardware: dict[str, str]
    tables: list[Table]
    charts: list[Chart | HeatMap]
    runs: list[Finished] = field(repr=False)
    everlearn_results: Literal[1] = 1
    """The version of this format."""


def table_each(finished: Iterable[Finished]) -> list[Table]:
    """A table for each name, of the rows that the runs of that name returned."""
    rows: dict[str, list[Row]] = {}
    for run in finished:
        rows.setdefault(run.name, []).extend(run.value)
    return [Table(name, each) for name, each in rows.items()]


def to_json(value: object) -> bytes:
    """One line of JSON. NumPy's numbers and paths are taken too, and NaN becomes null."""
    return json.dumps(_plain(value), ensure_ascii=False, separators=(",", ":")).encode()


def estimate(values: Iterable[float]) -> Estimate:
    """The mean, and its confidence interval by Student's t."""
    from scipy.special import stdtrit

    sample = [float(value) for value in values]
    count = len(sample)
    if count == 1:
        return Estimate(sample[0], None, 1)
    margin = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * stdev(sample) / count**0.5
    return Estimate(fmean(sample), float(margin), count)


def by_name(runs: Iterable[Finished]) -> dict[str, list[Finished]]:
    """Runs that share a name are seeds of one experiment."""
    groups: dict[str, list[Finished]] = {}
    for run in runs:
        groups.setdefault(run.name, []).append(run)
    return groups


def averaged(rows: Sequence[Mapping[str, Any]]) -> dict[str, Cell]:
    """One row from a row for each seed. Numbers that differ become estimates; lists are dropped."""
    merged: dict[str, Cell] = {}
    for column in dict.fromkeys(column for row in rows for column in row):
        cells = [row[column] for row in rows if row.get(column) is not None]
        if not all(isinstance(cell, Real | str) for cell in cells):
            continue
        if len(set(cells)) <= 1:
            merged[column] = cells[0] if cells else None
        elif any(isinstance(cell, str) for cell in cells):
            merged[column] = ", ".join(dict.fromkeys(map(str, cells)))
        else:
            merged[column] = estimate(cells)
    return merged


def mean_rows(runs: Iterable[Finished], heading: str = "run") -> list[dict[str, Cell]]:
    """A row for each name, from runs that return a dict, averaged over their seeds."""
    return [
        {heading: name} | averaged([run.value for run in group])
        for name, group in by_name(runs).items()
    ]


def cell_text(cell: Cell) -> str:
    """A cell as tables show it."""
    if isinstance(cell, Estimate):
        margin = "" if cell.margin is None else f" ± {cell_text(cell.margin)}"
        return cell_text(cell.mean) + margin
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return f"{cell:.4f}" if abs(cell) < 10 else f"{cell:.1f}"
    return "" if cell is None else str(cell)


def _plain(value: Any) -> Any:
    """A value in the types that JSON has."""
    if is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, str | os.PathLike):
        return str(value).encode(errors="backslashreplace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value
