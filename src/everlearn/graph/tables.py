"""Truth tables: the named gates, and any other."""

import itertools
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike
from everlearn.core.reading import Dialect
from everlearn.graph.answers import is_whole
from everlearn.graph.kernels import LARGEST_INPUT
from everlearn.graph.simulation import Simulation
from everlearn.io.columns import usual_columns
from everlearn.io.finding import find_input
from everlearn.io.records import as_number, as_string, chosen_format, column_names, open_records
from everlearn.io.records.base import locate

Named = TypeVar("Named", bound=Simulation)

_ANSWER_NAMES = ("answer", "output", "target", "label")
_MOST_ANSWERS = 1000


class TruthTable(dict[tuple[float, ...], Any]):
    """Maps rows of inputs to answers, which are all whole numbers or all tuples of them."""

    columns: tuple[Sequence[str], Sequence[str]] = (), ()
    """The names of the inputs and of the answers, if they have any."""

    @property
    def of_bits(self) -> bool:
        """Whether every input is 0 or 1."""
        return all(value in (0, 1) for row in self for value in row)

    @property
    def of_tuples(self) -> bool:
        """Whether its answers are tuples."""
        return isinstance(next(iter(self.values())), tuple)

    @property
    def outputs(self) -> int:
        """How many a graph needs for answers that are not tuples."""
        return int(max(1, *self.values())) + 1

    def parts(self) -> list["TruthTable"]:
        """A table for each place in its answers."""
        if not self.of_tuples:
            return [self]
        return [
            TruthTable(zip(self, part, strict=True)) for part in zip(*self.values(), strict=True)
        ]


def tabulate(function: Callable[..., int], inputs: int) -> TruthTable:
    """The answers of a function of so many bits."""
    rows = itertools.product((0, 1), repeat=inputs)
    return TruthTable((bits, int(function(*bits))) for bits in rows)


GATES = {
    "and": tabulate(lambda a, b: a & b, 2),
    "or": tabulate(lambda a, b: a | b, 2),
    "not": tabulate(lambda a: 1 - a, 1),
    "nand": tabulate(lambda a, b: 1 - (a & b), 2),
    "xor": tabulate(lambda a, b: a ^ b, 2),
    "nor": tabulate(lambda a, b: 1 - (a | b), 2),
    "xnor": tabulate(lambda a, b: 1 - (a ^ b), 2),
}


def as_table(table: object) -> TruthTable:
    """A gate's name, a column of answers such as "0110", a file, or a mapping to answers."""
    if isinstance(table, str) and is_name(table):
        return _named(table.strip().lower())
    if isinstance(table, str | os.PathLike):
        return read_table(table)
    if not isinstance(table, Mapping) or not table:
        raise EverlearnError(f"a truth table maps bits to answers, and is not {table!r:.60}")
    rows = {_as_inputs(key): _as_answer(answer, key) for key, answer in table.items()}
    if len(widths := sorted({len(bits) for bits in rows})) > 1:
        raise EverlearnError(
            f"the truth table is ragged: rows have {widths[0]} to {widths[-1]} inputs"
        )
    if len({np.shape(answer) for answer in rows.values()}) > 1:
        raise EverlearnError("the truth table is ragged: its answers differ in length")
    checked = TruthTable(sorted(rows.items()))
    if isinstance(table, TruthTable):
        checked.columns = table.columns
    return checked


def is_name(table: str) -> bool:
    """Whether a string is meant as a gate or a column of answers, and not as a file."""
    return table.strip().isalnum() and not os.path.isfile(table)


def name_columns(graph: Named, table: TruthTable) -> Named:
    """The graph, which now keeps the names of the table's columns."""
    graph._coding = replace(graph._coding, columns=list(table.columns[0]))
    graph._answers = replace(graph._answers, names=list(table.columns[1]))
    return graph


def _as_inputs(key: Any) -> tuple[float, ...]:
    row: tuple[Any, ...] = key if isinstance(key, tuple) else (key,)
    if not row or not all(
        isinstance(it, Real | np.bool_) and abs(float(it)) < LARGEST_INPUT for it in row
    ):
        raise EverlearnError(
            f"a row of a table needs bits or other finite numbers, not {key!r:.60}"
        )
    return tuple(int(value) if value == int(value) else float(value) for value in row)


