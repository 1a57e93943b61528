"""An open folder: storing and searching, on input that has been checked."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from everlearn.core.errors import ModelFileError
from everlearn.memory.database import Database
from everlearn.memory.derived import Adapters
from everlearn.memory.encoder import DEFAULT_ENCODER, TextEncoder, Vectors, as_encoder
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.cues import adds
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.turns import read_turn
from everlearn.memory.episodes.confidence import Controller
from everlearn.memory.episodes.index import CodeIndex, UserIndex
from everlearn.memory.episodes.ranking import Cue
from everlearn.memory.episodes.recall import Recalled, recall
from everlearn.memory.episodes.search import Search
from everlearn.memory.episodes.stated import Stated
from everlearn.memory.episodes.store import Draft, Entry, EpisodeStore, encoded
from everlearn.memory.errors import MemoryFullError
from everlearn.memory.filters import EVERYTHING, Filter
from everlearn.memory.marks import Marks
from everlearn.memory.passages import LONGEST_WHOLE, chunks

_ROWS_AT_ONCE = 1_000


@dataclass(frozen=True)
class Options:
    """The settings of `Memory` that are not stored."""

    max_episodes: int | None
    heuristics: Collection[str]
    recalled: int
    loaded_users: int
    index: Callable[[int], CodeIndex]


class Keeper:
    """The stores of one folder, with the encoder that its episodes were embedded by."""

    def __init__(self, database: Database, encoder: object, options: Options) -> None:
        self.database, self.options = database, options
        self.episodes, self.stated = EpisodeStore(database), Stated(database)
        self.marks, self.adapters = Marks(database), Adapters(database)
        self._controllers: OrderedDict[str, Controller] = OrderedDict()
        with database.transaction():
            stored = database.get("encoder") or DEFAULT_ENCODER
            self.encoder: TextEncoder = as_encoder(stored if encoder is None else encoder)
            self._check_encoder()
            owed = database.get("unscrubbed") or database.get("unflushed")
        if owed or (database.folder / "adapters").exists():
            self.tidy()

    @contextmanager
    def changing(self, user: str) -> Iterator[None]:
        """A writing transaction, after which nothing that it erased is left in any file."""
        database = self.database
        with database.transaction(user, write=True):
            self._check_encoder()
            earlier = database.get("unscrubbed")
            yield
            has_erased = database.get("unscrubbed") != earlier
            is_left_over = earlier or database.get("unflushed")
        if has_erased or (is_left_over and not database.is_scrubbing):
            self.tidy()

    def tidy(self) -> None:
        """Take what was erased out of the files."""
        with self.database.transaction(write=True):
            self.adapters.sweep()
        self.database.scrub()

    def embed(self, texts: Sequence[str], speakers: Sequence[str] = ()) -> Vectors:
        """A row for each text, which is read with its speaker's name before it."""
        if speakers:
            texts = [
                f"{by}: {text}" if by else text for text, by in zip(texts, speakers, strict=True)
            ]
        return self.encoder.encode(texts) if texts else np.zeros((0, 0), np.float32)

    def draft(self, entries: Sequence[Entry]) -> list[Draft]:
        """Cut and embed entries. This is the slow part, and needs no transaction."""
        cut = [chunks(entry.text) for entry in entries]
        speakers = [entry.speaker for entry, each in zip(entries, cut, strict=True) for _ in each]
        vectors = self.embed([chunk for each in cut for chunk in each], speakers)
        return [
            Draft(entry, each, vectors[stop - len(each) : stop])
            for entry, each, stop in zip(entries, cut, accumulate(map(len, cut)), strict=True)
        ]

    def has_room(self, user: str, more: int) -> bool:
        """Whether `max_episodes` allows so many more. Needs a transaction."""
        most = self.options.max_episodes
        return most is None or self.episodes.count(user, EVERYTHING) + more <= most

    def store(self, user: str, drafts: Sequence[Draft], *, is_news: bool = True) -> list[int]:
        """Keep drafts, within `changing`, and return their ids. Only news outdates anything."""
        self.database.set("encoder", self.encoder.name)
        added = self.episodes.add(user, drafts)
        if any(is_new for _, is_new in added) and not self.has_room(user, 0):
            raise MemoryFullError(
                f"user {user!r} may have at most {self.options.max_episodes:,} episodes; "
                "forget some, or raise max_episodes"
            )
        for draft, (id, _) in zip(drafts, added, strict=True):
            entry = draft.entry
            self.marks.remove(self.episodes.digest(user, entry.role, entry.text, entry.speaker))
            if is_news and entry.role == "user" and (said := read_turn(entry.text).asserted):
                self.take_statements(user, id, said)
        return [id for id, _ in added]

    def take_statements(self, user: str, id: int, said: Sequence[Statement]) -> None:
        """Record what a turn states. Of two turns at odds, the earlier is marked outdated."""
        (episode,), outdated = self.episodes.get(user, [id]), set[int]()
        for claim in filter(None, map(claim_of, said)):
            self.marks.remove(self.database.digest(user, claim.key))
            if not adds(episode.text):
                rivals = self.stated.at_odds(user, claim, episode.scope, episode.speaker)
                rivals.pop(id, None)
                outdated |= {
                    other if time <= episode.time else id for other, time in rivals.items()
                }
        self.stated.note(user, id, said)
        self.outdate(user, outdated)

    def outdate(self, user: str, ids: Collection[int]) -> None:
        """Mark episodes, which are still recalled, and take them out of adapters."""
        if not ids:
            return
        self.database.run("UPDATE episodes SET outdated = 1 WHERE id IN {ids}", list(ids))
        self._controller(user).corrected(list(ids))
        if self.database.get("model"):  # An adapter may have learned them, or be learning them.
            self.adapters.unlearn(user, ids)
            self.database.start_era(user)

    def recall(
        self,
        user: str,
        query: str,
        count: int,
        only: Filter = EVERYTHING,
        *,
        vector: Vectors | None = None,
        without: Collection[int] = (),
        skipped_roles: Collection[str] = (),
    ) -> list[list[Recalled]]:
        """At least `count` episodes if there are so many, in a list for each matter."""
        if len(query) > LONGEST_WHOLE:  # What a long text asks is at one of its ends.
            query, vector = f"{query[: LONGEST_WHOLE // 2]} {query[-LONGEST_WHOLE // 2 :]}", None
        vector = self.embed([query])[0] if vector is None else vector
        with self.database.transaction(user):
            search = Search(self.database, user, self.index(user, len(vector)), only, without)
            if not search.size:
                return []
            return recall(
                *(self.episodes, search, Cue(search, query, vector), count),
                embed=lambda easier: self.embed([easier])[0],
                controller=self._controller(user),
                using=self.options.heuristics,
                skipped_roles=skipped_roles,
            )

    def index(self, user: str, width: int) -> UserIndex:
        """The user's codes, up to date. Needs a transaction."""
        self._check_encoder()
        index = self.database.cached_for_era(
            user, UserIndex, lambda: UserIndex(user, self.options.index, -(-width // 8))
        )
        index.catch_up(self.database)
        return index

    def reencode(self, encoder: TextEncoder) -> None:
        """Embed every episode anew, in one transaction."""
        database, last = self.database, 0
        query = "SELECT id, speaker, text FROM episodes WHERE id > ? AND +place IS NOT NULL"
        encoder.encode(["An encoder that cannot be loaded must not be recorded."])
        with database.transaction(write=True):
            before, self.encoder = self.encoder, encoder
            try:
                while rows := database.run(
                    f"{query} ORDER BY id LIMIT ?", last, _ROWS_AT_ONCE
                ).fetchall():
                    ids, speakers, texts = zip(*rows, strict=True)
                    columns, last = map(encoded, self.embed(texts, speakers)), ids[-1]
                    database.run_many(
                        "UPDATE episodes SET code = ?, vector = ? WHERE id = ?",
                        ((*each, id) for each, id in zip(columns, ids, strict=True)),
                    )
            except BaseException:
                self.encoder = before
                raise
            database.set("encoder", encoder.name)
            database.run("UPDATE users SET era = random()")

    def _check_encoder(self) -> None:
        if (stored := self.database.get("encoder")) not in (None, self.encoder.name):
            raise ModelFileError(
                f"{self.database.folder} is encoded with {stored}, not {self.encoder.name}; "
                "open it without naming an encoder, and re-encode it if you want another"
            )

    def _controller(self, user: str) -> Controller:
        self._controllers[user] = controller = self._controllers.pop(user, None) or Controller()
        if len(self._controllers) > self.options.loaded_users:
            self._controllers.popitem(last=False)
        return controller
