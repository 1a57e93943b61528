import json
from pathlib import Path

import numpy as np


def test_classes_are_learned_in_turn_beside_the_peers(benchmarks, phrases, wine):
    Path("data").mkdir()
    for part, texts, labels in [
        ("train", *phrases[:2]),
        ("test", *phrases[2:]),
        ("oos_test", "?!", "??"),
    ]:
        rows = map(",".join, zip(texts[:300], labels, strict=False))
        Path(f"data/toy_{part}.csv").write_text("\n".join(["text,label", *rows]))
    np.savez(
        "data/wine.npz", **dict(zip(["x_train", "y_train", "x_test", "y_test"], wine, strict=True))
    )
    result = benchmarks("classes", "data", "--step", 2, "--json", "--out", "results")
    tables = {table["title"]: table["rows"] for table in json.loads(result.out)["tables"]}
    for row in tables["Accuracy"]:
        if row["model"] == "everlearn":
            assert row["class by class"] == row["joint"] > 85
        if row["model"] == "SGD" and row["data"] == "toy":
            assert row["class by class"] < row["joint"] - 10
    assert tables["Confidence"][0]["out-of-scope AUROC"] == 100
    assert tables["Speed"][0]["learn one and predict, ms"] > 0
    assert benchmarks("classes", "data", "--data", "absent").refused("it has toy, wine")


def test_splitting_is_measured_beside_plain_learning(benchmarks, phrases):
    Path("data").mkdir()
    for part, (texts, labels) in {"train": phrases[:2], "test": phrases[2:]}.items():
        rows = [f"{text},{label}" for text, label in zip(texts, labels, strict=True)]
        Path(f"data/ag_{part}.csv").write_text("\n".join(["text,label", *rows]))
    (table,) = json.loads(benchmarks("pipelines", "data", "--part", "split", "--json").out)[
        "tables"
    ]
    (row,) = table["rows"]
    assert row["parts, by split_label"] > row["parts, by partial_fit"] + 30
