"""`Memory`: what was said, kept on disk and found again."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self

from everlearn.core.errors import EverlearnError, one_of, real_number, whole_number
from everlearn.core.paths import PathLike, as_path
from everlearn.memory import editing, importing
from everlearn.memory.background import Background, in_thread
from everlearn.memory.briefing import briefing, for_prompt
from everlearn.memory.checks import Time, as_id, as_metadata, as_scope, as_text, as_time, as_user
from everlearn.memory.database import Database
from everlearn.memory.describing import Describer
from everlearn.memory.encoder import TextEncoder, as_encoder
from everlearn.memory.episodes.index import CodeIndex
from everlearn.memory.episodes.recall import HEURISTICS, Recalled, first
from everlearn.memory.episodes.store import Entry, Episode
from everlearn.memory.erasing import Eraser, Forgotten, Plan
from everlearn.memory.errors import NoSuchMemoryError
from everlearn.memory.filters import Where, as_filter
from everlearn.memory.importing import Metadata
from everlearn.memory.keeper import Keeper, Options
from everlearn.memory.listening import Heard, Listener
from everlearn.memory.messages import Message, as_messages
from everlearn.memory.migration import upgrade
from everlearn.memory.reranker import Reranker, as_reranker
from everlearn.memory.summaries import Summariser, Write
from everlearn.sdm.plain import PlainIndex

if TYPE_CHECKING:
    from everlearn.io.finding import Paths

_PAGE = 1_000
_EXPORTED = ("id", "text", "time", "role", "speaker", "scope", "metadata")


class Memory:
    """Keeps what each user has said, finds it again, and erases only when told to.

    A change is on disk before its call returns. Threads may share a memory, and processes a folder.
    A `scope` is a name under which episodes are kept: reading with none sees all of the user's.

    Args:
        folder: made if it is not there. An `Assistant` can open the same one.
        encoder: "onnx:" and a repository or folder, a sentence-transformers model, or a
            `TextEncoder`. None means the folder's own, or else all-MiniLM-L6-v2 as ONNX.
        reranker: a sentence-transformers cross-encoder, or a `Reranker`, to reorder the best hits.
        max_episodes: for each user. Past it, storing is refused and nothing is deleted.
        heuristics: any of `HEURISTICS`.
        recalled: the most episodes in a briefing.
        loaded_users: how many users' indexes stay in memory.
        create: whether to make a folder that is not there.
        index: makes a user's `CodeIndex`, given the bits in a code.
    """

    def __init__(
        self,
        folder: PathLike,
        *,
        encoder: str | TextEncoder | None = None,
        reranker: str | Reranker | None = None,
        max_episodes: int | None = None,
        heuristics: Collection[str] = ("ease",),
        recalled: int = 12,
        loaded_users: int = 16,
        create: bool = True,
        index: Callable[[int], CodeIndex] = PlainIndex,
    ) -> None:
        names = [heuristics] if isinstance(heuristics, str) else heuristics
        options = Options(
            None if max_episodes is None else whole_number("max_episodes", max_episodes, 1),
            [one_of("heuristic", name, HEURISTICS) for name in names],
            whole_number("recalled", recalled, 0),
            whole_number("loaded_users", loaded_users, 1),
            index,
            None if reranker is None else as_reranker(reranker),
        )
        self.folder = as_path(folder)
        self._database = Database(self.folder, loaded_users, create, upgrade)
        try:
            self.keeper = Keeper(self._database, encoder, options)
        except BaseException:
            self.close()
            raise
        self._eraser, self._listener = Eraser(self.keeper), Listener(self.keeper)

    @property
    def encoder(self) -> TextEncoder:
        """What embeds this folder's episodes."""
        return self.keeper.encoder

    def load(self, user: str | None = None) -> None:
        """Load the models, and a user's index, so that the first call is as quick as the rest."""
        if reranker := self.keeper.options.reranker:
            reranker.logits("Hello", ["Hello"])
        if user is None:
            self.keeper.embed(["Hello"])
        else:
            self.keeper.recall(as_user(user), "Hello", 1)

    def close(self) -> None:
        """Release the database. Any later call is an error."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def remember(
        self,
        text: str,
        user: str = "default",
        scope: str | None = None,
        metadata: Metadata | None = None,
        time: Time | None = None,
        *,
        speaker: str = "",
        role: str = "user",
    ) -> Episode:
        """Keep a text, said at `time` or now. A long one is searched in chunks."""
        return self._store(user, [importing.as_entry(text, scope, metadata, time, role, speaker)])[
            0
        ]

    def remember_many(
        self,
        items: Iterable[str | Mapping[str, Any]],
        user: str = "default",
        scope: str | None = None,
        metadata: Metadata | None = None,
    ) -> list[Episode]:
        """Keep all of some texts, or of records such as `export` gives, or else none of them."""
        if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
            raise EverlearnError(f"expected a list of texts or records, not {type(items).__name__}")
        return self._store(user, [importing.from_item(each, scope, metadata) for each in items])

    def import_chat(
        self,
        messages: Sequence[Message],
        user: str = "default",
        scope: str | None = None,
        metadata: Metadata | None = None,
    ) -> list[Episode]:
        """Keep a conversation in OpenAI's form. A message may also have a `name` and a `time`."""
        return self._store(user, list(importing.from_chat(messages, scope, metadata)))

    def import_files(
        self,
        paths: "Paths",
        user: str = "default",
        scope: str | None = None,
        metadata: Metadata | None = None,
        **dialect: Any,
    ) -> int:
        """Keep documents, tables, and JSON records or messages. Return how many there were.

        `dialect` may give the `encoding`, `quoting`, `header` or `sheet` of the files.
        """
        from everlearn.core.reading import Dialect
        from everlearn.io.finding import find_inputs

        sources = find_inputs(paths, Dialect(**dialect))
        read = [importing.from_file(source, scope, metadata) for source in sources]
        return sum(len(self._store(user, entries)) for entries in read)

    def update(
        self,
        id: int,
        text: str | None = None,
        user: str = "default",
        *,
        scope: str | EllipsisType | None = ...,
        metadata: Metadata | EllipsisType | None = ...,
        time: Time | None = None,
    ) -> Episode:
        """Change what is given of an episode. It keeps its id."""
        old = self.get(id, user)
        new = importing.as_entry(
            old.text if text is None else text,
            old.scope if scope is ... else scope,
            old.metadata if metadata is ... else metadata,
            old.time if time is None else as_time("time", time),
        )
        return editing.update(
            self.keeper, user, old, replace(new, role=old.role, speaker=old.speaker)
        )

    def recall(
        self,
        query: str,
        k: int = 10,
        user: str = "default",
        scope: str | None = None,
        where: Where | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
    ) -> list[Recalled]:
        """The k episodes that a query calls to mind. On each matter the latest comes first."""
        query, k = as_text("the query", query), as_id(k, "k", 1)
        only = as_filter(scope, where, since, until)
        return first(self.keeper.recall(as_user(user), query, k, only), k)

    def briefing(
        self,
        query: str,
        user: str = "default",
        scope: str | None = None,
        where: Where | None = None,
    ) -> str:
        """What bears on a query, as text for a model's prompt. It is empty if nothing does."""
        query, only = as_text("the query", query), as_filter(scope, where)
        return briefing(for_prompt(self.keeper, as_user(user), query, only))

    def get(self, id: int, user: str = "default") -> Episode:
        """One episode, or `NoSuchMemoryError`."""
        with self._database.transaction(as_user(user)):
            if found := self.keeper.episodes.get(user, [as_id(id)]):
                return found[0]
        raise NoSuchMemoryError(f"user {user!r} has no episode {id}")

    def episodes(
        self,
        user: str = "default",
        limit: int | None = None,
        scope: str | None = None,
        where: Where | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
        before: int | None = None,
    ) -> list[Episode]:
        """The last stored first. For the next page, give the last id seen as `before`."""
        limit = None if limit is None else as_id(limit, "limit", 1)
        only = as_filter(scope, where, since, until)
        if before is not None:
            only = only.also("id < ?", as_id(before, "before"))
        with self._database.transaction(as_user(user)):
            return self.keeper.episodes.select(user, only, "id DESC", limit)

    def count(
        self,
        user: str = "default",
        scope: str | None = None,
        where: Where | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
    ) -> int:
        """How many episodes `episodes` would list."""
        with self._database.transaction(as_user(user)):
            return self.keeper.episodes.count(user, as_filter(scope, where, since, until))

    def export(
        self, user: str = "default", scope: str | None = None, *, after: int = 0
    ) -> Iterator[dict[str, Any]]:
        """Records that `remember_many` takes, the oldest first, from beyond the id `after`."""
        user, only, last = as_user(user), as_filter(scope), as_id(after, "after", 0)
        while True:
            with self._database.transaction(user):
                page = self.keeper.episodes.select(user, only.also("id > ?", last), "id", _PAGE)
            if not page:
                return
            yield from ({name: each[name] for name in _EXPORTED} for each in map(asdict, page))
            last = page[-1].id

    def users(self) -> list[str]:
        """Everyone who has stored something, in order."""
        with self._database.transaction():
            return self._database.column("SELECT user FROM users ORDER BY user")

    def scopes(self, user: str = "default") -> list[str]:
        """The user's scopes, in order."""
        query = "SELECT DISTINCT scope FROM episodes WHERE user = ? AND scope IS NOT NULL"
        with self._database.transaction(as_user(user)):
            return sorted(self._database.column(query, user))

    def forget(
        self,
        id: int | str,
        user: str = "default",
        scope: str | None = None,
        *,
        dry_run: bool = False,
    ) -> Forgotten:
        """Erase an episode or a fact by its id, or the statements that words describe."""
        scope = as_scope(scope)
        if isinstance(id, str):
            text, describer = as_text("the text", id, _PAGE), Describer(self._eraser, user, scope)
            return self._erase(user, lambda: describer.plan_and_related(text), dry_run)

        def plan() -> Plan:
            found = self._eraser.plan_for_id(user, as_id(id))
            if found is None or (scope is not None and self.get(id, user).scope != scope):
                raise NoSuchMemoryError(f"user {user!r} has no fact or episode {id}")
            return found

        return self._erase(user, plan, dry_run)

    def forget_where(
        self,
        user: str = "default",
        scope: str | None = None,
        where: Where | None = None,
        *,
        since: Time | None = None,
        until: Time | None = None,
        dry_run: bool = False,
    ) -> Forgotten:
        """Erase the episodes that `episodes` would list, given at least one condition."""
        if not (only := as_filter(scope, where, since, until)).sql:
            raise EverlearnError(
                "give a scope, a condition or a time, or else erase the whole user"
            )
        return self._erase(user, lambda: self._eraser.plan_for_filter(user, only), dry_run)

    def forget_user(self, user: str, *, dry_run: bool = False) -> Forgotten:
        """Erase all that the folder has of a user."""
        return self._erase(user, lambda: self._eraser.plan_for_user(user), dry_run)

    def hear(
        self,
        messages: str | Sequence[Message],
        user: str = "default",
        scope: str | None = None,
        metadata: Metadata | None = None,
        *,
        retry: bool = False,
        retry_seconds: float = 0.0,
    ) -> Heard:
        """Store a request that a model will answer, and recall for it.

        Messages seen before are not counted again if `retry` is true or `retry_seconds` have not
        passed.
        """
        heard = Heard(as_user(user), as_messages(messages), as_scope(scope), as_metadata(metadata))
        self._listener.hear(heard, retry, real_number("retry_seconds", retry_seconds, 0, 1e9))
        return heard

    def keep_reply(self, heard: Heard, text: str) -> None:
        """Store the model's reply to a request that `hear` took."""
        self._listener.keep_reply(heard, text)

    def summarise(self, write: Write, user: str = "default") -> list[Episode]:
        """Have a model write short facts from the turns that it has not seen. The turns stay."""
        step = functools.partial(Summariser(self.keeper, write).step, as_user(user))
        return [each for made in iter(step, None) for each in made or ()]

    @contextmanager
    def summarising(self, write: Write) -> Iterator[None]:
        """Summarise on a background thread, for each user who has been quiet for two minutes."""
        background = Background(Summariser(self.keeper, write).step_any)
        background.start()
        try:
            yield
        finally:
            background.stop()

    def reencode(self, encoder: str | TextEncoder) -> None:
        """Embed every episode with another encoder, which the folder uses from then on."""
        self.keeper.reencode(as_encoder(encoder))

    aremember, aremember_many = in_thread(remember), in_thread(remember_many)
    arecall, abriefing = in_thread(recall), in_thread(briefing)
    aupdate, aforget = in_thread(update), in_thread(forget)
    ahear, akeep_reply = in_thread(hear), in_thread(keep_reply)

    def _store(self, user: str, entries: Sequence[Entry]) -> list[Episode]:
        user, drafts = as_user(user), self.keeper.draft(entries)
        if not drafts:
            return []
        with self.keeper.changing(user):
            return self.keeper.episodes.get(user, self.keeper.store(user, drafts))

    def _erase(self, user: str, plan: Callable[[], Plan], dry_run: bool) -> Forgotten:
        with self._database.transaction(as_user(user)):
            if dry_run or self._database.era(user) is None:
                return self._eraser.preview(user, plan())
        with self.keeper.changing(user):
            return self._eraser.erase(user, plan())
