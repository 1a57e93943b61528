import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.stream import peers
from everlearn import EverlearnError
from everlearn.bench import backward_transfer, domains, final_bits


@pytest.mark.parametrize(
    ("matrix", "bwt", "final"),
    [
        ([[2.0]], 0, 2),
        ([[2.0, 2.5], [7.0, 1.5]], 0.5, 2),
        ([[2.0, 9.0, 3.0], [np.nan, 2.0, 1.5], [np.nan, np.nan, 1.5]], 0.25, 2),
    ],
)
def test_metrics_for_one_two_and_three_domains(matrix, bwt, final):
    assert (backward_transfer(matrix), final_bits(matrix)) == (bwt, final)


@pytest.mark.parametrize("matrix", [[], [[1.0, 2.0]], [[1.0], [1.0, 2.0]], [[np.nan]], "text"])
def test_a_bad_matrix_is_refused(matrix):
    with pytest.raises(EverlearnError):
        backward_transfer(matrix)


@pytest.mark.parametrize(
    ("size", "training", "passages"),
    [(2560, 2304, 1), (150_404, 135_556, 58), (4_000_000, 3_800_000, 390)],
)
def test_the_split_follows_the_protocol(size, training, passages):
    text = np.random.default_rng(0).bytes(size)
    domain = domains.split("noise", text)
    assert domain.training == text[:training]
    assert b"".join(domain.passages) == text[-256 * passages :]


@pytest.fixture
def folder(command, texts):
    Path("domains").mkdir()
    for name, text in texts.items():
        Path("domains", name).write_bytes(text[:60_000])
    return "domains"


def test_validation_never_touches_the_test_text(folder):
    for full, tuning in zip(
        domains.load(folder), domains.load(folder, validation=True), strict=True
    ):
        assert tuning.training + b"".join(tuning.passages) == full.training


def measured(result):
    return json.loads(result.out)["runs"][0]["value"]


def test_bench_domains_reports_its_whole_matrix(command, folder):
    result = measured(command("bench", "domains", folder, "--json"))
    assert [row["domain"] for row in result["domains"]] == ["json", "log", "prose"]
    assert result["bwt"] == backward_transfer(result["matrix"])
    assert f"{result['final']:.4f}" in command("bench", "domains", folder).out


def test_a_short_domain_is_named(command, folder):
    Path(folder, "stub").write_text("too short")
    assert command("bench", "domains", folder).refused("stub is too short")


def test_endurance_and_sources_run(command, folder):
    worn = measured(
        command("bench", "endurance", folder, "--drift", "1MB", "--max-size", "8MB", "--json")
    )
    assert all(row["model_mib"] < 8e6 / 2**20 for row in worn["stages"])
    assert all(row["gap"] == row["worn"] - row["fresh"] for row in worn["domains"])
    assert measured(command("bench", "sources", "--count", 3, "--json"))["regimes"] == 3


def test_ppmd_is_charged_for_the_test_text_alone():
    noise = np.random.default_rng(0).bytes(50_000)
    assert 8 < peers.ppmd([domains.split("noise", noise)])[0] < 9
    assert peers.ppmd([domains.split("echo", noise[:20_000] * 2)])[0] < 1
