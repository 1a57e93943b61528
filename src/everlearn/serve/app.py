"""The HTTP server: its routes, and the checks that every request passes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from everlearn.core.errors import EverlearnError
from everlearn.llm import Assistant
from everlearn.serve import protocol
from everlearn.serve.access import Access
from everlearn.serve.errors import RefusalError, as_refusal
from everlearn.serve.local import LocalModel
from everlearn.serve.protocol import records
from everlearn.serve.upstream import Upstream

_PAGES = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; form-action 'none'",
    "x-content-type-options": "nosniff",
}


def create_app(
    assistant: Assistant,
    access: Access | None = None,
    upstream: Upstream | None = None,
    queue: int = 32,
) -> FastAPI:
    """`queue` is how many requests may be under way or waiting. One more gets status 429."""
    model = upstream or LocalModel(assistant)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await model.close()

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(_Door, access=access or Access(), queue=queue)
    for kind in (RefusalError, EverlearnError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _failed)
    for path in _PAGES:
        app.get(path)(_page)
    _add_memory_routes(app, assistant)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        body = await protocol.read_body(request)
        return await model.chat(
            request, body, _user(request, protocol.parse(protocol.Addressed, body).named)
        )

    @app.api_route("/v1/{name:path}", methods=["GET", "POST"])
    async def other(request: Request, name: str) -> Response:
        if (response := await model.other(request, name)) is None:
            raise RefusalError(404, "there is no such endpoint", "not_found")
        return response

    return app


def _add_memory_routes(app: FastAPI, assistant: Assistant) -> None:
    @app.get("/v1/memories")
    def memories(
        request: Request,
        user: str | None = None,
        query: str | None = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> Response:
        user = _user(request, user)
        facts = assistant.related_facts(query, user) if query else assistant.facts(user)[::-1]
        episodes = (
            assistant.recall(query, limit, user) if query else assistant.episodes(user, limit)
        )
        return JSONResponse({"facts": records(facts[:limit]), "episodes": records(episodes)})

    @app.post("/v1/memories")
    async def remember(request: Request) -> Response:
        new = protocol.parse(protocol.NewEpisode, await protocol.read_body(request))
        episode = await asyncio.to_thread(assistant.remember, new.text, _user(request, new.named))
        return JSONResponse(records([episode])[0])

    @app.post("/v1/facts")
    async def teach(request: Request) -> Response:
        new = protocol.parse(protocol.NewFact, await protocol.read_body(request))
        fact = await asyncio.to_thread(
            assistant.teach, new.text, new.answer, new.subject, _user(request, new.named)
        )
        return JSONResponse(records([fact])[0])

    @app.delete("/v1/memories/{id}")
    def forget(request: Request, id: int, user: str | None = None) -> dict[str, Any]:
        return asdict(assistant.forget(id, _user(request, user)))

    @app.delete("/v1/users/{user:path}")
    def forget_user(request: Request, user: str) -> dict[str, Any]:
        return asdict(assistant.forget_user(_user(request, user)))

    @app.get("/v1/versions")
    def versions(request: Request, user: str | None = None) -> dict[str, Any]:
        return {"versions": list(map(asdict, assistant.versions(_user(request, user))))}


class _Door:
    """Checks the site and the key before a body is read, and holds a place until the reply ends."""

    def __init__(self, app: ASGIApp, access: Access, queue: int) -> None:
        self._app, self._access, self._places = app, access, queue

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, is_open = Headers(scope=scope), scope["path"] in (*_PAGES, "/health")
        try:
            self._access.check_site(headers)
            if not is_open:
                scope["caller"] = self._access.caller(headers)
                if not self._places:
                    raise RefusalError(429, "the queue is full; try again shortly", "queue_full")
        except RefusalError as refusal:
            return await _response(refusal)(scope, receive, send)
        self._places -= not is_open
        try:
            await self._app(scope, receive, send)
        finally:
            self._places += not is_open


def _user(request: Request, named: str | None) -> str:
    return request.scope["caller"].acting_as(named)


async def _page(request: Request) -> Response:
    name, kind = _PAGES[request.scope["path"]]
    return Response(files(__package__).joinpath(name).read_bytes(), 200, _PAGE_HEADERS, kind)


async def _failed(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = RefusalError(error.status_code, error.detail)
    elif isinstance(error, RequestValidationError):
        error = protocol.invalid(error.errors()[0])
    if (refusal := as_refusal(error)).status == 500:
        logging.getLogger(__name__).error("A request failed: %s", error)
    return _response(refusal)


def _response(refusal: RefusalError) -> Response:
    return JSONResponse(
        refusal.body, refusal.status, {"retry-after": "1"} if refusal.status == 429 else None
    )
