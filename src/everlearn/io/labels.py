"""Labels as files hold them, made the same whichever format they were read from."""

import unicodedata

from everlearn.io.records import as_string

_MOST_DIGITS = 18  # Any such number fits in 64 bits.


def as_label(value: object) -> str:
    """A label as text. The numbers 1 and 1.0 are both "1"; text is only stripped."""
    return as_string(int(value) if isinstance(value, float) and value.is_integer() else value)


def as_class(value: object) -> int | str | None:
    """A label for a learner whose classes may be numbers: 1, "1" and "1.0" are one class.

    None, NaN and empty text are no class.
    """
    if value is None or value != value:
        return None
    text = unicodedata.normalize("NFC", as_label(value))
    whole, _, fraction = text.partition(".")
    if whole.removeprefix("-").isdecimal() and len(whole) <= _MOST_DIGITS:
        is_plain_integer = str(int(whole)) == whole and not fraction.strip("0")
        return int(whole) if is_plain_integer else text
    return text or None
