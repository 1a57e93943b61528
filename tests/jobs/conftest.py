import json
from pathlib import Path

import pytest

from everlearn import StreamModel


@pytest.fixture
def corpus(command, texts):
    """In the working folder: a model of prose, and records of prose and of log lines in turn."""
    model = StreamModel("fast")
    model.learn(texts["prose"][:-20_000])
    model.save("model")
    pairs = zip(
        *(texts[name][-10_000:].splitlines()[1:101] for name in ("prose", "log")), strict=True
    )
    lines = [line.decode() for pair in pairs for line in pair]
    records = [{"id": n, "text": text, "tags": ["é", n]} for n, text in enumerate(lines)]
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    scores = model.score_many(lines).tolist()
    return [record | {"bits_per_byte": bits} for record, bits in zip(records, scores, strict=True)]


@pytest.fixture
def shards(corpus):
    """The same records as four files in a folder, one of them deeper than the rest."""
    lines = Path("in.jsonl").read_text().splitlines(True)
    names = ["a.jsonl", "b.jsonl", "c.jsonl", "deep/a.jsonl"]
    Path("shards/deep").mkdir(parents=True)
    for number, name in enumerate(names):
        Path("shards", name).write_text("".join(lines[50 * number : 50 * (number + 1)]))
    return names
