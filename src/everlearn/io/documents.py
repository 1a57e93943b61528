"""The texts in an input: the lines of a plain file, or one field of each record."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Input, Progress
from everlearn.io.finding import Paths, find_inputs
from everlearn.io.records import BadRecords, Records, as_text, format_of, open_records
from everlearn.io.records.base import MissingFieldError

DEFAULT_FIELD = "text"


@dataclass(frozen=True)
class Documents:
    """An input, and where in it the text is."""

    source: Input
    format: str = "text"
    field: str = DEFAULT_FIELD

    def records(self, bad: BadRecords | None = None) -> Records:
        """Records whose one column is the text."""
        return open_records(self.source, {self.field: as_text}, self.format, bad)

    def blocks(
        self, bad: BadRecords | None = None, progress: Progress | None = None
    ) -> Iterator[bytes]:
        """All of the text as one stream, in which a line end follows each record."""
        if self.format == "text":
            return self.source.blocks(progress)
        batches = self.records(bad).batches(progress)
        return (b"\n".join([*batch.columns[0], b""]) for batch in batches if batch)


def find_documents(
    paths: Paths, field: str | None = None, format: str | None = None
) -> list[Documents]:
    """Find inputs, and choose the format of each.

    It is `format`, or else the one that the file's name promises. Any other file is plain text, or
    JSON Lines if a field was named. Of a folder's files, those that cannot have the field are
    skipped, such as a README beside the shards or a table among the manuals.
    """
    inputs, found = find_inputs(paths), list[Documents]()
    has_records = any(source.in_folder and format_of(source.name) for source in inputs)
    for source in inputs:
        promised = format or format_of(source.name)
        documents = Documents(
            source, promised or ("jsonl" if field else "text"), field or DEFAULT_FIELD
        )
        if source.in_folder and field and has_records and not promised:
            continue
        if not field and (missing := _missing_field(documents)):
            advice = "name one with --field, or take whole lines with --format text"
            if not source.in_folder or (source is inputs[-1] and not found):
                raise EverlearnError(f"{missing}; {advice}")
            continue
        found.append(documents)
    if skipped := len(inputs) - len(found):
        logging.getLogger(__name__).warning(
            "Skipped %d files that have no field %r", skipped, field or DEFAULT_FIELD
        )
    return found


def _missing_field(documents: Documents) -> EverlearnError | None:
    """Why the field cannot be found, if none of the first records has it."""
    if documents.format == "text" or documents.source.size is None:
        return None
    tolerant = BadRecords(limit=sys.maxsize, quiet=True)
    try:
        if not any(islice(documents.records(tolerant), 2)) and tolerant.count:
            next(iter(documents.records()))
    except MissingFieldError as error:
        return error
    except EverlearnError:
        pass  # The job will meet this again, and may set the record aside.
    return None