def _as_answer(answer: Any, key: Any) -> int | tuple[int, ...]:
    several = isinstance(answer, tuple | list)
    parts = answer if several else [answer]
    if not parts or not all(is_whole(part, _MOST_ANSWERS) for part in parts):
        raise EverlearnError(
            f"the answer to {key!r:.60} must be 0, 1, 2... or a tuple of such, not {answer!r:.40}; "
            "for quantities, train a readout or give a fitness function"
        )
    return tuple(map(int, parts)) if several else int(answer)


def _named(name: str) -> TruthTable:
    if name in GATES:
        return GATES[name]
    inputs = len(name).bit_length() - 1
    if not (name.isascii() and name.isdecimal() and inputs and len(name) == 1 << inputs):
        raise EverlearnError(
            f"{name:.40} is neither a gate ({', '.join(GATES)}) nor a column of 2, 4, 8... "
            "answers such as 0110"
        )
    return TruthTable(zip(itertools.product((0, 1), repeat=inputs), map(int, name), strict=True))


def read_table(
    path: PathLike, answers: Sequence[str] = (), dialect: Dialect | None = None
) -> TruthTable:
    """A table with a header. Every column is an input, but for the `answers`.

    If none is named, they are those with a usual name, or else the last column if that is plain.
    """
    source = find_input(path, dialect)
    names = [name.strip() for name in column_names(source) if name.strip()]
    if len(names) < 2 or all(name.isdecimal() for name in names):
        raise EverlearnError(f"{source.name} needs a header that names the inputs and the answers")
    if len(set(names)) < len(names) or len(set(answers)) < len(answers):
        raise EverlearnError(f"{source.name}: one column is named twice")
    lines: list[int] = []
    records: list[tuple[float, ...]] = []
    for batch in open_records(
        source, dict.fromkeys(names, _as_digit), chosen_format(source, None, "csv")
    ):
        lines += batch.lines
        records += zip(*batch.columns, strict=True)
    if not records:
        raise EverlearnError(f"{source.name} has a header and no rows")
    try:
        taken = _answer_columns(names, np.array(records), answers)
        given = [at for at in range(len(names)) if at not in taken]
        if not given:
            raise EverlearnError("no column is left to be an input")
        rows = TruthTable()
        for line, record in zip(lines, records, strict=True):
            answer = tuple(record[at] for at in taken) if taken[1:] else record[taken[0]]
            if rows.setdefault(tuple(record[at] for at in given), answer) != answer:
                raise EverlearnError(f"line {line}: these bits have two answers")
        rows.columns = [names[at] for at in given], [names[at] for at in taken]
        return as_table(rows)
    except EverlearnError as error:
        raise EverlearnError(f"{source.name}: {error}") from error


def _answer_columns(
    names: list[str], values: NDArray[np.float64], named: Sequence[str]
) -> list[int]:
    if named:
        return [locate(name, names) for name in named]
    if usual := usual_columns(names, _ANSWER_NAMES):
        return sorted(map(names.index, usual))
    # In a table with one answer, each input varies while the others stay the same.
    inputs = np.unique(values[:, :-1], axis=0)
    doubtful = [
        name
        for at, name in enumerate(names[:-1])
        if np.isin(inputs[:, at], np.arange(_MOST_ANSWERS)).all()
        and len(np.unique(np.delete(inputs, at, axis=1), axis=0)) == len(inputs)
    ]
    consistent = len(np.unique(values, axis=0)) == len(inputs)  # If not, the caller says where.
    if doubtful and consistent and len(names) > 2:
        options = " ".join(f"--answer {shlex.quote(name)}" for name in (doubtful[-1], names[-1]))
        raise EverlearnError(
            f"which columns are answers? {doubtful[-1]!r:.40} follows from the other inputs, so it "
            f"may be one too; name each, as in {options}"
        )
    return [len(names) - 1]


def _as_digit(value: Any) -> float:
    return as_number(
        {"false": 0, "true": 1, "no": 0, "yes": 1}.get(as_string(value).lower(), value)
    )
