"""What every format of records has in common: batches, fields and bad records."""

import json
import logging
import pickle
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from operator import itemgetter
from typing import IO, Any, ClassVar

import numpy as np
import xxhash

from everlearn.core.compression import decompressed
from everlearn.core.errors import DamagedInputError, EverlearnError
from everlearn.core.reading import Input, Progress
from everlearn.io.records.values import MissingFieldError, as_taken_by, converted, locate
from everlearn.io.spelling import Column
from everlearn.io.texts import Flags, Texts, as_lines

__all__ = ["BadRecords", "Batch", "Fields", "MissingFieldError", "Records", "Writer", "locate"]

Fields = Mapping[str, Callable[[Any], Any]]
"""The name of each field wanted, and the function that converts its values."""

BATCH_BYTES = 1 << 20


@dataclass(frozen=True)
class Batch:
    """Records that were read together."""

    lines: Sequence[int]
    """Where each starts, counted from 1. In Parquet, a workbook or WARC, its row or record."""
    columns: Sequence[Sequence[Any]]
    """For each field asked for, the value in each record."""
    stored: Any
    """The whole records, in a form that only their format knows."""

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, chosen: Flags) -> "Batch":
        """The chosen records."""
        if chosen.all():
            return self
        lines = np.asarray(self.lines, np.int64).compress(chosen).data
        columns = [_chosen(column, chosen) for column in self.columns]
        is_arrow = not isinstance(self.stored, Sequence)
        stored = self.stored.filter(chosen) if is_arrow else _chosen(self.stored, chosen)
        return Batch(lines, columns, stored)

    def digest(self) -> bytes:
        """Eight bytes that are the same whenever these records are read, parsed or not."""
        if isinstance(self.stored, Sequence) and self.stored and isinstance(self.stored[0], bytes):
            return xxhash.xxh3_64_digest(as_lines(self.stored)[:-1])
        hashed = xxhash.xxh3_64()
        for value in (value for column in self.columns for value in column):
            hashed.update(pickle.dumps(value))
        return hashed.digest()


def numbered(first: int, count: int) -> Sequence[int]:
    """A range for `Batch.lines`, which NumPy can take without looking at each number."""
    return np.arange(first, first + count, dtype=np.int64).data


def _chosen(values: Sequence[Any], chosen: Flags) -> Sequence[Any]:
    return values[chosen] if isinstance(values, Texts) else list(compress(values, chosen.data))


@dataclass
class BadRecords:
    """Sets aside up to `limit` bad records, each with a message. One more is an error."""

    limit: int = 0
    file: IO[bytes] | None = None
    """Gets each as a line of JSON."""
    quiet: bool = False
    count: int = 0

    def add(self, source: Input, line: int, reason: object, record: bytes) -> None:
        """Set a record aside, or raise an error of the reason's type if that is one too many."""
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

    def add_rest(self, source: Input, line: int, damage: DamagedInputError) -> None:
        """Set aside all of a damaged input from `line` on, as one bad record."""
        if not self.limit:
            raise damage
        cause = str(damage).removeprefix(f"cannot read {source.name}: ")
        part = "the rest of the file" if line > 1 else "the whole file"
        self.add(source, line, DamagedInputError(f"{part} cannot be read ({cause})"), b"")


