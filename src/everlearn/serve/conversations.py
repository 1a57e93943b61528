"""The conversations that `previous_response_id` continues.

They are never written to disk, where forgetting would have to reach them. One that is continued
passes through the memory like any history, so its forgotten turns are blanked.
"""

import time
from collections import OrderedDict
from typing import NamedTuple

import orjson

from everlearn.serve.errors import RefusalError
from everlearn.serve.protocol import Json

_HELD_SECONDS, _HELD_BYTES = 24 * 3600, 128 << 20


class _Held(NamedTuple):
    user: str | None
    messages: bytes
    time: float


class Conversations:
    """Each is held for a day, or until newer ones need its room. Use it from one thread."""

    def __init__(self, room: int = _HELD_BYTES) -> None:
        self._held, self._room = OrderedDict[str, _Held](), room

    def add(self, user: str | None, id: str, messages: list[Json]) -> None:
        """Hold the messages up to and including the response with this id."""
        self._held[id] = held = _Held(user, orjson.dumps(messages), time.monotonic())
        self._room -= len(held.messages)
        self._expire()

    def get(self, user: str | None, id: str | None) -> list[Json]:
        """The messages so far. Another user's response is refused like one that never was."""
        if id is None:
            return []
        self._expire()
        if (held := self._held.get(id)) is None or held.user != user:
            message = "that previous response is not held; send the whole conversation as input"
            raise RefusalError(400, message, "previous_response_not_found", "previous_response_id")
        return orjson.loads(held.messages)

    def drop(self, user: str) -> None:
        """Let go of all of a user's conversations."""
        for id in [id for id, held in self._held.items() if held.user == user]:
            self._remove(id)

    def _expire(self) -> None:
        while self._held:
            id, oldest = next(iter(self._held.items()))
            if self._room >= 0 and time.monotonic() - oldest.time < _HELD_SECONDS:
                return
            self._remove(id)

    def _remove(self, id: str) -> None:
        self._room += len(self._held.pop(id).messages)
