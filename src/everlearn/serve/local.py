"""Replies from the assistant's own model, one at a time."""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel, Field

from everlearn.llm import Assistant, Sampling
from everlearn.llm.errors import ContextLengthError
from everlearn.llm.reply import Reply
from everlearn.memory.messages import with_briefing
from everlearn.serve import protocol
from everlearn.serve.errors import RefusalError, parse
from everlearn.serve.open_webui import without_sources
from everlearn.serve.protocol import Ask, Chunks, Json, chunk, explanation

_DEFAULT_TOKENS = 512


class _Request(BaseModel):
    messages: list[Json]
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = None
    stop: str | list[str] | None = None
    stream_options: Json | None = None
    n: int | None = None
    logprobs: bool | None = None
    tool_choice: Any = None
    response_format: Json | None = None

    def sampling(self) -> Sampling:
        """Refuses what would change the meaning of the reply if it were ignored."""
        contents = [each.get("content") for each in self.messages]
        parts = [part for each in contents if isinstance(each, list) for part in each]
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


class LocalModel:
    """A `Writer` that also learns facts and adapters from its conversations."""

    is_upstream = False

    def __init__(self, assistant: Assistant) -> None:
        self.memory, self._assistant = assistant.memory, assistant
        self._worker = ThreadPoolExecutor(1, "everlearn-reply")

    def assistant(self) -> Assistant:
        """The one that writes the replies."""
        return self._assistant

    async def close(self) -> None:
        """Wait for the reply under way, and drop those that have not begun."""
        await asyncio.to_thread(self._worker.shutdown, cancel_futures=True)

    async def models(self) -> Json:
        """The one model, which answers to any name."""
        name = self._assistant.model
        model = {"id": name, "object": "model", "created": 0, "owned_by": "everlearn"}
        return {"object": "list", "data": [model]}

    async def whole(self, ask: Ask) -> Json:
        """The reply, once all of it is written."""
        reply, *pieces = [each async for each in self._produced(ask, parse(_Request, ask.body))]
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": "".join(pieces), "refusal": None},
            "logprobs": None,
            "finish_reason": reply.finish_reason,
        }
        completion = {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}
        head = protocol.heading(self._assistant.model)
        return head | completion | explanation(ask, reply, reply.notice)

    async def stream(self, ask: Ask) -> Chunks:
        """The reply as it is written."""
        asked, head = parse(_Request, ask.body), protocol.heading(self._assistant.model)
        async with contextlib.aclosing(self._produced(ask, asked)) as items:
            reply = await anext(items)
            yield chunk(head, {"role": "assistant", "content": ""})
            async for piece in items:
                yield chunk(head, {"content": piece})
        yield chunk(head, {}, reply.finish_reason) | explanation(ask, reply, reply.notice)
        if (asked.stream_options or {}).get("include_usage"):
            yield chunk(head, {}) | {"choices": [], "usage": _usage(reply)}

    def _beginning(self, ask: Ask, asked: _Request) -> Callable[[], Reply]:
        sampling, arrived = asked.sampling(), time.monotonic()
        messages = with_briefing(*without_sources(asked.messages))
        if (user := ask.user) is None:
            return lambda: self._assistant.reply_without_memory(messages, sampling)
        return lambda: self._assistant.reply(
            messages,
            user,
            sampling,
            scope=ask.scope,
            metadata=ask.metadata,
            retry=ask.is_retry,
            # Time in the queue must not make a quick retry look like a new request.
            retry_seconds=protocol.RETRY_SECONDS + time.monotonic() - arrived,
        )

    async def _produced(self, ask: Ask, asked: _Request) -> AsyncGenerator[Any, None]:
        """The reply, then its pieces. A slow reader holds up nobody; one who leaves ends it."""
        loop, queue, left = asyncio.get_running_loop(), asyncio.Queue[Any](), threading.Event()
        begin = self._beginning(ask, asked)

        def produce() -> None:
            loop.call_soon_threadsafe(queue.put_nowait, reply := begin())
            for piece in reply:
                if left.is_set():
                    return
                loop.call_soon_threadsafe(queue.put_nowait, piece)

        work = loop.run_in_executor(self._worker, produce)
        work.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while (item := await queue.get()) is not None:
                yield item
            await work
        except ContextLengthError as error:
            raise RefusalError(400, str(error), "context_length_exceeded", "messages") from error
        finally:
            left.set()
            work.cancel()


def _usage(reply: Reply) -> Json:
    read, written = reply.usage
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
