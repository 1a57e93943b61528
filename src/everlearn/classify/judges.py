"""Giving answers. One judge chooses among the labels, and another among the parts of a split."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.classify import calibration
from everlearn.classify.calibration import Matrix, OneLabel, SeveralLabels
from everlearn.classify.counts import Amounts
from everlearn.classify.labels import EVERY, Group, Key, Labels
from everlearn.classify.parsing import Parsed
from everlearn.classify.scorer import Scorer

if TYPE_CHECKING:
    from everlearn.classify.vector_readout import VectorReadout

# With an encoder. Words need more examples than embeddings do. These are fitted on validation
# splits of Banking77 and CLINC150.
_BOTH_SHARES, _WORDS_SHARE, _WORDS_POWER = 1.08, 0.23, 0.2


class Batch(NamedTuple):
    """Examples in the forms that judges read."""

    size: int
    parsed: Parsed | None
    rows: NDArray[Any] | None


@dataclass(frozen=True)
class Judge:
    """Weighs `keys`: those that were split from `group`, or from nothing."""

    group: Group | None
    keys: list[Key]
    totals: Amounts
    scorer: Scorer | None
    vector: "VectorReadout | None"

    @property
    def multi_label(self) -> bool:
        """Whether each key is weighed on its own."""
        return self.keys[0] == EVERY

    def weigh(self, batch: Batch) -> tuple[NDArray[np.floating], Amounts]:
        """The probability of each key for each example, and each example's familiarity."""
        logits, familiarity, traits = self._logits(batch)
        if self.multi_label:
            return 1 / (1 + np.exp(-logits.clip(-50, 50))), familiarity
        if self.scorer and traits is not None:
            profile, weights = self.scorer.profile, self.scorer.weights
            _, correction = calibration.for_one_label(profile, weights)
            return correction.applied(logits, traits, profile, weights), familiarity
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True), familiarity

    def credit(self, parsed: Parsed, key: Key) -> Amounts:
        """What each distinct word of one text adds to the score of `key`, less its rivals'."""
        assert self.scorer is not None
        scorer, formula, column = self.scorer, self._formula, self.keys.index(key)
        text = scorer.by_text(parsed)
        traits = calibration.traits(text, parsed.sizes, scorer.profile)
        scores = formula.scores(scorer.by_entry(parsed), traits, scorer.profile, scorer.weights)
        if self.multi_label:
            return scores[:, column].astype(np.float64)
        logits = formula.logits(text, traits, scorer.profile, scorer.weights)[0].astype(np.float64)
        rivals = np.exp(logits)
        rivals[column] = 0
        if not rivals.any():
            return np.zeros(len(scores))
        return scores[:, column] - scores @ (rivals / rivals.sum())

    @property
    def _formula(self) -> OneLabel | SeveralLabels:
        if self.multi_label:
            return calibration.SEVERAL
        assert self.scorer is not None
        return calibration.for_one_label(self.scorer.profile, self.scorer.weights)[0]

    def _logits(self, batch: Batch) -> tuple[NDArray[Any], Amounts, Matrix | None]:
        """With familiarity, and with traits if the logits are of texts alone."""
        by_vectors = self.vector and batch.rows is not None and self.vector.weigh(batch.rows)
        if not (self.scorer and batch.parsed):
            assert by_vectors
            return *by_vectors, None
        scorer, sizes = self.scorer, batch.parsed.sizes
        texts = scorer.by_text(batch.parsed)
        traits = calibration.traits(texts, sizes, scorer.profile)
        logits = self._formula.logits(texts, traits, scorer.profile, scorer.weights)
        if not by_vectors:
            return logits, calibration.familiarity(texts, sizes, scorer.profile.novelty), traits
        words = min(_WORDS_SHARE * self.totals.mean() ** _WORDS_POWER, 0.5)
        return words * logits + (_BOTH_SHARES - words) * by_vectors[0], np.ones(batch.size), None


def weigh(judges: Sequence[Judge], labels: Labels, batch: Batch) -> tuple[Matrix, Amounts]:
    """The probability of each class for each example, and each example's familiarity."""
    if not judges:
        return np.zeros((batch.size, len(labels.classes))), np.ones(batch.size)
    first, *others = judges
    probabilities, familiarity = first.weigh(batch)
    places = first.keys
    for judge in others:  # A group's judge comes after the one that weighs the group.
        assert judge.group is not None
        parts = judge.weigh(batch)[0] * probabilities[:, [places.index(judge.group)]]
        probabilities, places = np.hstack([probabilities, parts]), places + judge.keys
    columns = labels.columns_among(places)
    if columns.min(initial=0) < 0:  # A label that is only declared gets this column of zeros.
        probabilities = np.pad(probabilities, ((0, 0), (0, 1)))
    return probabilities.take(columns, axis=1).astype(np.float64, copy=False), familiarity
