"""A request in OpenAI's Responses protocol, turned into one for a chat completion."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from everlearn.serve.errors import RefusalError, parse
from everlearn.serve.protocol import Json

_NEED_OPENAI = ("background", "conversation", "prompt", "top_logprobs", "context_management")
"""Fields that would change the reply's meaning if they were ignored."""
_NO_COUNTERPART = ("include", "truncation", "stream_options", "max_tool_calls")


class _Part(BaseModel):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    filename: str | None = None

    def as_chat(self) -> Json:
        if self.type in ("input_text", "output_text", "text", "refusal"):
            return {"type": "text", "text": self.text or self.refusal}
        if self.type == "input_image" and self.image_url:
            image = {"url": self.image_url, "detail": self.detail or "auto"}
            return {"type": "image_url", "image_url": image}
        if self.type == "input_file" and self.file_data:
            return {"type": "file", "file": self.model_dump(include={"file_data", "filename"})}
        raise _unsupported("input", f"a part of type {self.type!r:.40} without its data")


class _Item(BaseModel):
    type: str = "message"
    role: str = ""
    content: str | list[_Part] | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: str | list[_Part] | None = None


class _Text(BaseModel):
    format: Json | None = None
    verbosity: str | None = None


class ResponseRequest(BaseModel):
    """The fields that differ from a chat completion's. Any other is passed on as it is."""

    model_config = ConfigDict(extra="allow")

    model: str = ""
    input: str | list[Json]
    instructions: str | None = None
    previous_response_id: str | None = None
    store: bool | None = None
    stream: bool | None = None
    max_output_tokens: int | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    text: _Text | None = None
    reasoning: Json | None = None

    def messages(self) -> list[Json]:
        """The input as chat messages. A reply's text and its tool calls become one message."""
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        messages: list[Json] = []
        for given in self.input:
            kind = given.get("type", "message")
            if kind == "reasoning":  # Chat templates drop earlier thinking too.
                continue
            if kind not in ("message", "function_call", "function_call_output"):
                raise _unsupported("input", f"an item of type {kind!r:.40}")
            item = parse(_Item, given)
            if kind == "message":
                # Many chat templates know no developer.
                role = "system" if item.role == "developer" else item.role
                messages.append({"role": role, "content": _content(item.content)})
            elif kind == "function_call_output":
                result = _content(item.output)
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": result})
            else:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": None})
                call = tool_call(item.call_id, item.name, item.arguments)
                messages[-1].setdefault("tool_calls", []).append(call)
        return messages

    def as_chat(self, messages: list[Json]) -> Json:
        """The body that asks for the same reply to these messages."""
        extra = self.model_extra or {}
        for name in filter(extra.get, _NEED_OPENAI):
            raise _unsupported(name, name)
        if self.instructions:
            messages = [{"role": "system", "content": self.instructions}, *messages]
        text = self.text or _Text()
        body = extra | {
            "model": self.model or None,
            "messages": messages,
            "max_tokens": self.max_output_tokens,  # Ollama does not read max_completion_tokens.
            "stream": self.stream,
            "tools": [_nested(each, "function", "tools") for each in self.tools or ()] or None,
            "tool_choice": _nested(self.tool_choice, "function", "tool_choice"),
            "response_format": _format(text.format),
            "verbosity": text.verbosity,
            "reasoning_effort": (self.reasoning or {}).get("effort"),
        }
        left_out = (*_NEED_OPENAI, *_NO_COUNTERPART)
        body = {k: value for k, value in body.items() if value is not None and k not in left_out}
        return body | {"stream_options": {"include_usage": True}} if self.stream else body


def tool_call(id: str, name: str, arguments: str) -> Json:
    """A call as a chat message holds it."""
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _content(content: str | list[_Part] | None) -> str | list[Json]:
    if not isinstance(content, list):
        return content or ""
    parts = [each.as_chat() for each in content]
    if all(each["type"] == "text" for each in parts):
        return "\n".join(each["text"] for each in parts)
    return parts


def _nested(flat: str | Json | None, kind: str, field: str) -> Any:
    """Responses has a tool's or schema's fields beside its type, and chat has them under it."""
    if not isinstance(flat, dict):
        return flat
    if flat.get("type") != kind:
        raise _unsupported(field, f"{field} of type {flat.get('type')!r:.40}")
    inner = {name: value for name, value in flat.items() if name != "type" and value is not None}
    return {"type": kind, kind: inner}


def _format(wanted: Json | None) -> Json | None:
    if not wanted or wanted.get("type") == "text":
        return None
    return wanted if wanted.get("type") == "json_object" else _nested(wanted, "json_schema", "text")


def _unsupported(field: str, what: str) -> RefusalError:
    message = f"this server cannot take {what}, which needs OpenAI's own storage or tools"
    return RefusalError(400, message, "unsupported_parameter", field)
