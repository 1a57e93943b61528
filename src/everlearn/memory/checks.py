"""What callers pass to a memory, checked."""

from collections.abc import Mapping
from datetime import date, datetime

import orjson

from everlearn.core.errors import EverlearnError, real_number, whole_number

Time = float | str | date
"""Seconds since 1970, ISO 8601 text, a date or a datetime. With no zone, it is local time."""

LONGEST_NAME, LONGEST_TEXT = 256, 10_000_000

_LARGEST_ID, _LATEST_TIME = 2**63 - 1, 2.0**36
_LARGEST_METADATA = 1 << 16


def as_text(name: str, value: object, longest: int | None = None, *, empty: bool = False) -> str:
    """Text that can be stored, or an error that calls it `name`."""
    if not isinstance(value, str):
        raise EverlearnError(f"{name} must be text, not {type(value).__name__}")
    if not empty and not value.strip():
        raise EverlearnError(f"{name} is empty")
    if longest and len(value) > longest:
        raise EverlearnError(f"{name} has {len(value):,} characters; the limit is {longest:,}")
    # Neither SQLite nor a tokenizer takes half of a surrogate pair.
    return value.encode(errors="replace").decode()


def as_user(user: object) -> str:
    """A user's name, exactly as given."""
    return _as_name("user", user)


def as_scope(scope: object) -> str | None:
    """A scope's name, exactly as given, or None."""
    return None if scope is None else _as_name("scope", scope)


def _as_name(kind: str, value: object) -> str:
    name = as_text(kind, value, LONGEST_NAME)
    if name != value or "\0" in name:  # Mending it could make it another's name.
        raise EverlearnError(f"a {kind}'s name must be valid Unicode, with no NUL")
    return name


def as_id(value: object, name: str = "the id", least: int = 0) -> int:
    """A whole number that SQLite can hold."""
    return whole_number(name, value, least, _LARGEST_ID)


def as_time(name: str, value: object) -> float | None:
    """A `Time` as seconds since 1970. None stays None."""
    if value is None:
        return None
    if isinstance(value, str | date):
        try:
            value = datetime.fromisoformat(str(value)).timestamp()
        except (ValueError, OverflowError):
            raise EverlearnError(
                f"{name} must be seconds since 1970, or like 2024-05-31T09:30, not {value!r:.60}"
            ) from None
    if isinstance(value, int | float) and value > _LATEST_TIME:
        raise EverlearnError(f"{name} must be in seconds since 1970, and {value!r:.30} is too many")
    return real_number(name, value, 0, _LATEST_TIME)


def as_metadata(value: object) -> str:
    """Metadata as JSON with sorted keys, so that equal metadata is equal text."""
    if not isinstance(value, Mapping | None):
        raise EverlearnError(f"metadata must be a mapping, not {type(value).__name__}")
    try:
        encoded = orjson.dumps(dict(value or {}), option=orjson.OPT_SORT_KEYS)
    except TypeError as error:
        raise EverlearnError(f"metadata must be JSON: {error}") from error
    if len(encoded) > _LARGEST_METADATA:
        raise EverlearnError(
            f"metadata has {len(encoded):,} bytes; the limit is {_LARGEST_METADATA:,}"
        )
    return encoded.decode()
