"""Files written in each format version still open, and still mean the same.

Each learned its examples below. The code for the vectors is cut down to a few units a group.
If this fails, a change has altered what stored arrays mean, and needs a new format version.
"""

import lzma
from pathlib import Path

import numpy as np
import pytest

from everlearn import Classifier

STORED = Path(__file__).with_name("stored")
LONG = [
    " ".join(f"{word}{n}" for n in range(first, first + 30))
    for word, first in (("oil", 0), ("oil", 5), ("corn", 0))
]
EXAMPLES = {
    "format-1-texts": (["Where is my parcel?", "refund my café bill", "退款"], ["a", "b", "b"]),
    "format-1-vectors": (np.arange(6 * 64).reshape(6, 64) ** 2 % 7, [3, 3, 3, 1, 1, 1]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_stored_classifier_opens_whole(name, tmp_path):
    packed = STORED / f"{name}.xz"
    (tmp_path / "model").write_bytes(lzma.decompress(packed.read_bytes()))
    classifier, (inputs, labels) = Classifier.load(tmp_path / "model"), EXAMPLES[name]
    assert classifier.predict(inputs).tolist() == labels
    # This is refused unless the examples get the very codes that they had.
    assert not classifier.unlearn(inputs, labels).classes_.size


def test_a_released_classifier_of_long_texts_learns_on_and_unlearns_exactly(tmp_path):
    """It has no sums for a ridge, and two labels that differ only in how an accent is written."""
    stored = Classifier.load(STORED / "format-1-long-texts.xz")
    before = stored.predict_proba(LONG)
    stored.partial_fit([LONG[2] + " more"], ["caf\u00e9"]).save(tmp_path / "model")
    stored = Classifier.load(tmp_path / "model").unlearn([LONG[2] + " more"], ["caf\u00e9"])
    np.testing.assert_allclose(stored.predict_proba(LONG), before)
    labels = ["caf\u00e9", "caf\u00e9", "cafe\u0301"]
    assert stored.predict(LONG).tolist() == labels
    assert not stored.unlearn(LONG, labels, [1, 0.3, 2]).classes_.size


def test_stored_sums_for_a_ridge_and_their_compact_copy():
    labels = [["oil"], ["oil"], []]
    stored = Classifier.load(STORED / "format-1-several-labels.xz")
    for each in (stored, Classifier.load(STORED / "format-1-compact.xz")):
        assert each.predict(LONG).tolist() == labels
    assert not stored.unlearn(LONG, labels).classes_.size
