import json
from pathlib import Path

import numpy as np
import pytest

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


def test_validation_never_touches_the_test_text(domain_folder):
    for full, tuning in zip(
        domains.load(domain_folder), domains.load(domain_folder, validation=True), strict=True
    ):
        assert tuning.training + b"".join(tuning.passages) == full.training


def measured(result):
    return json.loads(result.out)["runs"][0]["value"]


def test_bench_domains_reports_its_whole_matrix(command, domain_folder):
    result = measured(command("bench", "domains", domain_folder, "--json"))
    assert [row["domain"] for row in result["domains"]] == ["json", "log", "prose"]
    assert result["bwt"] == backward_transfer(result["matrix"])
    assert f"{result['final']:.4f}" in command("bench", "domains", domain_folder).out


def test_a_short_domain_is_named(command, domain_folder):
    Path(domain_folder, "stub").write_text("too short")
    assert command("bench", "domains", domain_folder).refused("stub is too short")
