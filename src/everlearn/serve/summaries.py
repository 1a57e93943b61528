"""Letting the memory's summaries be written by the model that the server already talks to."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence

from everlearn.core.errors import EverlearnError
from everlearn.memory.messages import Message
from everlearn.serve.errors import RefusalError
from everlearn.serve.protocol import Ask, Writer, first_choice

_LONGEST_SUMMARY = 1024
"""In tokens. It ends a small model that repeats itself, and leaves room for some thinking."""


def writing_with(writer: Writer, model: str) -> Callable[[Sequence[Message]], str]:
    """A function for `Memory.summarise`. Make it on the event loop, and call it from a thread."""
    loop = asyncio.get_running_loop()

    def write(messages: Sequence[Message]) -> str:
        body = {"model": model, "messages": list(messages), "max_tokens": _LONGEST_SUMMARY}
        work = asyncio.run_coroutine_threadsafe(writer.whole(Ask(body | {"temperature": 0})), loop)
        try:
            return (first_choice(work.result()).get("message") or {}).get("content") or ""
        except RefusalError as error:
            raise EverlearnError(f"no summary was written: {error}") from error

    return write


@contextlib.asynccontextmanager
async def summarising(writer: Writer, model: str) -> AsyncIterator[None]:
    """Summarise every user's turns in the background."""
    stack = contextlib.ExitStack()
    stack.enter_context(writer.memory.summarising(writing_with(writer, model)))
    try:
        yield
    finally:
        await asyncio.to_thread(stack.close)  # The last summary still needs the event loop.
