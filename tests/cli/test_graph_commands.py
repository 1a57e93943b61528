import json
from pathlib import Path

import numpy as np
import pytest

from everlearn.graph import Graph

POOL = "reservoir", "--set", "regions.pool.size=40"


def write_rows(name="rows.csv", header="a,b,label", count=200):
    points = np.random.default_rng(0).normal(size=(count, 2)).round(3)
    lines = [f"{a},{b},{'up' if a > b else 'down'}" for a, b in points]
    Path(name).write_text("\n".join([header, *lines]))


def test_evolve_ask_and_draw(command):
    done = command("graph", "evolve", "XOR", "-o", "xor.graph", "--json")
    assert json.loads(done.out)["answers"] == [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]
    assert command("graph", "ask", "xor.graph", "01", "11").out == "1\n0\n"
    assert command("graph", "draw", "xor.graph", "-o", "xor.svg").status == 0
    assert all(title in Path("xor.svg").read_text() for title in ("Topology", "Spikes", "Fitness"))
    assert command("graph", "evolve", "or", "-o", "xor.graph").refused("--overwrite")


def test_a_truth_table_may_be_a_file(command):
    Path("table.csv").write_text("p,q,implies\n0,0,TRUE\n0,1,TRUE\n1,0,FALSE\n1,1,TRUE\n")
    assert "p  q  implies\n0  0        1" in command("graph", "evolve", "table.csv").out
    assert "1  0        0" in command("graph", "teach", "table.csv").out
    Path("table.csv").write_text("Answer,p,q\n1,0,0\n1,0,1\n0,1,0\n1,1,1\n")
    assert "1  0       0" in command("graph", "teach", "table.csv").out
    Path("table.csv").write_text("p,q,r\n0,0,1\n0,0,0\n")
    assert command("graph", "evolve", "table.csv").refused("line 3: these bits have two answers")


HALF_ADDER = "a,b,sum,carry\n0,0,0,0\n0,1,1,0\n1,0,1,0\n1,1,0,1\n"


@pytest.mark.parametrize("verb", ["evolve", "teach"])
def test_a_table_with_two_answers_must_name_them_and_keeps_its_names(command, verb):
    Path("half.csv").write_text(HALF_ADDER)
    assert command("graph", verb, "half.csv").refused("--answer sum --answer carry")
    assert command("graph", verb, "half.csv", "--answer", "total").refused("total")
    done = command("graph", verb, "half.csv", "--answer=sum", "--answer=carry", "-o", "half.graph")
    assert done.out.split()[:20] == HALF_ADDER.replace(",", " ").split()
    assert command("graph", "ask", "half.graph", "11").out.split() == ["sum=0", "carry=1"]
    assert Graph.load("half.graph").columns == (["a", "b"], ["sum", "carry"])


def test_answers_that_come_first_are_not_taken_for_inputs(command):
    Path("half.csv").write_text("sum,carry,a,b\n0,0,0,0\n1,0,0,1\n1,0,1,0\n0,1,1,1\n")
    assert command("graph", "evolve", "half.csv").refused("which columns are answers?")


def test_a_table_may_hold_real_numbers(command):
    Path("t.csv").write_text("heat,damp,rot\n20.5,0.1,0\n31.5,0.9,1\n12.5,0.8,0\n29.5,0.2,0\n")
    assert "Right on every row" in command("graph", "evolve", "t.csv", "-o", "t.graph").out
    assert command("graph", "ask", "t.graph", "31.5,0.9", "12.5,0.8").out == "1\n0\n"
    assert command("graph", "ask", "t.graph", "31.5").refused("2 numbers")
    assert command("graph", "draw", "t.graph").status == 0


def test_an_environment_is_evolved_for_or_played(command):
    pytest.importorskip("gymnasium")
    done = command("graph", "evolve", "CartPole-v1", "--goal=100", "-o", "pole.graph", "--json")
    assert json.loads(done.out)["mean_reward"] > 90
    assert command("graph", "play", "pole.graph", "Acrobot-v1").refused("size mismatch")
    assert command("graph", "evolve", "Nowhere-v0").refused("cannot make Nowhere-v0")
    done = command("graph", "play", "agent", "CartPole-v1", "--episodes=3", "-o", "a", "--json")
    assert Graph.load("a").ticks == 2 * sum(json.loads(done.out)["rewards"])


def test_a_large_graph_is_drawn_by_regions(command):
    assert command("graph", "draw", "reservoir", "-o", "pool.svg").status == 0
    assert "600 edges" in Path("pool.svg").read_text()
    assert command("graph", "draw", "reservoir", "--only", "fitness").refused("not evolved")


