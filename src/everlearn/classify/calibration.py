"""From a text's evidence to probabilities, by formulas whose inputs are the text and the sums.

No example is held out, so nothing here depends on the order of learning. The constants are in
`constants.py`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from everlearn.classify import constants
from everlearn.classify.evidence import KNOWN_PIECES, KNOWN_WORDS, WEIGHT, Profile
from everlearn.classify.lexicon import EXTRAS, Floats
from everlearn.classify.scorer import Reading
from everlearn.classify.word_weights import WordWeights

Matrix = NDArray[np.float64]

TRAITS = 9
LONG_TEXT = 24
"""Distinct words. On shorter texts counts alone are as accurate as a ridge, and need no solve."""
_FAMILIAR_SHARE = 0.25
"""A text is wholly familiar once this share of its words and long pieces has been seen."""
_FOREIGN_SHARE, _USUAL_SHARE = 0.4, 0.75
"""Of what a text like the examples would have seen, it is foreign with the first share and
familiar with the second. On training splits of 17 corpora, higher ones rejected texts with typing
errors or names, and lower ones passed other languages."""
_FEWEST, _MOST = 10, 30_000
"""Numbers of examples beyond those that the constants were fitted on count as these."""
_LONGEST = 1000
_SUREST = 16.0
"""Log odds beyond this are all taken as this."""
_LEAST_KEPT = 0.1
_FAVOUR, _ENOUGH = 0.75, 25
"""From validation splits of Banking77 and CLINC150 in which some labels keep five examples."""


def traits(texts: Reading, sizes: NDArray[np.int64], profile: Profile) -> Matrix:
    """(texts, TRAITS): what decides how far a text's evidence is believed. Each is about 0 ± 1."""
    words, shares = sizes[0], profile.totals / profile.totals.sum()
    unknown, expected = words - texts.words[:, KNOWN_WORDS], words * profile.novelty
    found = np.empty((len(words), TRAITS))
    found[:, 0] = 1
    found[:, 1] = np.log((words + 1) / 25)
    found[:, 2] = np.log(np.maximum(words / profile.length, 1))
    found[:, 3] = np.log((unknown + 2) / (expected + 2))
    found[:, 4] = math.log(min(max(profile.totals.sum(), _FEWEST), _MOST) / 1000) / 2
    found[:, 5] = -math.log(max(shares @ shares, 1 / 200) * 5)
    found[:, 6] = math.log((profile.ease + 0.005) / 0.06)
    found[:, 7] = math.log(min(profile.length, _LONGEST) / 25)
    found[:, 8] = 2 * (profile.reliability - 1)
    return found


def familiarity(texts: Reading, sizes: NDArray[np.int64], novelty: float) -> NDArray[np.float64]:
    """From 0, for a text of which nothing is known, to 1.

    `novelty` is the share of words that are expected to be unknown.
    """
    words, known_pieces = sizes[0], texts.words[:, KNOWN_PIECES] / np.maximum(sizes[1], 1)
    # Pieces spare misspellings and new compounds, and words tell related languages apart.
    known = (texts.words[:, KNOWN_WORDS] + known_pieces * words) / 2
    # Two imagined known words keep one name or misspelling from sinking a short text.
    share = (known + 2) / (words * (1 - novelty) + 2)
    usualness = (share - _FOREIGN_SHARE) / (_USUAL_SHARE - _FOREIGN_SHARE)
    return np.minimum(known_pieces / _FAMILIAR_SHARE, usualness).clip(0, 1)


