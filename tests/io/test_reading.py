import bz2
import codecs
import functools
import gzip
import lzma
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest
from xopen import xopen

from everlearn import EverlearnError
from everlearn.core import reading
from everlearn.core.reading import Dialect, Input
from everlearn.io.finding import find_inputs

TEXT = "première ligne\n\nदूसरी पंक्ति\n"
CLEAN = TEXT.encode()


def read(path):
    return b"".join(Input(str(path)).blocks())


@pytest.mark.parametrize("block", [1, 2, 3, 1 << 20])
@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN,
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        gzip.compress(CLEAN, mtime=0),
        bz2.compress(codecs.BOM_UTF8 + CLEAN),
        lzma.compress(CLEAN),
    ],
    ids=["clean", "bom", "crlf", "cr", "utf-16", "utf-16-be", "gzip", "bz2", "xz"],
)
def test_a_text_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, saved, block):
    monkeypatch.setattr(reading, "_BLOCK", block)
    (path := tmp_path / "text").write_bytes(saved)
    assert read(path) == CLEAN
    assert [line for lines in Input(str(path)).lines() for line in lines] == CLEAN.splitlines()


@pytest.mark.parametrize("raw", [b"caf\xe9 \x00\x80 \xed\xa0\x80 \xe2\x82", b"\xef", b"\xef\xbb"])
def test_bytes_that_are_not_utf8_pass_through(tmp_path, raw):
    (path := tmp_path / "text").write_bytes(raw)
    assert read(path) == raw


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_a_cut_archive_is_an_error(tmp_path, suffix):
    with xopen(path := tmp_path / f"text.{suffix}", "wb", threads=0) as file:
        file.write(CLEAN * 100)
    assert read(path) == CLEAN * 100
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(EverlearnError, match=f"cannot read .*text.{suffix}"):
        read(path)


def test_broken_utf16_is_named(tmp_path):
    (path := tmp_path / "text").write_bytes(TEXT.encode("utf-16")[:-1])
    with pytest.raises(EverlearnError, match="utf-16"):
        read(path)


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE_BYTES", 1 << 20)
    (path := tmp_path / "text").write_bytes(b"short\n" + b"x" * (3 << 20))
    with pytest.raises(EverlearnError, match="line 2: longer than the limit of 1 MiB"):
        list(Input(str(path)).lines())


def test_a_folder_gives_its_text_files_in_order(tmp_path, caplog):
    files = {"b": CLEAN, "a": TEXT.encode("utf-16"), "c/d.gz": gzip.compress(CLEAN)}
    for name, content in (
        files | {".git/config": CLEAN, ".env": CLEAN, "image": b"\x89\0"}
    ).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert [found.name for found in find_inputs(tmp_path)] == [
        str(tmp_path / n) for n in sorted(files)
    ]
    assert "2 hidden and 1 binary" in caplog.text


def test_missing_input_is_an_error(tmp_path):
    with pytest.raises(EverlearnError, match="absent: No such file"):
        find_inputs([tmp_path / "absent"])
    with pytest.raises(EverlearnError, match="no text files"):
        find_inputs(tmp_path)
    with pytest.raises(EverlearnError, match="expected a path"):
        find_inputs(None)


def test_progress_adds_up_to_the_stored_size(tmp_path):
    (path := tmp_path / "text").write_bytes(gzip.compress(CLEAN * 100_000))
    steps = []
    list(Input(str(path)).blocks(steps.append))
    assert sum(steps) == path.stat().st_size


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_wide_encoding_with_no_mark_must_be_named(tmp_path, encoding):
    (path := tmp_path / "text").write_bytes(TEXT.encode(encoding))
    with pytest.raises(EverlearnError, match=r"no byte order mark.*--encoding"):
        read(path)
    assert b"".join(Input(str(path), dialect=Dialect(encoding)).blocks()) == CLEAN


def test_globs(tmp_path):
    for name in ("b.txt", "a.txt", "c.md", "deep/d.txt", "[odd].txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(CLEAN)

    def names(pattern):
        return [
            found.name.removeprefix(f"{tmp_path}/") for found in find_inputs(tmp_path / pattern)
        ]

    assert names("?.txt") == ["a.txt", "b.txt"]
    assert names("**") == ["[odd].txt", "a.txt", "b.txt", "c.md", "deep/d.txt"]
    assert names("[odd].txt") == ["[odd].txt"]
    with pytest.raises(EverlearnError, match="no file matches"):
        names("*.pdf")


def test_a_url_may_name_a_file_a_folder_or_a_glob(tmp_path):
    files = fsspec.filesystem("memory")
    for name, content in {"b.gz": gzip.compress(CLEAN), "a": CLEAN, ".x/y": CLEAN}.items():
        files.pipe(f"/{tmp_path.name}/{name}", content)
    folder = f"memory://{tmp_path.name}"
    for url, count in {folder: 2, f"{folder}/*.gz": 1, f"{folder}/a": 1}.items():
        assert [b"".join(found.blocks()) for found in find_inputs(url)] == [CLEAN] * count
    with pytest.raises(EverlearnError, match="absent: not found"):
        find_inputs(f"{folder}/absent")


def test_http_is_streamed_and_its_secrets_are_not_repeated(tmp_path):
    (tmp_path / "text.gz").write_bytes(gzip.compress(CLEAN * 100_000, 0))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            site = f"127.0.0.1:{server.server_port}"
            (found,) = find_inputs(f"http://{site}/text.gz?token=secret")
            assert found.name == f"http://{site}/text.gz"
            assert b"".join(found.blocks(lambda count: None)) == CLEAN * 100_000
            with pytest.raises(EverlearnError, match="404") as refusal:
                find_inputs(f"http://{site}/absent?token=secret")
            assert "secret" not in str(refusal.value)
        finally:
            server.shutdown()
