"""Replies from the assistant's own model, one at a time."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from everlearn.llm import Assistant
from everlearn.llm.conversation import Heard
from everlearn.llm.reply import Reply
from everlearn.memory.messages import as_messages
from everlearn.serve import protocol
from everlearn.serve.errors import as_refusal, parse
from everlearn.serve.protocol import Completion, LocalChat


class LocalModel:
    def __init__(self, assistant: Assistant) -> None:
        self._assistant, self._worker = assistant, ThreadPoolExecutor(1, "everlearn-reply")

    async def close(self) -> None:
        await asyncio.to_thread(self._worker.shutdown, cancel_futures=True)

    async def other(self, request: Request, name: str) -> Response | None:
        model = {
            "id": self._assistant.model,
            "object": "model",
            "created": 0,
            "owned_by": "everlearn",
        }
        if name == "models":
            return JSONResponse({"object": "list", "data": [model]})
        return JSONResponse(model) if name == f"models/{model['id']}" else None

    async def chat(self, request: Request, body: bytes, user: str | None) -> Response:
        chat, arrived = parse(LocalChat, body), time.monotonic()
        sampling, retry = chat.sampling(), protocol.is_retry(request)

        def begin() -> Reply:
            if user is None:  # No user has the empty name, so it has no facts and no adapter.
                nobody = Heard("", as_messages(chat.messages))
                return Reply(nobody, (), self._assistant._engine().reply(nobody, sampling)[0])
            # Time in the queue must not make a quick retry look like a new request.
            seconds = protocol.RETRY_SECONDS + time.monotonic() - arrived
            return self._assistant.reply(
                chat.messages, user, sampling, retry=retry, retry_seconds=seconds
            )

        items, completion = self._produced(begin), Completion(self._assistant.model)
        reply = await anext(items)
        if chat.stream:
            with_usage = bool((chat.stream_options or {}).get("include_usage"))
            events = _ending_in_error(completion.events(reply, items, with_usage))
            return StreamingResponse(events, media_type="text/event-stream")
        async for _ in items:
            if await request.is_disconnected():
                await items.aclose()
        return JSONResponse(completion.whole(reply))

    async def _produced(self, begin: Callable[[], Reply]) -> Any:
        """The reply, then its pieces. A slow reader holds up nobody; one who leaves ends it."""
        loop, queue, left = asyncio.get_running_loop(), asyncio.Queue[Any](), threading.Event()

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
        finally:
            left.set()


async def _ending_in_error(events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The status has been sent by now, so a failure has to travel as an event."""
    try:
        async for each in events:
            yield each
    except Exception as error:
        yield protocol.event(as_refusal(error).body)
