"""Recognising what a model has learned, also where version 0.1.0 read the file differently.

That version took archives, workbooks, WARC and `.json` files for plain text, every TSV file for a
quoted one, and any bytes as they were. Its models list the digests of those texts.
"""

import logging
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Dialect, Input, suffix_of
from everlearn.core.sources import Fingerprint, Ledger
from everlearn.io.documents import USUAL_FIELDS, Documents
from everlearn.io.plain import plain_text
from everlearn.io.records import BadRecords

_OLD_DIALECT = Dialect(quoting="csv", any_bytes=True)
_OLD_FORMATS = "text", "jsonl", "csv", "tsv", "parquet"


def already_learned(ledger: Ledger, documents: Documents, bad: BadRecords) -> tuple[int, int]:
    """How many of a file's first bytes of text were learned before, and how many it has in all."""
    name, fault, known, size = documents.source.name, None, 0, 0
    try:
        known, size = ledger.already_learned(name, documents.blocks(bad))
    except EverlearnError as error:
        fault = error
    if ledger.lines and (fault or known < size):
        if (member := documents.source.member) and ledger.holds(
            _archive_digest(member.archive, member.version)
        ):
            return _wholly(documents, "text", size)
        for old in _old_readings(documents):
            try:
                old_known, old_size = ledger.already_learned(name, old.blocks(_tolerant()))
            except EverlearnError:
                continue
            if old_known == old_size > 0:
                return _wholly(documents, old.format, size)
            if old_known and not fault:
                known = max(known, min(size, _same_place(old, old_known, documents)))
    if fault:
        raise fault
    return known, size


def old_digests(documents: Documents) -> Iterator[str]:
    """The digests under which a model of version 0.1.0 may list a file."""
    if member := documents.source.member:
        yield _archive_digest(member.archive, member.version)
    for old in _old_readings(documents):
        yield _digest(old.blocks(_tolerant()))


def _wholly(documents: Documents, old_format: str, size: int) -> tuple[int, int]:
    if old_format != documents.format:
        logging.getLogger(__name__).warning(
            "%s was learned as plain text; --again learns its records", documents.source.name
        )
    return size or 1, size or 1


def _old_readings(documents: Documents) -> Iterator[Documents]:
    source = replace(documents.source, dialect=_OLD_DIALECT)
    if documents.format in _OLD_FORMATS:
        yield replace(documents, source=source, plain=False)
    has_old_name = suffix_of(source.name) in (".jsonl", ".ndjson", ".csv", ".tsv", ".parquet")
    if documents.format != "text" and not has_old_name and documents.field in USUAL_FIELDS:
        yield Documents(source, plain=False)


def _tolerant() -> BadRecords:
    return BadRecords(sys.maxsize, quiet=True)


@lru_cache(2)
def _archive_digest(archive: Input, version: str) -> str:
    return _digest(archive.blocks())


def _digest(blocks: Iterable[bytes]) -> str:
    fingerprint = Fingerprint()
    try:
        for block in blocks:
            fingerprint.add(block)
    except EverlearnError:
        return ""
    return fingerprint.digest


def _same_place(old: Documents, offset: int, new: Documents) -> int:
    """Where a place in the old text of a file that has grown lies in its new text, by lines."""
    lines, unfinished = 0, b""
    for block in old.blocks(_tolerant()):
        block, offset = block[:offset], offset - len(block)
        lines += block.count(b"\n")
        unfinished = block.rpartition(b"\n")[2] if b"\n" in block else unfinished + block
        if offset <= 0:
            break
    if old.format != new.format:  # Each line was a whole record.
        last = lines + 1 if unfinished else lines
        pairs = (zip(each.lines, each.columns[0], strict=True) for each in new.records(_tolerant()))
        return sum(len(text) + 1 for batch in pairs for line, text in batch if line <= last)
    place = len(plain_text(unfinished))
    for block in new.blocks(_tolerant()):
        if (count := block.count(b"\n")) >= lines:
            return place + len(block) - len(block.split(b"\n", lines)[-1])
        place, lines = place + len(block), lines - count
    return place
