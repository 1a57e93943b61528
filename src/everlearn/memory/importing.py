"""Entries from what callers give: texts, records, chat messages and files."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import orjson

from everlearn.core.errors import EverlearnError, one_of
from everlearn.memory.checks import (
    LONGEST_NAME,
    LONGEST_TEXT,
    Time,
    as_metadata,
    as_scope,
    as_text,
    as_time,
)
from everlearn.memory.episodes.store import Entry
from everlearn.memory.messages import Message, as_messages, text_of

if TYPE_CHECKING:
    from everlearn.core.reading import Input

Metadata = Mapping[str, object]

_ROLES = ("user", "assistant", "document")
_MADE_HERE = {"fact": "user", "summary": "user"}
"""An export has these roles too. Their neurons and links do not travel, so they return as turns."""
_FIELDS = ("text", "scope", "metadata", "time", "role", "speaker")
_MOST_IMPORTED = 1_000_000


def as_entry(
    text: object,
    scope: object = None,
    metadata: object = None,
    time: Time | None = None,
    role: object = "user",
    speaker: object = "",
) -> Entry:
    """An episode to be stored, checked."""
    return Entry(
        as_text("the text", text, LONGEST_TEXT),
        as_scope(scope),
        as_metadata(metadata),
        as_time("time", time),
        one_of("role", role, _ROLES),
        as_text("speaker", speaker, LONGEST_NAME, empty=True),
    )


def from_item(item: object, scope: str | None, metadata: Metadata | None) -> Entry:
    """A text, or a record such as `export` gives. Its own scope and metadata come first."""
    if not isinstance(item, Mapping):
        return as_entry(item, scope, metadata)
    if unknown := [name for name in item if name not in (*_FIELDS, "id")]:
        raise EverlearnError(
            f"unknown field {unknown[0]!r:.60}; put it in metadata, or use {', '.join(_FIELDS)}"
        )
    given = {name: item[name] for name in _FIELDS if item.get(name) is not None}
    given["metadata"] = _merged(metadata, given.get("metadata"))
    if isinstance(role := given.get("role"), str):
        given["role"] = _MADE_HERE.get(role, role)
    return as_entry(**{"text": None, "scope": scope, **given})


def from_chat(messages: object, scope: str | None, metadata: Metadata | None) -> Iterator[Entry]:
    """The turns of the user and the assistant. Each may have a name and a time."""
    for each in as_messages(messages, _MOST_IMPORTED):
        if each["role"] in ("user", "assistant") and text_of(each).strip():
            yield _from_message(each, scope, metadata)


def from_file(source: "Input", scope: str | None, metadata: Metadata | None) -> list[Entry]:
    """JSON holds records, messages or conversations. Any other file is one document."""
    from everlearn.core.reading import suffix_of

    suffix, content = suffix_of(source.name), bytearray()
    is_json = suffix in (".json", ".jsonl", ".ndjson")
    for block in source.blocks():
        content += block
        if not is_json and len(content) > 4 * LONGEST_TEXT:
            raise EverlearnError(f"{source.name} has over {LONGEST_TEXT:,} characters; split it")
    where = source.name
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        if "\0" in text:
            raise EverlearnError("it is not text")
        if not text.strip():
            return []
        if not is_json:
            return [as_entry(text, scope, _merged({"source": where}, metadata), role="document")]
        entries = list[Entry]()
        for number, line in enumerate([text] if suffix == ".json" else text.split("\n"), 1):
            if line.strip():
                where = source.name if suffix == ".json" else f"{source.name}, line {number}"
                entries += _from_json(orjson.loads(line), scope, metadata)
        return entries
    except UnicodeDecodeError:
        raise EverlearnError(f"{where} is not UTF-8 text; save it as that") from None
    except (orjson.JSONDecodeError, EverlearnError) as error:
        raise EverlearnError(f"{where}: {error}") from error


def _from_json(value: object, scope: str | None, metadata: Metadata | None) -> list[Entry]:
    if isinstance(value, list):
        return [entry for each in value for entry in _from_json(each, scope, metadata)]
    if isinstance(value, dict) and "messages" in value:
        return list(from_chat(value["messages"], scope, metadata))
    if isinstance(value, dict) and "content" in value:
        return list(from_chat([value], scope, metadata))
    return [from_item(value, scope, metadata)]


def _from_message(message: Message, scope: str | None, metadata: Metadata | None) -> Entry:
    metadata = _merged(metadata, message.get("metadata"))
    speaker = message.get("name") or ""
    return as_entry(
        text_of(message), scope, metadata, message.get("time"), message["role"], speaker
    )


def _merged(first: object, second: object) -> Metadata:
    return orjson.loads(as_metadata(first)) | orjson.loads(as_metadata(second))
