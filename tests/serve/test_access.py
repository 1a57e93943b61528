import json
import socket
import threading
from contextlib import ExitStack

import pytest

from everlearn import EverlearnError
from everlearn.serve.access import Access, read_keys
from everlearn.serve.door import Limits

ANA, PROXY = "ana-0123456789abcdef", "proxy-0123456789abcdef"


def saying(text, **more):
    return {"model": "any", "messages": [{"role": "user", "content": text}], **more}


def bearing(key):
    return {"authorization": f"Bearer {key}"}


def test_a_request_that_names_nobody_has_no_memory(front, mock, memory, caplog):
    memory.remember("My card is 4111.")
    _, http = front()
    for stream in (False, True):
        answer = http.post("chat/completions", json=saying("What is my card?", stream=stream))
        assert "ENABLE_FORWARD_USER_INFO_HEADERS" in answer.headers["x-everlearn-notice"]
        assert "ENABLE_FORWARD_USER_INFO_HEADERS" in answer.text
    assert caplog.text.count("names no user") == 1
    assert "4111" not in str(mock.received)
    assert (http.get("memories").status_code, memory.count()) == (400, 1)


def test_open_webuis_header_names_the_user_unless_something_disagrees(front, memory, keyed):
    _, http = front(access=keyed, user="default")

    def status(key, header=None, **body):
        headers = bearing(key) | ({"X-OpenWebUI-User-Id": header} if header else {})
        return http.post("chat/completions", json=saying("Hi", **body), headers=headers).status_code

    assert [status(PROXY, "ben"), status(ANA), status(ANA, "ana")] == [200] * 3
    assert [status(ANA, "cy"), status(ANA, user="cy"), status(PROXY, "cy", user="di")] == [403] * 3
    assert [status(PROXY), status("wrong")] == [400, 401]
    assert memory.users() == ["ana", "ben"]


def test_a_users_key_reaches_nobody_else(front, memory, keyed):
    for user in ("ana", "ben"):
        memory.remember("Hi", user)
    _, http = front(access=keyed)
    assert http.get("users", headers=bearing(ANA)).json() == {"users": ["ana"]}
    assert http.get("users", headers=bearing(PROXY)).json() == {"users": ["ana", "ben"]}
    for method, path in [("DELETE", "users/ben"), ("GET", "export?user_id=ben")]:
        assert http.request(method, path, headers=bearing(ANA)).status_code == 403
    behind_tls = {"host": "memory.example", "origin": "https://memory.example"}
    assert http.get("me", headers=bearing(ANA) | behind_tls).json()["user"] == "ana"


def test_keys_are_checked_when_read(tmp_path):
    with pytest.raises(EverlearnError, match="needs API keys"):
        Access("0.0.0.0")
    for content, cause in (
        (f'[users]\na = "{ANA}"\nb = "{ANA}"', "twice"),
        ('proxies = ["short"]', "16"),
        ("", "must hold"),
        (f'[users]\nproxies = ["{PROXY}"]', "ASCII text"),
    ):
        (path := tmp_path / "keys.toml").write_text(content)
        with pytest.raises(EverlearnError, match=cause):
            read_keys(path)


def test_each_refusal_has_openais_shape(front, memory):
    _, http = front(limits=Limits(body=1 << 20), user="default")
    cases = [
        (400, {"content": b"{"}),
        (400, {"json": saying("Hi", messages=[])}),
        (400, {"json": saying("Hi", messages="Hi")}),
        (400, {"json": saying("Hi", messages=[{"role": "king", "content": "Hi"}])}),
        (400, {"json": saying("Hi", user="")}),
        (400, {"content": b'{"messages": [{"role": "user", "content": "Hi"}], "top_p": NaN}'}),
        (400, {"json": saying("Hi", deep=json.loads("[" * 300 + "]" * 300))}),
        (413, {"json": saying("x" * 20_000_000)}),
        (413, {"content": iter([b" " * 1_000_000] * 20)}),
        (403, {"json": saying("Hi"), "headers": {"host": "example.org"}}),
        (403, {"json": saying("Hi"), "headers": {"origin": "http://example.org"}}),
        (403, {"json": saying("Hi"), "headers": {"origin": "http://127.0.0.1:1"}}),
    ]
    answers = [(status, http.post("chat/completions", **request)) for status, request in cases]
    answers += [
        (404, http.get("nothing")),
        (400, http.delete("memories/x")),
        (405, http.put("memories")),
    ]
    for status, answer in answers:
        assert answer.status_code == status
        assert set(answer.json()["error"]) == {"message", "type", "param", "code"}
    assert memory.users() == []


def test_a_full_queue_is_refused_and_recovers(front, mock):
    mock.scripts = [["Once", release := threading.Event()]]
    client, http = front(limits=Limits(queue=1))
    chunks = client.chat.completions.create(**saying("Hi"), stream=True)
    assert http.get("models").status_code == 429
    assert http.get("../health").json() == {"status": "busy"}
    release.set()
    assert list(chunks)
    assert client.with_options(max_retries=5).models.list().data


@pytest.mark.parametrize("stall_seconds", [60, 0.2])
def test_stalled_uploads_take_no_place_and_leave_no_traceback(front, caplog, stall_seconds):
    _, http = front(limits=Limits(queue=2, stall_seconds=stall_seconds))
    start = b"POST /v1/memories HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{"
    with ExitStack() as stack:
        for _ in range(40):
            stalled = stack.enter_context(
                socket.create_connection(("127.0.0.1", http.base_url.port))
            )
            stalled.sendall(start)
        if stall_seconds < 1:
            assert b" 408 " in stalled.recv(4096)
        else:
            assert http.get("models").is_success
    assert http.get("../health").json() == {"status": "ok"}
    assert not [each for each in caplog.records if each.levelname == "ERROR"]
