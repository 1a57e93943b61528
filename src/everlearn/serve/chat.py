"""The endpoints that write replies, in both of OpenAI's protocols."""

import contextlib
import logging
from collections.abc import AsyncGenerator
from typing import Any

from fastapi import APIRouter, Request, Response

from everlearn.memory.messages import as_messages
from everlearn.serve.conversations import Conversations
from everlearn.serve.errors import RefusalError, json_body, parse
from everlearn.serve.open_webui import is_task
from everlearn.serve.protocol import Ask, Chunks, Json, Writer
from everlearn.serve.responses_in import ResponseRequest
from everlearn.serve.responses_out import ResponseBuilder
from everlearn.serve.sending import EventStream, event, json_response, unless_left
from everlearn.serve.users import NO_USER, Scoped, user_of

router = APIRouter(prefix="/v1")

_OUR_FIELDS = ("user_id", "scope", "agent_id")


class _Turn(Scoped):
    """What the memory reads of a request, whoever writes the reply."""

    metadata: dict[str, Any] | None = None
    stream: bool | None = False


@router.post("/chat/completions")
async def chat(request: Request) -> Response:
    """Reply to a conversation."""
    writer: Writer = request.app.state.writer
    turn, body = await _read(request)
    ask = _ask(request, turn, user_of(request, *turn.names), body)
    if turn.stream:
        events = _chat_events(writer.stream(ask))
        return EventStream(events, lambda refusal: event(refusal.body), _headers(ask))
    return json_response(await unless_left(request.receive, writer.whole(ask)), _headers(ask))


@router.post("/responses")
async def responses(request: Request) -> Response:
    """Reply in the Responses protocol. The writer is asked for a chat completion."""
    writer: Writer = request.app.state.writer
    conversations: Conversations = request.app.state.conversations
    turn, body = await _read(request)
    asked, user = parse(ResponseRequest, body), user_of(request, *turn.names)
    messages = [*conversations.get(user, asked.previous_response_id), *asked.messages()]
    ask = _ask(request, turn, user, asked.as_chat(messages))

    def hold(id: str, reply: Json) -> None:
        if asked.store is not False:
            conversations.add(user, id, [*messages, reply])

    builder = ResponseBuilder(asked, hold)
    if turn.stream:
        return EventStream(builder.events(writer.stream(ask)), builder.failure, _headers(ask))
    completion = await unless_left(request.receive, writer.whole(ask))
    return json_response(builder.whole(completion), _headers(ask))


@router.get("/models")
async def models(request: Request) -> Response:
    """List the models."""
    return json_response(await request.app.state.writer.models())


@router.get("/models/{id:path}")
async def model(request: Request, id: str) -> Response:
    """Describe one model. It is taken from the list, as llama.cpp has no such endpoint."""
    for each in (await request.app.state.writer.models()).get("data") or ():
        if each.get("id") == id:
            return json_response(each)
    raise RefusalError(404, f"there is no model {id!r:.100}", "model_not_found", "model")


async def _read(request: Request) -> tuple[_Turn, Json]:
    body = await json_body(request)
    turn = parse(_Turn, body)
    if "time" in body:
        message = "a chat turn is dated when it arrives; send earlier turns to /v1/memories"
        raise RefusalError(400, message, "unsupported_parameter", "time")
    return turn, {name: value for name, value in body.items() if name not in _OUR_FIELDS}


def _ask(request: Request, turn: _Turn, user: str | None, body: Json) -> Ask:
    if not isinstance(body.get("messages"), list):
        raise RefusalError(400, "messages: give a list of messages", "invalid_value", "messages")
    if is_task(request.headers, as_messages(body["messages"])):
        return Ask(body)
    if user is None:
        if not request.app.state.has_warned:  # Few clients show the notice to anyone.
            request.app.state.has_warned = True
            logging.getLogger(__name__).warning(NO_USER)
        return Ask(body, notice=NO_USER)
    is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"
    return Ask(body, user, turn.scope, turn.metadata, is_retry)


def _headers(ask: Ask) -> dict[str, str]:
    return {"x-everlearn-notice": ask.notice} if ask.notice else {}


async def _chat_events(chunks: Chunks) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(chunks):
        async for each in chunks:
            yield event(each)
    yield b"data: [DONE]\n\n"
