"""What a filter finds out about each text: its score or label, perplexity and repetition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from everlearn.core.contracts import Compares, LearnsExamples, Scores, ScoresBytes
from everlearn.core.errors import EverlearnError
from everlearn.io.plain import plain_string
from everlearn.io.texts import Texts
from everlearn.jobs.scoring import SavedModel
from everlearn.jobs.text_statistics import repeated_shares, word_perplexities

if TYPE_CHECKING:
    from everlearn.classify.model import BaseClassifier

CONFIDENCE, PREDICTION = "confidence", "prediction"
PERPLEXITY, REPETITION = "perplexity", "repetition"
"""The names of their fields."""

_CONFIDENCES_AT_ONCE = 1 << 22


def default_score_field(is_difference: bool, model: SavedModel | None = None) -> str:
    """The field that a score goes into unless the user names one."""
    if model and issubclass(model.model_class, LearnsExamples):
        return CONFIDENCE
    return "difference" if is_difference else "bits_per_byte"


@dataclass(frozen=True)
class Measures:
    """What to find for each text. With no model, the caller supplies the scores.

    A classifier's score is its confidence that a text has one of the labels to `keep`, or with
    none named, its confidence in its best label. Its prediction is none below `threshold`.
    """

    model: SavedModel | None
    minus: SavedModel | None
    score_field: str
    perplexity: bool = False
    repetition: bool = False
    keep: tuple[str, ...] = ()
    threshold: float | None = None

    def __post_init__(self) -> None:
        if self.score_field in self.fields[1:]:
            raise EverlearnError(f"the field {self.score_field!r} cannot also hold the score")
        if not self.model:
            if self.perplexity or self.keep:
                wanted = "--keep" if self.keep else "perplexity"
                raise EverlearnError(f"{wanted} needs a model, and cannot be had with --scored")
        elif self.minus and not issubclass(self.model.model_class, Compares):
            raise self.model.cannot("be compared with another")
        elif self.perplexity and not issubclass(self.model.model_class, ScoresBytes):
            raise self.model.cannot("give a perplexity")
        elif self.classifies:
            self._kept_columns()
        elif self.keep:
            raise self.model.cannot("keep by label; a classifier can")

    @property
    def classifies(self) -> bool:
        """Whether the model is a classifier, for which high scores are the good ones."""
        return self.model is not None and issubclass(self.model.model_class, LearnsExamples)

    @property
    def fields(self) -> list[str]:
        """The name of each of `columns`."""
        optional = {
            PREDICTION: self.classifies,
            PERPLEXITY: self.perplexity,
            REPETITION: self.repetition,
        }
        return [self.score_field, *(name for name, wanted in optional.items() if wanted)]

    def scores(self, texts: Sequence[bytes]) -> Scores:
        """Bits per byte, the difference from a general model, or confidence. Blank text has NaN."""
        assert self.model
        if self.classifies:
            return self._classified(texts)[0]
        model = self.model.loaded
        if self.minus:
            scores = cast(Compares, model).difference(texts, cast(Compares, self.minus.loaded))
        else:
            scores = model.score_many(texts)
        scores[_are_blank(texts)] = math.nan
        return scores

    def columns(
        self, texts: Sequence[bytes], scores: Scores | None = None
    ) -> dict[str, NDArray[Any]]:
        """The measures of these texts by the names of their fields, given any known `scores`."""
        if self.classifies:
            found, predictions = self._classified(texts)
            columns = {self.score_field: found, PREDICTION: predictions}
        else:
            columns = {self.score_field: self.scores(texts) if scores is None else scores}
        if self.perplexity:
            bits = (
                replace(self, minus=None).scores(texts) if self.minus else columns[self.score_field]
            )
            columns[PERPLEXITY] = word_perplexities(texts, bits)
        if self.repetition:
            columns[REPETITION] = repeated_shares(texts)
        return columns

    @property
    def _classifier(self) -> "BaseClassifier":
        assert self.model
        return cast("BaseClassifier", self.model.loaded)

    def _kept_columns(self) -> list[int]:
        assert self.model
        if not len(classes := self._classifier.classes_) or hasattr(
            self._classifier, "n_features_in_"
        ):
            raise EverlearnError(f"{self.model.source.name} has learned no labelled texts")
        places = {plain_string(str(label)): at for at, label in enumerate(classes.tolist())}
        for label in self.keep:
            if plain_string(label) not in places:
                known = ", ".join(places)[:200]
                raise EverlearnError(
                    f"{self.model.source.name} has no label {label!r} (it has {known})"
                )
        return sorted({places[plain_string(label)] for label in self.keep})

    def _classified(self, texts: Sequence[bytes]) -> tuple[Scores, NDArray[Any]]:
        """Scores, and predictions as text. Several labels have commas between them."""
        model, kept = self._classifier, self._kept_columns()
        names = np.array(list(map(str, model.classes_.tolist())), object)
        scores, predictions = np.full(len(texts), math.nan), np.full(len(texts), None)
        places = np.flatnonzero(~_are_blank(texts := Texts.of(texts)))
        step, (_, least) = (
            1 + _CONFIDENCES_AT_ONCE // len(names),
            model.usual_limits(None, self.threshold),
        )
        for part in (places[start : start + step] for start in range(0, len(places), step)):
            found = model.confidences(list(texts[part]))
            # Labels that exclude each other add up. Of others, the likeliest is a lower bound.
            adds = kept and not model.multi_label
            scores[part] = (
                found[:, kept].sum(1).clip(0, 1) if adds else found[:, kept or slice(None)].max(1)
            )
            if model.multi_label:
                predictions[part] = [",".join(names[row]) or None for row in found >= least]
            else:
                predictions[part] = np.where(found.max(1) >= least, names[found.argmax(1)], None)
        return scores, predictions


def _are_blank(texts: Sequence[bytes]) -> NDArray[np.bool_]:
    """Whether each text is only white space, which a model finds cheap and nobody wants."""
    return Texts.of(texts).stripped().sizes == 0
