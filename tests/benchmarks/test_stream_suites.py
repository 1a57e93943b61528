"""The stream model's suites, on inputs too small for their times to mean anything."""

import numpy as np

from benchmarks.stream import peers
from everlearn.bench import domains


def test_endurance_and_sources_run(results, domain_folder):
    (run,) = results("endurance", domain_folder, "--drift", "1MB", "--max-size", "8MB")["runs"]
    assert all(row["model_mib"] < 8e6 / 2**20 for row in run["value"]["stages"])
    assert all(row["gap"] == row["worn"] - row["fresh"] for row in run["value"]["domains"])
    assert results("sources", "--count", 3)["runs"][0]["value"]["regimes"] == 3


def test_speed_names_what_kenlm_lacks(benchmarks, domain_folder):
    assert benchmarks("speed", domain_folder, "--kenlm", ".").refused("KenLM")


def test_ppmd_is_charged_for_the_test_text_alone():
    noise = np.random.default_rng(0).bytes(50_000)
    assert 8 < peers.ppmd([domains.split("noise", noise)])[0] < 9
    assert peers.ppmd([domains.split("echo", noise[:20_000] * 2)])[0] < 1
