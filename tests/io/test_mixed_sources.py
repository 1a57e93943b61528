"""Sources as they arrive together: in several encodings, in archives, or from Python."""

import json
import unicodedata
import zipfile
from pathlib import Path

import pytest

from everlearn import EverlearnError, StreamModel, WordModel

PLAIN = "le café est très bon !\n"
TYPED = unicodedata.normalize("NFD", PLAIN).replace(" !", "\xa0!")


@pytest.mark.parametrize("make", [WordModel, lambda: StreamModel("fast")])
def test_a_string_is_read_as_its_file_is(make, save):
    called, filed = make(), make()
    called.learn(TYPED * 20)
    filed.learn_files(save("a.txt", TYPED * 20).location)
    score = filed.score(PLAIN.encode())
    assert [called.score(PLAIN), filed.score(TYPED)] == pytest.approx([score] * 2)
    assert filed.score_many([TYPED, PLAIN.encode()]) == pytest.approx([score] * 2)
    assert filed.score_blocks(iter(TYPED)) == pytest.approx((score, len(PLAIN.encode())))
    assert len(set(filed.difference([TYPED, PLAIN], make()))) == 1
    assert filed.score(TYPED.encode()) > score
    assert len(filed.surprise(TYPED)) == len(TYPED.encode())


def test_a_string_and_its_file_unlearn_each_other(save):
    model, path = WordModel(), save("a.txt", TYPED).location
    model.learn(TYPED)
    model.unlearn_files(path)
    model.learn_files(path)
    model.unlearn(TYPED)
    assert not model.sources


@pytest.mark.parametrize("saved", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("padding", [0, 2**20 - 7, 2**21])
def test_an_encoding_leaves_utf8_files_alone(save, saved, padding):
    text = "\n" * padding + "le café"
    source = save("a.txt", text.encode(saved), encoding="cp1252")
    assert b"".join(source.blocks()) == text.encode()


def test_one_file_of_an_archive_is_unlearned_by_its_listed_name(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "books.zip", "w") as archive:
        archive.writestr("b/one.txt", "the first book\n")
        archive.writestr("b/two.txt", "the second book\n")
    (model := WordModel()).learn_files(path)
    first, second = model.sources
    model.unlearn_files(first.name)
    assert model.sources == [second]
    with pytest.raises(EverlearnError, match=r"holds no file b/three\.txt"):
        model.unlearn_files(path / "b/three.txt")


@pytest.fixture
def crawl(command):
    WordModel().save("model")
    Path("in").mkdir()
    Path("in/a.jsonl").write_text(json.dumps({"text": "one", "label": "x"}) + "\n")


def test_a_rerun_does_not_read_its_outputs_within_the_input(command, crawl):
    for _ in range(2):
        assert not command(
            "filter", "model", "in", "-o", "in/kept/", "--rejects", "in/rest/"
        ).status
    found = sorted(str(path) for path in Path("in").rglob("*.jsonl"))
    assert found == ["in/a.jsonl", "in/kept/a.jsonl", "in/rest/a.jsonl"]


@pytest.mark.parametrize(("kept", "rejects"), [("kept/", "rest.jsonl"), ("kept.jsonl", "rest/")])
def test_a_file_and_a_folder_are_not_mixed(command, crawl, kept, rejects):
    result = command("filter", "model", "in", "-o", kept, "--rejects", rejects)
    assert "both be folders" in result.err


def test_a_classifier_knows_json_by_its_start(command, crawl):
    piped = Path("in/a.jsonl").read_bytes()
    assert not command("classify", "learn", "classifier", "-", stdin=piped).status
    assert "x" in command("classify", "labels", "classifier").out


def test_a_named_binary_file_is_no_log(command, crawl):
    Path("core").write_bytes(b"\x7fELF\2\1\0\0\0" * 20)
    assert "binary" in command("watch", "logs.model", "core", "--once").err
    assert "binary" in command("diff", "core", "--good", "in").err
