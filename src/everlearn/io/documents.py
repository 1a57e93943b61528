"""The texts in an input: the lines of a plain file, or one field of each record."""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from everlearn.core.errors import DamagedInputError, EverlearnError
from everlearn.core.reading import Dialect, Input, Progress, suffix_of
from everlearn.core.storage import is_archive
from everlearn.io.finding import Paths, find_inputs
from everlearn.io.formats import BINARY_FORMATS, StrayBytes, format_of, require_text
from everlearn.io.plain import plain_blocks
from everlearn.io.records import READERS, BadRecords, Records, as_text, chosen_format
from everlearn.io.records.values import MissingFieldError, as_saved_text
from everlearn.io.texts import as_lines, line_ends

DEFAULT_FIELD = "text"
USUAL_FIELDS = DEFAULT_FIELD, "messages", "conversations"
"""Where text is looked for if no field is named. The others are OpenAI's and ShareGPT's chats."""

_ADVICE = "name one with --field, or take whole lines with --format text"


@dataclass(frozen=True)
class Documents:
    """An input, and where in it the text is."""

    source: Input
    format: str = "text"
    field: str = DEFAULT_FIELD
    plain: bool = True
    """Whether texts come in their plain form, or just as they were saved."""

    def records(self, bad: BadRecords | None = None) -> Records:
        """Records whose one column is the text."""
        fields = {self.field: as_text if self.plain else as_saved_text}
        return READERS[self.format](self.source, fields, bad or BadRecords())

    def blocks(
        self, bad: BadRecords | None = None, progress: Progress | None = None
    ) -> Iterator[bytes]:
        """All of the text as one stream, in which a line end follows each record."""
        if self.format == "text":
            return self._text(bad or BadRecords(), progress)
        batches = self.records(bad).batches(progress)
        return (as_lines(batch.columns[0]) for batch in batches if batch)

    def _text(self, bad: BadRecords, progress: Progress | None) -> Iterator[bytes]:
        line, stray, blocks = 1, StrayBytes(self.source, bad.quiet), self.source.blocks(progress)
        try:
            require_text(self.source, is_plain=True)
            for block in plain_blocks(blocks) if self.plain else blocks:
                stray.mention(block)
                line += line_ends(block) if bad.limit else 0
                yield block
        except DamagedInputError as damage:
            bad.add_rest(self.source, line, damage)


def find_documents(
    paths: Paths,
    field: str | None = None,
    format: str | None = None,
    dialect: Dialect | None = None,
) -> list[Documents]:
    """Find inputs, and choose the format of each.

    It is `format`, or else the one that the input's name or start shows. Any other input is plain
    text, unless a field was named. Of a folder's files, those that cannot have the field are
    skipped, such as a README beside the shards or a table among the manuals.
    """
    dialect = replace(dialect or Dialect(), any_bytes=format == "text")
    inputs, found, skipped = find_inputs(paths, dialect), list[Documents](), list[str]()
    has_records = any(source.in_folder and format_of(source.name) for source in inputs)
    for source in inputs:
        promised = format or format_of(source.name)
        if is_archive(source.name) and source.size:
            found.append(Documents(source))
        elif field and source.in_folder and has_records and not promised:
            skipped.append(source.name)
        elif field:
            otherwise = "csv" if field.isdecimal() else "jsonl"
            found.append(Documents(source, chosen_format(source, format, otherwise), field))
        else:
            try:
                found.append(_with_usual_field(source, format, bool(promised)))
            except MissingFieldError as missing:
                if not source.in_folder or (source is inputs[-1] and not found):
                    raise MissingFieldError(f"{missing}; {_ADVICE}") from None
                skipped.append(source.name)
    if skipped:
        logging.getLogger(__name__).warning(
            "Skipped %d files that have no field %r, such as %s",
            *(len(skipped), field or DEFAULT_FIELD, skipped[0]),
        )
    # Only a damaged archive is still whole. It takes the others' format, to share their output.
    like = next((each for each in found if not is_archive(each.source.name)), None)
    return [
        replace(like, source=each.source) if like and is_archive(each.source.name) else each
        for each in found
    ]


def _with_usual_field(source: Input, format: str | None, is_promised: bool) -> Documents:
    """The input with the first of the usual fields that its first records have."""
    documents = Documents(source, chosen_format(source, format, "text"))
    is_json = documents.format in ("json", "jsonl")
    if documents.format == "text" or (source.size is None and documents.format in BINARY_FORMATS):
        return documents
    if not (fault := _fault(documents)):
        return documents
    if isinstance(fault, MissingFieldError):
        for other in (replace(documents, field=name) for name in USUAL_FIELDS[1:]):
            if (is_json or documents.format == "parquet") and not _fault(other):
                return other
        if is_promised or not is_json:
            raise fault
        if source.size is None:
            logging.getLogger(__name__).warning(
                "%s; whole lines are read as text, unless --field names another", fault
            )
        return Documents(source)
    start = source.first_text.lower()
    if is_json and start and f'"{DEFAULT_FIELD}"' not in start:
        if not is_promised:
            return Documents(source)  # It only starts as JSON does.
        if source.in_folder and suffix_of(source.name) == ".json":
            raise MissingFieldError(str(fault))  # Settings, among the data.
    return documents  # The job will meet the fault again, and may set the record aside.


def _fault(documents: Documents) -> EverlearnError | None:
    """Why none of the first records is good, if none is."""
    tolerant = BadRecords(limit=sys.maxsize, quiet=True)
    # A pipe's second batch may be long in coming.
    count = 1 if documents.source.size is None else 2
    try:
        with documents.source.peeking():
            batches = (batch for batch in documents.records(tolerant) if batch or tolerant.count)
            if not any(islice(batches, count)) and tolerant.count:
                any(documents.records(BadRecords(quiet=True)))
    except EverlearnError as error:
        return error
    return None
