"""Letting a new statement take a fact's place. The old fact's words stay, as an episode."""

from collections.abc import Sequence
from dataclasses import dataclass

from everlearn.llm.facts.book import Fact, FactBook
from everlearn.llm.facts.trigger import Trigger
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.keeper import Keeper
from everlearn.memory.marks import OUTDATED


@dataclass
class Corrector:
    """Every method needs a writing transaction on the user."""

    keeper: Keeper
    book: FactBook
    trigger: Trigger

    def correct(self, user: str, claim: Claim, *, in_passing: bool = False) -> list[Fact]:
        """Retire the facts that a claim contradicts, and return them."""
        overrides = claim.clearly_overrides if in_passing else claim.overrides
        self.trigger.clear(user, lambda each: bool((other := claim_of(each)) and overrides(other)))
        if facts := self.book.where(user, claim, overrides):
            self.retire(user, facts)
        if not in_passing:
            self.keeper.outdate(user, list(self.keeper.stated.at_odds(user, claim)))
        self.keeper.marks.remove(self.keeper.database.digest(user, claim.key))
        return facts

    def retire(self, user: str, facts: Sequence[Fact]) -> None:
        """Stop old answers coming from neurons or from an adapter."""
        keeper, database = self.keeper, self.keeper.database
        old = [claim for claim in map(claim_of, facts) if claim]
        keeper.marks.add([database.digest(user, claim.key) for claim in old], OUTDATED)
        ids = [fact.id for fact in facts]
        self.book.remove(user, facts)
        database.run("UPDATE episodes SET role = 'user' WHERE id IN {ids}", ids)
        for fact in facts:
            if keeper.episodes.get(user, [fact.id]):
                keeper.stated.note(user, fact.id, [fact])
        query = "SELECT episode FROM statements WHERE user = ? AND claim IN {ids}"
        keeper.outdate(user, [*ids, *database.column(query, user, [claim.key for claim in old])])
