"""What every HTTP server here shares: keys, limits, errors, `/health`, and running it."""

import logging
import socket
from collections.abc import Collection

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import Lifespan

from everlearn.core.errors import EverlearnError, explaining
from everlearn.serve.access import Access
from everlearn.serve.door import Door, Limits
from everlearn.serve.errors import RefusalError, as_refusal, invalid

_KEEP_ALIVE_SECONDS = 75
"""nginx's default. At uvicorn's 5, which is also httpx's, a request can meet a closing socket."""
_SHUTDOWN_SECONDS = 10


def base_app(
    access: Access | None = None,
    limits: Limits | None = None,
    lifespan: Lifespan[FastAPI] | None = None,
    open_paths: Collection[str] = (),
) -> FastAPI:
    """An app to add routes to. All but `/health` and `open_paths` need a key, if there are any."""
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(
        Door,
        access=access or Access(),
        limits=limits or Limits(),
        open_paths={"/health", *open_paths},
    )
    for kind in (RefusalError, EverlearnError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _failed)

    @app.get("/health")
    async def health(request: Request) -> dict[str, str]:
        # The status stays 200, or a supervisor would restart a server for being popular.
        return {"status": "busy" if request.scope["is_busy"] else "ok"}

    return app


def listening(host: str, port: int) -> socket.socket:
    """Take the port before a model loads, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with explaining(f"listen on {host}, port {port}"):
        listener = socket.create_server((host, port), family=family)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: FastAPI, listener: socket.socket) -> None:
    """Serve until a signal ends the process."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # A query in a URL is a user's text, which could not be forgotten there.
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    host, port, *_ = listener.getsockname()
    address = f"[{host}]" if ":" in host else host
    logging.getLogger(__name__).info("Serving on http://%s:%d/v1", address, port)
    uvicorn.Server(config).run([listener])


def _endpoints(app: FastAPI) -> str:
    return ", ".join(
        f"{'|'.join(methods).upper()} {path}"
        for path, methods in app.openapi()["paths"].items()
        if path.startswith("/v1")
    )


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        asked = f"{request.method} {request.scope['path']:.100}"
        message = f"this server has no endpoint {asked}; it has {_endpoints(request.app)}"
        error = RefusalError(error.status_code, message)
    elif isinstance(error, HTTPException):
        error = RefusalError(error.status_code, error.detail)
    elif isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        error = invalid({**problem, "loc": problem["loc"][1:]})
    return as_refusal(error).response()
