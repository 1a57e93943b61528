"""Telling a message that a deploy has reworded from one that has stopped.

Likeness is not enough: "mail queued" in place of "mail delivered" may well be an outage. Wording
changes only when a program starts again, so the log must show that too.
"""

import re
from collections.abc import Callable

from everlearn.logs.messages.message import Message
from everlearn.logs.reading.lexicon import Table
from everlearn.logs.reading.words import LEVEL

_START_UP = re.compile(
    rb"\b(?:(?:re)?start(?:ing|ed|up)?|boot(?:ing|ed)|listening|version|deploy\w*|reload\w*)\b",
    re.IGNORECASE,
)
"""Model-written, from the first lines that common servers log."""

# Set by rule and not fitted.
_ROLLOUT = 1800.0
"""Seconds for which the old and the new wording may overlap, as replicas are replaced."""
_PACE, _LEAST_LINES = 3.0, 3
"""The new wording comes within this factor of the old one's rate, over at least so many lines."""
_RARER = 10
"""A start-up line is at least so many times as rare as the message."""


def is_reworded(
    rows: Table, key: int, stopped: float, now: float, find: Callable[[int], Message | None]
) -> bool:
    """Whether, after a restart, a like message that tells of no trouble comes at this one's pace.

    `rows` are the log's series, which may have run on past `now`.
    """
    old, own = find(key), rows[rows["key"] == key]
    if not old or not len(own):
        return False

    def messages(chosen: Table) -> list[Message]:
        return list(filter(None, map(find, chosen["key"].tolist())))

    # In a young log, the start that began the message itself must not count.
    since = max(stopped - _ROLLOUT, (own["born"][0] + stopped) / 2)
    born, last = ((since <= rows[end]) & (rows[end] <= now) for end in ("born", "last"))
    rare = rows[(born | last) & (_RARER * rows["count"] <= own["count"][0])]
    if not any(_START_UP.search(each.example) for each in messages(rare)):
        return False
    pace = rows["gap"] / max(own["gap"][0], 1e-6)
    heirs = rows[born & (rows["count"] >= _LEAST_LINES) & (pace > 1 / _PACE) & (pace < _PACE)]
    words = _words(old)
    return any(
        not heir.troubled and _words(heir) != words and 2 * len(_words(heir) & words) >= len(words)
        for heir in messages(heirs)
    )


def _words(message: Message) -> set[int]:
    shape = message.shape
    return {code for code, flags in zip(shape.codes, shape.flags, strict=True) if not flags & LEVEL}
