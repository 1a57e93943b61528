import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest
from fastapi.responses import JSONResponse

from everlearn.serve.app import create_app
from everlearn.serve.upstream import Upstream

CALL = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}


def saying(*texts):
    roles = ("user", "assistant")
    messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"model": "any", "messages": messages}


def streamed(chunks):
    return "".join(each.choices[0].delta.content or "" for each in chunks)


def kept(memory):
    return [each.text for each in reversed(memory.episodes("ana"))]


@pytest.fixture
def create(front):
    return front(user="ana")[0].chat.completions.create


def test_all_but_the_memories_passes_through_as_sent(create, mock, memory):
    mock.scripts, mock.finish_reason = [[{"tool_calls": [CALL]}]], "tool_calls"
    tools = [{"type": "function", "function": {"name": "look"}}]
    asked = saying("We went hiking with Priya.") | {"tools": tools}
    answer = create(**asked, extra_body={"top_k": 3, "agent_id": "guide"})
    assert answer.choices[0].message.tool_calls[0].to_dict() == CALL
    assert (mock.received, mock.keys) == ([asked | {"top_k": 3}], ["Bearer theirs"])
    asked["messages"] += [
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "I like eels."},
    ]
    create(**asked, extra_body={"agent_id": "guide"})
    assert mock.received[1]["messages"] == asked["messages"]
    assert [(each.text, each.count, each.scope) for each in memory.episodes("ana")] == [
        ("Noted.", 1, "guide"),
        ("We went hiking with Priya.", 1, "guide"),
    ]


def test_memories_go_before_the_last_turn_and_nowhere_else(create, mock, memory):
    memory.remember("We went hiking with Priya.", "ana")
    create(**saying("Who did I hike with?"))
    ((role, content),) = [each.values() for each in mock.received[0]["messages"]]
    assert role == "user"
    assert "hiking with Priya" in content
    assert content.endswith("\n\nWho did I hike with?")
    photo = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 4_500_000}}
    parts = [photo, {"type": "text", "text": "Is that who I went hiking with?"}]
    earlier = [{"role": "system", "content": "Be brief."}, *saying("Hi", "Hello")["messages"]]
    create(model="any", messages=[*earlier, {"role": "user", "content": parts}])
    *before, last = mock.received[1]["messages"]
    assert (before, last["content"][1:]) == (earlier, parts)
    assert "hiking with Priya" in last["content"][0]["text"]


def test_a_stream_is_kept_without_its_thinking(create, mock, memory):
    pieces = ["<think>Priya", "?</think>", "With\u2028", "Priya."]
    mock.scripts = [[{"reasoning_content": "Hmm"}, *pieces]]
    reply = streamed(create(**saying("Who came?"), stream=True))
    assert reply == "".join(pieces)
    create(**saying("Who came?", reply, "Thanks"))
    assert mock.received[1]["messages"][1]["content"] == reply
    assert kept(memory) == ["Who came?", "With\u2028Priya.", "Thanks", "Noted."]


@pytest.mark.parametrize(
    "ending",
    [
        [None],
        [b'data: {"error": {"message": "out of memory"}}\n\ndata: [DONE]\n\n', None],
        [b'data: {"choices": [{"delta": {}, "finish_reason": "error"}]}\n\n', None],
        [b"data: <html>\n\n"],
    ],
)
def test_a_stream_that_fails_says_so_and_is_not_kept(create, mock, memory, ending):
    mock.scripts = [["The dose is", *ending]]
    with pytest.raises(openai.APIError, match=r"out of memory|upstream server failed"):
        streamed(create(**saying("What dose?"), stream=True))
    assert kept(memory) == ["What dose?"]


def test_a_stream_with_no_finish_reason_is_still_whole(create, mock, memory):
    mock.scripts = [["Two.", b"data: [DONE]\n\n", None]]
    assert streamed(create(**saying("How many?"), stream=True)) == "Two."
    assert kept(memory) == ["How many?", "Two."]


