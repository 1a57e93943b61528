import csv
import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.samples import labelled_phrases
from everlearn.bench.sdm import load, patterns, premark
from everlearn.sdm.packed import ones


@pytest.fixture
def tables(command):
    def run(*arguments):
        result = command("bench", *arguments, "--json")
        assert result.status == 0, result.err
        return [table["rows"] for table in json.loads(result.out)["tables"]]

    return run


class WordCounts:
    """Stands in for a sentence encoder."""

    def __init__(self, name):
        pass

    def encode(self, texts):
        from sklearn.feature_extraction.text import HashingVectorizer

        return HashingVectorizer(n_features=64).transform(texts).toarray()


@pytest.fixture
def phrases(command, monkeypatch):
    monkeypatch.setattr(patterns, "SentenceEncoder", WordCounts)
    patterns.embeddings.cache_clear()
    Path("data").mkdir()
    for part in ("train", "test"):
        with open(f"data/phrases_{part}.csv", "w", newline="") as file:
            rows = zip(*labelled_phrases(0, 600, 5), strict=True)
            csv.writer(file).writerows([("text", "label"), *rows])
    return "data"


@pytest.mark.parametrize(("density", "changed"), [(0.5, 100), (0.05, 10)])
def test_noise_flips_bits_or_moves_ones(density, changed):
    chance = np.random.default_rng(0)
    rows = patterns.random_patterns(20, 1000, chance, density)
    assert set(ones(patterns.noisy(rows, 1000, 0.1, chance) ^ rows)) == {changed}


def test_the_sweep_is_the_papers_and_theory_predicts_it(tables):
    [summary], *_, advice = tables("premark", "--patterns", 40, "--bits", 256)
    assert summary["configurations"] == 1470
    assert summary["as predicted"] > 1430
    assert [row["exact"] >= 0.99 for row in advice] == [True, True]


def test_the_load_test_tells_the_designs_apart_and_is_drawn(tables, command, monkeypatch):
    monkeypatch.setattr(premark, "BITS", (32,))
    monkeypatch.setattr(load, "LOADS", (0.06, 0.12))
    monkeypatch.setattr(load, "NOISES", (0.1,))
    monkeypatch.setattr(load, "DENSITIES", (0.5,))
    *_, loaded, ages = tables("premark", "--load-test", "--patterns", 1, "-o", "out")
    classic, default, allocated = (row["exact"] for row in loaded[:3])
    assert classic < 0.5 < 0.95 < default <= allocated == 1
    assert [row["patterns"] for row in ages] == ["random, dense", "clustered, dense"]
    assert command("report", "out").status == 0
    assert "Measured against predicted recall" in Path("report.html").read_text(encoding="utf-8")


def test_too_few_texts_for_the_load_test_are_refused(phrases):
    with pytest.raises(load.EverlearnError, match="2,200 are needed"):
        load.measure("real", 0.5, 0, Path(phrases, "phrases_train.csv"), "any")


def test_fixed_locations_hold_more_than_any_classic_radius(tables):
    [rows] = tables("capacity", "--bits", 256, "--locations", 500, "--seeds", 1)
    held = {row["variant"]: row["random"] for row in rows}
    assert held["fixed"] > 2 * max(held[name] for name in held if name.startswith("classic"))


def test_simulation_bears_out_the_geometry_but_not_the_papers_critical_radius(tables):
    agrees = {row["source"]: row["within 15%"] for row in tables("theory")[0]}
    assert all(agrees[source] for source in ("Eq. 7", "Eq. 10", "Eq. 22", "critical_radius"))
    assert not agrees["Eq. 18"]


def test_every_encoder_is_measured_beside_cosine(tables, phrases):
    [rows] = tables("encoders", phrases, "--bits", 130, "--count", 400)
    assert len(rows) == 10
    assert min(row["10 in 100"] for row in rows[:-1]) > 0.45  # Chance keeps 0.31.
