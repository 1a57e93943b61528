"""Parquet, through pyarrow."""

import base64
import json
import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import IO, Any

import numpy as np

from everlearn.core import reading
from everlearn.core.errors import EverlearnError, needing_extra
from everlearn.core.reading import Progress
from everlearn.io.records.base import BATCH_BYTES, Batch, Records, Writer, distinct, numbered
from everlearn.io.records.values import MissingFieldError, as_text, folded, locate, value_of
from everlearn.io.scanning import PADDING
from everlearn.io.spelling import Column, is_numeric, to_json
from everlearn.io.texts import Texts

_MOST_ROWS = 1024
"""Dictionary encoding hides the true size of rows, so their number is bounded too."""
_ROW_GROUP_BYTES = 16 << 20
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
"""Those that pyarrow reports under one name and takes under another."""


def _arrow() -> ModuleType:
    with needing_extra("parquet", "Parquet"):
        import pyarrow.parquet
    return pyarrow


class _ParquetWriter(Writer):
    """Keeps the first input's types, metadata and compression."""

    def __init__(self, file: IO[bytes], *fields: str, **settings: Any) -> None:
        super().__init__(file, *fields, **settings)
        self._writer: Any = None
        self._empty: tuple[Any, dict[str, Any]] | None = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def write(self, records: Records, batch: Batch, *columns: Column) -> None:
        assert isinstance(records, ParquetRecords)
        records.require_exact()
        arrow, rows = _arrow(), batch.stored
        rows = rows.select(self._kept(records, rows.schema.names))
        for field, values in zip(self.fields, columns, strict=True):
            kind = "float64" if is_numeric(values) else "string"
            rows = rows.append_column(field, arrow.array(values, kind, from_pandas=True))
        if not len(rows):  # An empty input need not share the columns of the others.
            self._empty = self._empty or (rows.schema, records.settings)
            return
        self._begin(rows.schema, records.settings)
        if not rows.schema.equals(self._writer.schema):
            raise self._other_columns(records)
        self._waiting.append(rows)
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def close(self) -> None:
        self._begin(*self._empty or (_arrow().schema([]), {}))
        try:
            self._write_row_group()
        finally:
            self._writer.close()

    def _begin(self, schema: Any, settings: dict[str, Any]) -> None:
        self._writer = self._writer or _arrow().parquet.ParquetWriter(self.file, schema, **settings)

    def _write_row_group(self) -> None:
        if self._waiting:
            self._writer.write_table(_arrow().Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


class ParquetRecords(Records):
    """The rows of a Parquet file, stored as Arrow batches."""

    format, writer = "parquet", _ParquetWriter
    settings: dict[str, Any]
    """What a writer needs to store rows as this file does."""
    _is_exact = True

    def names(self) -> list[str]:
        """The names of the columns."""
        return next(self._read(None)).stored.schema.names

    def as_json(self, stored: Any) -> list[bytes]:
        """Bytes become Base64, NaN null, and times and decimals text with all of their digits."""
        self.require_exact()
        try:
            columns = [each.cast(_spelled_type(each.type)).to_pylist() for each in stored.columns]
        except UnicodeError:
            raise EverlearnError(f"{self.source.name} has a string that is not UTF-8") from None
        names = distinct(stored.schema.names)
        rows = zip(*columns, strict=True)
        return [to_json(dict(zip(names, map(_for_json, row), strict=True))) for row in rows]

    def require_exact(self) -> None:
        """Refuse to write rows that Arrow cannot hold."""
        if not self._is_exact:
            raise EverlearnError(
                f"{self.source.name} has INT96 times with nanoseconds, and others outside the "
                "years 1678 to 2261; they cannot both be written unchanged"
            )

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        arrow, first = _arrow(), 1
        with self._seekable() as (stored, size):
            file = self._opened(stored)
            total = max(1, file.metadata.num_rows)
            batch_size = min(_MOST_ROWS, 1 + BATCH_BYTES * total // (4 * size))
            index = _RangeIndex(file.schema_arrow, file.metadata.num_rows)
            yield self._batch(index.add(arrow.RecordBatch.from_pylist([], file.schema_arrow), 0), 1)
            for rows in file.iter_batches(batch_size, use_threads=False):
                yield self._batch(index.add(rows, first - 1), first)
                first += len(rows)
                if progress:
                    progress((self.source.size or size) * len(rows) // total)

    def _opened(self, stored: IO[bytes]) -> Any:
        """The file, with INT96 times in the unit that holds them. Also sets `settings`."""

        def opened(unit: str) -> Any:
            return _arrow().parquet.ParquetFile(
                stored, buffer_size=BATCH_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=unit
            )

        file = opened("us")
        columns = [file.schema.column(at) for at in range(file.metadata.num_columns)]
        old_times = [column.path for column in columns if column.physical_type == "INT96"]
        has_new_times = any(column.logical_type.type == "TIMESTAMP" for column in columns)
        self.settings = {"use_deprecated_int96_timestamps": bool(old_times) and not has_new_times}
        if file.metadata.num_row_groups and columns:
            group = file.metadata.row_group(0)
            chunk = max(
                map(group.column, range(len(columns))), key=lambda c: c.total_uncompressed_size
            )
            self.settings["compression"] = _CODECS.get(chunk.compression, chunk.compression)
        if not old_times:
            return file
        # Nanoseconds overflow past 2262, and microseconds drop the last three digits.
        is_fine = is_far = False
        pairs = (each.iter_batches(columns=old_times) for each in (file, opened("ns")))
        for coarse, fine in zip(*pairs, strict=True):
            for micro, nano in zip(_times(coarse.columns), _times(fine.columns), strict=True):
                is_fine |= bool((micro * 1000 != nano).any())  # Both wrap around alike.
                is_far |= bool((abs(micro) >= 2**63 // 1000).any())
        self._is_exact = not (is_fine and is_far)
        return opened("ns") if is_fine and not is_far else file

    def _batch(self, rows: Any, first: int) -> Batch:
        try:
            columns = [self._column(rows, *field) for field in self.fields.items()]
        except EverlearnError as error:
            raise type(error)(f"{self.source.name}: {error}") from None
        if rows.nbytes > reading.MAX_LINE_BYTES:
            for row in range(len(rows)):
                if rows[row : row + 1].nbytes > reading.MAX_LINE_BYTES:
                    raise self.source.too_long(first + row)
        return Batch(numbered(first, len(rows)), columns, rows)

    @staticmethod
    def _column(rows: Any, name: str, convert: object) -> Sequence[Any]:
        is_whole = folded(name) in map(folded, rows.schema.names)
        outer, _, inner = (name, "", "") if is_whole else name.partition(".")
        column = rows.column(locate(outer, rows.schema.names))
        if convert is as_text and column.type in ("string", "large_string"):
            column = column.cast("large_binary")  # Spares decoding it, and encoding it again.
            if len(column) and not (inner or column.null_count):
                return _texts_in(column)
        values = column.to_pylist()
        if not inner:
            return values
        found, errors = [], []
        for value in values:
            try:
                found.append(None if value is None else value_of(inner, value))
            except MissingFieldError as error:
                found.append(None)
                errors.append(error)
        if errors and len(errors) == len(values):
            raise errors[0]
        return found


def _texts_in(column: Any) -> Texts:
    """A column of bytes, which Arrow already keeps as one buffer with offsets."""
    _, offsets, data = column.buffers()
    edges = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
    own = data.slice(edges[0], edges[-1] - edges[0])
    return Texts.end_to_end(b"".join([own, PADDING]), edges[1:] - edges[0])


class _RangeIndex:
    """pandas stores an index such as 100, 101, 102 as its ends, which no longer fit fewer rows."""

    def __init__(self, schema: Any, length: int) -> None:
        self._name, pandas = None, schema.pandas_metadata or {}
        index = next(iter(pandas.get("index_columns", [])), None)
        if not isinstance(index, dict) or (index["name"], index["start"], index["step"]) == (
            None,
            0,
            1,
        ):
            return
        self._values = range(index["start"], index["stop"], index["step"])
        if len(self._values) != length:
            return  # pandas ignores it too.
        is_free = index["name"] is not None and index["name"] not in schema.names
        self._name = str(index["name"]) if is_free else "__index_level_0__"
        types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
        pandas["columns"].append({"name": index["name"], "field_name": self._name} | types)
        pandas["index_columns"] = [self._name]
        self._metadata = schema.metadata | {b"pandas": json.dumps(pandas).encode()}

    def add(self, rows: Any, start: int) -> Any:
        """The rows, with such an index as a column."""
        if not self._name:
            return rows
        values = _arrow().array(self._values[start : start + len(rows)], "int64")
        return rows.append_column(self._name, values).replace_schema_metadata(self._metadata)


def _times(arrays: list[Any]) -> Iterator[Any]:
    """The timestamps in columns, however deep, as NumPy arrays of whole numbers."""
    types = _arrow().types
    for array in arrays:
        if types.is_timestamp(array.type):
            yield array.drop_null().cast("int64").to_numpy()
        elif types.is_nested(array.type):
            yield from _times(array.flatten() if types.is_struct(array.type) else [array.values])


def _spelled_type(kind: Any) -> Any:
    """The type with text for each time within it. Python's own lack nanoseconds and far years."""
    arrow = _arrow()
    types = arrow.types
    if types.is_temporal(kind):
        return arrow.string()
    if types.is_struct(kind):
        return arrow.struct([field.with_type(_spelled_type(field.type)) for field in kind])
    if types.is_map(kind):
        return arrow.map_(_spelled_type(kind.key_type), _spelled_type(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        inner = _spelled_type(kind.value_type)
        return kind if inner == kind.value_type else arrow.large_list(inner)
    return kind


def _for_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, dict):
        return {key: _for_json(inner) for key, inner in value.items()}
    return list(map(_for_json, value)) if isinstance(value, list | tuple) else value
