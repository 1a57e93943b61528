import json
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.samples import invented_language
from everlearn import EverlearnError, StreamModel
from everlearn.bench import audit_margins, backward_transfer, forward_transfer
from everlearn.bench.continual import Bigram, evaluate, mnist

TINY = "--seeds", 1, "--set", "steps=2", "--set", "length=32"

LEARNERS = """
import numpy as np

class Constant:
    def __init__(self, seed, bits=0.5):
        self.bits = bits + seed / 1000
    def learn(self, data):
        self.bits += 0.1
    def score_many(self, items):
        return [self.bits] * len(items)

def idle(): return Constant(0, bits=8)
def broken(): return Constant(0, bits=np.nan)
def needy(thing): pass
"""


@pytest.fixture
def folder(command, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    Path("mine.py").write_text(LEARNERS)
    Path("domains").mkdir()
    for seed in range(5):
        Path("domains", f"{seed}.txt").write_bytes(invented_language(seed, 3000))
    return "domains"


def tables(result):
    assert result.status == 0, result.err
    return [table["rows"] for table in json.loads(result.out)["tables"]]


def test_fwt_and_the_audit_for_one_two_and_three_domains():
    matrix = np.array([[2.0, 2.5, 3.0], [5.0, 2.0, 2.5], [9.0, 3.0, 4.5]])
    floor = [3.0, 3.0, 4.0]
    assert [forward_transfer(matrix[:n, :n], floor[:n]) for n in (1, 2, 3)] == [0, 2, 0.5]
    assert audit_margins(matrix, floor).tolist() == [1, 1, -0.5]
    with pytest.raises(EverlearnError, match="floor"):
        forward_transfer(matrix, floor[:2])


def test_the_floor_is_an_add_one_bigram():
    table = Bigram()
    table.learn("aab")
    assert table.score_many(["ab", ""]).tolist() == pytest.approx([np.log2(257 * 258 / 4) / 2, 0])


def test_evaluate_takes_an_object_and_texts(texts):
    trial = evaluate(StreamModel(), {name: text[:30_000] for name, text in texts.items()})
    assert trial.passed
    assert trial.bwt == backward_transfer(trial.matrix) < 0.2
    assert evaluate(Bigram(), texts).bwt is None


def test_a_users_learner_gets_seeds_and_a_failed_audit_hides_bwt(command, folder):
    names = "-l", "mine:Constant", "-l", "mine:idle"
    good, idle = tables(command("bench", "compare", folder, *names, "--json"))[0]
    assert good["final"]["mean"] == pytest.approx(1.043)
    assert good["final"]["count"] == 3
    assert (good["audit"], idle["audit"], idle["bwt"]) == ("passed", "FAILED 3 of 3", None)


def test_a_table_says_how_its_budget_was_changed(command, folder):
    changes = "--budget", "paper", "--set", "bits=1", "--validation", "--domains", 2
    result = command("bench", "compare", folder, "-l", "mine:Constant", *changes, "--json")
    table = json.loads(result.out)["tables"][0]
    assert "each of 2 domains" in table["title"]
    assert table["note"].endswith("was changed by bits=1. Scores are on validation text.")


def test_nan_stops_the_suite_and_keeps_the_finished_runs(command, folder):
    failed = command("bench", "compare", folder, "-l", "mine:Constant", "-l", "mine:broken")
    assert failed.status == 1
    assert "mine:broken, seed 42: the learner scored nan on 0.txt" in failed.err.splitlines()[-1]
    assert "Reusing 3 of 3" in command("bench", "compare", folder, "-l", "mine:Constant").err


def test_editing_a_learner_repeats_its_runs(command, folder):
    arguments = "bench", "compare", folder, "-l", "mine:Constant", "-o", "out"
    command(*arguments)
    assert "Reusing" in command(*arguments).err
    Path("mine.py").write_text(LEARNERS + "\n")
    assert "Reusing" not in command(*arguments).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-l gpt", "unknown learner"),
        ("-l absent:make", "No module named"),
        ("-l mine:absent", "no attribute"),
        ("-l mine:needy", "thing"),
        ("-l mine:np", "class or function"),
        ("-l fractions:Fraction", "lacks learn"),
        ("-l builtins:dict", "lacks learn"),
        ("-l everlearn.cmp:CMP.depth_line --set width=64", "width"),
        ("-l stream --set steps=3", "steps"),
        ("-l naive --set rate=fast", "rate"),
        ("-l cmp --device cuda:99", "cannot use device"),
        ("--set steps", "NAME=VALUE"),
        ("-l bigram -o domains/out", "read as data"),
    ],
)
def test_a_mistake_takes_one_line(command, folder, arguments, cause):
    assert command("bench", "compare", folder, *arguments.split()).refused(cause)


@pytest.mark.parametrize(("text", "cause"), [("", "2.txt is empty"), ("few", "2.txt is too short")])
def test_a_bad_domain_is_refused_before_any_work(command, folder, text, cause):
    Path(folder, "2.txt").write_text(text)
    assert command("bench", "compare", folder).refused(cause)


@pytest.mark.parametrize(
    ("suite", "rows"),
    [("compare", 7), ("cmp-seeds", 2), ("cmp-depth", 8), ("cmp-scale", 4), ("cmp-ablation", 12)],
)
def test_a_suite_measures_each_of_its_learners(command, folder, suite, rows):
    learners = tables(command("bench", suite, folder, *TINY, "--domains", 2, "--json"))[0]
    assert len({row["learner"] for row in learners}) == rows
    assert all(0 < row["final"] < 8.5 for row in learners)


def test_every_order_is_run(command, folder):
    runs = json.loads(command("bench", "cmp-orders", folder, *TINY, "--json").out)["runs"]
    assert len({tuple(run["value"]["trial"]["names"]) for run in runs}) == 120


def test_the_hilbert_curve_visits_each_cell_by_single_steps():
    curve = mnist.hilbert_curve(32)
    assert sorted(map(tuple, curve)) == list(np.ndindex(32, 32))
    assert (abs(np.diff(curve, axis=0)).sum(1) == 1).all()
    assert (np.ptp(curve.reshape(-1, 16, 2), axis=1) == 3).all()


def test_split_mnist_pairs_the_digits(command):
    labels = np.arange(20) % 10
    images = np.broadcast_to(labels[:, None, None] + 1, (20, 28, 28)).astype(np.uint8)
    np.savez("mnist.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    assert set(mnist.load(Path("mnist.npz"))[1].training) == {0, 3, 4}
    assert len(tables(command("bench", "cmp-mnist", "mnist.npz", *TINY, "--json"))[1]) == 5
    Path("text.npz").write_text("no archive")
    assert command("bench", "cmp-mnist", "text.npz").refused("not a sound NPZ")
