import asyncio
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import openai
import pytest
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse
from mcp import Client
from playwright.sync_api import expect, sync_playwright

from everlearn import EverlearnError
from everlearn.serve.access import Access, read_keys
from everlearn.serve.app import create_app
from everlearn.serve.door import Limits
from everlearn.serve.mcp import create_server
from everlearn.serve.upstream import Upstream

ANA, PROXY = "ana-0123456789abcdef", "proxy-0123456789abcdef"


def saying(text):
    return {"model": "any", "messages": [{"role": "user", "content": text}], "max_tokens": 12}


@pytest.fixture
def serve():
    """Runs an app on a free loopback port, and gives an OpenAI client and a plain one."""
    with ExitStack() as stack:

        def start(app):
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/"
            http = stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=60))
            return openai.OpenAI(
                base_url=url, api_key="none", max_retries=0, http_client=http
            ), http

        yield start


def test_the_official_client_chats_streams_and_is_remembered(serve, assistant):
    client, http = serve(create_app(assistant, limits=Limits(body=4 << 20), user="default"))
    create = client.chat.completions.create
    assert [each.id for each in client.models.list()] == [assistant.model]
    create(**saying("Remember that I live in Lima."), user="ana")
    whole = create(**saying("Where do I live?"), safety_identifier="ana")
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("Lima.", "stop")
    assert whole.everlearn["stated"][0]["text"] == "I live in Lima"
    free = create(**saying("Where do I live?"), temperature=1, seed=3)
    *chunks, last = create(
        **saying("Where do I live?"),
        temperature=1,
        seed=3,
        stream=True,
        stream_options={"include_usage": True},
    )
    assert (
        "".join(each.choices[0].delta.content or "" for each in chunks)
        == free.choices[0].message.content
        != "Lima."
    )
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("length", free.usage)
    text = free.choices[0].message.content
    stopped = create(**saying("Where do I live?"), temperature=1, seed=3, stop=[text[6:9]])
    assert stopped.choices[0].message.content == text[: text.index(text[6:9])]
    assert http.get("../health").json() == {"status": "ok"}


def test_a_request_that_names_nobody_has_no_memory(serve, assistant):
    _, http = serve(create_app(assistant))
    answer = http.post("chat/completions", json=saying("My card is 4111."))
    assert "ENABLE_FORWARD_USER_INFO_HEADERS" in answer.headers["x-everlearn-notice"]
    assert (http.get("memories").status_code, assistant.users()) == (400, [])
    header = {"X-OpenWebUI-User-Id": "ana"}
    http.post("chat/completions", json=saying("Hi"), headers=header)
    clash = http.post("chat/completions", json=saying("Hi") | {"user": "ben"}, headers=header)
    assert (clash.status_code, assistant.users()) == (403, ["ana"])


def test_a_quick_repeat_of_a_body_counts_once(serve, assistant):
    client, _ = serve(create_app(assistant, limits=Limits(body=4 << 20), user="default"))
    for _ in range(3):
        client.chat.completions.create(**saying("I like tea."))
    assert (assistant.facts(), [each.count for each in assistant.episodes()]) == ([], [1, 1])


def test_memories_are_added_searched_and_deleted(serve, assistant):
    _, http = serve(create_app(assistant, limits=Limits(body=4 << 20), user="default"))
    fact = http.post("facts", json={"text": "I live in Lima.", "user": "a/b"}).json()
    http.post("memories", json={"text": "<b>We went hiking</b>", "user": "a/b"})
    found = http.get("memories", params={"user": "a/b", "query": "Where do I live?"}).json()
    assert [each["text"] for each in found["facts"] + found["episodes"]] == [
        "I live in Lima",
        "<b>We went hiking</b>",
    ]
    assert http.delete(f"memories/{fact['id']}").status_code == 404
    assert http.delete(f"memories/{fact['id']}", params={"user": "a/b"}).json()["facts"] == [
        fact["id"]
    ]
    assert len(http.delete("users/a%2Fb").json()["episodes"]) == 1
    assert assistant.users() == []
    assert http.get("versions").json() == {"versions": []}
    assert "default-src 'self'" in http.get("../").headers["content-security-policy"]


