def test_the_step_is_timed_beside_the_dense_one(tables, domain_folder, monkeypatch):
    monkeypatch.setattr("benchmarks.cmp.step_speed._STEPS", 1)
    ((row,),) = tables("cmp-speed", domain_folder, "--r", 32, "--rounds", 1).values()
    assert min(row["dense_step_ms"], row["step_ms"]) > 0
    assert (row["times_as_fast"] > 1) == (row["dense_step_ms"] > row["step_ms"])
