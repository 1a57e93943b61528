"""Records from text, JSON Lines, CSV, TSV and Parquet, a batch at a time.

Name the fields that you want, each with a function that converts its value or raises ValueError:

    for source in find_inputs(paths):
        for batch in open_records(source, {"text": as_text, "stars": as_number}):
            texts, stars = batch.columns

A plain text file has one field, which answers to any name: the line.
"""

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input, suffix_of
from everlearn.io.records.base import BadRecords, Batch, Fields, Records
from everlearn.io.records.delimited import DelimitedRecords
from everlearn.io.records.headers import column_names
from everlearn.io.records.lines import JsonRecords, TextRecords
from everlearn.io.records.parquet import ParquetRecords
from everlearn.io.records.values import as_number, as_string, as_text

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

_READERS: dict[str, type[Records]] = {
    reader.format: reader for reader in (TextRecords, JsonRecords, DelimitedRecords, ParquetRecords)
} | {"tsv": DelimitedRecords}
_SUFFIXES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}


def format_of(name: str) -> str | None:
    """The format of records that a file's name promises, if any."""
    return _SUFFIXES.get(suffix_of(name))


def open_records(
    source: Input, fields: Fields, format: str | None = None, bad: BadRecords | None = None
) -> Records:
    """The records of an input, in the given format, that of its name, or else JSON Lines.

    Unless `bad` allows some, a bad record raises an error that gives its file and line.
    """
    format = format or format_of(source.name) or "jsonl"
    if format not in _READERS:
        raise EverlearnError(f"unknown format {format!r}; choose from {', '.join(_READERS)}")
    return _READERS[format](source, fields, bad or BadRecords())
