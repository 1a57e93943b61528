"""Users' text made safe to show, and sizes made easy to read."""

import re

import humanize

# Control characters, those that reorder text, and bytes that were not UTF-8.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str | bytes) -> str:
    """One line that a terminal will show and not obey."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():  # Nearly all is, and this is much quicker than a search.
        return text
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def human_size(size: float) -> str:
    """A number of bytes in the largest binary unit that fits, such as "1.5 MiB"."""
    if size < 1024:
        return f"{size:.0f} bytes"
    return humanize.naturalsize(size, binary=True)