class Writer(ABC):
    """Writes records as they were stored, with more fields.

    Args:
        replaces: the fields that may take the place of a record's own. Any other clash is an error.
        name: the output's, for a format that compresses itself.
    """

    compresses: ClassVar[bool] = False
    """Whether the file must be opened without compression."""

    def __init__(
        self, file: IO[bytes], *fields: str, replaces: Collection[str] = (), name: str = ""
    ) -> None:
        self.file, self.fields, self.replaces, self.name = file, fields, replaces, name

    @abstractmethod
    def write(self, records: "Records", batch: Batch, *columns: Column) -> None:
        """Write a batch of `records`, and a column for each field."""

    def close(self) -> None:
        """End the format, and leave the file open."""
        self.file.flush()

    def _kept(self, records: "Records", names: Iterable[str]) -> list[int]:
        """The positions of the records' own fields that stay."""
        kept = []
        for at, name in enumerate(names):
            if name.strip() not in self.fields:
                kept.append(at)
            elif name.strip() not in self.replaces:
                raise EverlearnError(
                    f"{records.source.name} has a field {name!r} of its own; write over it with "
                    "--replace, or give the score another name with --score-field"
                )
        return kept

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
        last = 0
        try:
            for batch in self._read(progress):
                last = batch.lines[-1] if batch else last
                yield self._converted(batch)
        except DamagedInputError as damage:
            self.bad.add_rest(self.source, last + 1, damage)

    def unparsed(self, progress: Progress | None = None) -> Iterator[Batch]:
        """The records of an input that is known to hold no bad one. Columns may be left empty."""
        return self.batches(progress)

    def names(self) -> list[str]:
        """The names of the fields, as the first record has them."""
        # A pipe's next batch may be long in coming, so its first bad record ends the search too.
        is_pipe = self.source.size is None
        first = next((b for b in self._read(None) if b or (is_pipe and self.bad.count)), None)
        text = self.as_json(first.stored[:1])[0].decode(errors="replace") if first else "{}"
        record = json.loads(text, strict=False)
        return list(record) if isinstance(record, dict) else []

    @abstractmethod
    def as_json(self, stored: Any) -> Sequence[bytes]:
        """Each whole record as a JSON object, on one line."""

    @abstractmethod
    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        """Batches whose values are not yet converted."""

    def _converted(self, batch: Batch) -> Batch:
        converters = self.fields.values()
        batch = replace(batch, columns=list(map(as_taken_by, converters, batch.columns)))
        try:
            return replace(batch, columns=list(map(converted, converters, batch.columns)))
        except ValueError:
            good = [self._converts(batch, row) for row in range(len(batch))]
            return self._converted(batch.where(np.array(good)))

    def _converts(self, batch: Batch, row: int) -> bool:
        for (name, convert), column in zip(self.fields.items(), batch.columns, strict=True):
            try:
                convert(column[row])
            except ValueError as error:
                (record,) = self.as_json(batch.stored[row : row + 1])
                self.bad.add(self.source, batch.lines[row], f"the field {name!r} {error}", record)
                return False
        return True

    def _batched(self, rows: Iterable[tuple[int, list[Any], Any, int]]) -> Iterator[Batch]:
        """Batches of records, given the line, values, stored form and size of each."""
        held, total = [], 0
        try:
            for row in rows:
                held.append(row)
                if (total := total + row[3]) >= BATCH_BYTES:
                    yield self._batch_of(held)
                    held, total = [], 0
        except DamagedInputError:
            if held:
                yield self._batch_of(held)
            raise
        yield self._batch_of(held)

    def _batch_of(self, rows: Sequence[Sequence[Any]]) -> Batch:
        """One batch, given the line, values and stored form of each record."""
        lines, values, stored = (list(map(itemgetter(at), rows)) for at in range(3))
        places = range(len(self.fields))
        return Batch(lines, [list(map(itemgetter(at), values)) for at in places], stored)

    @contextmanager
    def _seekable(self) -> Iterator[tuple[IO[bytes], int]]:
        """The content and its size, for a format whose index comes last. It may be a copy."""
        source = self.source
        if source.size and not source.member:
            with source.open(seekable=True) as stored:
                if stored.seekable() and decompressed(stored) is stored:
                    yield stored, source.size
                    return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(source.pieces())
            size = copy.tell()
            copy.seek(0)
            with source.explaining(DamagedInputError):
                yield copy, size


def distinct(names: list[str]) -> list[str]:
    """Names that can all be keys of one object. As in pandas, a second `note` is `note.1`."""
    taken, found, repeats = set(names), [], dict[str, int]()
    for name in names:
        key = name
        while name in repeats and key in taken:
            repeats[name] += 1
            key = f"{name}.{repeats[name]}"
        repeats.setdefault(name, 0)
        taken.add(key)
        found.append(key)
    return found
