"""A chat completion, turned into a response and its events in OpenAI's Responses protocol."""

import contextlib
import itertools
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import dataclass, field

from everlearn.serve.errors import RefusalError
from everlearn.serve.protocol import Chunks, Json, first_choice, new_id
from everlearn.serve.responses_in import ResponseRequest, tool_call
from everlearn.serve.sending import event

_KINDS = {
    "reasoning": ("rs_", "reasoning_text"),
    "message": ("msg_", "output_text"),
    "function_call": ("fc_", "function_call_arguments"),
}
"""For each kind of output item, the start of its id and the name of its events."""
_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}


@dataclass
class _Item:
    kind: str
    index: int
    id: str
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def place(self) -> Json:
        place = {"item_id": self.id, "output_index": self.index}
        if self.kind == "function_call":
            return place
        return place | {"content_index": 0}

    @property
    def part(self) -> Json:
        if self.kind == "reasoning":
            return {"type": "reasoning_text", "text": self.text}
        return {"type": "output_text", "text": self.text, "annotations": []}

    def record(self, status: str) -> Json:
        record = {"id": self.id, "type": self.kind, "status": status}
        if self.kind == "function_call":
            return record | {"call_id": self.call_id, "name": self.name, "arguments": self.text}
        content = [self.part] if self.pieces else []
        if self.kind == "reasoning":
            return record | {"summary": [], "content": content}
        return record | {"role": "assistant", "content": content}


class ResponseBuilder:
    """Builds one response. `hold` gets its id and its chat message, once it is finished."""

    def __init__(self, asked: ResponseRequest, hold: Callable[[str, Json], None]) -> None:
        self._hold, self._numbers = hold, itertools.count()
        self._items: dict[tuple[str, int], _Item] = {}
        self._finish_reason = ""
        extra = asked.model_extra or {}
        self._response: Json = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "tools": asked.tools or [],
            "tool_choice": asked.tool_choice or "auto",
            "parallel_tool_calls": extra.get("parallel_tool_calls") is not False,
            **{name: extra.get(name) for name in ("temperature", "top_p", "metadata", "user")},
            **asked.model_dump(
                include={"model", "instructions", "previous_response_id", "max_output_tokens"}
            ),
        }

    def whole(self, completion: Json) -> Json:
        """The finished response."""
        for _ in itertools.chain(self._take(completion), self._finish()):
            pass
        return self._response

    async def events(self, chunks: Chunks) -> AsyncGenerator[bytes, None]:
        """The events for each chunk. None comes before the first, so a refusal keeps its status."""
        opening = [
            self._event(name, response=self._response) for name in ("created", "in_progress")
        ]
        async with contextlib.aclosing(chunks):
            async for each in chunks:
                yield b"".join([*opening, *self._take(each)])
                opening = []
        yield b"".join([*opening, *self._finish()])

    def failure(self, refusal: RefusalError) -> bytes:
        """The event that ends a response which broke off."""
        error = {"code": "server_error", "message": str(refusal)}
        return self._event("failed", response=self._response | {"status": "failed", "error": error})

    def _take(self, reply: Json) -> Iterator[bytes]:
        choice = first_choice(reply)
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        self._response |= {name: reply[name] for name in ("model", "everlearn") if reply.get(name)}
        if reply.get("usage"):
            self._response["usage"] = _usage(reply["usage"])
        delta = choice.get("delta") or choice.get("message") or {}
        if thinking := delta.get("reasoning_content") or delta.get("reasoning"):
            yield from self._add("reasoning", thinking)
        if text := delta.get("content") or delta.get("refusal"):
            yield from self._add("message", text)
        for at, call in enumerate(delta.get("tool_calls") or ()):
            function = call.get("function") or {}
            yield from self._add(
                "function_call",
                function.get("arguments") or "",
                call.get("index", at),
                call_id=call.get("id") or new_id("call_"),
                name=function.get("name") or "",
            )

    def _add(self, kind: str, piece: str, at: int = 0, **call: str) -> Iterator[bytes]:
        prefix, name = _KINDS[kind]
        if (item := self._items.get((kind, at))) is None:
            item = _Item(kind, len(self._items), new_id(prefix), **call, pieces=[])
            self._items[kind, at] = item
            record = item.record("in_progress")
            yield self._event("output_item.added", output_index=item.index, item=record)
            if kind != "function_call":
                yield self._event("content_part.added", **item.place, part=item.part)
        if piece:
            item.pieces.append(piece)
            yield self._event(f"{name}.delta", **item.place, delta=piece, logprobs=[])

    def _finish(self) -> Iterator[bytes]:
        reason = _CUT_SHORT.get(self._finish_reason)
        status = "incomplete" if reason else "completed"
        items = list(self._items.values())
        self._response |= {
            "status": status,
            "incomplete_details": {"reason": reason} if reason else None,
            "output": [each.record(status) for each in items],
        }
        self._hold(self._response["id"], _as_message(items))
        for item in items:
            done = f"{_KINDS[item.kind][1]}.done"
            if item.kind == "function_call":
                yield self._event(done, **item.place, name=item.name, arguments=item.text)
            else:
                yield self._event(done, **item.place, text=item.text, logprobs=[])
                yield self._event("content_part.done", **item.place, part=item.part)
            yield self._event("output_item.done", output_index=item.index, item=item.record(status))
        yield self._event(status, response=self._response)

    def _event(self, name: str, /, **fields: object) -> bytes:
        kind = f"response.{name}"
        return event({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)


def _as_message(items: list[_Item]) -> Json:
    text = "".join(each.text for each in items if each.kind == "message")
    calls = [tool_call(each.call_id, each.name, each.text) for each in items if each.call_id]
    return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})


def _usage(usage: Json) -> Json:
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    thought = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": thought},
        "total_tokens": read + written,
    }
