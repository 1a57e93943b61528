"""Parquet, through pyarrow."""

from collections.abc import Iterator
from types import ModuleType
from typing import IO, Any

from everlearn.core import reading
from everlearn.core.errors import EverlearnError, needing_extra
from everlearn.core.reading import Progress
from everlearn.io.records.base import Batch, Records, Writer, locate
from everlearn.io.records.lines import to_json, value_of

_BATCH_BYTES = 1 << 20
_MOST_ROWS = 1024
"""Dictionary encoding hides the true size of rows, so their number is bounded too."""
_ROW_GROUP_BYTES = 16 << 20


def _arrow() -> ModuleType:
    with needing_extra("parquet", "Parquet"):
        import pyarrow.parquet
    return pyarrow


class _ParquetWriter(Writer):
    def __init__(self, file: IO[bytes], *fields: str) -> None:
        super().__init__(file, *fields)
        self._writer: Any = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def write(self, records: Records, batch: Batch, *columns: list[float]) -> None:
        arrow, rows = _arrow(), batch.stored
        names = rows.schema.names
        rows = rows.select([at for at, name in enumerate(names) if name not in self.fields])
        for field, values in zip(self.fields, columns, strict=True):
            rows = rows.append_column(field, arrow.array(values, "float64", from_pandas=True))
        self._writer = self._writer or arrow.parquet.ParquetWriter(self.file, rows.schema)
        if not rows.schema.equals(self._writer.schema):
            raise self._other_columns(records)
        self._waiting.append(rows)
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def close(self) -> None:
        if self._writer:
            self._write_row_group()
            self._writer.close()

    def _write_row_group(self) -> None:
        if self._waiting:
            self._writer.write_table(_arrow().Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


class ParquetRecords(Records):
    format, writer = "parquet", _ParquetWriter

    def as_json(self, stored: Any) -> list[bytes]:
        return list(map(to_json, stored.to_pylist()))

    def _read(self, progress: Progress | None) -> Iterator[Batch]:
        arrow, first = _arrow(), 1
        if self.source.size is None:
            raise EverlearnError("Parquet cannot be read from a pipe, since its index comes last")
        with self.source.open(seekable=True) as stored:
            file = arrow.parquet.ParquetFile(stored, buffer_size=_BATCH_BYTES, pre_buffer=False)
            total = max(1, file.metadata.num_rows)
            batch_size = min(_MOST_ROWS, 1 + _BATCH_BYTES * total // (4 * self.source.size))
            empty = arrow.RecordBatch.from_pylist([], file.schema_arrow)
            yield self._batch(empty, first)
            for rows in file.iter_batches(batch_size, use_threads=False):
                yield self._batch(rows, first)
                first += len(rows)
                if progress:
                    progress(self.source.size * len(rows) // total)

    def _batch(self, rows: Any, first: int) -> Batch:
        try:
            columns = [self._column(rows, name) for name in self.fields]
        except EverlearnError as error:
            raise type(error)(f"{self.source.name}: {error}") from None
        if rows.nbytes > reading.MAX_LINE_BYTES:
            for row in range(len(rows)):
                if rows[row : row + 1].nbytes > reading.MAX_LINE_BYTES:
                    raise self.source.too_long(first + row)
        return Batch(range(first, first + len(rows)), columns, rows)

    @staticmethod
    def _column(rows: Any, name: str) -> list[Any]:
        outer, _, inner = (name, "", "") if name in rows.schema.names else name.partition(".")
        values = rows.column(locate(outer, rows.schema.names)).to_pylist()
        if inner:
            return [value_of(inner, value) if isinstance(value, dict) else None for value in values]
        return values
