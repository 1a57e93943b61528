"""Whose memory a request may use."""

from fastapi import Request

from everlearn.memory.checks import as_user
from everlearn.serve.errors import RefusalError

USER_HEADER = "x-openwebui-user-id"
NO_USER = (
    "This request names no user, so it has no memory. Send `user`, or start the server with "
    "--user NAME. In Open WebUI, set ENABLE_FORWARD_USER_INFO_HEADERS=true."
)


def user_of(request: Request, named: str | None = None) -> str | None:
    """The user of the key, the body, the URL or Open WebUI's header, or else that of `--user`."""
    caller = request.scope["caller"]
    user = caller.acting_as(
        named, *request.query_params.getlist("user"), *request.headers.getlist(USER_HEADER)
    )
    if user is not None:
        return as_user(user)
    if caller.is_proxy:  # It speaks for many people, so --user would merge them.
        message = (
            "a proxy's key must name a user; in Open WebUI, set "
            "ENABLE_FORWARD_USER_INFO_HEADERS=true"
        )
        raise RefusalError(400, message, "missing_user", "user")
    return request.app.state.user


def required_user(request: Request, named: str | None = None) -> str:
    """As `user_of`, for a request that means nothing without a memory."""
    if (user := user_of(request, named)) is None:
        raise RefusalError(400, NO_USER, "missing_user", "user")
    return user
