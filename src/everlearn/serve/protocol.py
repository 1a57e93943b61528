"""Chat Completions, the one form that every reply takes inside the server."""

import time
import uuid
from collections.abc import AsyncGenerator, Iterable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Protocol

from everlearn.memory import Heard, Memory

if TYPE_CHECKING:
    from everlearn.llm import Assistant
    from everlearn.llm.reply import Reply

Json = dict[str, Any]
Chunks = AsyncGenerator[Json, None]

RETRY_SECONDS = 5.0
"""The same messages within this time count once. Clients retry after a second or two."""


@dataclass(frozen=True)
class Ask:
    """A request for a reply, and the memory that it may use."""

    body: Json
    """As an upstream would take it, so without the fields that only everlearn knows."""
    user: str | None = None
    """None neither recalls nor keeps anything."""
    scope: str | None = None
    metadata: Json | None = None
    is_retry: bool = False
    notice: str = ""
    """Why there is no memory, if the caller may not expect that."""

    @property
    def wants_prose(self) -> bool:
        """Whether words may be added to the reply, which would break JSON."""
        wanted = self.body.get("response_format")
        return not isinstance(wanted, dict) or wanted.get("type", "text") == "text"


class Writer(Protocol):
    """A language model with a memory: the assistant's own, or another server's."""

    memory: Memory
    is_upstream: bool

    def assistant(self) -> "Assistant":
        """The assistant on the same folder, for facts and adapters. It may be slow to open."""

    async def whole(self, ask: Ask) -> Json:
        """A `chat.completion`."""

    def stream(self, ask: Ask) -> Chunks:
        """Each `chat.completion.chunk`. A reply that fails raises, and is not kept."""

    async def models(self) -> Json:
        """The list of the models that a request may name."""

    async def close(self) -> None:
        """Release connections and threads."""


def new_id(prefix: str) -> str:
    """An id that cannot be guessed."""
    return f"{prefix}{uuid.uuid4().hex}"


def heading(model: str) -> Json:
    """The fields that all the objects of one reply share."""
    return {"id": new_id("chatcmpl-"), "created": int(time.time()), "model": model}


def chunk(head: Json, delta: Json, finish_reason: str | None = None) -> Json:
    """One piece of a streamed reply."""
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return head | {"object": "chat.completion.chunk", "choices": [choice]}


def first_choice(reply: Json) -> Json:
    """The choice that the memory follows, in a completion or a chunk. Empty if there is none."""
    choices = reply.get("choices") or ()
    return next((each for each in choices if not each.get("index")), {})


def records(items: Iterable[Any]) -> list[Json]:
    """Facts or episodes as JSON."""
    return [asdict(each) | {"text": each.text} for each in items]


def explanation(ask: Ask, turn: "Heard | Reply | None", notice: str = "") -> Json:
    """The extra field that says what the memory did in a turn."""
    shown: Json = {"notice": notice.strip() or ask.notice or None}
    for name in ("recalled", "notes", "stated", "written"):  # Only a local model has all four.
        shown[name] = records(getattr(turn, name, ()))
    for name in ("offer", "forgotten"):
        erased = getattr(turn, name, None)
        shown[name] = None if erased is None else asdict(erased)
    return {"everlearn": shown}
