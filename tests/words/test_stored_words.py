"""Stored word models still open, and still mean the same.

If this fails, a change has altered tokens, hashes or tables, and needs a migration.
"""

from pathlib import Path

import pytest
from words.reference import Reference

from everlearn import WordModel

STORED = Path(__file__).with_name("stored")
SOURCES = [
    b"the cat sat on the mat,\n    and the dog sat on 42 logs.\n" * 3,
    "Þú ert 你好 мир है। ".encode() + b"x" * 100 + b"\xff",
]
PROBES = [b"the dog sat on the mat", *SOURCES, b"unheard of"]


@pytest.mark.parametrize(("name", "tolerance"), [("whole", 1e-4), ("compacted", 0.01)])
def test_a_stored_model_scores_as_its_sources_say(name, tolerance):
    model = WordModel.load(STORED / f"format-1-{name}.xz")
    expected = list(map(Reference(3, SOURCES).score, PROBES))
    assert model.score_many(PROBES) == pytest.approx(expected, abs=tolerance)


def test_a_stored_model_merges_and_unlearns():
    model = WordModel.merge([WordModel(), WordModel.load(STORED / "format-1-whole.xz")])
    for source in SOURCES:
        model.unlearn(source)
    assert model.ngrams == [0, 0, 0]


def test_a_stored_pruned_model_keeps_its_scores():
    model = WordModel.load(STORED / "format-1-pruned.xz")
    assert model.pruned
    assert model.score_many(PROBES) == pytest.approx([0.56238, 1.6674, 9.24167, 6.79599], abs=1e-4)
