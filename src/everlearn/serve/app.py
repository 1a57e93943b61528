"""The server for a memory: its endpoints and its page, put together."""

import contextlib
from collections.abc import AsyncIterator
from importlib.resources import files
from pathlib import PurePath

from fastapi import FastAPI, Request, Response

from everlearn.memory import MemoryFullError, NoSuchMemoryError
from everlearn.memory.checks import as_user
from everlearn.serve import chat, memories
from everlearn.serve.access import Access
from everlearn.serve.base import base_app
from everlearn.serve.conversations import Conversations
from everlearn.serve.door import Limits
from everlearn.serve.errors import RefusalError
from everlearn.serve.protocol import Json, Writer
from everlearn.serve.summaries import summarising
from everlearn.serve.upstream import PASSED, Upstream
from everlearn.serve.users import named_user

_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_PAGE_FILES = {
    "/" if each.name == "index.html" else f"/page/{each.name}": each
    for each in (files(__package__) / "page").iterdir()
    if PurePath(each.name).suffix in _MEDIA_TYPES
}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


def create_app(
    writer: Writer,
    access: Access | None = None,
    limits: Limits | None = None,
    *,
    user: str | None = None,
    summary_model: str | None = None,
) -> FastAPI:
    """The app, which closes `writer` when it stops.

    Args:
        user: whose memory a request gets when it names nobody.
        summary_model: the model that summarises turns in the background. None never does.
    """

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(writer.close)
            if summary_model is not None:
                await stack.enter_async_context(summarising(writer, summary_model))
            yield

    app = base_app(access, limits, lifespan, _PAGE_FILES)
    app.state.writer, app.state.conversations, app.state.has_warned = writer, Conversations(), False
    app.state.user = None if user is None else as_user(user)
    app.add_exception_handler(NoSuchMemoryError, _not_found)
    app.add_exception_handler(MemoryFullError, _full)
    app.include_router(chat.router)
    app.include_router(memories.router)
    app.get("/v1/me")(_me)
    for path in _PAGE_FILES:
        app.get(path)(_page_file)
    if isinstance(writer, Upstream):
        for name in PASSED:
            app.post(f"/v1/{name}")(writer.passed)
    return app


async def _me(request: Request) -> Json:
    return {"user": named_user(request), "upstream": request.app.state.writer.is_upstream}


async def _page_file(request: Request) -> Response:
    file = _PAGE_FILES[request.scope["path"]]
    return Response(file.read_bytes(), 200, _PAGE_HEADERS, _MEDIA_TYPES[PurePath(file.name).suffix])


async def _not_found(_: Request, error: Exception) -> Response:
    return RefusalError(404, str(error), "not_found").response()


async def _full(_: Request, error: Exception) -> Response:
    return RefusalError(400, str(error), "memory_full").response()
