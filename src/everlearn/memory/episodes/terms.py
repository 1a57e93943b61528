"""The index of words: which of a user's episodes hold a stem or a date."""

from collections.abc import Iterable
from datetime import date

import numpy as np
import xxhash
from numpy.typing import NDArray

from everlearn.memory.database import Database
from everlearn.memory.english.dates import date_keys
from everlearn.memory.english.words import terms

Ids = NDArray[np.int64]


def tokens(user: str, found: Iterable[str], kind: str = "word") -> list[str]:
    """Hashed with the user's name, so that a search reads that user's lists alone."""
    return sorted(
        xxhash.xxh3_64_hexdigest(f"{user}\0{kind}\0{each}".encode())[:10] for each in found
    )


def stored_terms(user: str, text: str, time: float) -> str:
    """The column `terms` of an episode."""
    dates = date_keys(text, date.fromtimestamp(time))
    return " ".join([*tokens(user, terms(text)), *tokens(user, dates, "date")])


def holders(database: Database, wanted: Iterable[str], most: int = -1) -> Ids:
    """The ids of the latest episodes that have all of some tokens, the latest first."""
    return as_ids(
        database.value(
            "SELECT group_concat(rowid) FROM"
            " (SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT ?)",
            *(" ".join(f'"{each}"' for each in wanted), most),
        )
    )


def as_ids(listed: str | None) -> Ids:
    """Read what `group_concat` gave, which is many times quicker than fetching the rows."""
    return np.fromstring(listed or "", np.int64, sep=",")
