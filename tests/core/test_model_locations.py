"""Models that are compressed, or at a URL."""

import gzip
import os
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from xopen import xopen

from everlearn import Classifier, ConflictError, ModelFileError, StreamModel
from everlearn.core.compression import COMPRESSIONS, compression_of

TEXT = "the cat sat on the mat\n"


@pytest.fixture
def model(command):
    model = StreamModel("fast")
    model.learn(TEXT * 20)
    model.save("model")
    return model


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path):
    """Gives the URL of a file in the working folder."""
    handler = partial(QuietHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None  # A client that wants only the header hangs up.
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield lambda name: f"http://127.0.0.1:{server.server_port}/{name}"
        server.shutdown()


@pytest.mark.parametrize("suffix", COMPRESSIONS)
def test_a_name_says_how_to_compress(model, suffix, monkeypatch):
    model.save(f"model{suffix}")
    with xopen(f"model{suffix}", "rb", threads=0) as file:
        assert file.read() == Path("model").read_bytes()
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))
    assert StreamModel.load(f"model{suffix}").score(TEXT) == model.score(TEXT)
    assert os.listdir("temporary") == []


def test_a_compressed_model_stays_so_under_any_name(command, model):
    Path("packed").write_bytes(gzip.compress(Path("model").read_bytes()))
    stale = StreamModel.load("packed")
    assert command("learn", "packed", stdin=b"more").status == 0
    assert compression_of(Path("packed")) == ".gz"
    assert StreamModel.load("packed").bytes_learned == model.bytes_learned + 4
    with pytest.raises(ConflictError):
        stale.save("packed")


def test_a_plain_model_opens_under_a_compressed_name(model):
    os.rename("model", "model.gz")
    assert StreamModel.load("model.gz").score(TEXT) == model.score(TEXT)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda whole: gzip.compress(whole)[:-50], "cannot read bad.gz"),
        (lambda whole: gzip.compress(whole[:-50]), "bad.gz is not an everlearn model"),
        (lambda whole: gzip.compress(whole[:20]), "bad.gz is not an everlearn model"),
        (lambda whole: gzip.compress(whole[:-1] + b"!"), "bad.gz is damaged"),
        (lambda whole: gzip.compress(TEXT.encode()), "bad.gz is not an everlearn model"),
        (lambda whole: gzip.compress(b""), "bad.gz is not an everlearn model"),
    ],
)
def test_damage_is_blamed_on_the_compressed_file(model, spoil, cause):
    Path("bad.gz").write_bytes(spoil(Path("model").read_bytes()))
    with pytest.raises(ModelFileError, match=cause):
        StreamModel.load("bad.gz")


def test_every_command_that_only_reads_takes_a_url(command, model, served):
    model.save("model.zst")
    Classifier().fit(["where is my parcel"], ["track"]).save("labels.gz")
    Path("text").write_text(TEXT)
    assert StreamModel.load(served("model")).score(TEXT) == model.score(TEXT)
    for line in (
        "score {} text",
        "score {} text --workers 2",
        "filter {} text --json --minus {}",
        "complete {} the",
    ):
        local = command(*line.replace("{}", "model").split())
        remote = command(*line.replace("{}", served("model.zst")).split())
        assert (remote.status, remote.out) == (0, local.out), remote.err
    assert command("info", served("model")).out == command("info", "model").out
    assert command("merge", "both", served("model"), "model.zst").status == 0
    assert command("learn", served("model"), "text", "-o", "next").status == 0
    assert "track" in command("classify", "predict", served("labels.gz"), "text").out


@pytest.mark.parametrize(
    ("line", "name", "cause"),
    [
        ("info {}", "absent", "not found"),
        ("score {} text", "text", "is not an everlearn model"),
        ("compact {} small", "model", "cannot be compacted"),
        ("learn {} text -o new --preset words", "model", "cannot be changed"),
        ("learn {} text", "model", "can only be read"),
        ("unlearn {} text", "model", "can only be read"),
        ("merge {} model model", "new", "can only be read"),
    ],
)
def test_messages_leave_out_a_urls_secrets(command, model, served, line, name, cause):
    Path("text").write_text(TEXT)
    url = served(name).replace("://", "://me:hunter2@") + "?signature=hunter2"
    result = command(*line.format(url).split())
    assert result.refused(cause), result.err
    assert served(name) in result.err
    assert "hunter2" not in result.err
    assert sorted(os.listdir()) == ["model", "text"]
