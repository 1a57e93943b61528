import json
from pathlib import Path


def test_the_upstream_suite_recalls_and_keeps_users_apart(tables, monkeypatch):
    monkeypatch.setattr("benchmarks.server.load._LONGEST_PAUSE", 0)
    said = [f"I counted {count} herons beside the harbour today." for count in range(20)]
    talk = {"conversation": {"session_1": [{"text": text} for text in said]}}
    Path("locomo10.json").write_text(json.dumps([talk | {"qa": [{"question": "How many?"}]}]))
    sizes = ["--memories", 30, "--requests", 2, "--clients", 3, "--seconds", 2]
    parts = ["--part", "first-token", "--part", "load"]
    first_token, (load,) = tables("upstream", ".", *sizes, *parts).values()
    assert first_token[-1]["recalled %"] == load["own recalled %"] == 100
    assert (load["failed"], load["crossed users"], load["lost"]) == (0, 0, 0)
