"""Which words of a text count for a label, and which against."""

import re
from dataclasses import dataclass

import numpy as np

from everlearn.classify.inputs import Label
from everlearn.classify.knowledge import Knowledge
from everlearn.classify.parsing import parse
from everlearn.classify.text_code import fold


@dataclass(frozen=True)
class Explanation:
    """A word's weight is what it adds to the label's score, less what it adds to the rivals'.

    It covers all uses of the word, its parts, and half of each pair that it is in.
    """

    label: Label
    confidence: float
    words_for: list[tuple[str, float]]
    """Strongest first, in the folded form in which words are compared."""
    words_against: list[tuple[str, float]]
    """Likewise, with negative weights."""
    text: str
    """The text, with any word folded whose length that changes, such as "Straße"."""
    spans: list[tuple[int, int, float]]
    """Where each word of `text` starts and stops, and its weight."""


def explain(known: Knowledge, text: str, label: Label, confidence: float) -> Explanation:
    """A label that was split from another is explained by both choices together."""
    parsed, line = parse([text]), known.labels.lineage(label)
    weights = np.zeros(len(parsed.entry_texts))
    for judge in known.judges:
        for key in set(line).intersection(judge.keys):
            weights += judge.credit(parsed, key)
    folded, credits = fold(text), weights[parsed.token_entries].tolist()
    spans = [
        (*span, weight) for span, weight in zip(parsed.token_spans.tolist(), credits, strict=True)
    ]
    spans = [span for span in spans if span[0] < span[1]]
    words = {folded[start:stop]: weight for start, stop, weight in spans}
    ranked = sorted(words.items(), key=lambda pair: -abs(pair[1]))
    shown = re.sub(r"\S+|\s+", lambda run: _aligned(run[0]), text)
    return Explanation(
        label,
        confidence,
        [pair for pair in ranked if pair[1] > 0],
        [pair for pair in ranked if pair[1] < 0],
        shown if len(shown) == len(folded) else folded,
        spans,
    )


def _aligned(run: str) -> str:
    folded = fold(run)
    return run if len(folded) == len(run) else folded
