"""Digests of what was forgotten or outdated, so that a client's history cannot bring it back."""

from collections.abc import Iterable
from dataclasses import dataclass

from everlearn.memory.database import Database
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.statements import Statement
from everlearn.memory.english.words import forms

FORGOTTEN, OUTDATED = "forgotten", "outdated"

_MOST_MARKS, _MARKED_WORDS, _READ_CHARACTERS = 1_000_000, 3, 20_000


@dataclass
class Marks:
    """Every method needs a transaction. A mark holds no text."""

    database: Database

    def add(self, digests: Iterable[bytes], kind: str) -> None:
        """Mark digests as FORGOTTEN or OUTDATED. Past a limit, the oldest marks go."""
        self.database.run_many(
            "INSERT OR REPLACE INTO marks VALUES (?, ?)", ((each, kind) for each in digests)
        )
        self.database.run(
            "DELETE FROM marks WHERE rowid <= (SELECT max(rowid) FROM marks) - ?", _MOST_MARKS
        )

    def remove(self, digest: bytes) -> None:
        """Lift a mark, because the user has said the same again."""
        self.database.run("DELETE FROM marks WHERE digest = ?", digest)

    def of(self, user: str, digest: bytes, said: Iterable[Statement]) -> set[str]:
        """The kinds of mark on a turn, or on anything that it states."""
        claims = filter(None, map(claim_of, said))
        digests = [digest, *(self.database.digest(user, claim.key) for claim in claims)]
        return {
            self.database.value("SELECT kind FROM marks WHERE digest = ?", each) for each in digests
        } - {None}

    def gives_away(self, user: str, reply: str) -> bool:
        """Whether a reply that a client brings, and was never stored, has a forgotten answer."""
        said = forms(reply[:_READ_CHARACTERS])
        runs = {
            said[at : at + length]
            for at in range(len(said))
            for length in range(1, _MARKED_WORDS + 1)
        }
        query = "SELECT 1 FROM marks WHERE digest = ?"
        return any(self.database.value(query, self.database.digest(user, "", *run)) for run in runs)

    def add_forgotten(self, user: str, claims: Iterable[Claim]) -> None:
        """Mark claims as forgotten, and the first words of their answers too."""
        for claim in claims:
            parts = ([claim.key], ["", *claim.answer[:_MARKED_WORDS]])
            self.add((self.database.digest(user, *each) for each in parts), FORGOTTEN)
