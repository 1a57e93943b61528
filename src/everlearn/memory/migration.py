"""Bringing a folder of format 1 up to date, in the transaction that opens it."""

import safetensors.numpy

from everlearn.memory.database import Database
from everlearn.memory.episodes.store import Draft, Entry, EpisodeStore, first_place
from everlearn.memory.episodes.terms import stored_terms

_COLUMNS = (
    "scope TEXT",
    "metadata TEXT NOT NULL DEFAULT '{}'",
    "parent INTEGER REFERENCES episodes ON DELETE CASCADE",
    "place INTEGER",
    "terms TEXT NOT NULL DEFAULT ''",
)


def upgrade(database: Database) -> None:
    """Index the episodes' words and order, and let each taught fact be recalled as an episode."""
    for column in _COLUMNS:
        database.run(f"ALTER TABLE episodes ADD COLUMN {column}")
    for user in database.column("SELECT user FROM users"):
        rows = database.run("SELECT id, text, time FROM episodes WHERE user = ? ORDER BY id", user)
        database.run_many(
            "UPDATE episodes SET place = ?, terms = ? WHERE id = ?",
            (
                (place, stored_terms(user, text, time), id)
                for place, (id, text, time) in enumerate(rows.fetchall(), first_place(user, None))
            ),
        )
    database.run("DROP INDEX episodes_by_user")
    database.run_script("indexes.sql")
    database.run("INSERT INTO words (words) VALUES ('rebuild')")
    database.run("ALTER TABLE users ADD COLUMN summarised INTEGER NOT NULL DEFAULT 0")
    if database.get("last_id"):
        database.set("encoder", "onnx:Xenova/all-MiniLM-L6-v2")  # Format 1's weights, as ONNX.
    database.run("UPDATE facts SET rule = 'keyed-recall' WHERE rule = 'neurons'")
    store = EpisodeStore(database)
    # A fact from any other source has the turn that it was written from.
    for id, user, text, time, arrays in database.run(
        "SELECT id, user, prompt || ' ' || answer, time, arrays FROM facts"
        " WHERE rule != 'negative' AND source NOT IN ('requested', 'repeated')"
    ).fetchall():
        try:
            vectors = safetensors.numpy.load(arrays)["embeddings"][2:3]
        except (safetensors.SafetensorError, KeyError):
            continue  # It stays a fact, and a damaged one must not lock its owner out.
        store.add_fact(user, id, Draft(Entry(text, time=time, role="fact"), [text], vectors))
