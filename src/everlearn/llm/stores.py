"""All that an assistant keeps in its folder: a `Memory`, with facts and adapters beside it."""

import functools
from collections.abc import Sequence
from pathlib import Path

from everlearn.llm.adapters.versions import Versions
from everlearn.llm.correcting import Corrector
from everlearn.llm.facts.book import Fact, FactBook
from everlearn.llm.facts.gate import Gate, gate_for
from everlearn.llm.facts.trigger import Trigger
from everlearn.llm.settings import ENCODER, Settings
from everlearn.memory import Memory
from everlearn.memory.encoder import Vectors
from everlearn.memory.episodes.distributed import SdmCodes
from everlearn.memory.episodes.store import Entry
from everlearn.sdm.plain import PlainIndex
from everlearn.sdm.sentences import SentenceEncoder


class Stores:
    """What can be done with a folder without the language model."""

    def __init__(self, folder: Path, settings: Settings, device: str | None, create: bool) -> None:
        self.settings, self.encoder = settings, SentenceEncoder(ENCODER, device)
        self.memory = Memory(
            folder,
            encoder=settings.encoder,
            reranker=settings.reranker,
            max_episodes=settings.max_episodes,
            heuristics=settings.heuristics,
            recalled=settings.recalled,
            loaded_users=settings.loaded_users,
            create=create,
            index=SdmCodes if "recall" in settings.sdm else PlainIndex,
        )
        self.keeper = keeper = self.memory.keeper
        self.database, self.episodes, self.marks = keeper.database, keeper.episodes, keeper.marks
        self.changing, self.tidy = keeper.changing, keeper.tidy
        self.book, self.versions = (
            FactBook(self.database, lambda: self.gate),
            Versions(self.database),
        )
        self.trigger = Trigger(self.database, self.book, settings)
        self.corrector = Corrector(keeper, self.book, self.trigger)

    @functools.cached_property
    def gate(self) -> Gate:
        """What judges whether a prompt asks for a fact. It is loaded on first use."""
        return gate_for(ENCODER, self.encoder.device, tuple(self.settings.relations))

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Embeddings to compare with those of facts, whichever encoder the episodes have."""
        return self.encoder.encode(texts)

    def keep_words(self, fact: Fact) -> None:
        """Store a taught fact as an episode too, so that a `Memory` alone can recall it."""
        (draft,) = self.keeper.draft([Entry(fact.text, time=fact.time, role="fact")])
        self.database.set("encoder", self.keeper.encoder.name)
        self.episodes.add_fact(fact.user, fact.id, draft)
