"""`stored/` holds files, and a model that version 0.1.0 learned from them."""

import shutil
from pathlib import Path

import pytest

from everlearn import StreamModel


@pytest.fixture
def names(command):
    shutil.unpack_archive(Path(__file__).parent / "stored/learned-by-0.1.0.tar.xz", filter="data")
    return [source.name for source in StreamModel.load("model").sources]


@pytest.mark.parametrize("options", [(), ("--shards", 2, "--workers", 1)])
def test_what_the_released_version_learned_is_not_learned_again(command, names, options):
    assert len(names) == 11
    Path("accents.txt").rename("renamed.txt")
    paths = [name.replace("accents.txt", "renamed.txt") for name in names]
    for more in paths, ["windows.csv", "windows.txt", "--encoding", "cp1252"]:
        assert "Learned 0 bytes" in command("learn", "model", *more, *options).err


@pytest.mark.parametrize("options", [(), ("--shards", 2, "--workers", 1)])
@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("accents.txt", "new\n"),
        ("accents.jsonl", '{"text": "new"}\n'),
        ("lines.json", '{"text": "new"}\n'),
        ("quotes.tsv", "4\tnew\n"),
    ],
)
def test_only_the_new_end_of_a_grown_file_is_learned(command, names, name, more, options):
    with open(name, "a") as file:
        file.write(more)
    assert "Learned 4 bytes" in command("learn", "model", name, *options).err