class OneLabel(NamedTuple):
    """The logits of labels of which one is right: a weighted sum, with its gaps then shrunk."""

    gains: Matrix
    """(4, TRAITS): the logarithms of the weights of words, links and ridge, and of the tail."""
    costs: Matrix
    """(2, 3): what a label pays for each word and each link, by its mass, squares and total.
    A large or repetitive label would otherwise match more by chance."""
    others: Matrix
    """The power of a label's total in its prior, and that of the height that its ridge loses."""

    def scores(
        self, rows: Reading, traits: Matrix, profile: Profile, weights: WordWeights | None
    ) -> Floats:
        """The weighted sum, which is linear in `rows` and leaves out the intercepts."""
        gains = np.exp(traits @ self.gains[:3].T).astype(np.float32)
        sizes = np.log([profile.mass, profile.squares, profile.totals])
        sizes -= (sizes @ profile.mass / profile.mass.sum())[:, None]
        paid = np.column_stack([rows.words[:, WEIGHT], rows.links[:, WEIGHT]]) * gains[:, :2]
        scores = rows.words[:, EXTRAS:] * gains[:, :1]
        scores += rows.links[:, EXTRAS:] * gains[:, 1:2]
        scores -= paid @ (self.costs @ sizes)
        if weights and rows.ridge is not None:
            scores += rows.ridge * gains[:, 2:] / weights.heights ** self.others[1]
        return scores

    def logits(
        self, texts: Reading, traits: Matrix, profile: Profile, weights: WordWeights | None
    ) -> Floats:
        """At most 0. They fall as Student's t does, since one misleading phrase has many units."""
        scores = self.scores(texts, traits, profile, weights)
        scores += (self.others[0] * np.log(profile.totals / profile.totals.max())).astype(
            np.float32
        )
        if weights:
            gains = np.exp(traits @ self.gains[2])[:, None]
            scores += gains * (weights.intercepts / weights.heights ** self.others[1])
        tails = np.exp(traits @ self.gains[3]).astype(np.float32)[:, None]
        np.subtract(scores.max(axis=1, keepdims=True), scores, out=scores)
        scores /= tails
        np.log1p(scores, out=scores)
        scores *= -tails
        return scores


class FavouringNewLabels(OneLabel):
    """Fitting takes a label of few examples to be rare, but often it is only new."""

    def scores(
        self, rows: Reading, traits: Matrix, profile: Profile, weights: WordWeights | None
    ) -> Floats:
        """A label with fewer examples than the others pays less for each link."""
        scores, totals = super().scores(rows, traits, profile, weights), profile.totals
        enough = min(totals @ totals / totals.sum() / 3, _ENOUGH)
        if totals.min() < enough:
            paid = rows.links[:, WEIGHT] * np.exp(traits @ self.gains[1])
            scores += np.outer(paid, _FAVOUR * np.log(enough / totals).clip(0, 2))
        return scores


class Correction(NamedTuple):
    """A logistic regression for whether the best label is right, which then sets its probability.

    The other labels keep their order.
    """

    slopes: Matrix

    def applied(
        self, logits: Floats, traits: Matrix, profile: Profile, weights: WordWeights | None
    ) -> Matrix:
        """Probabilities, from the logits that `OneLabel` gives, which are overwritten."""
        if (labels := logits.shape[1]) == 1:
            return np.ones(logits.shape)
        best, odds, rest, terms = self.terms(logits, traits, profile, weights)
        before, margin = terms[:, 1], terms[:, 2]
        # A tie must stay one, or the order in which labels came would break it.
        after = np.minimum(terms @ self.slopes, before + 2 * margin)
        wanted, now = 1 / (1 + np.exp(-after)), 1 / (1 + rest)
        # Too little confidence is made up from the others, and too much is shared out evenly.
        kept = np.clip((wanted - 1 / labels) / np.maximum(now - 1 / labels, 1e-9), _LEAST_KEPT, 1)
        scales = np.where(wanted > now, (1 - wanted) / np.maximum(rest, 1e-300), now * kept)
        even = (1 - kept) / labels * (wanted <= now)
        probabilities = odds * scales[:, None]
        probabilities += even[:, None]
        probabilities[np.arange(len(best)), best] = 1 - scales * rest - even * (labels - 1)
        return probabilities

    @staticmethod
    def terms(
        logits: Floats, traits: Matrix, profile: Profile, weights: WordWeights | None
    ) -> tuple[NDArray[np.int64], Floats, Matrix, Matrix]:
        """The best label, the others' odds against it, their sum, and what is regressed on."""
        best = logits.argmax(axis=1)
        logits[np.arange(len(best)), best] = -np.inf
        margin = np.minimum(-logits.max(axis=1).astype(np.float64), _SUREST)
        odds = np.exp(logits, out=logits)
        rest = odds.sum(axis=1, dtype=np.float64)
        height = weights.heights @ profile.totals / profile.totals.sum() - 0.8 if weights else 0
        context = np.column_stack(
            [
                traits,
                np.log(profile.totals.clip(1, _MOST) / 100)[best] / 2,
                np.full(len(best), math.log(min(logits.shape[1], 200) / 10)),
                np.full(len(best), 5 * height),
            ]
        )
        before = -np.log(np.maximum(rest, math.exp(-_SUREST)))
        sure = np.sqrt(margin)[:, None] / 2
        return (
            best,
            odds,
            rest,
            np.column_stack([sure, before, margin, context, context[:, 1:] * sure]),
        )


