"""Failures in the shape that OpenAI's clients read."""

from typing import Any

from everlearn.core.errors import EverlearnError, ModelFileError
from everlearn.llm.errors import ContextLengthError, NoSuchMemoryError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class RefusalError(Exception):
    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    @property
    def body(self) -> dict[str, Any]:
        kind = (
            "server_error"
            if self.status >= 500
            else _TYPES.get(self.status, "invalid_request_error")
        )
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


def as_refusal(error: BaseException) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, ContextLengthError):
        return RefusalError(400, str(error), "context_length_exceeded", "messages")
    if isinstance(error, NoSuchMemoryError):
        return RefusalError(404, str(error), "not_found")
    if isinstance(error, EverlearnError) and not isinstance(error, ModelFileError):
        return RefusalError(400, str(error))
    return RefusalError(500, "the server failed; its log says why")
