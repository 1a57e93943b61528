"""`Assistant`: a language model that remembers each of its users."""

import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from everlearn.core.errors import EverlearnError, needing_extra, whole_number
from everlearn.core.paths import PathLike, as_path
from everlearn.llm.adapters.versions import Version
from everlearn.llm.conversation import Heard, Listener
from everlearn.llm.facts.book import Fact, Verdict
from everlearn.llm.reply import Reply
from everlearn.llm.sampling import Sampling
from everlearn.llm.settings import DEFAULT_MODEL, Settings
from everlearn.llm.stores import Stores
from everlearn.llm.teaching import Teacher, as_statement
from everlearn.memory import Episode, Forgotten, NoSuchMemoryError, Recalled
from everlearn.memory.background import Background
from everlearn.memory.briefing import unasked_roles
from everlearn.memory.checks import Time, as_id, as_text, as_user
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.turns import read_turn
from everlearn.memory.episodes.recall import first
from everlearn.memory.filters import EVERYTHING
from everlearn.memory.importing import Metadata
from everlearn.memory.messages import Message, as_messages
from everlearn.memory.summaries import Summariser

if TYPE_CHECKING:
    from everlearn.llm.adapters.consolidation import Round
    from everlearn.llm.engine import Engine

_IDLE_SECONDS, _SUMMARY_TOKENS = 1.0, 200


