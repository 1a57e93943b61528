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
    if "text" not in item:
        raise EverlearnError("a record needs a text, and a message a role and content")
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
    """JSON holds records, messages or conversations, and a table a document in each row's `text`.

    Any other file is one document.
    """
    from everlearn.io.columns import usual_columns, visible_names
    from everlearn.io.records import chosen_format, open_records
    from everlearn.io.records.values import as_saved_text

    format = chosen_format(source, None, "text")
    is_json, entries = format in ("json", "jsonl"), list[Entry]()
    if format == "csv" and not usual_columns(visible_names(source, format), ["text"]):
        format = "text"
    if format == "text":
        return _document(source, scope, metadata)
    records = open_records(source, {} if is_json else {"text": as_saved_text}, format)
    for batch in records:
        for at, stored in enumerate(records.as_json(batch.stored)):
            try:
                if is_json:
                    entries += _from_json(orjson.loads(stored), scope, metadata)
                elif (text := batch.columns[0][at].decode(errors="replace")).strip():
                    row = _row(text, orjson.loads(stored), source.name)
                    entries.append(from_item(row, scope, metadata))
            except (orjson.JSONDecodeError, EverlearnError) as error:
                raise EverlearnError(f"{source.name}, line {batch.lines[at]}: {error}") from error
    return entries


def _document(source: "Input", scope: str | None, metadata: Metadata | None) -> list[Entry]:
    content = bytearray()
    for block in source.blocks():
        content += block
        if len(content) > 4 * LONGEST_TEXT:
            raise EverlearnError(f"{source.name} has over {LONGEST_TEXT:,} characters; split it")
    try:
        if b"\0" in content:
            raise EverlearnError("it is not text")
        if not (text := content.decode()).strip():
            return []
        return [as_entry(text, scope, _merged({"source": source.name}, metadata), role="document")]
    except UnicodeDecodeError:
        raise EverlearnError(
            f'{source.name} is not UTF-8 text; pass encoding="cp1252", or its own'
        ) from None
    except EverlearnError as error:
        raise EverlearnError(f"{source.name}: {error}") from error


def _row(text: str, cells: dict[str, object], source: str) -> dict[str, object]:
    """A table's row as a record. The columns that a record has no field for are its metadata."""
    row, others = dict[str, object](role="document"), dict[str, object](source=source)
    for name, value in cells.items():
        if (key := name.strip().casefold()) not in _FIELDS or key == "metadata":
            others[name] = value
        elif value != "":
            row[key] = value
    return row | {"text": text, "metadata": others}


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
