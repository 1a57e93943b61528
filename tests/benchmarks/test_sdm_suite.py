import numpy as np

from benchmarks.sdm import speed, text


def test_speed_is_measured_without_the_peers(tables, monkeypatch):
    monkeypatch.setattr(speed, "optional_peer", lambda name: None)
    [search], memory = tables("hamming", "--most-codes", 1000).values()
    assert (search["codes"], search["batch, times faiss"]) == (1000, None)
    assert [row["passes"] > 1 for row in memory] == [False, True, False] * 2


def test_sentences_are_recalled_beside_the_baseline(tables, monkeypatch, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(300, 8))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    monkeypatch.setattr(text, "text_sets", lambda folder: {"made up": folder})
    monkeypatch.setattr(text, "embeddings", lambda *arguments: (vectors, None))
    monkeypatch.setattr(text, "_LOADS", (200,))
    monkeypatch.setattr(text, "_UNSEEN", 100)
    (ours, _, baseline), [recall] = tables("sdm-text", tmp_path).values()
    assert ours["exact"] == 1
    assert ours["unseen known"] < 0.1 < baseline["unseen known"]
    assert recall["codes alone"] < recall["by float32"] == 1
