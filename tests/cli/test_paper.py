import json
from pathlib import Path

import pytest

from everlearn.cmp import CMP

TEXT = "the cat sat on the mat\n"


@pytest.fixture
def small(command):
    CMP(32, steps=2, batch=2).save("m")
    Path("a.txt").write_text(TEXT)


def test_the_paper_preset_learns_scores_and_describes(command):
    assert command("learn", "m", "--preset", "paper", "--steps", 2, stdin=TEXT.encode()).status == 0
    info = json.loads(command("info", "m", "--json").out)
    assert (info["parameters"], info["domains"]) == (6_422_784, [len(TEXT)])
    assert "6,422,784" in command("info", "m").out
    scored = json.loads(command("score", "m", "--json", stdin=TEXT.encode()).out)
    assert scored["bits_per_byte"] == pytest.approx(CMP.load("m").score(TEXT))
    assert scored["bits_per_byte"] < 8


def test_each_file_is_a_domain(command, small):
    Path("empty.txt").touch()
    assert command("learn", "m", "a.txt", "empty.txt", "a.txt").status == 0
    assert CMP.load("m").domains == [len(TEXT)] * 2
    assert "the cat" in command("score", "m", "a.txt", "--by", "line").out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("learn m a.txt broken.gz", "broken.gz"),
        ("learn m a.txt --max-size 1GB", "fixed size"),
        ("learn m a.txt --workers 2", "shards"),
        ("learn m a.txt --device cuda:99", "cannot use device"),
        ("learn m a.txt --preset fast", "cannot be changed"),
        ("learn other a.txt --steps 5", "only for the paper preset"),
        ("complete m the", "'cmp' model"),
    ],
)
def test_a_mistake_changes_nothing(command, small, arguments, cause):
    Path("broken.gz").write_bytes(b"\x1f\x8b\x08 cut short")
    before = Path("m").read_bytes()
    assert command(*arguments.split()).refused(cause)
    assert Path("m").read_bytes() == before
