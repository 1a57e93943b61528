"""The memory in front of another OpenAI-compatible server, which writes the replies."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from urllib.parse import urlsplit

import httpx2
import orjson
from fastapi import Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from everlearn.core.errors import EverlearnError
from everlearn.llm import Assistant
from everlearn.llm.reply import Reply
from everlearn.memory.messages import with_briefing
from everlearn.serve import protocol
from everlearn.serve.access import is_loopback
from everlearn.serve.errors import RefusalError, parse

_TIMEOUT = httpx2.Timeout(600, connect=10)
_PASSED = ("models", "embeddings", "completions")
"""Endpoints that keep nothing, so that no user can reach another's through them."""


class Upstream:
    def __init__(self, assistant: Assistant, url: str, key: str | None = None) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise EverlearnError(
                "the upstream must be a URL such as http://localhost:11434/v1"
            ) from None
        self._assistant = assistant
        self._client = httpx2.AsyncClient(
            base_url=url if parts.path.strip("/") else url.rstrip("/") + "/v1",
            headers={"content-type": "application/json"}
            | ({"authorization": f"Bearer {key}"} if key else {}),
            timeout=_TIMEOUT,
            trust_env=not is_loopback(
                parts.hostname
            ),  # A proxy has no business with local memories.
        )

    async def close(self) -> None:
        await self._client.aclose()

    async def other(self, request: Request, name: str) -> Response | None:
        if name not in _PASSED:
            return None
        return await self._relay(request.method, name, await request.body(), None)

    async def chat(self, request: Request, body: bytes, user: str | None) -> Response:
        if user is None:
            return await self._relay("POST", "chat/completions", body, None)
        chat, sent, assistant = (
            parse(protocol.Chat, body),
            orjson.loads(body),
            self._assistant,
        )
        heard = await asyncio.to_thread(
            assistant.hear,
            chat.messages,
            user,
            retry=protocol.is_retry(request),
            retry_seconds=protocol.RETRY_SECONDS,
        )
        sent["messages"] = with_briefing(heard.messages, heard.briefing())
        keep = functools.partial(assistant.keep_reply, heard)
        answer = await self._relay("POST", "chat/completions", orjson.dumps(sent), keep)
        if answer.status_code == 200 and not isinstance(answer, StreamingResponse):
            with contextlib.suppress(ValueError, TypeError):
                return JSONResponse(
                    orjson.loads(answer.body) | protocol.explanation(Reply(heard, ()))
                )
        return answer

    async def _relay(
        self, method: str, name: str, body: bytes, keep: Callable[[str], None] | None
    ) -> Response:
        """Answer as the upstream does. The caller's own headers and key never reach it."""
        try:
            answer = await self._client.send(
                self._client.build_request(method, name, content=body), stream=True
            )
            headers = {
                name: answer.headers[name]
                for name in ("content-type", "retry-after")
                if name in answer.headers
            }
            if "text/event-stream" in headers.get("content-type", ""):
                return StreamingResponse(_events(answer, keep), answer.status_code, headers)
            content = await answer.aread()
        except httpx2.HTTPError as error:
            raise _unreachable(error) from error
        if keep and answer.is_success:
            await asyncio.to_thread(keep, _content(content, "message"))
        return Response(content, answer.status_code, headers)


async def _events(
    answer: httpx2.Response, keep: Callable[[str], None] | None
) -> AsyncIterator[bytes]:
    text, rest = "", b""
    try:
        async for piece in answer.aiter_bytes():
            *lines, rest = (rest + piece).split(b"\n")
            data = [line[5:].strip() for line in lines if line.startswith(b"data:")]
            text += "".join(_content(each, "delta") for each in data)
            if keep and b"[DONE]" in data:
                await asyncio.to_thread(keep, text)
            yield piece
    except httpx2.HTTPError as error:
        yield b"\n\n" + protocol.event(_unreachable(error).body)
    finally:
        await asyncio.shield(answer.aclose())


def _content(data: bytes, part: str) -> str:
    """The text of the first choice. A tool call has none."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        choice = orjson.loads(data)["choices"][0]
        if not choice.get("index") and isinstance(choice[part]["content"], str):
            return choice[part]["content"]
    return ""


def _unreachable(error: Exception) -> RefusalError:
    return RefusalError(
        502, f"the upstream server failed: {type(error).__name__}", "upstream_failed"
    )
