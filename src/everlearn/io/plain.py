"""The plain form of a text: accents composed (NFC), and no-break spaces as spaces.

Models read this form, so that how a text was typed does not change its score.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from everlearn.core.reading import as_bytes
from everlearn.io.plain_scan import NO_BREAK_SPACES, doubtful
from everlearn.io.scanning import Offsets
from everlearn.io.texts import Texts, as_lines, is_ascii

# Sorting a run of accents takes quadratic time, so text is composed in pieces. They end before
# ASCII or an ideograph, which joins nothing before it.
_PIECE_LENGTH = 2000
_PIECE = re.compile(rf"(?s).{{1,{_PIECE_LENGTH}}}[^\x00-\x7f\u4e00-\u9fff]{{0,{_PIECE_LENGTH}}}")
_BEYOND_ASCII = bytes(range(128, 256))
_MOST_HELD = 1 << 20
_SCANNED_FROM = 2000
"""Fewer bytes are quicker to decode than to hand to a kernel."""


def plain_string(text: str) -> str:
    """One string in its plain form."""
    if text.isascii():
        return text
    for space in NO_BREAK_SPACES:
        text = text.replace(space, " ")
    if len(text) <= _PIECE_LENGTH:
        return unicodedata.normalize("NFC", text)
    return "".join([unicodedata.normalize("NFC", piece) for piece in _PIECE.findall(text)])


def plain_text(text: bytes) -> bytes:
    """UTF-8 in its plain form. Bytes that are not UTF-8 stay."""
    if is_ascii(text):
        return text
    if len(text) < _SCANNED_FROM:
        return _decoded_and_composed(text)
    places, changed = _changes(lines := Texts.lines(text))
    if not len(places):
        return text
    text_with_end = as_lines(lines.replaced(places, changed))
    return text_with_end if text.endswith(b"\n") else text_with_end[:-1]


def plain_texts(texts: Sequence[bytes]) -> Sequence[bytes]:
    """`plain_text` of each."""
    if isinstance(texts, Texts):
        return texts if is_ascii(texts.data) else texts.replaced(*_changes(texts))
    beyond_ascii = np.flatnonzero(~np.frombuffer(bytes(map(bytes.isascii, texts)), bool))
    if not len(beyond_ascii):
        return texts
    places, changed = _changes(Texts.of(list(map(texts.__getitem__, beyond_ascii.tolist()))))
    texts = list(texts)
    for place, text in zip(beyond_ascii[places].tolist(), changed, strict=True):
        texts[place] = text
    return texts


def _changes(texts: Texts) -> tuple[Offsets, list[bytes]]:
    """Where the texts that may change are, and their plain forms."""
    places, changed, accented = doubtful(texts)
    for at in accented.tolist():
        # Of a page, only the lines with loose accents are decoded.
        compose = plain_text if b"\n" in changed[at] else _decoded_and_composed
        changed[at] = compose(changed[at])
    return places, changed


def _decoded_and_composed(text: bytes) -> bytes:
    return plain_string(text.decode(errors="surrogateescape")).encode(errors="surrogateescape")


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
            yield plain_text(block)
    if held:
        yield plain_text(held)


def given_text(text: object) -> bytes:
    """What a model reads of a caller's text: a string's plain form, or bytes as they are."""
    data = as_bytes(text)
    return plain_text(data) if isinstance(text, str) and not text.isascii() else data


def given_texts(texts: list[Any]) -> Sequence[bytes]:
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
