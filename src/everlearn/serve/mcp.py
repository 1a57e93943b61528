"""One user's memory as MCP tools. The caller is a model, so what it stores is never a fact."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.tools import Tool
from mcp.types import ToolAnnotations
from pydantic import Field

from everlearn import __version__
from everlearn.core.errors import EverlearnError
from everlearn.memory import Episode, Memory
from everlearn.memory.checks import as_user

Json = dict[str, Any]
Scope = Annotated[str | None, Field(description="A part of the memory, such as a project's name")]
Metadata = Annotated[Json | None, Field(description="Labels to find it by with `where`")]
Time = Annotated[str | float | None, Field(description="ISO 8601, or seconds since 1970")]
Where = Annotated[
    Json | None, Field(description='A filter on metadata: {"tag": "a", "n": {"gte": 2}}')
]
Speaker = Annotated[str, Field(description="Who said it, where several people talk")]
Role = Literal["user", "assistant", "document"]
Count = Annotated[int, Field(ge=1, le=100)]
DryRun = Annotated[bool, Field(description="Only list what would be erased")]

_SHOWN = ("speaker", "scope", "metadata", "score", "updated_by", "dates", "document")
"""Shown if they hold anything. The rest of a record would only cost the caller tokens."""


class _Tools:
    def __init__(self, memory: Memory, user: str) -> None:
        self._memory, self._user = memory, as_user(user)

    def remember(
        self,
        text: str,
        scope: Scope = None,
        metadata: Metadata = None,
        time: Time = None,
        speaker: Speaker = "",
        role: Role = "user",
    ) -> dict[str, int]:
        """Keep something that the user said, in their own words, for later conversations."""
        kept = self._memory.remember(
            text, self._user, scope, metadata, time, speaker=speaker, role=role
        )
        return {"id": kept.id}

    def remember_many(
        self, items: list[str | Json], scope: Scope = None, metadata: Metadata = None
    ) -> dict[str, list[int]]:
        """Keep several things, or none if one is refused. Each is a text, or an object with text
        and any of time, speaker, role (user, assistant or document), scope and metadata."""
        kept = self._memory.remember_many(items, self._user, scope, metadata)
        return {"ids": [each.id for each in kept]}

    def import_chat(
        self, messages: list[Json], scope: Scope = None, metadata: Metadata = None
    ) -> dict[str, list[int]]:
        """Keep a conversation. Each message has role and content, and may have name and time."""
        kept = self._memory.import_chat(messages, self._user, scope, metadata)
        return {"ids": [each.id for each in kept]}

    def recall(
        self,
        query: str,
        k: Count = 5,
        scope: Scope = None,
        where: Where = None,
        since: Time = None,
        until: Time = None,
    ) -> dict[str, list[Json]]:
        """Find up to k things that the user said before which bear on a query, the best first.
        `updated_by` is the id of a later memory that may have replaced one."""
        found = self._memory.recall(query, k, self._user, scope, where, since=since, until=until)
        return {
            "facts": _shown(each for each in found if each.role == "fact"),
            "episodes": _shown(each for each in found if each.role != "fact"),
        }

    def briefing(self, query: str, scope: Scope = None, where: Where = None) -> str:
        """What bears on a query, as dated lines of text to read before replying."""
        return self._memory.briefing(query, self._user, scope, where)

    def list_memories(
        self,
        limit: Count = 20,
        before: int | None = None,
        scope: Scope = None,
        where: Where = None,
        since: Time = None,
        until: Time = None,
    ) -> Json:
        """List memories, the latest first, with their total and the scopes in use.
        For the next page, pass the last id as `before`."""
        memory, user = self._memory, self._user
        found = memory.episodes(user, limit, scope, where, since=since, until=until, before=before)
        total = memory.count(user, scope, where, since=since, until=until)
        return {"memories": _shown(found), "total": total, "scopes": memory.scopes(user)}

    def export(self, limit: Count = 100, after: int = 0, scope: Scope = None) -> Json:
        """Give whole records that `remember_many` takes, the oldest first.
        Until `next` is null, pass it as `after` for more."""
        exported = self._memory.export(self._user, scope, after=after)
        found = list(itertools.islice(exported, limit + 1))
        return {"items": found[:limit], "next": found[limit - 1]["id"] if found[limit:] else None}

    def get(self, id: int) -> Json:
        """Read the memory with this id, such as the whole document that a passage is from."""
        return _shown([self._memory.get(id, self._user)])[0]

    def update(
        self,
        id: int,
        text: str | None = None,
        scope: Scope = None,
        metadata: Metadata = None,
        time: Time = None,
    ) -> Json:
        """Replace the given parts of the memory with this id. What is left out stays."""
        given: Json = {"text": text, "scope": scope, "metadata": metadata, "time": time}
        changes = {name: value for name, value in given.items() if value is not None}
        return _shown([self._memory.update(id, user=self._user, **changes)])[0]

    def forget(self, id: int, dry_run: DryRun = False) -> Json:
        """Erase for good the memory with this id, from `recall`, and whatever repeats it."""
        return asdict(self._memory.forget(id, self._user, dry_run=dry_run)) | {"dry_run": dry_run}

    def forget_matching(
        self,
        text: str | None = None,
        scope: Scope = None,
        where: Where = None,
        since: Time = None,
        until: Time = None,
        dry_run: DryRun = True,
    ) -> Json:
        """Find what a text such as "my PIN" describes, or else all that passes the filters.
        Show the user that list, and call again with dry_run false to erase it for good."""
        memory, user = self._memory, self._user
        if text is None:
            gone = memory.forget_where(
                user, scope, where, since=since, until=until, dry_run=dry_run
            )
        elif (where, since, until) != (None, None, None):
            raise EverlearnError("text cannot be given with where, since or until")
        else:
            gone = memory.forget(text, user, scope, dry_run=dry_run)
        return asdict(gone) | {"dry_run": dry_run}

    def forget_user(self, dry_run: DryRun = True) -> Json:
        """Count all that is kept of this user, in every scope.
        If the user confirms, call again with dry_run false to erase it for good."""
        gone = self._memory.forget_user(self._user, dry_run=dry_run)
        return {"facts": len(gone.facts), "episodes": len(gone.episodes), "dry_run": dry_run}


def create_server(memory: Memory, user: str = "default") -> MCPServer[Any]:
    """A server whose tools reach this user's memory and no other."""
    tools = _Tools(memory, user)
    adding = tools.remember, tools.remember_many, tools.import_chat
    reading = tools.recall, tools.briefing, tools.list_memories, tools.export, tools.get
    erasing = tools.update, tools.forget, tools.forget_matching, tools.forget_user
    offered = [
        *(_tool(each, ToolAnnotations(destructive_hint=False)) for each in adding),
        *(_tool(each, ToolAnnotations(read_only_hint=True)) for each in reading),
        *(_tool(each, ToolAnnotations(destructive_hint=True)) for each in erasing),
    ]
    return MCPServer[Any]("everlearn", version=__version__, log_level="WARNING", tools=offered)


def _tool(method: Callable[..., object], annotations: ToolAnnotations) -> Tool:
    @functools.wraps(method)
    def explained(**arguments: object) -> object:
        try:
            return method(**arguments)
        except EverlearnError as error:
            raise ToolError(str(error)) from error

    tool = Tool.from_function(
        explained, description=inspect.getdoc(method), annotations=annotations
    )
    # The SDK would drop an unknown argument, and a caller would think that it had been kept.
    arguments = tool.fn_metadata.arg_model
    arguments.model_config["extra"] = "forbid"
    arguments.model_rebuild(force=True)
    return tool


def _shown(found: Iterable[Episode]) -> list[Json]:
    return [
        {"id": each.id, "text": each.text, "role": each.role, "time": each.time}
        | {"date": str(datetime.fromtimestamp(each.time).date())}
        | {name: value for name in _SHOWN if (value := getattr(each, name, None))}
        for each in found
    ]
