"""The memory in front of another OpenAI-compatible server, which writes the replies."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import httpx2
import orjson
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from everlearn.core.errors import EverlearnError
from everlearn.memory import Heard, Memory
from everlearn.memory.messages import Message
from everlearn.serve import protocol
from everlearn.serve.access import is_loopback
from everlearn.serve.errors import RefusalError, json_body
from everlearn.serve.open_webui import last_turn, without_sources
from everlearn.serve.protocol import Ask, Chunks, Json, explanation, first_choice
from everlearn.serve.sending import EventStream, event, unless_left

if TYPE_CHECKING:
    from everlearn.llm import Assistant

PASSED = ("embeddings", "completions")
"""Endpoints that keep nothing, so that no user can reach another's through them."""

_TIMEOUT = httpx2.Timeout(600, connect=10)  # The OpenAI client waits as long for a reply.
_CONNECTIONS = httpx2.Limits(max_connections=None, keepalive_expiry=2)
"""The queue bounds connections. llama.cpp and vLLM close an idle one after 5 seconds."""


def upstream_url(url: str) -> str:
    """The base of an upstream's endpoints. A bare address gets `/v1`."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url if parts.path.strip("/") else url.rstrip("/") + "/v1"
    raise EverlearnError("the upstream must be a URL such as http://localhost:11434/v1")


class Upstream:
    """A `Writer` that needs no PyTorch. The caller's own headers and key never pass through it."""

    is_upstream = True

    def __init__(
        self, memory: Memory, assistant: Callable[[], "Assistant"], url: str, key: str | None = None
    ) -> None:
        self.memory, self._assistant = memory, assistant
        headers = {"content-type": "application/json"}
        if key:
            headers["authorization"] = f"Bearer {key}"
        self._client = httpx2.AsyncClient(
            base_url=upstream_url(url),
            headers=headers,
            timeout=_TIMEOUT,
            limits=_CONNECTIONS,
            # A proxy has no business with local memories.
            trust_env=not is_loopback(urlsplit(url).hostname),
        )

    def assistant(self) -> "Assistant":
        """Opened on first use, since it needs PyTorch."""
        return self._assistant()

    async def close(self) -> None:
        """Close the connections to the upstream."""
        await self._client.aclose()

    async def models(self) -> Json:
        """The upstream's own list."""
        async with self._call("GET", "models") as answer:
            return _object(await answer.aread())

    async def whole(self, ask: Ask) -> Json:
        """The upstream's completion, with the memory's notice and explanation."""
        body, heard = await self._hear(ask)
        async with self._call("POST", "chat/completions", body) as answer:
            completion = _object(await answer.aread())
        choice = first_choice(completion)
        text = _text(choice.get("message"))
        return completion | await self._finish(ask, heard, choice, "message", text)

    async def stream(self, ask: Ask) -> Chunks:
        """The upstream's chunks. The one that finishes the reply also gets the memory's part."""
        body, heard = await self._hear(ask)
        pieces, is_finished = list[str](), False
        async with self._call("POST", "chat/completions", body) as answer:
            async for sent in httpx2.EventSource(answer):
                is_done = sent.data.strip() == "[DONE]"
                if not sent.data.strip() or (is_done and is_finished):
                    continue  # Reading to the end lets the connection be used again.
                if is_done:  # Some servers give no reason for finishing.
                    chunk = protocol.chunk(protocol.heading(ask.body.get("model", "")), {}, "stop")
                else:
                    chunk = _object(sent.data)
                choice = first_choice(chunk)
                pieces.append(_text(choice.get("delta")))
                if choice.get("finish_reason") and not is_finished:
                    chunk |= await self._finish(ask, heard, choice, "delta", "".join(pieces))
                    is_finished = True
                yield chunk
        if not is_finished:
            raise _failure("its reply broke off")

    async def passed(self, request: Request) -> Response:
        """Answer a request for one of `PASSED` as the upstream does."""
        name, body = request.url.path.rpartition("/")[2], await request.body()
        is_streamed = (await json_body(request)).get("stream")

        async def pieces() -> AsyncGenerator[bytes, None]:
            async with self._call("POST", name, body) as answer:
                async for piece in answer.aiter_bytes():
                    yield piece
            yield b""

        async def content() -> bytes:
            return b"".join([piece async for piece in pieces()])

        if is_streamed:
            return EventStream(pieces(), lambda refusal: b"\n\n" + event(refusal.body), {})
        whole = await unless_left(request.receive, content())
        return Response(whole, media_type="application/json")

    async def _hear(self, ask: Ask) -> tuple[bytes, Heard | None]:
        if ask.user is None:
            return orjson.dumps(ask.body), None
        typed, sources = without_sources(ask.body["messages"])
        # Not `ahear`: asyncio's few threads also look up the upstream's address, and with all of
        # them waiting for the database, connecting would time out.
        heard = await run_in_threadpool(
            self.memory.hear,
            typed,
            ask.user,
            ask.scope,
            ask.metadata,
            retry=ask.is_retry,
            retry_seconds=protocol.RETRY_SECONDS,
        )
        messages = _before_last_turn(heard.messages, heard.briefing(), sources)
        return orjson.dumps(ask.body | {"messages": messages}), heard

    async def _finish(
        self, ask: Ask, heard: Heard | None, choice: Json, part: str, text: str
    ) -> Json:
        """Keep the reply, add any notice to this part of `choice`, and return the explanation."""
        if choice.get("finish_reason") == "error":
            raise _failure("its reply ended in an error")
        if heard is None:
            return explanation(ask, None)
        await run_in_threadpool(self.memory.keep_reply, heard, text)
        # After a tool call the same turn comes back, and the notice goes with its answer.
        if heard.notice and ask.wants_prose and choice.get("finish_reason") != "tool_calls":
            said = choice.get(part) or {}
            choice[part] = said | {"content": _text(said) + heard.notice}
        return explanation(ask, heard, heard.notice)

    @contextlib.asynccontextmanager
    async def _call(
        self, method: str, name: str, body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        try:
            async with self._client.stream(method, name, content=body) as answer:
                if not answer.is_success:
                    await answer.aread()
                    raise _refusal(answer)
                yield answer
        except httpx2.HTTPError as error:
            is_down = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise _failure("it cannot be reached" if is_down else type(error).__name__) from error


class _RelayedError(RefusalError):
    """The upstream's own error object, which clients tell apart by its type and code."""

    def __init__(self, status: int, body: Json) -> None:
        error = body.get("error") or body
        super().__init__(status, str(error.get("message") if isinstance(error, dict) else error))
        self._body = body

    @property
    def body(self) -> Json:
        return self._body if self._body.get("error") else super().body


def _before_last_turn(messages: Sequence[Message], *texts: str) -> list[Message]:
    """Put texts at the start of the user's last turn.

    A system message of ours would replace an Ollama model's own, or change the prefix that
    upstreams cache, and many chat templates refuse one that does not come first.
    """
    changed, at = list(messages), last_turn(messages)
    start = "".join(f"{text}\n\n" for text in texts if text)
    if start and at is not None:
        content = messages[at].get("content") or ""
        if isinstance(content, str):
            changed[at] = {**messages[at], "content": start + content}
        else:
            changed[at] = {**messages[at], "content": [{"type": "text", "text": start}, *content]}
    return changed


def _text(message: Json | None) -> str:
    content = (message or {}).get("content")
    return content if isinstance(content, str) else ""  # A tool call has none.


def _object(data: bytes | str) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(found := orjson.loads(data), dict):
            if found.get("error"):
                raise _RelayedError(502, found)
            return found
    raise _failure("its answer is not a JSON object")


def _refusal(answer: httpx2.Response) -> RefusalError:
    if answer.status_code == 401:  # The caller's key is not at fault, and the body may quote ours.
        return _failure("it refused the key in EVERLEARN_UPSTREAM_KEY")
    status = answer.status_code if answer.is_error else 502
    refusal = RefusalError(status, f"the upstream server answered {answer.status_code}")
    with contextlib.suppress(ValueError, AttributeError):
        body = orjson.loads(answer.content)
        if body.get("error") or body.get("message"):
            refusal = _RelayedError(status, body)
    if "retry-after" in answer.headers:
        refusal.headers["retry-after"] = answer.headers["retry-after"]
    return refusal


def _failure(reason: str) -> RefusalError:
    return RefusalError(502, f"the upstream server failed: {reason}", "upstream_failed")
