"""Truth tables: the named gates, and any other."""

import itertools
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from everlearn.core.errors import EverlearnError
from everlearn.core.paths import PathLike
from everlearn.core.reading import Input
from everlearn.io.records import as_number, as_string, column_names, open_records

TruthTable = dict[tuple[int, ...], int]

_ANSWER_NAMES = ("answer", "output", "target", "label")


def tabulate(function: Callable[..., int], inputs: int) -> TruthTable:
    return {bits: int(function(*bits)) for bits in itertools.product((0, 1), repeat=inputs)}


GATES = {
    "and": tabulate(lambda a, b: a & b, 2),
    "or": tabulate(lambda a, b: a | b, 2),
    "not": tabulate(lambda a: 1 - a, 1),
    "nand": tabulate(lambda a, b: 1 - (a & b), 2),
    "xor": tabulate(lambda a, b: a ^ b, 2),
    "nor": tabulate(lambda a, b: 1 - (a | b), 2),
    "xnor": tabulate(lambda a, b: 1 - (a ^ b), 2),
}


def as_table(table: str | Mapping[Any, Any]) -> TruthTable:
    """A gate's name, a column of answers such as "0110", or a mapping from bits to answers."""
    if isinstance(table, str):
        return _named(table.strip().lower())
    if not isinstance(table, Mapping) or not table:
        raise EverlearnError(f"a truth table maps bits to answers, and is not {table!r:.60}")
    rows: TruthTable = {}
    for key, answer in table.items():
        bits = key if isinstance(key, tuple) else (key,)
        if not bits or not all(_is_whole(bit, 2) for bit in bits):
            raise EverlearnError(f"a row of a truth table needs bits, 0 or 1, not {key!r:.60}")
        if not _is_whole(answer, 1000):
            raise EverlearnError(f"the answer to {key} must be 0, 1, 2..., not {answer!r:.40}")
        rows[tuple(map(int, bits))] = int(answer)
    if len(widths := sorted({len(bits) for bits in rows})) > 1:
        raise EverlearnError(
            f"the truth table is ragged: rows have {widths[0]} to {widths[-1]} bits"
        )
    return dict(sorted(rows.items()))


def _is_whole(value: Any, limit: int) -> bool:
    return isinstance(value, Real | np.bool_) and value in range(limit)


def _named(name: str) -> TruthTable:
    if name in GATES:
        return GATES[name]
    inputs = len(name).bit_length() - 1
    if not (name.isascii() and name.isdecimal() and inputs and len(name) == 1 << inputs):
        raise EverlearnError(
            f"{name:.40} is neither a gate ({', '.join(GATES)}) nor a column of 2, 4, 8... "
            "answers such as 0110"
        )
    return dict(zip(itertools.product((0, 1), repeat=inputs), map(int, name), strict=True))


def read_table(path: PathLike) -> TruthTable:
    """A CSV file with a header: a column for each bit, and the answer last or named as such."""
    source = Input(str(path))
    names = [name for name in column_names(source) if name.strip()]
    names.sort(key=lambda name: name.strip().casefold() in _ANSWER_NAMES)
    rows: dict[Any, float] = {}
    if len(names) < 2 or all(name.strip().isdecimal() for name in names):
        raise EverlearnError(
            f"{source.name} needs a header that names the bits and then the answer"
        )
    for batch in open_records(source, dict.fromkeys(names, _as_digit), "csv"):
        for line, *bits, answer in zip(batch.lines, *batch.columns, strict=True):
            if rows.setdefault(tuple(bits), answer) != answer:
                raise EverlearnError(f"{source.name}, line {line}: these bits have two answers")
    if not rows:
        raise EverlearnError(f"{source.name} has a header and no rows")
    return as_table(rows)


def _as_digit(value: Any) -> float:
    return as_number({"false": 0, "true": 1}.get(as_string(value).lower(), value))
