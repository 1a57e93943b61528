import asyncio
import json

import pytest
from mcp import Client

from everlearn.serve.mcp import create_server


@pytest.fixture
def http(front):
    return front(user="ana")[1]


def texts(found):
    return [each["text"] for each in found]


def test_every_field_is_kept_and_can_be_searched_by(http):
    new = {"text": "<b>We hiked</b>", "agent_id": "guide", "metadata": {"km": 12}}
    kept = http.post("memories", json=new | {"time": "2024-05-31T09:30Z"}).json()
    assert (kept["scope"], kept["metadata"], kept["time"]) == ("guide", {"km": 12}, 1717147800)
    assert http.get(f"memories/{kept['id']}").json() == kept
    http.post("memories", json={"text": "We hiked again"})
    for condition in ({"agent_id": "guide"}, {"where": '{"km": {"gt": 9}}'}, {"until": 1.72e9}):
        for query in ({}, {"query": "hiking"}):
            found = http.get("memories", params=condition | query).json()
            assert (texts(found["episodes"]), found["total"]) == ([new["text"]], 1)
    assert "We hiked again" in http.post("briefing", json={"query": "hike"}).json()["briefing"]
    assert http.get("scopes").json() == {"scopes": ["guide"]}


def test_batches_and_chats_are_paged_exported_and_imported(http, memory):
    items = [f"Note {number}" for number in range(5)]
    http.post("memories", json={"items": items, "time": 1e9})
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    http.post("memories", json={"messages": chat, "time": 1e9})
    pages = [http.post("memories/search", json={"limit": 3}).json()]
    while pages[-1]["next"]:
        asked = {"limit": 3, "before": pages[-1]["next"]}
        pages.append(http.post("memories/search", json=asked).json())
    assert [text for page in pages for text in texts(page["memories"])][::-1] == [
        *items,
        "Hi",
        "Hello",
    ]
    exported = list(map(json.loads, http.get("export").text.splitlines()))
    http.post("memories", json={"items": exported, "user_id": "ben"})
    assert [(each.text, each.time) for each in memory.episodes("ben")] == [
        (each.text, 1e9) for each in memory.episodes("ana")
    ]


def test_a_memory_is_edited_and_erased_by_its_owner_alone(http, memory):
    pin = memory.remember("My PIN is 4821.", "ana", "bank", {"a": 1})
    memory.remember("I like tea.", "ana", "home")
    path = f"memories/{pin.id}"
    for method in ("GET", "PATCH", "DELETE"):
        assert http.request(method, path, params={"user": "ben"}).status_code == 404
    edited = http.patch(path, json={"text": "My PIN is 7305.", "scope": None}).json()
    assert (edited["id"], edited["scope"], edited["metadata"]) == (pin.id, None, {"a": 1})
    for trial in (
        http.delete(path, params={"dry_run": True}),
        http.post("forget", json={"text": "my PIN", "dry_run": True}),
        http.post("forget", json={"where": {"a": 1}, "dry_run": True}),
    ):
        assert trial.json()["dry_run"]
        assert texts(trial.json()["erased"]) == ["My PIN is 7305."]
    assert len(http.delete("users/ana", params={"dry_run": True}).json()["erased"]) == 2
    assert memory.count("ana") == 2
    assert http.post("forget", json={"text": "my PIN"}).json()["episodes"] == [pin.id]
    http.post("forget", json={"scope": "home"})
    assert memory.count("ana") == 0


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "memories", {"text": "Hi", "run_id": "7"}),
        ("POST", "memories", {"text": "Hi", "items": ["Ho"]}),
        ("POST", "memories", {"text": "Hi", "scope": "a", "agent_id": "b"}),
        ("POST", "memories", {"text": "Hi", "time": "soon"}),
        ("POST", "memories", {"items": ["Hi", {"text": "Ho", "colour": 1}]}),
        ("POST", "memories", ["Hi"]),
        ("POST", "chat/completions", {"messages": [{"role": "user", "content": "Hi"}], "time": 1}),
        ("POST", "forget", {}),
        ("POST", "forget", {"text": "tea", "since": 1}),
        ("POST", "forget?scope=home", {"scope": "work"}),
        ("GET", "memories?where=tea", None),
        ("GET", "memories?scope=a&scope=b", None),
        ("DELETE", "users/ana?dryrun=true", None),
        ("DELETE", "users/ana?agent_id=work", None),
        ("DELETE", f"memories/{2**70}", None),
    ],
)
def test_input_that_would_be_dropped_is_refused(http, memory, method, path, body):
    kept = memory.remember("I like tea.", "ana", "work")
    assert http.request(method, path, json=body).status_code == 400
    assert memory.episodes("ana") == [kept]


def test_mcp_tools_serve_one_user(memory):
    others = memory.remember("Ben went hiking.", "ben")

    async def session():
        async with Client(create_server(memory, "ana")) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            kept = await call("remember", text="I hiked.", metadata={"km": 3}, time="2024-05-31")
            await call("remember_many", items=["I like tea.", "My PIN is 4821."], scope="home")
            (found,) = (await call("recall", query="hiking", where={"km": 3}))["episodes"]
            assert (found["id"], found["date"]) == (kept["id"], "2024-05-31")
            await call("update", **kept, text="I hiked far.")
            assert (await call("get", **kept))["metadata"] == {"km": 3}
            assert "hiked far" in (await call("briefing", query="hiking"))["result"]
            assert "run_id" in await call("remember", text="Hi", run_id="7")
            assert "no fact or episode" in await call("forget", id=others.id)
            assert (await call("forget_matching", text="my PIN"))["dry_run"]
            listed = await call("list_memories", limit=1)
            assert (listed["total"], listed["scopes"]) == (3, ["home"])
            await call("forget_matching", scope="home", dry_run=False)
            await call("forget", **kept)

    asyncio.run(session())
    assert (memory.episodes("ana"), memory.episodes("ben")) == ([], [others])


def test_mcp_exports_and_erases_a_whole_user(memory):
    others = memory.remember("Ben went hiking.", "ben")

    async def session():
        async with Client(create_server(memory, "ana")) as client:

            async def call(tool, **arguments):
                return (await client.call_tool(tool, arguments)).structured_content

            await call("remember", text="Rule one.", role="document", speaker="Jo", scope="work")
            await call("import_chat", messages=[{"role": "user", "content": x} for x in "ab"])
            first = await call("export", limit=2)
            last = await call("export", limit=1, after=first["next"])
            items = first["items"] + last["items"]
            assert (items, last["next"]) == (list(memory.export("ana")), None)
            assert (items[0]["role"], items[0]["speaker"]) == ("document", "Jo")
            assert await call("forget_user") == {"facts": 0, "episodes": 3, "dry_run": True}
            assert memory.count("ana") == 3
            await call("forget_user", dry_run=False)
            assert memory.users() == ["ben"]
            assert len((await call("remember_many", items=items))["ids"]) == 3

    asyncio.run(session())
    assert memory.episodes("ben") == [others]


def test_a_missing_endpoint_is_named(http):
    assert "GET /v1/responses/7" in http.get("responses/7").json()["error"]["message"]


@pytest.mark.filterwarnings("error")
def test_a_wrong_path_or_field_is_told_what_there_is(http):
    assert "POST /v1/memories/search" in http.post("search", json={}).json()["error"]["message"]
    assert "limit" in http.post("memories/search", json={"k": 1}).json()["error"]["message"]
