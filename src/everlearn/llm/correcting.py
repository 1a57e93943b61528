"""Letting a new statement override old ones, in every store at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from everlearn.llm.adapters.versions import Versions
from everlearn.llm.facts.book import Fact, FactBook
from everlearn.llm.facts.trigger import Trigger
from everlearn.llm.marks import OUTDATED, Marks
from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.phrases import ME
from everlearn.memory.episodes.store import EpisodeStore


@dataclass
class Corrector:
    """Every method needs a writing transaction on the user."""

    database: Database
    book: FactBook
    episodes: EpisodeStore
    trigger: Trigger
    versions: Versions
    marks: Marks

    def correct(
        self, user: str, claim: Claim, speaker: str = "", episode: int | None = None
    ) -> tuple[list[Fact], list[int]]:
        """Let a claim override the facts and episodes that it contradicts, and return them.

        It was taught, or else made in `episode`. Earlier turns are kept, but no longer recalled.
        """
        is_own = not speaker or claim.subject != ME
        overrides = claim.overrides if episode is None else claim.clearly_overrides
        facts = self.book.where(user, claim, overrides) if is_own else []
        earlier = self.episodes.on_topic(user, claim, speaker if claim.subject == ME else None)
        overridden = {
            id: other for id, other in earlier if id != episode and claim.clearly_overrides(other)
        }
        if is_own:
            self.trigger.clear(
                user, lambda each: bool((other := claim_of(each)) and overrides(other))
            )
        if facts or overridden:
            self.retire(user, facts, overridden)
        self.marks.remove(self.database.digest(user, claim.key))
        return facts, list(overridden)

    def retire(self, user: str, facts: Sequence[Fact], episodes: Mapping[int, Claim]) -> None:
        """Stop old answers coming from neurons, from recall or from an adapter."""
        old = {each.key: each for each in [*map(claim_of, facts), *episodes.values()] if each}
        self.marks.add([self.database.digest(user, key) for key in old], OUTDATED)
        quoting = [each for claim in old.values() for each in self.episodes.quoting(user, claim)]
        stating = [
            id
            for claim in old.values()
            for id, other in self.episodes.on_topic(user, claim)
            if claim.repeats(other)
        ]
        outdated = {
            *episodes,
            *(stating if facts else ()),
            *(each.id for each in quoting if each.role != "user"),
        }
        self.book.remove(user, facts)
        self.episodes.outdate(user, list(outdated))
        self.versions.unlearn(user, [*outdated, *(fact.id for fact in facts)])
        self.database.start_era(user)
