"""The folder's one SQLite database: transactions, each user's caches, and erasing for good."""

import hashlib
import logging
import secrets
import sqlite3
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import orjson

from everlearn.core.errors import EverlearnError, ModelFileError, explaining

FILE_NAME = "assistant.sqlite3"
FORMAT = 2

_APPLICATION = 0x45564C4E  # "EVLN"
_OLDEST_SQLITE = (3, 35)  # The first with RETURNING.
_PATIENCE = 600
"""Seconds that a change waits for another program's. OpenAI's client waits as long for a reply."""
_RETRY_SECONDS = 0.01
_READERS_PATIENCE = 0.5
"""Seconds that an erasure waits for other programs' reads to end."""
_REST, _LONGEST_REST = 3, 5.0
"""A rewrite that held up a change is followed by none for so many times as long, up to so many
seconds. However many erase, the others then keep three quarters of the time."""
_SETTINGS = ("synchronous=FULL", "secure_delete=ON", "foreign_keys=ON", "temp_store=MEMORY")
T = TypeVar("T")


@dataclass
class _Cache:
    revision: int | None = None
    era: int | None = None
    current: dict[object, Any] = field(default_factory=dict)
    lasting: dict[object, Any] = field(default_factory=dict)


class Database:
    """One connection that threads take in turn. Other processes may have their own.

    Locks are taken in the order `_scrubbing`, `_writing`, `_lock`. A read needs only the last,
    which nobody holds while waiting to write or while rewriting the file.
    """

    def __init__(
        self, folder: Path, loaded_users: int, create: bool, upgrade: Callable[["Database"], None]
    ) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise EverlearnError(
                f"the memory needs SQLite 3.35 or later, and this Python has "
                f"{sqlite3.sqlite_version}; use a newer build of Python"
            )
        self.folder, self.path, self._loaded_users = folder, folder / FILE_NAME, loaded_users
        self._file = self.path.absolute()  # The program may change directory before a rewrite.
        self._lock, self._closed = threading.RLock(), False
        self._writing, self._scrubbing = threading.Lock(), threading.Lock()
        # malloc keeps part of a rewrite's memory for each thread that has run one.
        self._rewriter = ThreadPoolExecutor(1)
        self._holder: int | None = None  # The thread whose transaction is open.
        self._rewrites, self._rest_until, self._has_held_up = 0, 0.0, False
        self._caches: OrderedDict[str, _Cache] = OrderedDict()
        if not create and not self.path.is_file():
            raise ModelFileError(f"{folder} is not a memory's folder: it has no {FILE_NAME}")
        with explaining(f"open {folder}", ModelFileError):
            if folder.exists() and not folder.is_dir():
                raise ModelFileError(f"cannot open {folder}: it is not a folder")
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(0o600)
        with self._explained():
            self._connection = self._connect()
        try:
            self._prepare(upgrade)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._file, _PATIENCE, isolation_level=None, check_same_thread=False)

    def _prepare(self, upgrade: Callable[["Database"], None]) -> None:
        with self._explained():
            self._is_new()
            for setting in ("journal_mode=WAL", *_SETTINGS):
                self.run(f"PRAGMA {setting}")
            is_current = self.value("PRAGMA user_version") == FORMAT
        with self.transaction(write=not is_current):
            if self._is_new():
                self.run_script("schema.sql")
                self.run(f"PRAGMA application_id={_APPLICATION}")
                self.run(f"PRAGMA user_version={FORMAT}")
                self.set("salt", secrets.token_bytes(16))
                self.set("last_id", 0)
                self.run_script("indexes.sql")
            self._salt = self.get("salt")
            if self.value("PRAGMA user_version") < FORMAT:
                upgrade(self)
                self.run(f"PRAGMA user_version={FORMAT}")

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
        """Any later use is an error."""
        with self._lock:
            self._closed = True
            self._caches.clear()
            self._connection.close()
            self._rewriter.shutdown(wait=False)

    @contextmanager
    def transaction(self, user: str | None = None, *, write: bool = False) -> Iterator[None]:
        """See one state, and if writing, change all of it or none. An inner one joins the outer.

        The user's caches are dropped if another process has changed that user, or this fails.
        """
        if self._holder == threading.get_ident():
            with self._explained():
                yield
            return
        if write and self.is_scrubbing:
            self._has_held_up = True
        with self._writing if write else nullcontext(), self._begun(write):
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

    @contextmanager
    def _begun(self, write: bool) -> Iterator[None]:
        deadline = time.monotonic() + _PATIENCE
        while True:
            with self._connected():
                if self._begin(write):
                    self._holder = threading.get_ident()
                    try:
                        yield
                    finally:
                        self._holder = None
                    return
            if time.monotonic() > deadline:
                raise ModelFileError(
                    f"another program has kept {self.path} locked for {_PATIENCE} seconds"
                )
            time.sleep(_RETRY_SECONDS)

    def _begin(self, write: bool) -> bool:
        """False if another program is writing. SQLite's own wait would stop our reads as well."""
        if not write:
            self.run("BEGIN")
            return True
        try:
            with self._waiting_at_most(0):
                self.run("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            return False
        return True

    def _visit(self, user: str, write: bool) -> None:
        cache = self._caches.pop(user, None) or _Cache()
        revision = self.value("SELECT revision FROM users WHERE user = ?", user)
        if cache.revision != revision:
            cache.current.clear()
        if write:
            revision = secrets.randbits(63)
            self.run(
                "INSERT INTO users (user, revision, era) VALUES (?, ?, ?)"
                " ON CONFLICT (user) DO UPDATE SET revision = excluded.revision",
                *(user, revision, revision),
            )
        cache.revision, self._caches[user] = revision, cache
        while len(self._caches) > self._loaded_users:
            self._caches.popitem(last=False)

    def cached(self, user: str, name: object, build: Callable[[], T]) -> T:
        """Something derived from a user's rows. Whoever changes them updates it or drops it."""
        cache = self._caches[user].current
        if name not in cache:
            cache[name] = build()
        return cache[name]

    def cached_for_era(self, user: str, name: object, build: Callable[[], T]) -> T:
        """As `cached`, but kept until something is erased: its holder looks for new rows."""
        cache, era = self._caches[user], self.era(user)
        if cache.era != era:
            cache.era, cache.lasting = era, {}
        if name not in cache.lasting:
            cache.lasting[name] = build()
        return cache.lasting[name]

    def drop(self, user: str, name: object = None) -> None:
        """Drop one of a user's caches, or all."""
        if name is None:
            self._caches[user] = _Cache(self._caches[user].revision)
        else:
            self._caches[user].current.pop(name, None)

    def run_script(self, name: str) -> None:
        """Run one of this package's SQL files. Unlike `executescript`, this commits nothing."""
        script = files(__package__).joinpath(name).read_text(encoding="utf-8")
        for statement in script.split(";\n"):
            self.run(statement)

    def run(self, statement: str, *values: object) -> sqlite3.Cursor:
        """A list or a set among the values stands for a table of ids: `id IN {ids}`."""
        bound = [orjson.dumps(list(v)).decode() if isinstance(v, list | set) else v for v in values]
        text = statement.replace("{ids}", "(SELECT value FROM json_each(?))")
        return self._connection.execute(text, bound)

    def run_many(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        """Run one statement for each row of values."""
        self._connection.executemany(statement, rows)

    def value(self, statement: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        return next(iter(self.column(statement, *values)), None)

    def column(self, statement: str, *values: object) -> list[Any]:
        """The first value of each row."""
        return [row[0] for row in self.run(statement, *values)]

    def get(self, name: str) -> Any:
        """One of the folder's settings, or None."""
        return self.value("SELECT value FROM meta WHERE name = ?", name)

    def set(self, name: str, value: object) -> None:
        """Store one of the folder's settings."""
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", name, value)

    def new_id(self) -> int:
        """The next id. Facts and episodes share them, and none is used twice."""
        return self.value(
            "UPDATE meta SET value = value + 1 WHERE name = 'last_id' RETURNING value"
        )

    def era(self, user: str) -> int | None:
        """A number that changes whenever something of the user's is erased."""
        return self.value("SELECT era FROM users WHERE user = ?", user)

    def start_era(self, user: str) -> None:
        """Tell work in progress, and every index, that something of the user's has gone."""
        self.run("UPDATE users SET era = revision WHERE user = ?", user)

    def digest(self, *parts: str) -> bytes:
        """Recognises a text without holding it."""
        return hashlib.blake2b(orjson.dumps(parts), digest_size=16, key=self._salt).digest()

    @property
    def is_scrubbing(self) -> bool:
        """Whether some thread is in `scrub`."""
        return self._scrubbing.locked()

    def scrub(self) -> None:
        """Leave no copy of deleted rows in the file's free space or in the write-ahead log.

        Erasures that wait together share one rewrite. While another program reads, the log cannot
        be emptied, and each later call tries again.
        """
        if self._holder == threading.get_ident():
            return
        rewrites = self._rewrites
        with self._scrubbing:
            if self._rewrites != rewrites:
                return
            with self._connected():
                is_owed = self.get("unscrubbed")
            if is_owed:
                time.sleep(max(0, self._rest_until - time.monotonic()))
            with self._writing:
                start, self._has_held_up = time.monotonic(), False
                is_rewritten = self._rewrite()
                self._empty_log(is_rewritten)
                if is_rewritten:
                    self._rewrites, end = self._rewrites + 1, time.monotonic()
                    if self._has_held_up:
                        self._rest_until = end + min(_REST * (end - start), _LONGEST_REST)

    def _rewrite(self) -> bool:
        """`secure_delete` alone misses the copy that a row leaves when pages are rebalanced."""
        with self._connected():
            if not (owed := self.get("unscrubbed")):
                return False
        try:
            rewriting = self._rewriter.submit(self._vacuum, owed)
        except RuntimeError:  # A pool takes no work once the main thread has ended.
            self._vacuum(owed)
        else:
            rewriting.result()
        return True

    def _vacuum(self, owed: int) -> None:
        with self._explained(), closing(self._connect()) as apart:
            for setting in _SETTINGS:
                apart.execute(f"PRAGMA {setting}")
            apart.execute("INSERT INTO words (words) VALUES ('optimize')")
            apart.execute("VACUUM")
            apart.execute("INSERT OR REPLACE INTO meta VALUES ('unflushed', ?)", [owed])
            apart.execute("DELETE FROM meta WHERE name = 'unscrubbed' AND value = ?", [owed])

    def _empty_log(self, is_rewritten: bool) -> None:
        with self._connected():
            if not (unflushed := self.get("unflushed")):
                return
            with self._waiting_at_most(_READERS_PATIENCE if is_rewritten else 0):
                is_busy = self.value("PRAGMA wal_checkpoint(TRUNCATE)")
            if not is_busy:
                self.run("DELETE FROM meta WHERE name = 'unflushed' AND value = ?", unflushed)
            elif is_rewritten:
                logging.getLogger(__name__).warning(
                    "Another program is reading %s, so erased text stays in the files until "
                    "the first change or opening after it has finished",
                    self.path,
                )

    def owe_scrub(self) -> None:
        """Note that rows were deleted whose text must not stay in the files."""
        self.set("unscrubbed", secrets.randbits(62) + 1)

    @contextmanager
    def _waiting_at_most(self, seconds: float) -> Iterator[None]:
        self.run(f"PRAGMA busy_timeout={1000 * seconds:.0f}")
        try:
            yield
        finally:
            self.run(f"PRAGMA busy_timeout={1000 * _PATIENCE}")

    @contextmanager
    def _connected(self) -> Iterator[None]:
        with self._lock, self._explained():
            if self._closed:
                raise EverlearnError("the memory is closed")
            yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise ModelFileError(f"cannot use {self.path}: {error}") from error
