"""Each user's codes in memory, to find the episodes whose meaning is near a cue's."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from everlearn.core.errors import ModelFileError
from everlearn.memory.database import Database
from everlearn.memory.episodes.terms import Ids, as_ids

if TYPE_CHECKING:
    from everlearn.sdm import HammingIndex

Codes = NDArray[np.uint8]

_FEW = 50_000
"""NumPy scans this many codes in about 2 ms, and loading Numba takes over half a second."""


class CodeIndex(Protocol):
    """A way to find candidates. One is made for each user, and made anew after an erasure."""

    def add(self, ids: Ids, codes: Codes) -> None:
        """Take in episodes that it does not have yet."""

    def search(self, code: Codes, k: int, among: Ids | None) -> Ids:
        """About k ids in any order, all in `among` if that is given. Recall then ranks them."""


class HammingCodes:
    """The nearest codes by `HammingIndex`. While they are few it loads no Numba."""

    def __init__(self, bits: int) -> None:
        self._bits = bits
        self._index: HammingIndex | None = None
        self._ids, self._codes = np.zeros(0, np.int64), np.zeros((0, bits // 8), np.uint8)

    def add(self, ids: Ids, codes: Codes) -> None:
        """Take in episodes that it does not have yet."""
        if self._index is not None:
            self._index.add(codes, ids)
        elif len(self._ids) + len(ids) <= _FEW:
            self._ids, self._codes = np.r_[self._ids, ids], np.r_[self._codes, codes]
        else:
            from everlearn.sdm import HammingIndex

            self._index = HammingIndex(self._bits, threads=1)
            self._index.add(np.r_[self._codes, codes], np.r_[self._ids, ids])

    def search(self, code: Codes, k: int, among: Ids | None) -> Ids:
        """The ids of the k nearest codes."""
        if among is not None and len(among) <= k:
            return among
        if self._index is not None:
            return self._index.search(code[None], k, among=among)[1][0]
        seen = slice(None) if among is None else np.isin(self._ids, among)
        distances = np.einsum("ij->i", np.bitwise_count(self._codes[seen] ^ code), dtype=np.uint16)
        return self._ids[seen][np.argsort(distances, kind="stable")[:k]]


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
