"""Failures in the shape that OpenAI's clients read."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, ValidationError

from everlearn.core.errors import EverlearnError, ModelFileError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}

Model = TypeVar("Model", bound=BaseModel)


class RefusalError(Exception):
    """Ends a request with this status. `param` is the field at fault."""

    def __init__(
        self, status: int, message: str, code: str | None = None, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers = {"retry-after": "1"} if status == 429 else {}

    @property
    def body(self) -> dict[str, Any]:
        """The error object, which a stream sends as an event."""
        kind = _TYPES.get(self.status, "invalid_request_error")
        if self.status >= 500:
            kind = "server_error"
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }

    def response(self) -> Response:
        """The whole answer, for a request that has had none yet."""
        return Response(orjson.dumps(self.body), self.status, self.headers, "application/json")


def as_refusal(error: BaseException) -> RefusalError:
    """A caller's mistake is explained to it. A failure of ours goes only to the log."""
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, EverlearnError) and not isinstance(error, ModelFileError):
        return RefusalError(400, str(error))
    logging.getLogger(__name__).error("A request failed: %s: %s", type(error).__name__, error)
    return RefusalError(500, "the server failed; its log says why")


async def json_body(request: Request) -> dict[str, Any]:
    """The request's JSON object."""
    try:
        body = orjson.loads(await request.body())
        orjson.dumps([[[body]]])  # It reads deeper than it writes, and a reply may echo a field.
    except (ValueError, orjson.JSONEncodeError) as error:
        raise RefusalError(400, f"the body is not valid JSON: {error}", "invalid_value") from error
    if not isinstance(body, dict):
        raise RefusalError(400, "the body must be a JSON object", "invalid_value")
    return body


def parse(kind: type[Model], body: bytes | Mapping[str, Any]) -> Model:
    """Check JSON, as sent or already decoded, and refuse it by its first faulty field."""
    try:
        if isinstance(body, bytes):
            return kind.model_validate_json(body)
        return kind.model_validate(body)
    except ValidationError as error:
        raise invalid(error.errors()[0], kind.model_fields) from error


def invalid(problem: Mapping[str, Any], fields: Iterable[str] = ()) -> RefusalError:
    """The refusal for one of pydantic's errors, given the fields that the endpoint has."""
    param = ".".join(map(str, problem["loc"])) or None
    reason = problem["msg"]
    if problem["type"] == "extra_forbidden":
        reason = "this endpoint has no such field"
        if fields and len(problem["loc"]) == 1:
            reason += f"; it has {', '.join(sorted(fields))}"
    return RefusalError(400, f"{param or 'the body'}: {reason}", "invalid_value", param)
