"""Converters for the values of fields. Each says what is wrong in a ValueError."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from everlearn.core.reading import as_bytes

_KINDS = {type(None): "null", dict: "an object", list: "a list", bool: "true or false"}


def as_text(value: object) -> bytes:
    """Text as the bytes that a model reads."""
    if isinstance(value, str | bytes):
        return as_bytes(value)
    raise ValueError(f"is {_KINDS.get(type(value), 'a number')}, not text")


def as_string(value: object) -> str:
    """Text or a number as a string, without the spaces around it."""
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"is {_KINDS[type(value)]}, not text or a number")
    return str(value).strip()


def as_number(value: object) -> float:
    """A finite number, which may be written as text."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"is {value!r:.40}, not a finite number")
    return number


def converted(convert: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    """A whole column. The usual kinds take a built-in, which is several times as quick."""
    with suppress(TypeError, ValueError, OverflowError):
        if convert is as_number and math.isfinite(sum(numbers := list(map(float, values)))):
            return numbers
        if convert is as_text:
            return values if set(map(type, values)) == {bytes} else list(map(str.encode, values))
        if convert is as_string:
            strings = map(bytes.decode, values) if set(map(type, values)) == {bytes} else values
            return list(map(str.strip, strings))
    return list(map(convert, values))
