"""Each user's codes in memory, to find the episodes whose meaning is near a cue's."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from everlearn.core.errors import ModelFileError
from everlearn.memory.database import Database
from everlearn.memory.episodes.terms import Ids, as_ids
from everlearn.sdm.packed import Packed


class CodeIndex(Protocol):
    """A way to find candidates. One is made for each user, and made anew after an erasure."""

    def add(self, ids: Ids, codes: Packed) -> None:
        """Take in episodes that it does not have yet."""

    def search(self, code: Packed, k: int, among: Ids | None) -> Ids:
        """About k ids in any order, all in `among` if that is given. Recall then ranks them."""


class UserIndex:
    """A `CodeIndex` that keeps up with the database, whichever process has added to it."""

    def __init__(self, user: str, make: Callable[[int], CodeIndex], code_bytes: int) -> None:
        self.codes, self.size = make(8 * code_bytes), 0
        self.first_id = self.last_id = 0
        self.common: set[tuple[str, int]] = set()
        """Tokens known to have more than so many holders. Only an erasure could change that."""
        self._user, self._code_bytes = user, code_bytes

    def catch_up(self, database: Database) -> None:
        """Add the episodes stored since the last call. Needs a transaction."""
        listed, joined = database.run(
            "SELECT group_concat(id), CAST(group_concat(code, '') AS BLOB) FROM episodes"
            " INDEXED BY episodes_with_codes WHERE user = ? AND id > ? AND length(code)",
            *(self._user, self.last_id),
        ).fetchone()
        if not len(ids := as_ids(listed)):
            return
        if len(joined) != len(ids) * self._code_bytes:
            raise ModelFileError(f"{database.path} has a damaged episode; re-encode the folder")
        self.codes.add(ids, np.frombuffer(joined, np.uint8).reshape(len(ids), -1))
        self.size, self.last_id = self.size + len(ids), int(ids.max())
        self.first_id = self.first_id or int(ids.min())
