"""A log line taken apart."""

import re
from dataclasses import replace

from xxhash import xxh3_64_intdigest

from everlearn.logs import folding
from everlearn.logs.slots import Codes
from everlearn.logs.surprise import Verdict, speaks_of_trouble

LONGEST_JUDGED = 16 << 10

_SHARE_OF_THE_STRONGEST = 1 / 3


class Line:
    """Three hashes say which lines are alike.

    `key` is that of the shape. `exact_key` also covers any surprising codes. `loose_key` overlooks
    the words in wild slots.
    """

    __slots__ = "codes", "exact_key", "key", "loose_key", "odd_codes", "shape", "text"

    def __init__(self, text: bytes, codes: Codes, wild: re.Pattern[bytes] | None = None) -> None:
        self.text = text = text[:LONGEST_JUDGED]
        self.shape, self.key, self.codes = folding.fold(text)
        self.exact_key = self.loose_key = self.key
        self.odd_codes = codes.surprises(text, self.codes) if self.codes else []
        if self.odd_codes:
            values = b" ".join(text[start:stop] for _, start, stop, _ in self.odd_codes)
            self.exact_key = xxh3_64_intdigest(values, self.key)
        if wild and len(pieces := wild.split(self.shape)) > 1:
            words = b" ".join(pieces[2::3])
            del pieces[2::3]
            if not speaks_of_trouble(words):
                self.loose_key = xxh3_64_intdigest(b"\0".join(pieces))

    def verdict(self, of_shape: Verdict) -> Verdict:
        if not self.odd_codes:
            return of_shape
        score = max(of_shape.score, *(bits for *_, bits in self.odd_codes))
        marks = {slot + b"=" + self.text[start:stop] for slot, start, stop, _ in self.odd_codes}
        return replace(of_shape, score=score, marks=of_shape.marks | marks)

    def span(self, of_shape: Verdict) -> tuple[int, int]:
        """From the first to the last of its strong surprises, or all of it if it has none."""
        offsets = folding.unfolded_offsets(self.text)
        spans = [(bits, offsets[start], offsets[stop]) for bits, start, stop in of_shape.runs]
        spans += [(bits, start, stop) for _, start, stop, bits in self.odd_codes]
        if not spans:
            return 0, len(self.text)
        least = _SHARE_OF_THE_STRONGEST * max(spans)[0]
        _, starts, stops = zip(*(span for span in spans if span[0] >= least), strict=True)
        return min(starts), max(stops)
