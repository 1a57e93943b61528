import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

TOOL = {"type": "function", "name": "look", "parameters": {"type": "object"}, "strict": False}


def test_a_response_is_remembered_and_recalled(front, mock, memory):
    client, _ = front()
    answer = client.responses.create(
        model="any", input="We hiked with Priya.", user="ana", metadata={"app": "diary"}
    )
    Response.model_validate(answer.to_dict())
    assert (answer.output_text, answer.status, answer.usage.total_tokens) == (
        "Noted.",
        "completed",
        5,
    )
    assert memory.episodes("ana")[-1].metadata == {"app": "diary"}
    mock.finish_reason = "length"
    question = [{"role": "user", "content": [{"type": "input_text", "text": "Who hiked?"}]}]
    answer = client.responses.create(
        model="any", input=question, instructions="Be brief.", max_output_tokens=16, user="ana"
    )
    system, turn = mock.received[1]["messages"]
    assert (system["content"], mock.received[1]["max_tokens"]) == ("Be brief.", 16)
    assert "hiked with Priya" in turn["content"]
    assert (answer.status, answer.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_a_stream_of_thinking_text_and_calls_has_the_official_shape(front, mock):
    client, _ = front(user="ana")
    start = {"index": 0, "id": "c1", "function": {"name": "look", "arguments": '{"at"'}}
    rest = {"index": 0, "function": {"arguments": ": 1}"}}
    script = [
        {"reasoning": "Hmm"},
        "One ",
        "moment.",
        {"tool_calls": [start]},
        {"tool_calls": [rest]},
    ]
    mock.scripts = [script, script]
    with client.responses.stream(model="any", input="Look", tools=[TOOL]) as stream:
        thinking, said, call = stream.get_final_response().output
    assert (thinking.content[0].text, said.content[0].text) == ("Hmm", "One moment.")
    assert (call.call_id, call.name, json.loads(call.arguments)) == ("c1", "look", {"at": 1})
    assert mock.received[0]["tools"][0]["function"]["name"] == "look"
    events = list(client.responses.create(model="any", input="Look", stream=True))
    for number, each in enumerate(events):
        checked = TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict())
        assert checked.sequence_number == number
    result = {"type": "function_call_output", "call_id": "c1", "output": "a heron"}
    finished = events[-1].response
    client.responses.create(model="any", input=[result], previous_response_id=finished.id)
    resent = [{"role": "user", "content": "Look"}, *finished.output, result]
    client.responses.create(model="any", input=resent)
    assert mock.received[2]["messages"] == mock.received[3]["messages"]
    assert [each["role"] for each in mock.received[3]["messages"]] == ["user", "assistant", "tool"]


def test_a_schema_reaches_the_upstream(front, mock):
    class Place(BaseModel):
        city: str

    mock.scripts = [['{"city": "Lima"}']]
    answer = front()[0].responses.parse(model="any", input="Where?", text_format=Place)
    assert answer.output_parsed == Place(city="Lima")
    assert mock.received[0]["response_format"]["json_schema"]["name"] == "Place"


def test_a_previous_response_is_its_users_alone_and_obeys_forgetting(front, mock, memory):
    client, http = front()
    create = client.responses.create
    first = create(input="My PIN is 4821.", user="ana")
    unheld = create(input="Hi", user="ana", store=False)
    for id, user in [(first.id, "ben"), (first.id, openai.omit), (unheld.id, "ana")]:
        with pytest.raises(openai.BadRequestError, match="not held"):
            create(input="Go on", previous_response_id=id, user=user)
    memory.forget(memory.episodes("ana")[-1].id, "ana")
    create(input="Go on", previous_response_id=first.id, user="ana")
    assert len(mock.received[-1]["messages"]) == 3
    assert "4821" not in mock.prompt
    http.delete("users/ana")
    with pytest.raises(openai.BadRequestError):
        create(input="Go on", previous_response_id=first.id, user="ana")


def test_a_broken_stream_ends_as_failed(front, mock):
    mock.scripts = [["The dose is", None]]
    *_, last = front()[0].responses.create(model="any", input="What dose?", stream=True)
    assert (last.type, last.response.status) == ("response.failed", "failed")


@pytest.mark.parametrize(
    "given",
    [
        {"tools": [{"type": "web_search"}]},
        {"background": True},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "f"}]}]},
        {"input": []},
    ],
)
def test_what_needs_openai_is_refused(front, memory, given):
    with pytest.raises(openai.BadRequestError):
        front(user="ana")[0].responses.create(**{"input": "Hi"} | given)
    assert memory.users() == []
