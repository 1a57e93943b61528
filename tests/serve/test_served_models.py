"""A classifier or a text model behind the server."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from fastapi.testclient import TestClient

from everlearn import Classifier, ModelFileError, StreamModel, WordModel
from everlearn.core import model_file
from everlearn.serve.access import Access, read_keys
from everlearn.serve.door import Limits
from everlearn.serve.models import create_app

LESSON = {"texts": ["close my account"], "labels": ["close"]}


@pytest.fixture
def path(tmp_path):
    Classifier().fit(["where is my parcel", "I want a refund"], ["track", "refund"]).save(
        tmp_path / "m"
    )
    return tmp_path / "m"


def client_of(path, *settings):
    return TestClient(
        create_app(path, *settings), "http://127.0.0.1", raise_server_exceptions=False
    )


def labels(client, *texts, **limits):
    answer = client.post("/v1/predict", json={"texts": texts, **limits}).json()
    return [each["label"] for each in answer["predictions"]]


def test_predicting_and_learning_at_once(path):
    client = client_of(path)
    assert labels(client, "my parcel", "zzz", threshold=0.5) == ["track", None]
    lessons = [{"texts": [f"word{n}"], "labels": [f"label {n % 4}"]} for n in range(24)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda each: client.post("/v1/learn", json=each).json(), lessons))
    assert answers == [{"learned": 1}] * 24
    assert Classifier.load(path).class_count_.tolist() == [6, 6, 6, 6, 1, 1]
    assert client.get("/v1/model").json()["examples"] == 26


@pytest.mark.parametrize(
    "body",
    [
        {"texts": [], "labels": []},
        {"texts": ["a", "b"], "labels": ["x"]},
        {"texts": ["a"], "labels": [1]},
        {"texts": ["a"], "labels": [None]},
        {"texts": ["a"], "labels": [" "]},
        {"texts": ["a"], "labels": [["x", "y"]]},
        {"texts": ["a"], "labels": [{"x": 1}]},
        {"texts": [1], "labels": ["x"]},
        {"texts": ["a"], "label": ["x"]},
        {"texts": ["a"], "labels": ["x"], "weights": [-1]},
    ],
)
def test_a_bad_request_changes_nothing(path, body):
    before = path.read_bytes()
    assert client_of(path).post("/v1/learn", json=body).status_code == 400
    assert path.read_bytes() == before


def test_what_could_not_be_saved_is_not_kept(path, monkeypatch):
    def full_disk(*_, **__):
        raise ModelFileError("no space left")

    client = client_of(path)
    monkeypatch.setattr(model_file, "write", full_disk)
    assert client.post("/v1/learn", json=LESSON).status_code == 500
    assert labels(client, "close my account") != ["close"]


def test_another_writer_is_followed(path):
    client = client_of(path)
    Classifier.load(path).partial_fit(["forgot my password"], ["login"]).save(path)
    assert labels(client, "password") == ["login"]
    client.post("/v1/learn", json=LESSON)
    assert Classifier.load(path).classes_.tolist() == ["close", "login", "refund", "track"]


def test_keys_and_limits(path, tmp_path):
    (tmp_path / "keys").write_text(f'[users]\nann = "{"k" * 20}"')
    client = client_of(path, Access(keys=read_keys(tmp_path / "keys")), Limits(body=200))
    assert client.post("/v1/learn", json=LESSON).status_code == 401
    client.headers["authorization"] = "Bearer " + "k" * 20
    assert client.post("/v1/predict", json={"texts": ["x" * 300]}).status_code == 413
    assert labels(client, "parcel") == ["track"]


@pytest.mark.parametrize("kind", [StreamModel, WordModel])
def test_a_text_model_scores_and_learns(kind, path):
    (model := kind()).learn("some other words\n")
    model.save(path, overwrite=True)
    client, body = client_of(path), {"texts": ["the quick brown fox"] * 5}
    before = client.post("/v1/score", json=body).json()["scores"]
    assert client.post("/v1/learn", json=body).json() == {"learned": 5}
    after = client.post("/v1/score", json=body).json()["scores"]
    assert after == kind.load(path).score_many(body["texts"]).tolist()
    assert after[0] < before[0] / 2


def test_what_is_acknowledged_survives_a_kill_and_needs_no_torch(path):
    script = "import sys; sys.modules['torch'] = None; from everlearn import cli; cli.main()"
    command = [sys.executable, "-c", script, "serve", str(path), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http\S+", line)))
            answer = httpx2.post(f"{url}/learn", json=LESSON, timeout=300, trust_env=False)
        finally:
            server.kill()
    assert answer.status_code == 200
    assert "close" in Classifier.load(path).classes_


def test_a_wrong_path_is_told_what_the_server_has(path):
    answer = client_of(path).post("/v1/score", json={"texts": ["a"]})
    assert answer.status_code == 404
    assert "POST /v1/predict" in answer.json()["error"]["message"]
