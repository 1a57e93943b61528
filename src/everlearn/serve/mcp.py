"""One user's memory as MCP tools. The caller is a model, so what it stores is never a fact."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from everlearn import __version__
from everlearn.core.errors import EverlearnError, whole_number
from everlearn.llm import Assistant
from everlearn.memory.checks import as_user

_MOST_RECALLED = 100


def create_server(assistant: Assistant, user: str = "default") -> MCPServer[Any]:
    user, server = (
        as_user(user),
        MCPServer[Any]("everlearn", version=__version__, log_level="WARNING"),
    )

    @server.tool(annotations=ToolAnnotations(destructive_hint=False))
    def remember(text: str) -> dict[str, int]:
        """Keep something that the user said, in their own words, for later conversations."""
        with _explained():
            return {"id": assistant.remember(text, user).id}

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def recall(query: str, k: int = 5) -> dict[str, list[dict[str, Any]]]:
        """Find up to k things that the user said before which bear on a query, the best first."""
        with _explained():
            episodes = assistant.recall(query, whole_number("k", k, 1, _MOST_RECALLED), user)
            facts = assistant.related_facts(query, user)[:k]
        return {
            "facts": [{"id": each.id, "text": each.text} for each in facts],
            "episodes": [
                {"id": each.id, "text": each.text, "time": each.time, "score": each.score}
                for each in episodes
            ],
        }

    @server.tool(annotations=ToolAnnotations(destructive_hint=True))
    def forget(id: int) -> dict[str, list[int]]:
        """Erase for good the memory with this id, from `recall`, and whatever repeats it."""
        with _explained():
            return asdict(assistant.forget(id, user))

    return server


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except EverlearnError as error:
        raise ToolError(str(error)) from error