def test_train_measures_before_and_after_and_can_go_on(command):
    write_rows()
    Path("mine.toml").write_text(command("graph", "example", "reservoir").out)
    result = json.loads(command("graph", "train", "mine.toml", "rows.csv", "--json").out)
    assert result["test_before"]["accuracy"] < 0.7 < 0.9 < result["test_after"]["accuracy"]
    assert (result["learning"], result["test_steps"]) == (["supervised (softmax)"], 40)
    assert Graph.load("mine.graph").predict([[1, -1], [-1, 1]]).tolist() == ["up", "down"]
    Path("new.csv").write_text("b,a\n-1,1\n")
    assert command("graph", "predict", "mine.graph", "new.csv").out == '{"answer": "up"}\n'
    Path("swapped.csv").write_text("label,b,a\nup,-1,1\ndown,1,-1\n")
    again = command("graph", "train", "mine.graph", "swapped.csv", "--holdout", 0, "--json")
    assert json.loads(again.out)["train_before"]["accuracy"] == 1


def test_a_row_of_totals_is_left_out(command):
    write_rows()
    clean = command("graph", "train", *POOL, "rows.csv")
    Path("rows.csv").write_text(Path("rows.csv").read_text() + "\n9000,7000,")
    totalled = command("graph", "train", *POOL, "rows.csv", "--overwrite")
    assert totalled.out == clean.out
    assert "have no target: 1" in totalled.err


def test_sequences_give_the_same_result_from_csv_and_npz(command):
    steps = np.random.default_rng(0).integers(2, size=(60, 4, 2))
    np.savez("data.npz", x=steps, y=steps[:, 0, 0])
    lines = [
        f"run {number},{a},{b},{run[0, 0] if step == 3 else ''}"
        for number, run in enumerate(steps)
        for step, (a, b) in enumerate(run)
    ]
    Path("data.csv").write_text("\n".join(["sequence,a,b,target", *lines]))
    first, second = (
        command("graph", "train", *POOL, name, "--overwrite", "--json").out
        for name in ("data.npz", "data.csv")
    )
    assert first == second
    assert json.loads(first)["mode"] == "sequences"
    Path("new.csv").write_text("a,b\n0,1\n1,1\n")
    assert "pass --sequential" in command("graph", "predict", "reservoir.graph", "new.csv").err
    assert json.loads(first)["test_after"]["accuracy"] == 1


def test_a_time_series_is_tested_on_its_end(command):
    wave = np.sin(np.arange(402) / 3)
    lines = [f"{wave[t]},0,{wave[t + 2]}" for t in range(400)]
    Path("wave.csv").write_text("\n".join(["now,unused,later", *lines]))
    options = "--set=regions.output.size=1", "--readout=regression", "--target=later", "--json"
    done = command("graph", "train", *POOL, "wave.csv", "--sequential", *options)
    assert json.loads(done.out)["test_after"]["r2"] > 0.9
    told, untold, apart = (
        command("graph", "predict", "reservoir.graph", "wave.csv", *how)
        for how in (["--sequential"], [], ["--independent"])
    )
    assert told.out == untold.out != apart.out
    again = json.loads(command("graph", "train", "reservoir.graph", "wave.csv", "--json").out)
    assert (again["mode"], again["test_before"]["r2"] > 0.9) == ("sequences", True)


def test_later_files_go_on_from_the_end_of_a_series(command):
    wave = np.sin(np.arange(420) / 5)
    for name, start, stop in [("first", 0, 400), ("more", 400, 406), ("next", 406, 409)]:
        lines = [f"{wave[t]},{wave[t + 8]}" for t in range(start, stop)]
        Path(f"{name}.csv").write_text("\n".join(["now,target", *lines]))

    def predicted(*arguments):
        lines = command("graph", "predict", "reservoir.graph", *arguments).out.splitlines()
        return [json.loads(line)["answer"][0] for line in lines]

    first = "graph", "train", *POOL, "first.csv", "--readout=regression", "--overwrite"
    assert "pass --sequential" in command(*first).err
    assert "seem" not in command(*first, "--sequential").err
    assert predicted("more.csv") == pytest.approx(wave[408:414], abs=0.01)
    scores = json.loads(command("graph", "train", "reservoir.graph", "more.csv", "--json").out)
    assert max(scores[each]["rmse"] for each in ("test_before", "test_after")) < 0.01
    assert predicted("next.csv") == pytest.approx(wave[414:417], abs=0.01)
    assert predicted("next.csv", "--restart") != pytest.approx(wave[414:417], abs=0.01)
    assert command("graph", "ask", "reservoir.graph", "1").refused("graph predict")


