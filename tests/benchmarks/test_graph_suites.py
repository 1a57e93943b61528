import pytest

from benchmarks.graph import neat_xor, readouts


@pytest.mark.parametrize("peer", [None, {"solved": True, "seconds": 100.0, "version": "2"}])
def test_xor_is_timed_beside_neat_if_that_is_installed(tables, monkeypatch, peer):
    monkeypatch.setattr(neat_xor, "peer", lambda *arguments: peer)
    ours, *theirs = tables("graph-neat", "--seeds", 2)["XOR"]
    assert (ours["table"], ours["solved"], ours["kept"]) == ("xor", 2, 2)
    assert [(row["solved"], row["kept"]) for row in theirs] == ([(2, None)] if peer else [])


def test_ridge_beats_a_linear_forecast(monkeypatch):
    monkeypatch.setattr(readouts, "peer", lambda *arguments: None)
    monkeypatch.setattr(readouts, "_TRAINED", 1000)
    rows = readouts.forecast("NARMA10", None, seed=0)
    assert rows["ridge"]["NRMSE"] < rows["linear in the last 20 inputs"]["NRMSE"]


def test_punishment_alone_lengthens_cart_pole(tables):
    pytest.importorskip("gymnasium")
    rows = {
        row["learner"]: row
        for row in tables("graph-reward", "--episodes=80", "--seeds=1")["Cart-pole"]
    }
    learned, unlearned = (
        rows[name]["steps at the end"]["mean"] for name in ("actor and critic", "no learning")
    )
    assert learned > 2 * unlearned