def test_each_refusal_has_openais_shape(serve, assistant):
    _, http = serve(create_app(assistant, limits=Limits(body=4 << 20), user="default"))
    cases = [
        (400, {"content": b"{"}),
        (400, {"json": saying("Hi") | {"messages": []}}),
        (400, {"json": saying("Hi") | {"messages": [{"role": "king", "content": "Hi"}]}}),
        (400, {"json": saying("Hi") | {"temperature": 9}}),
        (400, {"json": saying("Hi") | {"n": 2}}),
        (400, {"json": saying("Hi") | {"user": ""}}),
        (400, {"json": saying([{"type": "image_url"}])}),
        (400, {"json": saying("word " * 2000) | {"stream": True}}),
        (413, {"json": saying("x" * 5_000_000)}),
        (413, {"content": iter([b" " * 1_000_000] * 5)}),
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
    assert assistant.users() == []


def test_a_key_is_one_users_or_a_proxys(serve, assistant, tmp_path):
    with pytest.raises(EverlearnError, match="needs API keys"):
        Access("0.0.0.0")
    (path := tmp_path / "keys.toml").write_text(
        f'\ufeffproxies = ["{PROXY}"]\r\n[users]\r\nana = "{ANA}"'
    )
    client, http = serve(create_app(assistant, Access("0.0.0.0", read_keys(path))))
    ana, proxy = (client.with_options(api_key=key).chat.completions.create for key in (ANA, PROXY))
    with pytest.raises(openai.AuthenticationError):
        client.models.list()
    with pytest.raises(openai.PermissionDeniedError):
        ana(**saying("Hi"), user="ben")
    with pytest.raises(openai.BadRequestError):
        proxy(**saying("Hi"))
    ana(**saying("Hi"))
    proxy(**saying("Hi"), user="ben")
    assert http.delete("users/ben", headers={"authorization": f"Bearer {ANA}"}).status_code == 403
    assert assistant.users() == ["ana", "ben"]
    for content, cause in (
        (f'[users]\na = "{ANA}"\nb = "{ANA}"', "twice"),
        ('proxies = ["short"]', "16"),
        ("", "must hold"),
        (f'[users]\nproxies = ["{PROXY}"]', "ASCII text"),
    ):
        path.write_text(content)
        with pytest.raises(EverlearnError, match=cause):
            read_keys(path)


def test_a_full_queue_is_refused_and_recovers(serve, assistant, monkeypatch):
    entered, release, reply = threading.Event(), threading.Event(), assistant.reply

    def slow(*arguments, **options):
        entered.set()
        release.wait()
        return reply(*arguments, **options)

    monkeypatch.setattr(assistant, "reply", slow)
    client, http = serve(create_app(assistant, limits=Limits(queue=1), user="default"))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(client.chat.completions.create, **saying("Hi"))
        entered.wait()
        statuses = [
            http.post("chat/completions", json=saying("Hi")).status_code,
            http.get("../health").status_code,
        ]
        release.set()
    assert statuses == [429, 200]
    assert first.result().choices
    assert http.get("models").is_success


def test_an_upstream_gets_the_memories_and_everything_else_as_sent(serve, assistant):
    mock, received = FastAPI(), []
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}

    @mock.post("/v1/chat/completions")
    async def answer(request: Request):
        received.append((body := await request.json(), request.headers["authorization"]))
        if body["model"] == "missing":
            return JSONResponse({"error": {"message": "no such model"}}, 404)
        if body.get("stream"):
            events = [
                f"data: {json.dumps({'choices': [{'delta': {'content': each}}]})}\n\n"
                for each in ("With ", "Priya.")
            ]
            return StreamingResponse(
                iter([*events[0], events[1], "data: [DONE]\n\n"]), media_type="text/event-stream"
            )
        return {
            "choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [call]}}]
        }

    upstream = Upstream(assistant, str(serve(mock)[1].base_url), "theirs")
    create = serve(create_app(assistant, upstream=upstream, user="default"))[
        0
    ].chat.completions.create
    asked = saying("We went hiking with Priya.") | {
        "tools": [{"type": "function", "function": {"name": "look"}}]
    }
    assert (
        create(**asked, extra_body={"top_k": 3}).choices[0].message.tool_calls[0].to_dict() == call
    )
    assert received[0] == (asked | {"top_k": 3}, "Bearer theirs")
    asked["messages"] += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "I like eels."},
    ]
    create(**asked)
    assert received[1][0]["messages"] == asked["messages"]
    assert (
        "".join(
            each.choices[0].delta.content
            for each in create(**saying("Who did I hike with?"), stream=True)
        )
        == "With Priya."
    )
    assert "hiking with Priya" in received[2][0]["messages"][0]["content"]
    assert [(each.text, each.count) for each in assistant.episodes()] == [
        ("With Priya.", 1),
        ("Who did I hike with?", 1),
        ("We went hiking with Priya.", 1),
    ]
    with pytest.raises(openai.NotFoundError, match="no such model"):
        create(**saying("Hi") | {"model": "missing"})
    assert len(received) == 4


def test_mcp_tools_serve_one_user(assistant):
    others = assistant.remember("Ben went hiking.", "ben")

    async def session():
        async with Client(create_server(assistant, "ana")) as client:
            assert [each.name for each in (await client.list_tools()).tools] == [
                "remember",
                "recall",
                "forget",
            ]
            kept = (
                await client.call_tool("remember", {"text": "Remember that I went hiking."})
            ).structured_content
            found = (await client.call_tool("recall", {"query": "hiking"})).structured_content
            assert (found["facts"], [each["id"] for each in found["episodes"]]) == (
                [],
                [kept["id"]],
            )
            refusal = await client.call_tool("forget", {"id": others.id})
            assert refusal.is_error
            assert "no fact or episode" in refusal.content[0].text
            await client.call_tool("forget", kept)

    asyncio.run(session())
    assert (assistant.episodes("ana"), assistant.episodes("ben")) == ([], [others])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_chats_shows_text_as_text_and_forgets(serve, assistant):
    _, http = serve(create_app(assistant, limits=Limits(body=4 << 20), user="default"))
    assistant.teach("I live in", "<b>Lima</b>")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(str(http.base_url.join("/")))
        page.get_by_label("Message").fill("Where do I live?")
        page.get_by_text("Send").click()
        expect(page.locator("#log .assistant")).to_have_text("<b>Lima</b>.", timeout=60_000)
        expect(page.locator("#recalled")).to_contain_text("its neurons wrote the reply")
        page.locator("#facts button").click()
        expect(page.locator("aside")).not_to_contain_text("Lima")
    assert assistant.facts() == []