class SeveralLabels(NamedTuple):
    """The log odds of each label on its own. Label 0 is that of all texts."""

    gains: Matrix
    """(2, TRAITS): the logarithm of the weight of the signs, and the intercept."""
    signs: Matrix
    """The weights of the ridge, of that over its height, of that over the best label's, and of
    the counts' logit against all texts and against the best label."""
    others: Matrix
    """(2, 4): like `gains`, by a label's height, share and total, and by the number of labels."""

    def scores(
        self, rows: Reading, traits: Matrix, profile: Profile, weights: WordWeights | None
    ) -> Floats:
        """The part that is linear in `rows`, which is most of it."""
        assert weights is not None
        scales = self.signs[0] + (self.signs[1] + self.signs[2]) / weights.heights
        gains = self._by_cell(0, traits, profile, weights)
        return (np.exp(gains) * scales * rows.ridge).astype(np.float32)

    def logits(
        self, texts: Reading, traits: Matrix, profile: Profile, weights: WordWeights | None
    ) -> Floats:
        """Label 0 has a column too, which means nothing."""
        assert weights is not None
        assert texts.ridge is not None
        ridge = texts.ridge + weights.intercepts
        raised = ridge / weights.heights
        relative = raised / raised[:, 1:].max(axis=1, keepdims=True, initial=0.3)
        counted = BY_COUNTS.logits(texts, traits, profile, None)
        best = counted[:, 1:].max(axis=1, keepdims=True, initial=-1e3)
        signs = ridge, raised, relative, counted - counted[:, :1], counted - best
        logits = sum(weight * sign for weight, sign in zip(self.signs, signs, strict=True))
        logits *= np.exp(self._by_cell(0, traits, profile, weights))
        return (logits + self._by_cell(1, traits, profile, weights)).astype(np.float32)

    def _by_cell(self, row: int, traits: Matrix, profile: Profile, weights: WordWeights) -> Matrix:
        totals = profile.totals
        labels = np.full(len(totals), min(len(totals), 200) / 20)
        shares = (10 * totals / totals[0]).clip(0.002)
        sizes = np.log([weights.heights / 0.7, shares, totals.clip(1, 1000) / 50, labels])
        return (traits @ self.gains[row])[:, None] + self.others[row] @ sizes


BY_COUNTS = OneLabel(*map(np.array, constants.BY_COUNTS))
FOR_SHORT_TEXTS = FavouringNewLabels(*map(np.array, constants.FOR_SHORT_TEXTS))
WITH_RIDGE = OneLabel(*map(np.array, constants.WITH_RIDGE))
BY_COUNTS_CORRECTION = Correction(np.array(constants.BY_COUNTS_CORRECTION))
WITH_RIDGE_CORRECTION = Correction(np.array(constants.WITH_RIDGE_CORRECTION))
FOR_SHORT_TEXTS_CORRECTION = Correction(np.array(constants.FOR_SHORT_TEXTS_CORRECTION))
SEVERAL = SeveralLabels(*map(np.array, constants.SEVERAL))


def for_one_label(profile: Profile, weights: WordWeights | None) -> tuple[OneLabel, Correction]:
    """The formulas that were fitted on models like this one."""
    if weights:
        return WITH_RIDGE, WITH_RIDGE_CORRECTION
    if profile.length < LONG_TEXT:
        return FOR_SHORT_TEXTS, FOR_SHORT_TEXTS_CORRECTION
    return BY_COUNTS, BY_COUNTS_CORRECTION
