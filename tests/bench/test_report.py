import base64
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.colors import to_hex

from everlearn.bench.report import render
from everlearn.bench.report.charts import pictures
from everlearn.jobs.experiments.results import Chart, HeatMap, Results, Table, estimate, to_json
from everlearn.jobs.experiments.runner import Run, Suite, run

HOSTILE = '_</td><script>alert("$\\x$")</script>\x07 हिन्दी'


def views(finished):
    rows = [
        {HOSTILE: HOSTILE, "x": x, "y": estimate([x, x + 1]), "none": None} for x in (1, 10, 100)
    ]
    return [
        Table(HOSTILE, rows, HOSTILE),
        Table("empty", []),
        Chart("lines", HOSTILE, rows, "x", "y", HOSTILE, log_x=True, log_y=True),
        Chart("bars", "bars", rows, HOSTILE, "y", "x"),
        Chart("scatter", "no points", rows, "none", "y", HOSTILE, log_y=True),
        HeatMap("map", [[1, None]], [HOSTILE, "b"], [HOSTILE], HOSTILE, HOSTILE, HOSTILE),
    ]


@pytest.fixture
def results(command):
    return run(Suite("toy", [Run(HOSTILE, dict, {"note": HOSTILE})], views, HOSTILE), "out")


def test_the_page_stands_alone_and_names_stay_text(command, results):
    assert command("report", "out").status == 0
    page = Path("report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "1.5000 ± 6.3531" in page
    assert all(
        link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    drawings = [ElementTree.fromstring(base64.b64decode(p)) for p in re.findall('64,(.*?)"', page)]
    showing_the_name = ["_</td><script>" in "".join(drawing.itertext()) for drawing in drawings]
    assert showing_the_name == [True, True, False, True]


def test_appended_and_indented_files_are_read(command, results, monkeypatch):
    monkeypatch.setattr("everlearn.bench.report.page.pictures", lambda charts: [])
    Path("two.jsonl").write_bytes(b"\xef\xbb\xbf" + (to_json(results) + b"\r\n") * 2)
    Path("one.json").write_text(json.dumps(json.loads(to_json(results)), indent=2))
    for _ in range(2):
        assert command("report", "two.jsonl", "one.json", "-o", "page.html").status == 0
    headings = re.findall("<h2>(.*)</h2>", Path("page.html").read_text(encoding="utf-8"))
    assert headings == ["toy, 1 of 3", "toy, 2 of 3", "toy, 3 of 3"]


def test_measures_are_named_in_words_and_learners_are_ranked():
    finals = {"slow": estimate([3, 4]), "lost": None, "best": 2.0, "tied": 2.0}
    rows = [{"learner": name, "final": bits, "bwt": 0.1, "fwt": 1} for name, bits in finals.items()]
    chart = Chart("scatter", "", rows, "bwt", "final", "learner")
    page = render([Results("toy", "", {}, {}, {}, [Table("t", rows)], [chart], [])])
    ranks = re.findall(r"<tr><td>(\d?)</td><td[^>]*>(\w+)", page)
    assert ranks == [("1", "best"), ("1", "tied"), ("3", "slow"), ("", "lost")]
    headings = re.findall("<th[^>]*>(.*?)</th>", page)[2:]
    assert [each.endswith("(lower is better)") for each in headings] == [True] * 3
    assert "opposite sign" in page
    assert b"forgetting (lower" in base64.b64decode(re.findall('64,(.*?)"', page)[0])


def test_a_series_keeps_its_colour_when_another_has_no_points():
    rows = [{"name": "a", "x": None, "y": 1}, {"name": "b", "x": 1, "y": 1}]
    ((_, picture),) = pictures([Chart("scatter", "", rows, "x", "y", "name")])
    assert [to_hex(c).encode() in base64.b64decode(picture) for c in ("C0", "C1")] == [False, True]


@pytest.mark.parametrize("text", ["", "words", "{}", "[1]", '{"suite": 5}', '{"suite": "cut'])
def test_other_files_are_refused(command, text):
    Path("other.json").write_text(text)
    assert command("report", "other.json").refused("other.json holds no benchmark results")
    assert not Path("report.html").exists()


def test_only_a_report_is_ever_overwritten(command, results):
    (stored,) = Path("out").glob("*.json")
    assert command("report", "out", "-o", stored).refused("is no report")
    assert command("report", "out", "-o", "out").refused("cannot write")
    assert command("report", "absent").refused("absent")