def test_a_caller_who_leaves_ends_the_upstreams_reply(create, mock, memory):
    mock.scripts = [["Once", threading.Event()]]
    with create(**saying("Tell a story"), stream=True) as chunks:
        next(chunks)
    assert mock.ended.wait(30)
    assert kept(memory) == ["Tell a story"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_upstreams_refusal_keeps_its_status_unless_it_is_of_our_key(create, mock, stream):
    mock.scripts = [
        JSONResponse({"error": {"message": "no such model", "code": "model_not_found"}}, 404),
        JSONResponse({"error": {"message": "wrong key: theirs"}}, 401),
    ]
    with pytest.raises(openai.NotFoundError) as missing:
        create(**saying("Hi"), stream=stream)
    assert missing.value.code == "model_not_found"
    with pytest.raises(openai.InternalServerError, match="EVERLEARN_UPSTREAM_KEY") as refused:
        create(**saying("Hi"), stream=stream)
    assert "theirs" not in str(refused.value)


@pytest.mark.parametrize("stream", [False, True])
def test_a_turn_is_answered_and_only_a_yes_erases(create, mock, memory, stream):
    def reply(*texts):
        answer = create(**saying(*texts), stream=stream)
        return streamed(answer) if stream else answer.choices[0].message.content

    memory.remember("My PIN is 4821.", "ana")
    assert reply("Forget about me. How was your day?").startswith("Noted.")
    offer = reply("Please delete my PIN.")
    assert offer.startswith("Noted.\n\n[Memory]")
    assert "My PIN is 4821." in kept(memory)
    assert "erased" in reply("Please delete my PIN.", offer, "Yes")
    assert "4821" not in " ".join(kept(memory)) + mock.prompt
    assert len(mock.received) == 3


def test_a_notice_never_breaks_json(create, mock, memory):
    memory.remember("My PIN is 4821.", "ana")
    mock.scripts = [["{}"]]
    answer = create(**saying("Please delete my PIN."), response_format={"type": "json_object"})
    assert answer.choices[0].message.content == "{}"
    assert "4821" in answer.everlearn["notice"]


def test_open_webuis_chores_neither_use_nor_fill_the_memory(create, mock, memory):
    memory.remember("My PIN is 4821.", "ana")
    title = "### Task:\nName this chat.\n<chat_history>\nUSER: What is my PIN?\n</chat_history>"
    system = {"role": "system", "content": "Be brief."}
    create(model="any", messages=[system, {"role": "user", "content": title}])
    create(**saying("Title, please: my PIN"), extra_headers={"X-Everlearn-Task": "title"})
    assert "4821" not in str(mock.received)
    assert kept(memory) == ["My PIN is 4821."]
    create(**saying("### Task:\nPlan my trip."), extra_headers={"X-Everlearn-Task": ""})
    assert kept(memory)[1] == "### Task:\nPlan my trip."


def test_open_webuis_sources_reach_the_model_but_not_the_memory(create, mock, memory):
    sent = "### Task:\nUse the context.\n<context>\nI am a lease.\n</context>\n\nWhen does it end?"
    create(**saying(sent))
    assert mock.received[0]["messages"][0]["content"] == sent
    assert kept(memory) == ["When does it end?", "Noted."]


def test_models_and_embeddings_come_from_the_upstream(front):
    client, http = front()
    assert client.models.retrieve("big/one").id == "big/one"
    assert http.post("embeddings", json={"input": "a"}).json()["data"] == [{"embedding": [1.0]}]
    for path in ("models/other", "files"):
        assert http.get(path).status_code == 404


def test_the_upstream_writes_summaries(front, mock, memory):
    turn = memory.remember("My sister Ilse plays the oboe.", "ana")
    mock.scripts = [["- Ilse plays the oboe."]]
    _, http = front(user="ana", summary_model="small")
    (summary,) = http.post("summaries", json={"model": "small"}).json()["memories"]
    assert (summary["text"], summary["role"]) == ("Ilse plays the oboe.", "summary")
    assert [each.id for each in memory.episodes("ana")] == [summary["id"], turn.id]
    assert mock.received[0]["model"] == "small"


def test_an_upstream_that_is_not_a_chat_server_is_named(memory, mock, serve):
    url = str(serve(mock.app)[1].base_url.join("/elsewhere"))
    client, _ = serve(create_app(Upstream(memory, None, url)))
    with pytest.raises(openai.NotFoundError, match="upstream server answered 404"):
        client.models.list()


def test_serving_a_memory_imports_no_pytorch():
    imports = "import sys, everlearn.cli, everlearn.serve.app, everlearn.serve.mcp"
    check = "assert not {'torch', 'everlearn.llm'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=True)


def test_requests_outlast_a_locked_database_and_hold_up_no_others(memory, mock, serve, monkeypatch):
    # An upstream with a name is looked up in a thread, which waiting requests must not use up.
    url = f"http://localhost:{serve(mock.app)[1].base_url.port}/v1"
    monkeypatch.setattr(os, "cpu_count", lambda: 1)  # asyncio then has five threads.
    client, http = serve(create_app(Upstream(memory, None, url)))
    memory.remember("I like tea.", "ben")
    arrived, draft = threading.Semaphore(0), memory.keeper.draft
    monkeypatch.setattr(memory.keeper, "draft", lambda turns: (draft(turns), arrived.release())[0])
    with (
        ThreadPoolExecutor(6) as pool,
        closing(sqlite3.connect(memory.folder / "assistant.sqlite3")) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        create = client.chat.completions.create
        waiting = [pool.submit(create, **saying("I like figs."), user=user) for user in "uvwxyz"]
        assert all(arrived.acquire(timeout=30) for _ in waiting)
        assert http.get("models").is_success
        assert http.get("memories", params={"user": "ben", "query": "tea"}).json()["episodes"]
        assert not any(each.done() for each in waiting)
    assert {each.result().choices[0].message.content for each in waiting} == {"Noted."}
    assert {memory.count(user) for user in "uvwxyz"} == {2}
