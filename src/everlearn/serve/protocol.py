"""The requests that the server reads, and the objects that it answers with."""

import time
import uuid
from collections.abc import AsyncIterator, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import orjson
from fastapi import Request
from pydantic import BaseModel, Field

from everlearn.llm import Sampling
from everlearn.llm.reply import Reply
from everlearn.serve.errors import RefusalError

RETRY_SECONDS = 5.0
DONE = b"data: [DONE]\n\n"

_DEFAULT_TOKENS = 512


class Addressed(BaseModel):
    user: str | None = None
    safety_identifier: str | None = None

    @property
    def named(self) -> str | None:
        return self.safety_identifier if self.user is None else self.user


class NewEpisode(Addressed):
    text: str


class NewFact(NewEpisode):
    answer: str | None = None
    subject: str | None = None


class Chat(Addressed):
    """What the memory needs of a request, whoever writes the reply."""

    messages: list[dict[str, Any]]
    stream: bool | None = False


class LocalChat(Chat):
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    stop: str | list[str] | None = None
    stream_options: dict[str, Any] | None = None
    n: int | None = None
    logprobs: bool | None = None
    tool_choice: Any = None
    response_format: dict[str, Any] | None = None

    def sampling(self) -> Sampling:
        """Refuses what would change the meaning of the reply if it were ignored."""
        parts = [
            p
            for each in self.messages
            if isinstance(each.get("content"), list)
            for p in each["content"]
        ]
        unsupported = {
            "n": self.n not in (None, 1),
            "logprobs": self.logprobs,
            "tool_choice": self.tool_choice not in (None, "auto", "none"),
            "response_format": (self.response_format or {}).get("type", "text") != "text",
            "messages": any(
                not isinstance(part, dict) or part.get("type") != "text" for part in parts
            ),
        }
        for name in filter(unsupported.get, unsupported):
            message = (
                f"this {name} needs --upstream: the local model writes one reply, from text to text"
            )
            raise RefusalError(400, message, "unsupported_parameter", name)
        most = self.max_completion_tokens or self.max_tokens or _DEFAULT_TOKENS
        top_p = 1.0 if self.top_p is None else self.top_p
        return Sampling(most, self.temperature or 0.0, top_p, self.seed, self.stop or ())


def is_retry(request: Request) -> bool:
    return request.headers.get("x-stainless-retry-count", "0") != "0"


def records(items: Iterable[Any]) -> list[dict[str, Any]]:
    """Facts or episodes."""
    return [asdict(each) | {"text": each.text} for each in items]


def event(value: object) -> bytes:
    return b"data: " + orjson.dumps(value) + b"\n\n"


@dataclass(frozen=True)
class Completion:
    """The two forms of one reply."""

    model: str
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": reply.text, "refusal": None}
        choice = {
            "index": 0,
            "message": message,
            "logprobs": None,
            "finish_reason": reply.finish_reason,
        }
        return self._object("chat.completion", [choice]) | _usage(reply) | explanation(reply)

    async def events(
        self, reply: Reply, pieces: AsyncIterator[str], with_usage: bool
    ) -> AsyncIterator[bytes]:
        yield event(self._chunk({"role": "assistant", "content": ""}))
        async for piece in pieces:
            yield event(self._chunk({"content": piece}))
        yield event(self._chunk({}, reply.finish_reason) | explanation(reply))
        if with_usage:
            yield event(self._object("chat.completion.chunk", []) | _usage(reply))
        yield DONE

    def _chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return self._object("chat.completion.chunk", [choice])

    def _object(self, kind: str, choices: list[dict[str, Any]]) -> dict[str, Any]:
        return {**asdict(self), "object": kind, "choices": choices}


def _usage(reply: Reply) -> dict[str, Any]:
    read, written = reply.usage
    return {
        "usage": {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
    }


def explanation(reply: Reply) -> dict[str, Any]:
    shown = {
        name: records(getattr(reply, name)) for name in ("recalled", "notes", "stated", "written")
    }
    return {
        "everlearn": shown
        | {"forgotten": None if reply.forgotten is None else asdict(reply.forgotten)}
    }
