"""Files written in each format version still open, and still mean the same.

Each learned its examples below. The code for the vectors is cut down to a few units a group.
If this fails, a change has altered what stored arrays mean, and needs a new format version.
"""

import lzma
from pathlib import Path

import numpy as np
import pytest

from everlearn import Classifier

EXAMPLES = {
    "format-1-texts": (["Where is my parcel?", "refund my café bill", "退款"], ["a", "b", "b"]),
    "format-1-vectors": (np.arange(6 * 64).reshape(6, 64) ** 2 % 7, [3, 3, 3, 1, 1, 1]),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_stored_classifier_opens_whole(name, tmp_path):
    packed = Path(__file__).with_name("stored") / f"{name}.xz"
    (tmp_path / "model").write_bytes(lzma.decompress(packed.read_bytes()))
    classifier, (inputs, labels) = Classifier.load(tmp_path / "model"), EXAMPLES[name]
    assert classifier.predict(inputs).tolist() == labels
    # This is refused unless the examples get the very codes that they had.
    assert not classifier.unlearn(inputs, labels).classes_.size
