"""Choosing the format in which records are written back."""

from pathlib import Path

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import suffix_of
from everlearn.io.documents import Documents
from everlearn.io.formats import BINARY_FORMATS, format_of
from everlearn.io.records import READERS
from everlearn.io.records.arrays import ArrayWriter
from everlearn.io.records.base import Writer
from everlearn.io.records.lines import JsonWriter


def writer_for(inputs: list[Documents], output: Path | None, as_json: bool) -> type[Writer]:
    """The inputs' own format, or JSON if that is asked for. None is standard output."""
    formats, first = {documents.format for documents in inputs}, inputs[0]
    promised = format_of(output.name) if output else None
    suffix = suffix_of(output.name) if output else None
    is_one_format = len(formats) == 1
    is_unprintable = output is None and formats <= set(BINARY_FORMATS)
    if as_json or promised == "jsonl":
        if promised in (None, "json", "jsonl"):
            return JsonWriter
    elif is_one_format and suffix == suffix_of(first.source.name):
        return READERS[first.format].writer
    elif promised == "json":
        return JsonWriter if formats == {"jsonl"} else ArrayWriter
    elif not promised and (formats == {"json", "jsonl"} or is_unprintable):
        return JsonWriter
    elif is_one_format and (not promised or _fits(first, promised, suffix)):
        return READERS[first.format].writer
    raise EverlearnError(
        f"cannot write {', '.join(sorted(formats))} records to {output or 'standard output'}; "
        "keep one format throughout, name a folder such as kept/, or write JSON Lines with --json"
    )


def _fits(documents: Documents, promised: str, suffix: str | None) -> bool:
    """Whether a name suits the records. CSV and TSV share a reader, and not a name."""
    if promised != "csv":
        return promised == documents.format
    return not format_of(documents.source.name) and suffix == f".{documents.format}"
