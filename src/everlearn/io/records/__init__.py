"""Records from text, JSON, CSV, TSV, Parquet, workbooks and WARC, a batch at a time.

Name the fields that you want, each with a function that converts its value or raises ValueError:

    for source in find_inputs(paths):
        for batch in open_records(source, {"text": as_text, "stars": as_number}):
            texts, stars = batch.columns

A plain text file has one field, which answers to any name: the line.
"""

import sys

from everlearn.core.errors import one_of
from everlearn.core.reading import Input
from everlearn.io.formats import format_of, format_within, json_layout
from everlearn.io.records.arrays import ArrayRecords
from everlearn.io.records.base import BadRecords, Batch, Fields, Records
from everlearn.io.records.delimited import DelimitedRecords, TabRecords
from everlearn.io.records.lines import JsonRecords, TextRecords
from everlearn.io.records.parquet import ParquetRecords
from everlearn.io.records.values import as_number, as_string, as_text
from everlearn.io.records.warc import WarcRecords
from everlearn.io.records.workbook import WorkbookRecords

__all__ = [
    "BadRecords",
    "Batch",
    "Records",
    "as_number",
    "as_string",
    "as_text",
    "column_names",
    "format_of",
    "open_records",
]

READERS: dict[str, type[Records]] = {
    reader.format: reader
    for reader in (
        TextRecords,
        JsonRecords,
        ArrayRecords,
        DelimitedRecords,
        TabRecords,
        ParquetRecords,
        WorkbookRecords,
        WarcRecords,
    )
}


def open_records(
    source: Input, fields: Fields, format: str | None = None, bad: BadRecords | None = None
) -> Records:
    """The records of an input, in the given format, the one that it shows, or else JSON.

    Unless `bad` allows some, a bad record raises an error that gives its file and line.
    """
    return READERS[chosen_format(source, format, "jsonl")](source, fields, bad or BadRecords())


def chosen_format(source: Input, format: str | None, otherwise: str) -> str:
    """`format` if given, or the one that the input's name or start shows, or `otherwise`."""
    format = format or format_of(source.name) or format_within(source) or otherwise
    one_of("format", format, READERS)
    return json_layout(source, format) if format in ("json", "jsonl") else format


def column_names(source: Input, format: str | None = None) -> list[str]:
    """The names in a table's header or in the first record, without using up a pipe.

    An input that shows no format is taken for CSV.
    """
    tolerant = BadRecords(sys.maxsize, quiet=True)
    with source.peeking():
        return open_records(source, {}, chosen_format(source, format, "csv"), tolerant).names()
