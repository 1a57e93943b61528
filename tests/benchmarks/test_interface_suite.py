import pytest

from benchmarks.interfaces import assistant


@pytest.mark.parametrize(
    ("interface", "features"),
    [("Python", ["remember", "recall", "teach", "chat"]), ("MCP", ["remember", "recall"])],
)
def test_the_assistant_is_timed_on_each_size(tiny_models, monkeypatch, interface, features):
    monkeypatch.setattr(assistant, "_WORDS", {"tiny": 1, "usual": 3})
    rows = assistant.measure(interface, tiny_models["llama"])
    assert [row["feature"] for row in rows] == features
    assert all(row["tiny ms"] > 0 and row["usual ms"] > 0 for row in rows)
