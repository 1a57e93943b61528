"""The checks that every request passes, and the limits that keep one caller from holding up all."""

import asyncio
import contextlib
from collections.abc import Collection
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from everlearn.serve.access import Access
from everlearn.serve.errors import RefusalError

_SMALL_BODY = 1 << 20
"""A body up to this size is read even while large ones have taken all the room."""
_BODIES_HELD = 16


@dataclass(frozen=True)
class Limits:
    """What callers may take of a server."""

    queue: int = 128
    """How many requests may be under way or waiting. One more gets status 429."""
    body: int = 32 << 20
    """In bytes. OpenAI takes a 20 MB image, which is 27 MB in base 64."""
    stall_seconds: float = 30.0
    """How long a caller may neither send the rest of its request nor read the answer."""


class Door:
    """ASGI middleware. A request takes a place in the queue only once all of it has arrived."""

    def __init__(
        self, app: ASGIApp, access: Access, limits: Limits, open_paths: Collection[str]
    ) -> None:
        self._app, self._access, self._limits, self._open = app, access, limits, open_paths
        self._places, self._room = limits.queue, _BODIES_HELD * limits.body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse the request, or pass it on with `caller` and `is_busy` in its scope."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, upload = Headers(scope=scope), _Upload(receive, self._limits.stall_seconds)
        scope["is_busy"] = not self._places
        try:
            self._access.check_site(headers)
            if scope["path"] in self._open:
                return await self._app(scope, receive, send)
            scope["caller"] = self._access.caller(headers)
            await self._read(upload, int(headers.get("content-length", "0")))
            await self._admit(scope, upload, send)
        except RefusalError as refusal:
            self._room += upload.drop()
            await _refuse(refusal, upload, send)
        except ClientDisconnect:
            pass
        finally:
            self._room += upload.drop()

    async def _read(self, upload: "_Upload", declared: int) -> None:
        largest = self._limits.body
        while max(declared, upload.size) <= largest:
            if upload.is_complete:
                return
            piece = await upload.next_piece()
            upload.keep(piece)
            self._room -= len(piece)
            if self._room < 0 and upload.size > _SMALL_BODY:
                message = "too many large requests are under way; try again shortly"
                raise RefusalError(429, message, "queue_full")
        message = f"a request may hold {largest:,} bytes; --max-body raises that"
        raise RefusalError(413, message, "request_too_large")

    async def _admit(self, scope: Scope, upload: "_Upload", send: Send) -> None:
        if not self._places:
            raise RefusalError(429, "the queue is full; try again shortly", "queue_full")

        async def send_in_time(message: Message) -> None:
            try:
                async with asyncio.timeout(self._limits.stall_seconds):
                    await send(message)
            except TimeoutError:
                raise ClientDisconnect from None

        self._places -= 1
        try:
            await self._app(scope, upload.replay, send_in_time)
        finally:
            self._places += 1


class _Upload:
    """A request's body as it arrives."""

    def __init__(self, receive: Receive, stall_seconds: float) -> None:
        self._receive, self._stall_seconds = receive, stall_seconds
        self._pieces: list[bytes] = []
        self.size, self.is_complete = 0, False

    async def next_piece(self) -> bytes:
        try:
            async with asyncio.timeout(self._stall_seconds):
                message = await self._receive()
        except TimeoutError:
            reason = f"the request stalled for {self._stall_seconds:g} seconds"
            raise RefusalError(408, reason, "request_timeout") from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self.is_complete = not message.get("more_body")
        return message.get("body", b"")

    def keep(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self.size += len(piece)

    def drop(self) -> int:
        freed, self.size, self._pieces = self.size, 0, []
        return freed

    async def discard_rest(self) -> None:
        with contextlib.suppress(TimeoutError, RefusalError, ClientDisconnect):
            async with asyncio.timeout(self._stall_seconds):
                while not self.is_complete:
                    await self.next_piece()

    async def replay(self) -> Message:
        if not self._pieces:
            return await self._receive()
        body, self._pieces = b"".join(self._pieces), []
        return {"type": "http.request", "body": body}


async def _refuse(refusal: RefusalError, upload: _Upload, send: Send) -> None:
    response = refusal.response()
    if not upload.is_complete:
        response.headers["connection"] = "close"
    start = {"status": response.status_code, "headers": response.raw_headers}
    await send({"type": "http.response.start", **start})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    # Most clients read only after sending everything. Closing now would reset the connection,
    # and they would never see why.
    if refusal.status != 408:
        await upload.discard_rest()
    await send({"type": "http.response.body"})
