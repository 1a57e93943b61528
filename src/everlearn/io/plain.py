"""The plain form of a text: accents composed (NFC), and no-break spaces as spaces.

Models read this form, so that how a text was typed does not change its score.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from everlearn.core.reading import as_bytes

NO_BREAK_SPACES = "\xa0\u2007\u202f"

# Sorting a run of accents takes quadratic time, so text is composed in pieces. They end before
# ASCII or an ideograph, which joins nothing before it.
_PIECE = re.compile(r".{1,2000}[^\x00-\x7f\u4e00-\u9fff]{0,2000}", re.DOTALL)
_BEYOND_ASCII = bytes(range(128, 256))
_MOST_HELD = 1 << 20


def plain_string(text: str) -> str:
    """One string in its plain form."""
    if text.isascii():
        return text
    for space in NO_BREAK_SPACES:
        text = text.replace(space, " ")
    return "".join([unicodedata.normalize("NFC", piece) for piece in _PIECE.findall(text)])


def plain_texts(texts: list[bytes]) -> list[bytes]:
    """UTF-8 texts in their plain form. Bytes that are not UTF-8 stay."""
    is_ascii = np.frombuffer(bytes(map(bytes.isascii, texts)), bool)
    if not (places := np.flatnonzero(~is_ascii).tolist()):
        return texts
    from everlearn.io.plain_scan import changed  # ASCII does not pay for loading a kernel.

    texts = texts.copy()
    for at, text, has_accents in changed(list(map(texts.__getitem__, places))):
        if has_accents:
            text = plain_string(text.decode(errors="surrogateescape")).encode(
                errors="surrogateescape"
            )
        texts[places[at]] = text
    return texts


def plain_blocks(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A stream in its plain form, wherever its blocks happen to end."""
    held = b""
    for block in blocks:
        block, held = held + block, b""
        if not block.endswith(b"\n"):  # The next block may start with an accent for the end.
            end = max(len(block.rstrip(_BEYOND_ASCII)) - 1, 0)
            if len(block) - end <= _MOST_HELD:
                block, held = block[:end], block[end:]
        if block:
            yield plain_texts([block])[0]
    if held:
        yield plain_texts([held])[0]


def given_text(text: object) -> bytes:
    """What a model reads of a caller's text: a string's plain form, or bytes as they are."""
    data = as_bytes(text)
    return plain_texts([data])[0] if isinstance(text, str) and not text.isascii() else data


def given_texts(texts: list[Any]) -> list[bytes]:
    """`given_text` of each, with no Python code run for each text if they are of one type."""
    try:
        return plain_texts(list(map(str.encode, texts)))
    except (TypeError, UnicodeEncodeError):
        return texts if set(map(type, texts)) == {bytes} else list(map(given_text, texts))


def given_blocks(blocks: Iterable[object]) -> Iterator[bytes]:
    """`given_text` of one text that arrives in pieces, wherever they happen to end."""
    for is_string, run in groupby(blocks, lambda block: isinstance(block, str)):
        pieces = map(as_bytes, run)
        yield from plain_blocks(pieces) if is_string else pieces
