"""What every format of records has in common: batches, fields and bad records."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import IO, Any, ClassVar

import orjson

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input, Progress
from everlearn.io.records.values import converted

Fields = Mapping[str, Callable[[Any], Any]]
"""The name of each field wanted, and the function that converts its values."""

_NAMES_SHOWN = 12


class MissingFieldError(EverlearnError):
    """The field that was asked for is not there."""


@dataclass(frozen=True)
class Batch:
    """Records that were read together."""

    lines: Sequence[int]
    """Where each starts, counted from 1. In Parquet, its row."""
    columns: list[list[Any]]
    """For each field asked for, the value in each record."""
    stored: Any
    """The whole records, in a form that only their format knows."""

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, chosen: list[bool]) -> "Batch":
        """The chosen records."""
        if all(chosen):
            return self
        listed = isinstance(self.stored, list)
        return Batch(
            list(compress(self.lines, chosen)),
            [list(compress(column, chosen)) for column in self.columns],
            list(compress(self.stored, chosen)) if listed else self.stored.filter(chosen),
        )


@dataclass
class BadRecords:
    """Sets aside up to `limit` bad records, each with a message. One more is an error."""

    limit: int = 0
    file: IO[bytes] | None = None
    """Gets each as a line of JSON."""
    quiet: bool = False
    count: int = 0

    def add(self, source: Input, line: int, reason: object, record: bytes) -> None:
        message = f"{source.name}, line {line}: {reason}"
        self.count += 1
        if self.count > self.limit:
            kind = type(reason) if isinstance(reason, EverlearnError) else EverlearnError
            raise kind(message + (f" (more than {self.limit} bad records)" if self.limit else ""))
        if not self.quiet:
            logging.getLogger(__name__).warning("Set aside %s", message)
        if self.file:
            text = record.decode(errors="surrogateescape")
            entry = {"source": source.name, "line": line, "reason": str(reason), "record": text}
            self.file.write(json.dumps(entry).encode() + b"\n")


class Writer(ABC):
    """Writes records as they were stored, with more fields, which replace any of the same name."""

    def __init__(self, file: IO[bytes], *fields: str) -> None:
        self.file, self.fields = file, fields

    @abstractmethod
    def write(self, records: "Records", batch: Batch, *columns: list[float]) -> None:
        """Write a batch of `records`, and a column for each field. NaN is an absent value."""

    def close(self) -> None:
        """End the format, and leave the file open."""
        self.file.flush()

    @staticmethod
    def _other_columns(records: "Records") -> EverlearnError:
        return EverlearnError(
            f"{records.source.name} has other columns than the input before it, so they cannot "
            "share an output; write JSON Lines, or to a folder"
        )


class Records(ABC):
    """The records of one input."""

    format: ClassVar[str]
    writer: ClassVar[type[Writer]]

    def __init__(self, source: Input, fields: Fields, bad: BadRecords) -> None:
        self.source, self.fields, self.bad = source, fields, bad

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def batches(self, progress: Progress | None = None) -> Iterator[Batch]:
        """The good records, in order. A batch may be empty."""
        return map(self._converted, self._read(progress))

    def unparsed(self, progress: Progress | None = None) -> Iterator[Batch]:
        """The records of an input that is known to hold no bad one. Columns may be left empty."""
        return self.batches(progress)

    @abstractmethod
    def as_json(self, stored: Any) -> list[bytes]:
        """Each whole record as a JSON object."""

    @abstractmethod
    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        """Batches whose values are not yet converted."""

    def _converted(self, batch: Batch) -> Batch:
        pairs = zip(self.fields.values(), batch.columns, strict=True)
        try:
            columns = [converted(convert, column) for convert, column in pairs]
        except ValueError:
            good = [self._converts(batch, row) for row in range(len(batch))]
            return self._converted(batch.where(good))
        return Batch(batch.lines, columns, batch.stored)

    def _converts(self, batch: Batch, row: int) -> bool:
        for (name, convert), column in zip(self.fields.items(), batch.columns, strict=True):
            try:
                convert(column[row])
            except ValueError as error:
                (record,) = self.as_json(batch.stored[row : row + 1])
                self.bad.add(self.source, batch.lines[row], f"the field {name!r} {error}", record)
                return False
        return True


def locate(wanted: str, names: Iterable[str]) -> int:
    """The position of a name. Letter case and surrounding spaces matter only to break a tie."""
    names = list(names)
    folded = wanted.strip().casefold()
    alike = [at for at, name in enumerate(names) if name.strip().casefold() == folded]
    alike = [at for at in alike if names[at] == wanted] or alike
    if len(alike) > 1:
        raise EverlearnError(f"{len(alike)} fields are called {wanted!r}")
    if not alike:
        shown = ", ".join(name[:40] for name in names[:_NAMES_SHOWN]) or "none"
        raise MissingFieldError(f"no field is called {wanted!r} (it has {shown})")
    return alike[0]


def spelled(values: list[float], absent: bytes) -> list[bytes]:
    """Numbers in full, so that cutting scored records again decides as the first cut did."""
    return orjson.dumps(values)[1:-1].replace(b"null", absent).split(b",")[: len(values)]
