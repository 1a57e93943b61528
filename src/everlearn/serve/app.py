"""The HTTP server: its routes, and the checks that every request passes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.resources import files
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse

from everlearn.llm import Assistant
from everlearn.llm.errors import ContextLengthError
from everlearn.memory import NoSuchMemoryError
from everlearn.memory.checks import as_user
from everlearn.serve import protocol
from everlearn.serve.access import Access
from everlearn.serve.base import base_app
from everlearn.serve.door import Limits
from everlearn.serve.errors import RefusalError, parse
from everlearn.serve.local import LocalModel
from everlearn.serve.protocol import records
from everlearn.serve.upstream import Upstream
from everlearn.serve.users import NO_USER, required_user, user_of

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
    limits: Limits | None = None,
    user: str | None = None,
) -> FastAPI:
    """`user` is whose memory a request gets when it names nobody."""
    model = upstream or LocalModel(assistant)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await model.close()

    app = base_app(access, limits, lifespan, _PAGES)
    app.state.user = None if user is None else as_user(user)
    app.add_exception_handler(NoSuchMemoryError, _not_found)
    app.add_exception_handler(ContextLengthError, _too_long)
    for path in _PAGES:
        app.get(path)(_page)
    _add_memory_routes(app, assistant)

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        body = await request.body()
        user = user_of(request, parse(protocol.Addressed, body).named)
        response = await model.chat(request, body, user)
        if user is None:
            response.headers["x-everlearn-notice"] = NO_USER
        return response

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
        user = required_user(request, user)
        facts = assistant.related_facts(query, user) if query else assistant.facts(user)[::-1]
        episodes = (
            assistant.recall(query, limit, user) if query else assistant.episodes(user, limit)
        )
        return JSONResponse({"facts": records(facts[:limit]), "episodes": records(episodes)})

    @app.post("/v1/memories")
    async def remember(request: Request) -> Response:
        new = parse(protocol.NewEpisode, await request.body())
        episode = await asyncio.to_thread(
            assistant.remember, new.text, required_user(request, new.named)
        )
        return JSONResponse(records([episode])[0])

    @app.post("/v1/facts")
    async def teach(request: Request) -> Response:
        new = parse(protocol.NewFact, await request.body())
        fact = await asyncio.to_thread(
            assistant.teach, new.text, new.answer, new.subject, required_user(request, new.named)
        )
        return JSONResponse(records([fact])[0])

    @app.delete("/v1/memories/{id}")
    def forget(request: Request, id: int, user: str | None = None) -> dict[str, Any]:
        return asdict(assistant.forget(id, required_user(request, user)))

    @app.delete("/v1/users/{user:path}")
    def forget_user(request: Request, user: str) -> dict[str, Any]:
        return asdict(assistant.forget_user(required_user(request, user)))

    @app.get("/v1/versions")
    def versions(request: Request, user: str | None = None) -> dict[str, Any]:
        return {"versions": list(map(asdict, assistant.versions(required_user(request, user))))}


async def _page(request: Request) -> Response:
    name, kind = _PAGES[request.scope["path"]]
    return Response(files(__package__).joinpath(name).read_bytes(), 200, _PAGE_HEADERS, kind)


async def _not_found(_: Request, error: Exception) -> Response:
    return RefusalError(404, str(error), "not_found").response()


async def _too_long(_: Request, error: Exception) -> Response:
    return RefusalError(400, str(error), "context_length_exceeded", "messages").response()
