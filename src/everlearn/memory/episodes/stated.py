"""The plain statements found in turns, which adapters learn and later statements outdate."""

from collections.abc import Iterable
from dataclasses import dataclass

from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.phrases import ME
from everlearn.memory.english.statements import Statement


@dataclass
class Stated:
    """Every method needs a transaction on the user."""

    database: Database

    def note(self, user: str, episode: int, said: Iterable[Statement]) -> None:
        """Record what an episode states, in place of what it stated before."""
        self.database.run("DELETE FROM statements WHERE episode = ?", episode)
        self.database.run_many(
            "INSERT INTO statements VALUES (?, ?, ?, ?, ?, ?)",
            (
                (episode, user, claim.key, each.subject, each.prompt, each.answer)
                for each in said
                if (claim := claim_of(each))
            ),
        )

    def claims(self, episodes: Iterable[int]) -> list[Claim]:
        """All that these episodes state."""
        query = "SELECT subject, prompt, answer FROM statements WHERE episode IN {ids}"
        rows = self.database.run(query, list(episodes))
        return [claim for row in rows if (claim := claim_of(Statement(*row)))]

    def about(self, user: str, about: str) -> list[int]:
        """The episodes that state something of one subject and topic, as `Claim.about` has it."""
        query = "SELECT episode FROM statements WHERE user = ? AND claim BETWEEN ? AND ?"
        return self.database.column(query, user, f"{about}|", f"{about}}}")

    def at_odds(
        self, user: str, claim: Claim, scope: str | None = None, speaker: str = ""
    ) -> dict[int, float]:
        """The current episodes of a scope that a claim contradicts, and when each was said."""
        low = high = claim.key
        if claim.exclusive and claim.definite:
            low, high = f"{claim.about}|", f"{claim.about}}}"
        rows = self.database.run(
            "SELECT episode, time, speaker, subject, prompt, answer FROM statements"
            " CROSS JOIN episodes ON id = episode"
            " WHERE statements.user = ? AND claim BETWEEN ? AND ? AND NOT outdated AND scope IS ?",
            *(user, low, high, scope),
        )
        return {
            id: time
            for id, time, by, *said in rows
            if (by == speaker or claim.subject != ME)
            and (other := claim_of(Statement(*said)))
            and claim.clearly_overrides(other)
        }
