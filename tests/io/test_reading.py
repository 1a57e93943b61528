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
from everlearn.core import reading, storage
from everlearn.core.errors import DamagedInputError
from everlearn.core.reading import Dialect, Input
from everlearn.io.finding import find_inputs
from everlearn.io.texts import whole_lines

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
    assert [
        line
        for first, lines in whole_lines(Input(str(path)))
        for line in enumerate(lines.splitlines(), first)
    ] == list(enumerate(CLEAN.splitlines(), 1))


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
        list(whole_lines(Input(str(path))))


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


def test_zstd_may_start_with_a_skippable_frame(tmp_path):
    with xopen(packed := tmp_path / "text.zst", "wb", threads=0) as file:
        file.write(CLEAN)
    (path := tmp_path / "text").write_bytes(b"\x50\x2a\x4d\x18\4\0\0\0size" + packed.read_bytes())
    assert read(path) == CLEAN


@pytest.fixture
def site():
    """A server that signs each redirect anew, stalls on request, and notes what it is asked."""
    asked, released = [], threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            is_moved = self.path == "/moved"
            self.send_response(302 if is_moved else 200)
            self.send_header("Location", f"/text?signature={len(asked)}")
            self.send_header("Content-Length", 0 if is_moved else len(CLEAN))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            if self.path == "/stalls":
                released.wait()
            elif self.path != "/moved":
                self.wfile.write(CLEAN[: 5 if self.path == "/breaks" else None])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        released.set()
        server.shutdown()


def test_a_signed_redirect_is_the_same_input_each_time(site):
    source = Input(f"{site[0]}/moved")
    assert source.details == source.details
    assert read(source.location) == CLEAN


def test_http_has_no_total_time_limit_and_a_stall_is_named(site, monkeypatch):
    assert storage.file_system(site[0])[0].client_kwargs["timeout"].total is None
    monkeypatch.setattr(storage, "_SILENT_SECONDS", 1)
    with pytest.raises(EverlearnError, match="timed out"):
        read(f"{site[0]}/stalls")


def test_a_broken_connection_is_not_taken_for_a_damaged_file(site):
    with pytest.raises(EverlearnError, match=r"cannot read .*: \w") as refusal:
        read(f"{site[0]}/breaks")
    assert not isinstance(refusal.value, DamagedInputError)


def test_http_goes_through_the_proxy(site, monkeypatch):
    url, asked = site
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", url)
    assert read(f"{url}/text") == CLEAN
    assert asked[-1] == f"{url}/text"  # Only a proxy is sent the whole address.
