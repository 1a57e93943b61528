"""Telling what a person typed from what Open WebUI writes in their name.

The wordings are those of its default prompts, in version 0.12. A prompt that an administrator
has changed is known only by `TASK_HEADER`.
"""

from collections.abc import Mapping, Sequence

from everlearn.memory.messages import Message, text_of

USER_HEADER = "x-openwebui-user-id"
TASK_HEADER = "x-everlearn-task"
"""Any value marks a request that is no turn of a conversation. Open WebUI can fill in {{TASK}}."""

_TASK = "### Task:"
_TASK_PROMPTS = (
    (_TASK, "<chat_history>"),  # Titles, tags, follow-ups, search queries, images and completion.
    (_TASK, "### Messages Being Compacted:"),
    ("Your task is to reflect the speaker's likely facial expression", "Message: ```"),
    ("You have been provided with a set of responses", "Responses from models:"),
    ("Available Tools:", '"tool_calls"'),
    ("You are Open WebUI's private memory reviewer", "JSON"),
)
"""How each prompt begins, and something else that it holds."""
_SOURCES_END = "</context>"


def is_task(headers: Mapping[str, str], messages: Sequence[Message]) -> bool:
    """Whether a request is a chore, such as naming a chat, and not something that a user said."""
    if headers.get(TASK_HEADER, "").strip():
        return True
    if sum(each["role"] not in ("system", "developer") for each in messages) != 1:
        return False
    return any(
        text.startswith(start) and mark in text
        for text in map(text_of, messages)
        for start, mark in _TASK_PROMPTS
    )


def without_sources(messages: Sequence[Message]) -> tuple[list[Message], str]:
    """The conversation as typed, and the files or search results put before its last turn."""
    typed, sources = list(messages), ""

    def unwrapped(text: str) -> str:
        nonlocal sources
        before, end, words = text.rpartition(_SOURCES_END)
        if not (text.startswith(_TASK) and end and words.strip()):
            return text
        sources = before + end
        return words.lstrip("\n")

    if (at := last_turn(messages)) is not None:
        content = messages[at].get("content") or ""
        if isinstance(content, str):
            content = unwrapped(content)
        else:
            content = [
                {**part, "text": unwrapped(part["text"])} if _is_text(part) else part
                for part in content
            ]
        if sources:
            typed[at] = {**messages[at], "content": content}
    return typed, sources


def last_turn(messages: Sequence[Message]) -> int | None:
    """Where the user last spoke. Tool calls and their results may follow."""
    return max((at for at, each in enumerate(messages) if each["role"] == "user"), default=None)


def _is_text(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "text"
