"""What a filter finds out about each text: its score, its perplexity and its repetition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from everlearn.core.contracts import Compares, Scores, ScoresBytes
from everlearn.core.errors import EverlearnError
from everlearn.jobs.scoring import SavedModel
from everlearn.jobs.text_statistics import repeated_shares, word_perplexities

PERPLEXITY, REPETITION = "perplexity", "repetition"
"""The names of their fields."""


def default_score_field(is_difference: bool) -> str:
    """The field that a score goes into unless the user names one."""
    return "difference" if is_difference else "bits_per_byte"


@dataclass(frozen=True)
class Measures:
    """The numbers to find for each text. With no model, the caller supplies the scores."""

    model: SavedModel | None
    minus: SavedModel | None
    score_field: str
    perplexity: bool = False
    repetition: bool = False

    def __post_init__(self) -> None:
        if self.score_field in self.fields[1:]:
            raise EverlearnError(f"the field {self.score_field!r} cannot also hold the score")
        if not self.model:
            if self.perplexity:
                raise EverlearnError("perplexity needs a model, and cannot be had with --scored")
        elif self.minus and not issubclass(self.model.model_class, Compares):
            raise self.model.cannot("be compared with another")
        elif self.perplexity and not issubclass(self.model.model_class, ScoresBytes):
            raise self.model.cannot("give a perplexity")

    @property
    def fields(self) -> list[str]:
        """The name of each of `columns`."""
        optional = {PERPLEXITY: self.perplexity, REPETITION: self.repetition}
        return [self.score_field, *(name for name, wanted in optional.items() if wanted)]

    def scores(self, texts: Sequence[bytes]) -> Scores:
        """Bits per byte, or the difference from a general model. Blank text has NaN."""
        assert self.model
        model = self.model.loaded
        if self.minus:
            scores = cast(Compares, model).difference(texts, cast(Compares, self.minus.loaded))
        else:
            scores = model.score_many(texts)
        scores[np.fromiter(map(is_blank, texts), bool, len(texts))] = math.nan
        return scores

    def columns(self, texts: Sequence[bytes], scores: Scores) -> dict[str, Scores]:
        """The scores and the other measures of these texts, by the names of their fields."""
        columns = {self.score_field: scores}
        if self.perplexity:
            bits = replace(self, minus=None).scores(texts) if self.minus else scores
            columns[PERPLEXITY] = word_perplexities(texts, bits)
        if self.repetition:
            columns[REPETITION] = repeated_shares(texts)
        return columns


def is_blank(text: bytes) -> bool:
    """Whether a text is only white space, which a model finds cheap and nobody wants."""
    return not text or text.isspace()
