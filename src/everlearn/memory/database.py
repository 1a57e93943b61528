"""The folder's one SQLite database: transactions, each user's caches, and erasing for good."""

import hashlib
import secrets
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import orjson

from everlearn.core.errors import EverlearnError, ModelFileError, explaining

FILE_NAME = "assistant.sqlite3"
FORMAT = 1

_APPLICATION = 0x45564C4E  # "EVLN"
_PATIENCE = 60
T = TypeVar("T")


class Database:
    """One connection that threads take in turn. Other processes may have their own."""

    def __init__(self, folder: Path, loaded_users: int, create: bool = True) -> None:
        self.folder, self.path, self._loaded_users = folder, folder / FILE_NAME, loaded_users
        self._lock, self._closed = threading.RLock(), False
        self._caches: OrderedDict[str, tuple[int | None, dict[Any, Any]]] = OrderedDict()
        if not create and not self.path.is_file():
            raise ModelFileError(f"{folder} is not an assistant's folder: it has no {FILE_NAME}")
        with explaining(f"open {folder}", ModelFileError):
            if folder.exists() and not folder.is_dir():
                raise ModelFileError(f"cannot open {folder}: it is not a folder")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(0o600)
        with self._explained():
            self._connection = sqlite3.connect(
                self.path, _PATIENCE, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        with self._explained():
            self._is_new()
            for setting in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON"):
                self.run(f"PRAGMA {setting}")
            self.run("PRAGMA foreign_keys=ON")
            self.run("PRAGMA temp_store=MEMORY")
        with self.transaction(write=True):
            if self._is_new():
                schema = files(__package__).joinpath("schema.sql").read_text(encoding="utf-8")
                for statement in schema.split(";\n"):
                    self.run(statement)
                self.run(f"PRAGMA application_id={_APPLICATION}")
                self.run(f"PRAGMA user_version={FORMAT}")
                self.set("salt", secrets.token_bytes(16))
                self.set("last_id", 0)
            self._salt = self.get("salt")

    def _is_new(self) -> bool:
        if not self.value("SELECT count(*) FROM sqlite_master"):
            return True
        if self.value("PRAGMA application_id") != _APPLICATION:
            raise ModelFileError(f"{self.path} is not an assistant's database")
        if self.value("PRAGMA user_version") > FORMAT:
            raise ModelFileError(
                f"{self.path} was written by a newer everlearn; upgrade to open it"
            )
        return False

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._caches.clear()
            self._connection.close()

    @contextmanager
    def transaction(self, user: str | None = None, *, write: bool = False) -> Iterator[None]:
        """See one state, and if writing, change all of it or none. An inner one joins the outer.

        The user's caches are dropped if another process has changed that user, or this fails.
        """
        with self._lock, self._explained():
            if self._closed:
                raise EverlearnError("the assistant is closed")
            if self._connection.in_transaction:
                yield
                return
            self.run("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                if user is not None:
                    self._visit(user, write)
                yield
                self.run("COMMIT")
            except BaseException:
                if write and user is not None:
                    self._caches.pop(user, None)
                self._connection.rollback()
                raise

    def _visit(self, user: str, write: bool) -> None:
        revision = self.value("SELECT revision FROM users WHERE user = ?", user)
        known, cache = self._caches.pop(user, (None, {}))
        cache = cache if known == revision else {}
        if write:
            revision = secrets.randbits(63)
            self.run(
                "INSERT INTO users (user, revision, era) VALUES (?, ?, ?)"
                " ON CONFLICT (user) DO UPDATE SET revision = excluded.revision",
                *(user, revision, revision),
            )
        self._caches[user] = (revision, cache)
        while len(self._caches) > self._loaded_users:
            self._caches.popitem(last=False)

    def cached(self, user: str, name: object, build: Callable[[], T]) -> T:
        """Something derived from a user's rows. Whoever changes them updates it or drops it."""
        cache = self._caches[user][1]
        if name not in cache:
            cache[name] = build()
        return cache[name]

    def loaded(self, user: str, name: object) -> Any:
        return self._caches[user][1].get(name)

    def drop(self, user: str, name: object = None) -> None:
        """Drop one of a user's caches, or all."""
        cache = self._caches[user][1]
        for each in list(cache) if name is None else [name]:
            cache.pop(each, None)

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        """A list or a set among the values stands for a table of ids: `id IN {ids}`."""
        bound = [orjson.dumps(list(v)).decode() if isinstance(v, list | set) else v for v in values]
        text = statement.replace("{ids}", "(SELECT value FROM json_each(?))")
        return self._connection.execute(text, bound)

    def run_many(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        self._connection.executemany(statement, rows)

    def value(self, statement: str, *values: object) -> Any:
        return next(iter(self.column(statement, *values)), None)

    def column(self, statement: str, *values: object) -> list[Any]:
        return [row[0] for row in self.run(statement, *values)]

    def get(self, name: str) -> Any:
        return self.value("SELECT value FROM meta WHERE name = ?", name)

    def set(self, name: str, value: object) -> None:
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", name, value)

    def new_id(self) -> int:
        return self.value(
            "UPDATE meta SET value = value + 1 WHERE name = 'last_id' RETURNING value"
        )

    def era(self, user: str) -> int | None:
        """A number that changes whenever something of the user's is erased."""
        return self.value("SELECT era FROM users WHERE user = ?", user)

    def start_era(self, user: str) -> None:
        self.run("UPDATE users SET era = revision WHERE user = ?", user)

    def digest(self, *parts: str) -> bytes:
        """Recognises a text without holding it."""
        return hashlib.blake2b(orjson.dumps(parts), digest_size=16, key=self._salt).digest()

    def scrub(self) -> None:
        """Leave no copy of deleted rows in the file's free space or in the write-ahead log."""
        with self._lock, self._explained():
            owed = self.get("unscrubbed")
            if not owed:
                return
            self.run("VACUUM")
            if self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                raise ModelFileError(
                    f"another program is reading {self.path}, so deleted text stays in its log "
                    "until the folder is next opened"
                )
            self.run("DELETE FROM meta WHERE name = 'unscrubbed' AND value = ?", owed)

    def owe_scrub(self) -> None:
        self.set("unscrubbed", secrets.randbits(62) + 1)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise ModelFileError(f"cannot use {self.path}: {error}") from error
