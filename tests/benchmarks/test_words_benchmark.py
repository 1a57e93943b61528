"""The word model's benchmark runs from end to end on a little invented text. No speed is judged."""

import base64
import importlib.util
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.samples import access_log, invented_language

ROOT = Path(__file__).parents[2]
ONCE = "--kernels", "host", "--rounds", 1

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")
needs_peers = pytest.mark.skipif(
    not (ROOT / "build/kenlm/bin/lmplz").exists()
    or not all(map(importlib.util.find_spec, ["kenlm", "sentencepiece", "datatrove"])),
    reason="needs `make kenlm`, kenlm, sentencepiece and datatrove",
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Good pages are in the language that is learned, and bad ones are noise."""
    folder, rng = tmp_path_factory.mktemp("data"), random.Random(0)
    prose = invented_language(seed=1, size=260_000)
    pages = [prose[at : at + 1000].decode() for at in range(200_000, 260_000, 1000)]
    noise = [base64.b64encode(rng.randbytes(750)).decode() for _ in pages]
    labelled = [{"text": text, "label": int(text in pages)} for text in pages + noise]
    mix = [{"text": text, "kind": "wiki" if text in pages else "b64"} for text in pages + noise]
    files = {
        "wikipedia/train-0.txt": prose[:100_000],
        "wikipedia/train-1.txt": prose[100_000:200_000],
        "wikipedia/test.jsonl": json_lines({"text": page} for page in pages),
        "quality/dclm.jsonl": json_lines(labelled),
        "quality/tq-is.jsonl": json_lines(labelled),
        "quality/junk-mix.jsonl": json_lines(mix),
        "domains/1.txt": prose[:30_000],
        "domains/2.txt": access_log(seed=1, lines=300),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def run(part, data, *options):
    command = [sys.executable, "-m", "benchmarks", "words", part, data, "--work", data / "work"]
    return subprocess.run(
        list(map(str, [*command, *options])), cwd=ROOT, capture_output=True, text=True
    )


def tables(part, data, *options):
    done, found = run(part, data, "--json", *options), {}
    assert done.returncode == 0, done.stderr
    for row in map(json.loads, done.stdout.splitlines()):
        found.setdefault(row.pop("table"), []).append(row)
    return found


@needs_peers
def test_kenlm_on_the_same_tokens_pays_about_what_the_word_model_pays(data):
    bits = {row["model"]: row["bits_per_byte"] for row in tables("bits", data)["Wikipedia"]}
    assert bits["KenLM, same tokens, probing"] == pytest.approx(bits["words"], rel=0.03)


@needs_peers
def test_prose_ranks_above_noise_and_only_the_best_share_is_kept(data):
    aurocs, kept = tables("decisions", data).values()
    assert all(row["dclm"] == row["tq_is"] == 1 for row in aurocs if row["model"] == "words")
    counts = {row["model"]: (row["wiki"], row["b64"]) for row in kept if row["mix"] == "junk-mix"}
    assert counts["all pages"] == (60, 60)
    assert counts["words"] == counts["default"] == (36, 0)


@needs_peers
def test_speed_has_each_input_peer_and_clock(data):
    found = tables("speed", data, *ONCE)
    assert len({(row["input"], row["peer"]) for row in found["Scoring, the lower ratio"]}) == 6
    assert len({(row["work"], row["clock"]) for row in found["Learning, the lower ratio"]}) == 4


def test_filter_is_measured_with_each_bound(data):
    rows = tables("filter", data, *ONCE, "--size", 1)["Filter"]
    assert [(row["input_mb"], row["bound"]) for row in rows] == [
        (1, "--max"),
        (1, "--max-percentile"),
    ]


def test_a_checkout_has_the_same_bits_as_itself(data):
    found = tables("bytes", data, *ONCE, "--older", ROOT / "src", "--preset", "fast")
    final = {row["checkout"]: row["final"] for row in found["Byte presets on the domains"]}
    assert final["older"] == final["current"] != final["current, adapt"]


def test_missing_data_is_named_in_one_line(tmp_path):
    done = run("decisions", tmp_path)
    assert done.returncode == 1
    assert done.stderr.splitlines() == [f"everlearn: {tmp_path} has no wikipedia/train-*.txt*"]
