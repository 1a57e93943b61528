"""Sending a reply, whole or as events, and giving it up when its caller leaves."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import TypeVar

import orjson
from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from everlearn.serve.errors import RefusalError, as_refusal

Result = TypeVar("Result")


def json_response(value: object, headers: Mapping[str, str] | None = None) -> Response:
    """JSON of anything that orjson takes, dataclasses included."""
    return Response(orjson.dumps(value), 200, headers, "application/json")


def event(value: object, name: str = "") -> bytes:
    """A server-sent event."""
    start = f"event: {name}\n" if name else ""
    return start.encode() + b"data: " + orjson.dumps(value) + b"\n\n"


async def unless_left(receive: Receive, work: Awaitable[Result]) -> Result:
    """Do the work, but cancel it if the caller hangs up. The body must have been read."""
    task, leaving = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait((task, leaving), return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        task.cancel()
        await asyncio.wait((task, leaving))
    if task.cancelled():
        raise ClientDisconnect
    return task.result()


class EventStream(Response):
    """A failure before the first event gets its own status, and a later one a last event."""

    def __init__(
        self,
        events: AsyncGenerator[bytes, None],
        failure: Callable[[RefusalError], bytes],
        headers: Mapping[str, str],
    ) -> None:
        self._events, self._failure = events, failure
        self.status_code, self.media_type, self.background = 200, "text/event-stream", None
        # The second header keeps nginx from holding events back.
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no", **headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Send the events as they come."""
        last = await unless_left(receive, self._send(send))
        await send({"type": "http.response.body", "body": last})

    async def _send(self, send: Send) -> bytes:
        async with contextlib.aclosing(self._events):
            piece: bytes | None = await anext(self._events)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while piece is not None:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                try:
                    piece = await anext(self._events, None)
                except Exception as error:
                    return self._failure(as_refusal(error))
        return b""
