import sys

import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.sdm.sentences import SentenceEncoder


def test_a_real_model_puts_paraphrases_close_together():
    encoder = SentenceEncoder("sentence-transformers/all-MiniLM-L6-v2")
    rows = encoder.encode(["my card is lost", "I mislaid my debit card", "rain \udcff today", ""])
    assert rows.shape == (4, encoder.width)
    assert np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-5)
    assert rows[0] @ rows[1] > rows[0] @ rows[2] + 0.3
    assert encoder.encode([]).shape == (0, 384)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(EverlearnError, match="cannot load the sentence encoder"):
        SentenceEncoder(str(tmp_path)).encode(["text"])


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(EverlearnError, match=r"pip install 'everlearn\[encoder\]'"):
        SentenceEncoder("some/model").encode(["text"])
