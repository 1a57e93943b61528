import pytest

from everlearn.llm import Assistant
from everlearn.serve.app import create_app
from everlearn.serve.local import LocalModel


def saying(text):
    return {"model": "any", "messages": [{"role": "user", "content": text}], "max_tokens": 12}


@pytest.fixture
def assistant(tmp_path, tiny_models):
    with Assistant(tmp_path / "assistant", tiny_models["llama"], lazy=True) as opened:
        yield opened


@pytest.fixture
def local(assistant, serve):
    return lambda **given: serve(create_app(LocalModel(assistant), **given))


def test_the_official_client_chats_streams_and_is_remembered(assistant, local):
    client, _ = local(user="default")
    create = client.chat.completions.create
    assert [each.id for each in client.models.list()] == [assistant.model]
    assert client.models.retrieve(assistant.model).owned_by == "everlearn"
    create(**saying("Remember that I live in Lima."), user="ana")
    whole = create(**saying("Where do I live?"), safety_identifier="ana")
    assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("Lima.", "stop")
    assert whole.everlearn["stated"][0]["text"] == "I live in Lima"
    assert client.responses.create(input="Where do I live?", user="ana").output_text == "Lima."
    asked = saying("Where do I live?") | {"temperature": 1, "seed": 3}
    free = create(**asked)
    *chunks, last = create(**asked, stream=True, stream_options={"include_usage": True})
    text = free.choices[0].message.content
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == text != "Lima."
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("length", free.usage)
    stopped = create(**asked, stop=[text[6:9]])
    assert stopped.choices[0].message.content == text[: text.index(text[6:9])]


def test_a_request_that_names_nobody_is_answered_and_not_kept(assistant, local):
    client, _ = local()
    answer = client.chat.completions.create(**saying("Remember that my card is 4111."))
    assert answer.usage.completion_tokens > 0
    assert "names no user" in answer.everlearn["notice"]
    assert assistant.users() == []


def test_a_quick_repeat_of_a_body_counts_once(assistant, local):
    client, _ = local(user="default")
    for _ in range(3):
        client.chat.completions.create(**saying("I like tea."))
    assert (assistant.facts(), [each.count for each in assistant.episodes()]) == ([], [1, 1])


def test_a_turn_keeps_its_scope_and_metadata_and_erases_nothing(assistant, local):
    client, _ = local(user="ana")
    create = client.chat.completions.create
    create(**saying("My PIN is 4821."), metadata={"app": "bank"}, extra_body={"agent_id": "teller"})
    (kept,) = [each for each in assistant.episodes("ana") if each.role == "user"]
    assert (kept.scope, kept.metadata) == ("teller", {"app": "bank"})
    offered = create(**saying("Please delete my PIN."))
    assert offered.choices[0].message.content.endswith(offered.everlearn["notice"])
    assert assistant.memory.get(kept.id, "ana") == kept


def test_facts_are_taught_listed_and_deleted(assistant, local):
    _, http = local(user="default")
    fact = http.post("facts", json={"text": "I live in Lima.", "user": "a/b"}).json()
    http.post("memories", json={"text": "We went hiking", "user": "a/b"})
    found = http.get("memories", params={"user": "a/b", "query": "Where do I live?"}).json()
    assert [each["answer"] for each in found["facts"]] == ["Lima"]
    assert [each["text"] for each in found["episodes"]] == ["We went hiking"]
    assert http.delete(f"memories/{fact['id']}").status_code == 404
    gone = http.delete(f"memories/{fact['id']}", params={"user": "a/b"}).json()
    assert (gone["facts"], assistant.facts("a/b")) == ([fact["id"]], [])
    assert http.get("versions").json() == {"versions": []}


def test_what_the_local_model_cannot_do_is_refused_before_anything_is_kept(assistant, local):
    _, http = local(user="default")
    for field, body in [
        ("temperature", saying("Hi") | {"temperature": 9}),
        ("n", saying("Hi") | {"n": 2}),
        ("messages", saying([{"type": "image_url"}])),
        ("messages", saying("word " * 2000) | {"stream": True}),
    ]:
        answer = http.post("chat/completions", json=body)
        assert (answer.status_code, answer.json()["error"]["param"]) == (400, field)
    assert assistant.users() == []