class Assistant:
    """Recalls earlier turns, takes a fact in milliseconds, and forgets on request.

    All that it learns is in `folder`, each user's apart from the others', and is on disk before
    a call returns. Threads may share an assistant, and processes a folder.

    Args:
        folder: made if it is not there.
        model: a causal model's name on the Hugging Face Hub, or its folder. None means the one
            that the folder was taught with, or else SmolLM2-135M-Instruct.
        device: a PyTorch device. None takes a GPU if there is one.
        settings: see `Settings`.
        lazy: load the model only when it is needed, which remembering, recalling and forgetting
            do not, and do nothing in the background.
        create: whether to make a folder that is not there.
    """

    def __init__(
        self,
        folder: PathLike,
        model: PathLike | None = None,
        *,
        device: str | None = None,
        settings: Settings | None = None,
        lazy: bool = False,
        create: bool = True,
    ) -> None:
        self.settings, self._device = settings or Settings(), device
        named = None if model is None else as_path(model)
        self._memory = memory = Stores(as_path(folder), self.settings, device, create)
        self.memory = memory.memory
        """The folder's `Memory`, with scopes, filters, updates, imports and exports."""
        with memory.database.transaction():
            stored = memory.database.get("model")
        self.model: str = stored or DEFAULT_MODEL
        if named:
            self.model = str(named.resolve() if named.is_dir() else model)
        self._listener, self._teacher = Listener(memory), Teacher(memory, self._engine)
        self._loaded: Engine | None = None
        self._loading, self._background = threading.Lock(), Background(self._work)
        try:
            if not lazy or stored not in (None, self.model):
                self._engine()
            if not lazy:
                memory.embed(["Loaded now, so that the first call is as quick as the rest."])
                self.memory.load()
                _ = memory.gate
                self._background.start()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Stop background work, which goes on when the folder is next opened."""
        self._background.stop()
        self._memory.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Facts

    def teach(
        self,
        text: str,
        answer: str | None = None,
        subject: str | None = None,
        user: str = "default",
    ) -> Fact:
        """Write a fact, given as a plain sentence or as a prompt and its answer.

        It replaces any fact that it contradicts.
        """
        return self._teacher.teach(as_user(user), as_statement(text, answer, subject), "taught")

    def correct(self, fact_id: int, answer: str, user: str = "default") -> Fact:
        """Replace a fact with one that has another answer, and a new id."""
        with self._memory.database.transaction(as_user(user)):
            old = self._memory.book.get(user, as_id(fact_id))
        if old is None:
            raise NoSuchMemoryError(f"user {user!r} has no fact {fact_id}")
        said = as_statement(old.prompt, as_text("the answer", answer), old.subject)
        return self._teacher.teach(user, said, "corrected", replacing=old)

    def weaken(
        self,
        text: str,
        answer: str | None = None,
        subject: str | None = None,
        user: str = "default",
    ) -> Fact:
        """The paper's negative write. It is stored like a fact, and `forget` undoes it."""
        return self._teacher.weaken(as_user(user), as_statement(text, answer, subject))

    def facts(self, user: str = "default") -> list[Fact]:
        """A user's facts, the oldest first."""
        with self._memory.database.transaction(as_user(user)):
            return self._memory.book.all(user)

    def queue(self, facts: Iterable[str | Sequence[str | None]], user: str = "default") -> None:
        """Have facts written whenever the model is idle. Each is what `teach` would be given."""
        if isinstance(facts, str):
            raise EverlearnError("expected a list of facts, not one text")
        said = [
            as_statement(each) if isinstance(each, str) else as_statement(*each) for each in facts
        ]
        self._teacher.queue(as_user(user), said)

    def write_queued(self) -> int:
        """Write every queued fact now, and return how many were waiting."""
        return sum(iter(self._teacher.write_queued, False))

    def write_statistics(self, user: str = "default") -> list[dict[str, Any]]:
        """Where the top-K rule has written, by layer and cluster of neurons, and on what topics."""
        engine = self._engine()
        from everlearn.llm.facts.top_k import write_statistics

        with self._memory.database.transaction(as_user(user)):
            claims = ((claim_of(fact), delta) for fact, delta in engine.deltas(user))
            return write_statistics(
                (claim.topic.strip(), delta) for claim, delta in claims if claim
            )

    # Episodes

    def remember(
        self, text: str, user: str = "default", *, speaker: str = "", time: Time | None = None
    ) -> Episode:
        """Keep a turn without replying. It may retire a fact that has changed, but writes none.

        `speaker` and `time` are for turns from a record of conversations.
        """
        episode = self.memory.remember(text, user, time=time, speaker=speaker)
        if not speaker and time is None and self.facts(user):
            with self._memory.changing(user):
                self._listener.correct(user, episode.text, read_turn(episode.text))
        return episode

    def recall(self, query: str, k: int = 10, user: str = "default") -> list[Recalled]:
        """The k episodes that a query calls to mind. `related_facts` gives the facts."""
        query, k, user = as_text("the query", query), as_id(k, "k", 1), as_user(user)
        return first(
            self._memory.keeper.recall(
                user, query, k, skipped_roles=("fact", *unasked_roles(query))
            ),
            k,
        )

    def related_facts(self, query: str, user: str = "default") -> list[Fact]:
        """The facts that a query asks for, or that may bear on it."""
        with self._memory.database.transaction(as_user(user)):
            return self._memory.book.notes(
                user, self._memory.book.judge(user, as_text("the query", query))
            )

    def explain(self, prompt: str, user: str = "default") -> list[Verdict]:
        """Why each fact whose subject a prompt names would be given as its answer, or not."""
        with self._memory.database.transaction(as_user(user)):
            return self._memory.book.judge(user, as_text("the prompt", prompt))

    def episodes(self, user: str = "default", limit: int | None = None) -> list[Episode]:
        """The latest first, without the taught facts."""
        limit = None if limit is None else as_id(limit, "limit", 1)
        with self._memory.database.transaction(as_user(user)):
            only = EVERYTHING.also("role != 'fact'")
            return self._memory.episodes.select(user, only, "id DESC", limit)

    def users(self) -> list[str]:
        """Everyone who has stored something, in order."""
        return self.memory.users()

    def summarise(self, user: str = "default") -> list[Episode]:
        """Have the model write short dated facts now, from the turns that it has not seen."""
        return self.memory.summarise(self._write, user)

    # Text

    def complete(self, prompt: str, max_tokens: int = 16, user: str = "default") -> str:
        """Continue a text greedily, with the user's neurons and adapter. Nothing is stored."""
        prompt, sampling = as_text("the prompt", prompt), Sampling(max_tokens)
        text = "".join(self._engine().complete(as_user(user), prompt, sampling))
        return text.lstrip(" ") if prompt.endswith(" ") else text

    def chat(
        self,
        messages: str | Sequence[Message],
        user: str = "default",
        *,
        scope: str | None = None,
        **sampling: Any,
    ) -> str:
        """Reply to a conversation, and remember it. `sampling` takes the fields of `Sampling`."""
        return "".join(self.reply(messages, user, Sampling(**sampling), scope=scope))

    def reply(
        self,
        messages: str | Sequence[Message],
        user: str = "default",
        sampling: Sampling | None = None,
        *,
        scope: str | None = None,
        metadata: Metadata | None = None,
        retry: bool = False,
        retry_seconds: float = 0.0,
    ) -> Reply:
        """As `chat`, but piece by piece, and with what was recalled, written and forgotten.

        Messages seen before are not counted again if `retry` is true or `retry_seconds` have not
        passed.
        """
        messages, engine = as_messages(messages), self._engine()
        engine.check_length(messages)
        heard = self.hear(messages, user, scope, metadata, retry=retry, retry_seconds=retry_seconds)
        written = self._teacher.write_heard(heard)
        generation, stated = engine.reply(heard, sampling or Sampling())
        return Reply(heard, written, generation, stated, lambda text: self.keep_reply(heard, text))

    def reply_without_memory(
        self, messages: str | Sequence[Message], sampling: Sampling | None = None
    ) -> Reply:
        """The bare model's reply. Nothing is recalled, and nothing is stored."""
        nobody = Heard("", as_messages(messages))  # No user has the empty name.
        return Reply(nobody, (), self._engine().reply(nobody, sampling or Sampling())[0])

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
        """Store a request and recall for it, when another model will write the reply."""
        return self._listener.hear(
            self.memory.hear(
                messages, user, scope, metadata, retry=retry, retry_seconds=retry_seconds
            )
        )

    def keep_reply(self, heard: Heard, text: str) -> None:
        """Store the reply to a request that `hear` took."""
        self.memory.keep_reply(heard, text)

    def end_conversation(self, user: str = "default") -> None:
        """Clear the short-term cache, but for statements that are nearly due to be written."""
        if as_user(user) in self.users():
            with self._memory.changing(user):
                self._memory.trigger.end_conversation(user)

    # Forgetting

    def forget(
        self, memory: int | str, user: str = "default", *, dry_run: bool = False
    ) -> Forgotten:
        """Erase a fact or an episode by its id, or whatever a text describes, from every store."""
        gone = self.memory.forget(memory, user, dry_run=dry_run)
        if not gone and isinstance(memory, str):  # A gate knows rewordings that words do not show.
            asked = [each.fact for each in self.explain(f"{memory}?", user) if each.is_open]
            return self.memory.forget(asked[0].id, user, dry_run=dry_run) if asked else gone
        return gone

    def forget_user(self, user: str, *, dry_run: bool = False) -> Forgotten:
        """Erase all that the folder has of a user."""
        return self.memory.forget_user(user, dry_run=dry_run)

    # Adapters

    def consolidate(self, user: str = "default") -> list["Round"]:
        """Train the user's adapter now on what it has not learned, and return each attempt."""
        if as_user(user) not in self.users():
            return []
        with self._memory.changing(user):
            self._memory.database.run("UPDATE users SET considered = 0 WHERE user = ?", user)
        return self._engine().consolidate(user, self._background.check)

    def catch_up(self) -> list["Round"]:
        """Do now what training is due, such as rebuilding an adapter that forgetting deleted."""
        with self._memory.database.transaction():
            due = self._memory.versions.due(self.settings.consolidate_every)
        return [
            each
            for user in due
            for each in self._engine().consolidate(user, self._background.check)
        ]

    def versions(self, user: str = "default") -> list[Version]:
        """The user's adapters, the oldest first."""
        with self._memory.database.transaction(as_user(user)):
            return self._memory.versions.all(user)

    def rollback(self, version: int | None = None, user: str = "default") -> int:
        """Use another version, by default the one before, and return it. 0 is no adapter."""
        versions = self._memory.versions
        with self._memory.changing(as_user(user)):
            if version is None:
                if (active := versions.active(user)) is None:
                    raise EverlearnError(f"user {user!r} has no adapter in use")
                version = max(
                    (each.id for each in versions.all(user) if each.id < active), default=0
                )
            versions.activate(user, whole_number("the version", version, 0) or None)
        return version

    def export(self, folder: PathLike, user: str = "default", *, merged: bool = False) -> None:
        """Write the active adapter as PEFT saves one, or merged into a whole checkpoint."""
        self._engine().export(as_user(user), as_path(folder), merged)

    def _engine(self) -> "Engine":
        with self._loading:
            if self._loaded is None:
                with needing_extra("llm", "a language model"):
                    from everlearn.llm.engine import Engine
                self._loaded = Engine(self._memory, self.model, self._device)
            return self._loaded

    def _write(self, messages: list[Message]) -> str:
        """The bare model's reply. No user has the empty name, so it has no memory or adapter."""
        self._background.check()
        return "".join(self._engine().reply(Heard("", messages), Sampling(_SUMMARY_TOKENS))[0])

    def _work(self) -> bool:
        floor = self._engine().backbone.floor
        if floor.idle_seconds > _IDLE_SECONDS:
            with floor.background():
                if self._teacher.write_queued():
                    return True
                summariser = Summariser(self._memory.keeper, self._write)
                if self.settings.summarise and summariser.step_any():
                    return True
        return bool(self.catch_up())
