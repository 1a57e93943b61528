import json
import os
from pathlib import Path

import numpy as np
import pytest

from everlearn import EverlearnError
from everlearn.jobs.experiments.results import Estimate, averaged, estimate
from everlearn.jobs.experiments.runner import Run, Suite, run

calls = []


def square(number, seed, data=None):
    calls.append((number, seed))
    if number < 0:
        raise EverlearnError("a negative number")
    return {"square": np.float32(number**2 + seed), "steps": np.eye(2).T}


def squares(*numbers, **settings):
    runs = [Run(f"n={n}", square, {"number": n} | settings, s) for n in numbers for s in (0, 1)]
    calls.clear()
    return Suite("squares", runs)


def test_the_interval_is_students():
    assert estimate([1, 2, 3]) == Estimate(2, pytest.approx(4.3027 / 3**0.5, 1e-4), 3)
    assert estimate([5]) == Estimate(5, None, 1)


def test_only_numbers_that_differ_become_estimates():
    rows = [{"n": 4, "bits": 1.0, "by": "a", "all": [1]}, {"n": 4, "bits": 3.0, "by": "b"}]
    assert averaged(rows) == {"n": 4, "bits": estimate([1, 3]), "by": "a, b"}


def test_results_hold_settings_versions_and_hardware(tmp_path):
    run(squares(3), tmp_path)
    (file,) = tmp_path.glob("*.json")
    results = json.loads(file.read_text())
    assert results["settings"] == {"number": 3}
    assert results["versions"]["numpy"] == np.__version__
    assert results["hardware"]["system"]
    assert results["tables"][0]["rows"][0]["square"]["mean"] == 9.5


def test_a_failure_is_named_and_finished_runs_are_kept(tmp_path):
    with pytest.raises(EverlearnError, match="n=-1, seed 0: a negative number"):
        run(squares(2, -1), tmp_path)
    resumed = run(squares(2, 3), tmp_path)
    assert calls == [(3, 0), (3, 1)]
    assert resumed.tables == run(squares(2, 3)).tables


def test_changed_data_damage_and_fresh_each_repeat_runs(tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    data.write_text("one")
    run(squares(2, data=data), out)
    next(out.glob("runs/*.json")).write_text("{")
    run(squares(2, data=data), out)
    assert len(calls) == 1
    run(squares(2, data=data), out, fresh=True)
    assert len(calls) == 2
    data.write_text("other")
    run(squares(2, data=data), out)
    assert len(calls) == 2


def test_results_stay_out_of_the_data(tmp_path):
    with pytest.raises(EverlearnError, match="read as data"):
        run(squares(2, data=tmp_path), tmp_path / "out")


def test_unkept_runs_last_only_until_the_suite_ends(tmp_path):
    run(squares(2), tmp_path, keep=False)
    assert not list(Path(tmp_path).rglob("*.json"))


def test_jobs_run_in_other_processes_and_keep_their_order():
    runs = [Run(str(n), lambda n: {"n": n, "process": os.getpid()}, {"n": n}) for n in range(4)]
    rows = run(Suite("pids", runs), jobs=2).tables[0].rows
    assert [row["n"] for row in rows] == [0, 1, 2, 3]
    assert os.getpid() not in {row["process"] for row in rows}
