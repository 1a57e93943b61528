"""Facts as records, to be pooled from several folders."""

from collections.abc import Iterator
from typing import IO

import orjson

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import Dialect
from everlearn.io.finding import Paths, find_inputs
from everlearn.io.records import as_string, open_records
from everlearn.llm.facts.book import NEGATIVE, Fact
from everlearn.llm.teaching import as_statement


def _as_utf8(value: object) -> str:
    text = "" if value is None else as_string(value)
    if text.encode(errors="replace").decode() != text:
        raise ValueError("holds half of a surrogate pair, or bytes that are not UTF-8")
    return text


_FIELDS = dict.fromkeys(("prompt", "answer", "subject"), _as_utf8)


def write_facts(facts: list[Fact], file: IO[bytes]) -> None:
    """Text alone, so that a folder with another model can take them."""
    for fact in facts:
        if fact.rule != NEGATIVE:
            file.write(orjson.dumps({name: getattr(fact, name) for name in _FIELDS}) + b"\n")


def read_facts(
    paths: Paths, format: str | None = None, dialect: Dialect | None = None
) -> Iterator[tuple[str, str, str]]:
    """Records with a prompt, an answer and a subject, which may be empty."""
    for source in find_inputs(paths, dialect):
        for batch in open_records(source, _FIELDS, format):
            for line, prompt, answer, subject in zip(batch.lines, *batch.columns, strict=True):
                try:
                    said = as_statement(prompt, answer, subject or None)
                except EverlearnError as error:
                    raise EverlearnError(f"{source.name}, line {line}: {error}") from error
                yield said.prompt, said.answer, said.subject
