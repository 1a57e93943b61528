"""What a language model has made of a user's words: facts, counters, a queue and adapters.

Erasing has to reach these from a process that has no model, so their rows are handled here.
"""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from everlearn.core.errors import ModelFileError, explaining
from everlearn.memory.database import Database
from everlearn.memory.english.statements import Statement

JUDGED = "guard on version "
"""With a version's number, the folder's setting that holds the guard's verdict on it."""


def stored_facts(database: Database, user: str) -> dict[int, Statement]:
    """A user's facts by id, but for negative writes, which state nothing."""
    query = "SELECT id, subject, prompt, answer FROM facts WHERE user = ? AND rule != 'negative'"
    return {id: Statement(*said) for id, *said in database.run(query, user)}


def drop_unwritten(database: Database, user: str, test: Callable[[Statement], bool]) -> None:
    """Delete the counted and the queued statements that pass a test."""
    for table in ("pending", "queue"):
        rows = database.run(f"SELECT id, subject, prompt, answer FROM {table} WHERE user = ?", user)
        gone = [id for id, *said in rows.fetchall() if test(Statement(*said))]
        database.run(f"DELETE FROM {table} WHERE id IN {{ids}}", gone)


class Adapters:
    """Every method needs a transaction, so that no process sweeps a folder that another writes."""

    def __init__(self, database: Database) -> None:
        self._database, self._root = database, database.folder / "adapters"

    def active(self, user: str) -> int | None:
        """The version that serves, if any does."""
        return self._database.value("SELECT active FROM users WHERE user = ?", user)

    def is_owed(self) -> bool:
        """Whether erasing has deleted an adapter that is still to be rebuilt."""
        with self._database.transaction():
            return bool(self._database.value("SELECT 1 FROM users WHERE rebuild"))

    def refusal(self, version: int) -> str | None:
        """The guard's objection to a version: empty if it has none, None if it has not looked."""
        return self._database.get(f"{JUDGED}{version}")

    def unlearn(self, user: str, items: Collection[int]) -> None:
        """Delete every version that learned any of these, and note that a new one is owed."""
        database, active = self._database, self.active(user)
        query = "DELETE FROM versions WHERE id IN (SELECT version FROM learned WHERE item IN {ids})"
        deleted = database.column(f"{query} RETURNING id", list(items))
        if active is not None and active in deleted:
            self._replace_active(user, active)
        if deleted:
            database.owe_scrub()

    def sweep(self) -> None:
        """Remove the folders of deleted versions, and any that a crash left unpublished."""
        kept = set(map(str, self._database.column("SELECT id FROM versions")))
        with explaining(f"clear {self._root}", ModelFileError):
            for name in os.listdir(self._root) if self._root.is_dir() else ():
                if name.isdigit() and name not in kept:
                    shutil.rmtree(self._root / name)

    def _replace_active(self, user: str, version: int) -> None:
        query = "SELECT id FROM versions WHERE user = ? AND id < ?"
        older = [id for id in self._database.column(query, user, version) if not self.refusal(id)]
        self._database.run(
            "UPDATE users SET active = ?, considered = 0, rebuild = 1 WHERE user = ?",
            *(max(older, default=None), user),
        )

    def _folder(self, version: int) -> Path:
        return self._root / str(version)
