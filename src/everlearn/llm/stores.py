"""All that an assistant keeps in its folder, and what can be done with it without the model."""

import functools
import time
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.adapters.versions import Versions
from everlearn.llm.correcting import Corrector
from everlearn.llm.facts.book import Fact, FactBook
from everlearn.llm.facts.gate import Gate, gate_for
from everlearn.llm.facts.trigger import Trigger
from everlearn.llm.forgetting import Eraser
from everlearn.llm.marks import Marks
from everlearn.llm.settings import ENCODER, Settings
from everlearn.memory.database import Database
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.episodes.confidence import Controller
from everlearn.memory.episodes.recall import Recalled, recall
from everlearn.memory.episodes.store import EpisodeStore
from everlearn.sdm.sentences import SentenceEncoder

Vector = NDArray[np.float32]

_EMBEDDED_CHARACTERS = 2_000


class Memory:
    def __init__(self, folder: Path, settings: Settings, device: str | None, create: bool) -> None:
        self.settings, self.encoder = settings, SentenceEncoder(ENCODER, device)
        self.database = database = Database(folder, settings.loaded_users, create)
        self.book = FactBook(database, lambda: self.gate)
        self.episodes, self.versions = EpisodeStore(database), Versions(database)
        self.trigger = Trigger(database, self.book, settings.stem_heat)
        self.marks = Marks(database)
        stores = database, self.book, self.episodes, self.trigger, self.versions, self.marks
        self.eraser, self.corrector = Eraser(*stores), Corrector(*stores)
        self._controllers: OrderedDict[str, Controller] = OrderedDict()
        self.tidy()

    @functools.cached_property
    def gate(self) -> Gate:
        return gate_for(ENCODER, self.encoder.device, tuple(self.settings.relations))

    @contextmanager
    def changing(self, user: str) -> Iterator[None]:
        """A writing transaction, after which nothing that it erased is left in any file."""
        with self.database.transaction(user, write=True):
            yield
            erased = self.database.get("unscrubbed")
        if erased:
            self.tidy()

    def tidy(self) -> None:
        with self.database.transaction(write=True):
            self.versions.sweep()
        self.database.scrub()

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self.encoder.encode([text[:_EMBEDDED_CHARACTERS] for text in texts])

    def store(
        self,
        user: str,
        text: str,
        vector: Vector,
        said: Sequence[Statement] = (),
        *,
        role: str = "user",
        speaker: str = "",
        when: float | None = None,
    ) -> tuple[int, list[tuple[Statement, Fact]]]:
        """Keep a turn, within `changing`. Return its id, and each fact that it overrode and how."""
        if surplus := self.episodes.surplus(user, self.settings.max_episodes - 1):
            self.episodes.remove(user, surplus)
            self.versions.unlearn(user, surplus)  # Or nothing could later ask it to forget them.
        when = time.time() if when is None else when
        episode, is_new = self.episodes.add(user, text, when, role, speaker, vector)
        digest = self.episodes.digest(user, role, text, speaker)
        self.marks.remove(digest)
        overridden = []
        for statement in said:
            if claim := claim_of(statement):
                facts, episodes = self.corrector.correct(user, claim, speaker, episode)
                overridden += [(statement, fact) for fact in facts]
                self.controller(user).corrected(episodes)
                if is_new:
                    self.episodes.note(user, episode, statement, claim)
        return episode, overridden

    def recall(
        self, user: str, cue: str, vector: Vector, count: int, without: Collection[int] = ()
    ) -> list[Recalled]:
        with self.database.transaction(user):
            return recall(
                *(self.episodes, user, cue[:_EMBEDDED_CHARACTERS], vector, count),
                embed=lambda easier: self.embed([easier])[0],
                controller=self.controller(user),
                using=self.settings.heuristics,
                without=without,
            )

    def controller(self, user: str) -> Controller:
        self._controllers[user] = controller = self._controllers.pop(user, None) or Controller()
        if len(self._controllers) > self.settings.loaded_users:
            self._controllers.popitem(last=False)
        return controller
