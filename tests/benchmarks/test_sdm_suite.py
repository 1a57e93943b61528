from benchmarks.sdm import speed


def test_speed_is_measured_without_the_peers(tables, monkeypatch):
    monkeypatch.setattr(speed, "optional_peer", lambda name: None)
    [search], memory = tables("hamming", "--most-codes", 1000).values()
    assert (search["codes"], search["batch, times faiss"]) == (1000, None)
    assert [row["passes"] > 1 for row in memory] == [False, True, False] * 2