def test_the_reservoir_takes_its_sizes_from_a_table(command):
    Path("wide.csv").write_text("a,b,c,label\n" + "1,0,0,x\n0,1,0,y\n0,0,1,z\n" * 9)
    assert command("graph", "train", *POOL, "wide.csv").status == 0
    assert Graph.load("reservoir.graph").predict(np.eye(3)).tolist() == ["x", "y", "z"]
    Path("prices.csv").write_text("a,y\n" + "".join(f"{n},{n * 1.5}\n" for n in range(40)))
    assert command("graph", "train", *POOL, "prices.csv", "--overwrite").refused("regression")


def test_a_column_of_dates_points_to_the_option_that_leaves_it_out(command):
    Path("dated.csv").write_text("day,a,b,label\n" + "2025-01-01,1,2,x\n2025-01-02,2,1,y\n" * 9)
    assert command("graph", "train", *POOL, "dated.csv").refused("--input")
    assert command("graph", "train", *POOL, "dated.csv", "--input=a", "--input=b").status == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b,label\n1,2,x\n1,x\n3,4,y\n", "line 3: the header has 3 cells, and this row 2"),
        ("a,b,label\n1,two,x\n", "line 2: the field 'b' is 'two'"),
        ("a,b,c,label\n1,2,3,x\n", "has 2 inputs (regions.input.size), but the data has 3"),
        ("a,b,label\n" + "1,2,x\n1,2,y\n1,2,z\n" * 9, "the data has 3 classes"),
        ("label\nx\n", "no column left to be an input"),
        ("a,b,kind\n1,2,x\n", "no column called target"),
        ("a,b,label\n", "empty"),
        ("a,b,label\n1,2,\n", "has no targets"),
        ("sequence,a,b,label\n1,0,0,x\n2,0,0,x\n1,0,0,x\n", "must be together"),
        ("a,b,label\n" + "0,0,x\n" * 9, "the graph is silent"),
    ],
)
def test_bad_data_is_explained_and_nothing_is_saved(command, text, cause):
    Path("bad.csv").write_text(text)
    unbiased, sized = "--set=regions.pool.threshold=0", "--set=regions.input.size=2"
    assert command("graph", "train", *POOL, unbiased, sized, "bad.csv").refused(cause)
    assert not Path("reservoir.graph").exists()


def test_bad_archives_and_models_are_explained(command):
    np.savez("short.npz", x=np.ones((5, 2)), y=np.zeros(4))
    np.savez("ragged.npz", x=np.array([[1], [1, 2]], object), y=np.zeros(2))
    Path("text.npz").write_text("not an archive")
    Path("broken.toml").write_text("[regions\n")
    write_rows()
    for arguments, cause in [
        ((*POOL, "short.npz"), "5 inputs have 4 targets"),
        ((*POOL, "ragged.npz"), "ragged"),
        ((*POOL, "text.npz"), "not a sound NPZ"),
        ((*POOL, "missing.csv"), "missing.csv"),
        ((*POOL, "rows.csv", "-o", "rows.csv", "--overwrite"), "also an input"),
        ((*POOL, "rows.csv", "--set", "regions.pool.threshold=-9"), "the graph is seizing"),
        (("broken.toml", "rows.csv"), "line 1"),
        (("nothing", "rows.csv"), "neither a file nor a shipped model"),
    ]:
        assert command("graph", "train", *arguments).refused(cause), cause


def test_the_probe_reports_all_that_cognia_asks_for(command):
    report = command("graph", "probe", "leak", "--seeds", 2, "-o", "results").out
    for item in ("Training:", "Testing:", "by depth", "Confusion", "Seeds: 2", "±", "Topology"):
        assert item in report
    for item in ("Command: everlearn graph probe leak", "Negative results", "transient errors"):
        assert item in report
    assert command("graph", "probe", "leak", "--without", "workspace").refused("does not set")


def test_the_gates_suite_solves_and_keeps_a_gate(command):
    done = command("bench", "graph-gates", "xor", "--seeds", 2, "-o", "results", "--json")
    (row, *_) = json.loads(done.out)["tables"][0]["rows"]
    assert (row["table"], row["solved"], row["kept"]) == ("xor", 2, 2)
