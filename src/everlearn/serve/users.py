"""Whose memory a request may use."""

from typing import Self

from fastapi import Request
from pydantic import BaseModel, model_validator

from everlearn.memory.checks import as_user
from everlearn.serve.errors import RefusalError
from everlearn.serve.open_webui import USER_HEADER

_IN_OPEN_WEBUI = "In Open WebUI, set ENABLE_FORWARD_USER_INFO_HEADERS=true."
NO_USER = (
    "This request names no user, so it has no memory. Send `user`, or start the server with "
    f"--user NAME. {_IN_OPEN_WEBUI}"
)


class Addressed(BaseModel):
    """The fields that name a user, as OpenAI and mem0 spell them."""

    user: str | None = None
    user_id: str | None = None
    safety_identifier: str | None = None

    @property
    def names(self) -> tuple[str | None, ...]:
        """`safety_identifier` is often a hash of `user`, so it counts only on its own."""
        if self.user is None and self.user_id is None:
            return (self.safety_identifier,)
        return self.user, self.user_id


class Scoped(Addressed):
    """A request that may keep to one part of a user's memory."""

    scope: str | None = None
    agent_id: str | None = None
    """mem0's name for a scope."""

    @model_validator(mode="after")
    def _one_scope(self) -> Self:
        if self.agent_id is not None:
            if self.scope not in (None, self.agent_id):
                raise ValueError("scope and agent_id mean the same, and differ")
            self.scope = self.agent_id
        return self


def named_user(request: Request, *names: str | None) -> str | None:
    """The user that the key, `names`, the URL and Open WebUI's header agree on, or `--user`."""
    caller = request.scope["caller"]
    in_url = [name for field in ("user", "user_id") for name in request.query_params.getlist(field)]
    user = caller.acting_as(*names, *in_url, *request.headers.getlist(USER_HEADER))
    if user is not None:
        return as_user(user)
    # A proxy speaks for many people, so --user would merge them.
    return None if caller.is_proxy else request.app.state.user


def user_of(request: Request, *names: str | None) -> str | None:
    """As `named_user`, but a proxy has to name somebody."""
    user = named_user(request, *names)
    if user is None and request.scope["caller"].is_proxy:
        message = f"A proxy's key must name a user. {_IN_OPEN_WEBUI}"
        raise RefusalError(400, message, "missing_user", "user")
    return user


def required_user(request: Request, *names: str | None) -> str:
    """As `user_of`, for a request that means nothing without a memory."""
    if (user := user_of(request, *names)) is None:
        raise RefusalError(400, NO_USER, "missing_user", "user")
    return user
