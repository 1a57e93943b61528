"""Changing an episode in place."""

from everlearn.core.errors import EverlearnError
from everlearn.memory.derived import drop_unwritten, stored_facts
from everlearn.memory.english.claims import Claim, claim_of
from everlearn.memory.english.turns import read_turn
from everlearn.memory.episodes.store import Entry, Episode
from everlearn.memory.errors import NoSuchMemoryError
from everlearn.memory.keeper import Keeper
from everlearn.memory.marks import FORGOTTEN


def update(keeper: Keeper, user: str, old: Episode, new: Entry) -> Episode:
    """Store other words or fields under an id, and drop what was made from the old words."""
    if old.document is not None:
        raise EverlearnError(f"{old.id} is a chunk; update the whole text, which is {old.document}")
    database, (draft,) = keeper.database, keeper.draft([new])
    with keeper.changing(user):
        if not keeper.episodes.get(user, [old.id]):
            raise NoSuchMemoryError(f"user {user!r} has no episode {old.id}")
        if database.value("SELECT 1 FROM facts WHERE id = ?", old.id):
            raise EverlearnError(f"{old.id} is a taught fact; correct it, or forget it")
        claims = set(keeper.stated.claims([old.id]))
        keeper.episodes.replace(user, old.id, draft)
        database.run(
            "DELETE FROM episodes WHERE id IN (SELECT reply FROM sources WHERE item = ?)"
            " AND role = 'summary'",
            old.id,
        )
        said = read_turn(new.text).asserted if new.role == "user" else []
        if new.text != old.text:
            # A client that resends the old words must not store them again.
            keeper.marks.add(
                [keeper.episodes.digest(user, old.role, old.text, old.speaker)], FORGOTTEN
            )
            drop_unwritten(database, user, lambda each: claim_of(each) in claims)
            keeper.adapters.unlearn(user, [old.id])
            database.run("UPDATE episodes SET outdated = 0 WHERE id = ?", old.id)
            _drop_written(keeper, user, claims - set(map(claim_of, said)))
        keeper.take_statements(user, old.id, said)
        database.start_era(user)
        return keeper.episodes.get(user, [old.id])[0]


def _drop_written(keeper: Keeper, user: str, claims: set[Claim]) -> None:
    """Delete the facts that were written from a turn's statements, once it no longer makes them."""
    facts = stored_facts(keeper.database, user) if claims else {}
    gone = keeper.database.column(
        "DELETE FROM facts WHERE id IN {ids} AND id NOT IN (SELECT id FROM episodes) RETURNING id",
        [id for id, fact in facts.items() if claim_of(fact) in claims],
    )
    if gone:
        keeper.adapters.unlearn(user, gone)
        keeper.database.drop(user)
