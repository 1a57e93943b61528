"""The suites run from end to end on made-up data and an untrained model."""

import json
from dataclasses import asdict

import pytest
from tiny_language_models import save_family

from benchmarks.llm import editors, edits, serving
from everlearn.bench.llm import calmark
from everlearn.bench.llm.edit_sets import SPLITS


@pytest.fixture
def data(tmp_path, monkeypatch):
    for name in SPLITS:
        monkeypatch.setitem(SPLITS, name, {"test": slice(4), "calibration": slice(4, None)})
    records = [asdict(each) | {"locality_prompt": "The sea is"} for each in edits.invented_edits(8)]
    files = {
        f"facts/{name}.jsonl": records[::step] for name, step in zip(SPLITS, (1, -1), strict=True)
    }
    pair = {"sentence": "Fine.", "sentence1": "A cat.", "sentence2": "A dog.", "label": 1}
    pair |= {"context": "No. Ada won.", "question": "Who won?", "answers": {"text": ["Ada"]}}
    for task in ("sst2", "mrpc", "rte", "squad"):
        files |= {f"reasoning/{task}_{part}.jsonl": [pair] for part in ("train", "dev")}
    for name, rows in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("".join(json.dumps(each) + "\n" for each in rows))
    return tmp_path


def test_edits_are_scored_beside_a_peer(data, tiny_models, monkeypatch):
    monkeypatch.setattr(edits, "_calibration", lambda _: edits.Settings().relations)
    given = (data / "facts", "zsre", "test", tiny_models["llama"], 4)
    rows = {row["setting"]: row for row in edits.sequential(*given, 2)}
    # In a chat, an earlier turn on the same person leaves the answer to the untrained model.
    chat = rows.pop("through chat")
    assert chat["efficacy"] >= 50
    assert chat["locality"] == 100
    assert {row["efficacy"] for row in edits.sequential(*given[:-1], 1, 1)} == {100}
    assert {(row["efficacy"], row["locality"]) for row in rows.values()} == {(100, 100)}
    (peer,) = editors.peer(*given, 4, "the fact in the prompt")
    assert peer["efficacy"] == 0  # An untrained model cannot copy.
    # Sixty-four dimensions are too few to tell a fact from all of its near misses.
    wider = save_family("llama", data / "wider")
    (ours,) = edits.feed_forward(*given[:3], wider, 4, 4)
    assert (ours["efficacy"], ours["locality"]) == (100, 100)


def test_a_sequence_of_tasks_fills_a_triangle(data, tiny_models):
    result = calmark.sequence(data, "test", tiny_models["llama"], 2, "EWC", 0)
    assert [row.count(None) for row in result["matrix"]] == [0, 1, 2, 3, 4]
    assert [each["task"] for each in result["swaps"]] == result["tasks"]


def test_a_killed_server_loses_nothing_that_it_acknowledged(tiny_models):
    (row,) = serving.crashes(tiny_models["llama"], kills=1, seed=0)
    assert row["acknowledged"] > 0
    assert (row["lost"], row["crossed users"]) == (0, 0)
