"""Accuracy on real English: the language reference, which every Python installation has."""

import bz2
import lzma
from pydoc_data.topics import topics

import pytest

from everlearn import StreamModel

PASSAGE = 256


@pytest.fixture(scope="module")
def prose():
    """Training text, and held-out text. Topics quote each other, so repeats are dropped."""
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    text = "\n\n".join(paragraphs).encode()
    blocks = [text[at : at + 8 * PASSAGE] for at in range(0, len(text), 8 * PASSAGE)]
    held_out = b"".join(blocks[5::10])
    del blocks[5::10]
    return b"".join(blocks), held_out


# The text differs between versions of Python, so the limits are relative to compressors.
# On Python 3.11 the ratios are 0.95 and 1.03, though the model reads each passage with no context.
@pytest.mark.parametrize(("preset", "most"), [("default", 1.0), ("fast", 1.1)])
def test_unseen_prose_is_predicted_about_as_well_as_by_the_best_compressor(prose, preset, most):
    training, held_out = prose
    model = StreamModel(preset)
    model.learn(training)
    passages = [held_out[at : at + PASSAGE] for at in range(0, len(held_out), PASSAGE)]
    extra_bytes = min(
        len(compress(training + held_out)) - len(compress(training))
        for compress in (bz2.compress, lzma.compress)
    )
    assert 1 < model.score_many(passages).mean() < most * 8 * extra_bytes / len(held_out)
