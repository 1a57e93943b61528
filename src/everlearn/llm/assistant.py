"""`Assistant`: a language model that remembers each of its users."""

import threading
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

from everlearn.core.errors import EverlearnError, needing_extra, real_number, whole_number
from everlearn.core.paths import PathLike, as_path
from everlearn.llm.adapters.versions import Version
from everlearn.llm.background import Background
from everlearn.llm.checks import LONGEST_NAME, as_text, as_user
from everlearn.llm.conversation import Heard, Listener, Message, as_messages
from everlearn.llm.errors import NoSuchMemoryError
from everlearn.llm.facts.book import Fact, Verdict
from everlearn.llm.forgetting import Forgotten
from everlearn.llm.memory import Memory
from everlearn.llm.reply import Reply
from everlearn.llm.sampling import Sampling
from everlearn.llm.settings import DEFAULT_MODEL, Settings
from everlearn.llm.teaching import Teacher, as_statement
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.turns import read_turn
from everlearn.memory.episodes.recall import Recalled
from everlearn.memory.episodes.store import Episode

if TYPE_CHECKING:
    from everlearn.llm.adapters.consolidation import Round
    from everlearn.llm.engine import Engine

_LARGEST_ID, _LATEST_TIME = 2**63 - 1, 2.0**36
_IDLE_SECONDS = 1.0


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
        self._memory = memory = Memory(as_path(folder), self.settings, device, create)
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
            old = self._memory.book.get(user, whole_number("the id", fact_id, 0, _LARGEST_ID))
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
        self, text: str, user: str = "default", *, speaker: str = "", time: float | None = None
    ) -> Episode:
        """Keep a turn without replying. It may override earlier ones, but writes no fact.

        `speaker` and `time`, in seconds since 1970, are for turns from a record of conversations.
        """
        memory, text, user = self._memory, as_text("the text", text), as_user(user)
        speaker = as_text("speaker", speaker, LONGEST_NAME, empty=True)
        time = None if time is None else real_number("time", time, 0, _LATEST_TIME)
        vector = memory.embed([f"{speaker}: {text}" if speaker else text])[0]
        said = read_turn(text).asserted
        with memory.changing(user):
            episode = memory.store(user, text, vector, said, speaker=speaker, when=time)[0]
            return memory.episodes.get(user, [episode])[0]

    def recall(self, query: str, k: int = 10, user: str = "default") -> list[Recalled]:
        """The k episodes that a query calls to mind, the best first."""
        query, k, user = as_text("the query", query), whole_number("k", k, 1), as_user(user)
        return self._memory.recall(user, query, self._memory.embed([query])[0], k)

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
        """The latest first."""
        limit = None if limit is None else whole_number("limit", limit, 1, _LARGEST_ID)
        with self._memory.database.transaction(as_user(user)):
            return self._memory.episodes.latest(user, limit)

    def users(self) -> list[str]:
        with self._memory.database.transaction():
            return self._memory.database.column("SELECT user FROM users ORDER BY user")

    # Text

    def complete(self, prompt: str, max_tokens: int = 16, user: str = "default") -> str:
        """Continue a text greedily, with the user's neurons and adapter. Nothing is stored."""
        prompt, sampling = as_text("the prompt", prompt), Sampling(max_tokens)
        text = "".join(self._engine().complete(as_user(user), prompt, sampling))
        return text.lstrip(" ") if prompt.endswith(" ") else text

    def chat(
        self, messages: str | Sequence[Message], user: str = "default", **sampling: Any
    ) -> str:
        """Reply to a conversation, and remember it. `sampling` takes the fields of `Sampling`."""
        return "".join(self.reply(messages, user, Sampling(**sampling)))

    def reply(
        self,
        messages: str | Sequence[Message],
        user: str = "default",
        sampling: Sampling | None = None,
        *,
        retry: bool = False,
        retry_seconds: float = 0.0,
    ) -> Reply:
        """As `chat`, but piece by piece, and with what was recalled, written and forgotten.

        Messages seen before are not counted again if `retry` is true or `retry_seconds` have not
        passed.
        """
        messages, engine = as_messages(messages), self._engine()
        engine.check_length(messages)
        heard = self.hear(messages, user, retry=retry, retry_seconds=retry_seconds)
        written = self._teacher.write_heard(heard)
        if heard.confirmation:
            return Reply(heard, written)
        generation, stated = engine.reply(heard, sampling or Sampling())
        return Reply(heard, written, generation, stated, lambda text: self.keep_reply(heard, text))

    def hear(
        self,
        messages: str | Sequence[Message],
        user: str = "default",
        *,
        retry: bool = False,
        retry_seconds: float = 0.0,
    ) -> Heard:
        """Store a request and recall for it, when another model will write the reply."""
        return self._listener.hear(as_user(user), as_messages(messages), retry, retry_seconds)

    def keep_reply(self, heard: Heard, text: str) -> None:
        """Store the reply to a request that `hear` took."""
        self._listener.keep_reply(heard, text)

    def end_conversation(self, user: str = "default") -> None:
        """Clear the short-term cache, but for statements that are nearly due to be written."""
        if as_user(user) in self.users():
            with self._memory.changing(user):
                self._memory.trigger.end_conversation(user)

    # Forgetting

    def forget(self, memory: int | str, user: str = "default") -> Forgotten:
        """Erase a fact or an episode by its id, or whatever a text describes, from every store."""
        stores = self._memory
        with stores.changing(as_user(user)):
            if isinstance(memory, str):
                description = as_text("the text", memory).strip().rstrip(".")
                return stores.eraser.erase_described(user, description) or Forgotten()
            id = whole_number("the id", memory, 0, _LARGEST_ID)
            fact, episodes = stores.book.get(user, id), stores.episodes.get(user, [id])
            if not fact and not episodes:
                raise NoSuchMemoryError(f"user {user!r} has no fact or episode {id}")
            return stores.eraser.erase(user, [fact] if fact else [], [id] * len(episodes))

    def forget_user(self, user: str) -> Forgotten:
        with self._memory.changing(as_user(user)):
            return self._memory.eraser.erase_user(user)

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

    def _work(self) -> bool:
        floor = self._engine().backbone.floor
        if floor.idle_seconds > _IDLE_SECONDS:
            with floor.background():
                if self._teacher.write_queued():
                    return True
        return bool(self.catch_up())
