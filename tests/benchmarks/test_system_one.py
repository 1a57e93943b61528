import json

import numpy as np

from benchmarks.memory import system_one


class LetterEncoder:
    """Counts of bytes, projected at random."""

    name = "letters"

    def encode(self, texts):
        table = np.random.default_rng(0).normal(size=(256, 384)).astype(np.float32)
        rows = np.array([table[list(set(text.encode()))].sum(0) for text in texts])
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_each_use_is_measured_on_each_path(tables, benchmarks, monkeypatch, tmp_path):
    monkeypatch.setattr(system_one, "CachedEncoder", LetterEncoder)
    said = ["my fox naps", "we bought jam", "quiz tonight", "vivid lilacs", "dry docks", "keep 42"]
    turns = [{"speaker": "A", "dia_id": f"D1:{at}", "text": text} for at, text in enumerate(said)]
    talk = {"session_1": turns, "session_1_date_time": "1:56 pm on 8 May, 2023"}
    asked = [{"question": "Who bought jam?", "evidence": ["D1:1"], "category": 1}]
    (tmp_path / "locomo10.json").write_text(json.dumps([{"conversation": talk, "qa": asked}]))
    recall, novelty, replay = tables("sdm-locomo", tmp_path, "--validation").values()
    assert [(row["whole turn"], row["through Memory"]) for row in recall[:2]] == [(100, 100)] * 2
    assert [row["whole turn"] for row in novelty[:2]] == [1, 1]
    assert [row["path"] for row in replay] == ["uniform", "Hamming index", "SDM"]
    assert "for tuning" in benchmarks("sdm-locomo", tmp_path).err
