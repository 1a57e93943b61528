"""Finding the value of a field, and converting it. A converter raises ValueError with a reason."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from everlearn.core.errors import EverlearnError
from everlearn.core.reading import as_bytes
from everlearn.io.plain import plain_string, plain_text, plain_texts
from everlearn.io.texts import Texts

_KINDS = {type(None): "null", dict: "an object", list: "a list", bool: "true or false"}
_MESSAGE_TEXTS = "content", "value", "text"
"""Where a chat message keeps its text: OpenAI's form, ShareGPT's, and a part of a message."""
_NAMES_SHOWN = 12


class MissingFieldError(EverlearnError):
    """The field that was asked for is not there."""


class Gathered(list[Any]):
    """One field's value in each object of a list."""


def locate(wanted: str, names: Iterable[str]) -> int:
    """The position of a name. Letter case and surrounding spaces matter only to break a tie."""
    names, key = list(names), folded(wanted)
    alike = [at for at, name in enumerate(names) if folded(name) == key]
    alike = [at for at in alike if names[at] == wanted] or alike
    if len(alike) > 1:
        raise EverlearnError(f"{len(alike)} fields are called {wanted!r}")
    if not alike:
        shown = ", ".join(name[:40] for name in names[:_NAMES_SHOWN]) or "none"
        raise MissingFieldError(f"no field is called {wanted!r} (it has {shown})")
    return alike[0]


def folded(name: str) -> str:
    """What all spellings of a field's name have in common."""
    return plain_string(name).strip().casefold()


def value_of(name: str, record: Any) -> Any:
    """The value of a field. Dots lead into objects, and into every item of a list or one, as .0."""
    outer, dot, inner = name.partition(".")
    if isinstance(record, list):
        if outer.isdecimal() and int(outer) < len(record):
            return value_of(inner, record[int(outer)]) if dot else record[int(outer)]
        return _gathered(name, record)
    if not isinstance(record, dict):
        raise MissingFieldError(f"no field is called {name!r}")
    if name in record:
        return record[name]
    if dot and outer in record:
        return value_of(inner, record[outer])
    try:
        return list(record.values())[locate(name, record)]
    except MissingFieldError:
        if dot:
            return value_of(inner, value_of(outer, record))
        raise


def _gathered(name: str, items: list[Any]) -> Gathered:
    found, missing = Gathered(), None
    for item in items:
        try:
            found.append(value_of(name, item))
        except MissingFieldError as error:  # A call of a tool has no content.
            missing = error
    if missing and not found:
        raise missing
    return found


def as_saved_text(value: object) -> bytes:
    """Text as bytes, just as it was saved. A list of texts or chat messages has a line for each."""
    if isinstance(value, str | bytes):
        return as_bytes(value)
    if not isinstance(value, list):
        raise ValueError(f"is {_KINDS.get(type(value), 'a number')}, not text")
    try:
        texts = list(_texts_in(value))
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    if not texts and any(value):
        raise ValueError("is a list with no text; name the field within it, as in messages.content")
    return b"\n".join(texts)


def _texts_in(value: object) -> Iterator[bytes]:
    if isinstance(value, str | bytes):
        yield as_bytes(value)
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item)
    elif isinstance(value, dict):
        yield from _texts_in(next(filter(None, map(value.get, _MESSAGE_TEXTS)), None))


def as_text(value: object) -> bytes:
    """Text as the bytes that a model reads, in its plain form."""
    return plain_text(as_saved_text(value))


def as_string(value: object) -> str:
    """Text or a number as a string in its plain form, without the spaces around it."""
    if isinstance(value, Gathered) or (isinstance(value, list) and dict in map(type, value)):
        value = as_saved_text(value)
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"is {_KINDS[type(value)]}, not text or a number")
    return plain_string(str(value)).strip()


def as_number(value: object) -> float:
    """A finite number, which may be written as text."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"is {value!r:.40}, not a finite number")
    return number


def as_taken_by(convert: Callable[[Any], Any], values: Sequence[Any]) -> Sequence[Any]:
    """A column as its converter takes it. Texts that are not wanted as bytes become strings."""
    is_wanted = convert in (as_text, as_saved_text)
    return values.strings() if isinstance(values, Texts) and not is_wanted else values


def converted(convert: Callable[[Any], Any], values: Sequence[Any]) -> Sequence[Any]:
    """A whole column. The usual kinds take a built-in, which is several times as quick."""
    if convert is as_text:
        return plain_texts(converted(as_saved_text, values))
    if isinstance(values, Texts):
        return values
    is_bytes = bool(values) and type(values[0]) is bytes and set(map(type, values)) == {bytes}
    with suppress(TypeError, ValueError, OverflowError):
        if convert is as_number and math.isfinite(sum(numbers := list(map(float, values)))):
            return numbers
        if convert is as_saved_text:
            return values if is_bytes else list(map(str.encode, values))
        if convert is as_string:
            strings = list(map(str.strip, map(bytes.decode, values) if is_bytes else values))
            return strings if all(map(str.isascii, strings)) else list(map(plain_string, strings))
    return list(map(convert, values))
