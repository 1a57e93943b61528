import pytest

from benchmarks.graph import neat_xor


@pytest.mark.parametrize("peer", [None, {"solved": True, "seconds": 100.0, "version": "2"}])
def test_xor_is_timed_beside_neat_if_that_is_installed(tables, monkeypatch, peer):
    monkeypatch.setattr(neat_xor, "peer", lambda *arguments: peer)
    ours, *theirs = tables("graph-neat", "--seeds", 2)["XOR"]
    assert (ours["table"], ours["solved"], ours["kept"]) == ("xor", 2, 2)
    assert [(row["solved"], row["kept"]) for row in theirs] == ([(2, None)] if peer else [])
