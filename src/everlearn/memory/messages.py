"""Chat messages, as OpenAI's protocol has them."""

from collections.abc import Mapping, Sequence
from typing import Any

from everlearn.core.errors import EverlearnError
from everlearn.memory.checks import as_text

Message = Mapping[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
MOST_MESSAGES = 2_000


def text_of(message: Message) -> str:
    """A message's content, or the text parts of it."""
    content = message.get("content")
    if isinstance(content, list):
        parts = [
            part for part in content if isinstance(part, Mapping) and part.get("type") == "text"
        ]
        content = "\n".join(
            as_text("a message's text", part.get("text"), empty=True) for part in parts
        )
    return as_text("a message's content", "" if content is None else content, empty=True)


def without_thinking(reply: str) -> str:
    """A reply without the reasoning before it. Some templates put the opening tag in the prompt."""
    thinking, end, answer = reply.partition("</think>")
    is_opened = thinking.lstrip().startswith("<think>")
    if is_opened or (end and "<think>" not in thinking and answer.startswith("\n")):
        return answer.lstrip()
    return reply


def as_messages(messages: object, most: int = MOST_MESSAGES) -> list[Message]:
    """A conversation in OpenAI's form, checked. A text alone is one turn of the user's."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    if not isinstance(messages, Sequence) or not 0 < len(messages) <= most:
        raise EverlearnError(f"messages must be a text, or a list of 1 to {most:,} messages")
    for message in messages:
        if not isinstance(message, Mapping) or message.get("role") not in ROLES:
            raise EverlearnError(
                f"each message needs content and a role: one of {', '.join(ROLES)}"
            )
        text_of(message)
    return list(messages)


def with_briefing(messages: Sequence[Message], briefing: str) -> list[Message]:
    """The conversation with a briefing at the end of its system message."""
    if not briefing:
        return list(messages)
    if messages[0]["role"] not in ("system", "developer"):
        return [{"role": "system", "content": briefing}, *messages]
    return [{**messages[0], "content": f"{text_of(messages[0])}\n\n{briefing}"}, *messages[1:]]
