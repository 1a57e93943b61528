"""Short dated facts that a language model writes from turns, each linked to its turns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import takewhile

import orjson

from everlearn.memory.english.cues import only_asks
from everlearn.memory.english.words import split_words, terms
from everlearn.memory.episodes.store import CONVERSATION_GAP, Entry, Episode
from everlearn.memory.filters import Filter
from everlearn.memory.keeper import Keeper
from everlearn.memory.messages import Message

Write = Callable[[list[Message]], str]
"""A language model: from messages to the text of its reply."""

_TURNS, _TURN_CHARACTERS, _LONGEST_FACT = 8, 500, 300
_GROUNDED = 0.6
"""The share of a fact's words that must come from its turns. Its names and numbers all must."""
_QUIET_SECONDS = 120.0
"""How long background work waits after a turn, since the next may amend it."""
_FRAME = terms("the user user's name is called has")
_INSTRUCTION = (
    "List the lasting facts in these messages, one short sentence a line, each starting with a "
    "dash. Name whoever a pronoun stands for. Where a message corrects another, give only the "
    "corrected fact. Add nothing."
)
_EXAMPLE: list[Message] = [
    {
        "role": "user",
        "content": f"{_INSTRUCTION}\n\nUser: My cousin Ilse is coming on the 3rd.\n"
        "User: She plays the oboe.\nUser: nice weather eh\nUser: Oops, the 5th.",
    },
    {
        "role": "assistant",
        "content": "- The user's cousin Ilse is coming on the 5th.\n- Ilse plays the oboe.",
    },
]


@dataclass
class Summariser:
    """Works through each user's turns once. The model runs outside any transaction."""

    keeper: Keeper
    write: Write

    def step(self, user: str) -> list[Episode] | None:
        """Summarise the user's next few turns. None means that there are no more."""
        keeper, database = self.keeper, self.keeper.database
        with database.transaction(user):
            done, era = self._done(user), database.era(user)
            waiting = keeper.episodes.select(
                user, Filter(" AND id > ? AND role = 'user'", (done,)), "id", _TURNS
            )
        if not waiting:
            return None
        turns = list(takewhile(lambda each: _is_with(each, waiting[0]), waiting))
        facts = self._facts([each for each in turns if not only_asks(each.text)])
        drafts = keeper.draft(list(facts))
        with database.transaction(user):
            if database.era(user) is None:
                return None
        with keeper.changing(user):
            if (self._done(user), database.era(user)) != (done, era):
                return []  # A turn was erased meanwhile, or another process came first.
            database.run("UPDATE users SET summarised = ? WHERE user = ?", turns[-1].id, user)
            ids = keeper.store(user, drafts) if keeper.has_room(user, len(drafts)) else []
            for id, sources in zip(ids, facts.values(), strict=False):
                keeper.episodes.link(id, sources)
            return keeper.episodes.get(user, ids)

    def step_any(self) -> bool:
        """Take a step for a user who has been quiet for a while, and say whether there was one."""
        with self.keeper.database.transaction():
            user = self.keeper.database.value(
                "SELECT user FROM users WHERE (SELECT time FROM episodes WHERE user = users.user"
                " AND id > summarised AND role = 'user' ORDER BY id DESC LIMIT 1)"
                " < strftime('%s') - ? LIMIT 1",
                _QUIET_SECONDS,
            )
        return user is not None and self.step(user) is not None

    def _done(self, user: str) -> int:
        return self.keeper.database.value("SELECT summarised FROM users WHERE user = ?", user) or 0

    def _facts(self, turns: Sequence[Episode]) -> dict[Entry, list[int]]:
        if not turns:
            return {}
        lines = [
            f"{each.speaker or 'User'}: {' '.join(each.text[:_TURN_CHARACTERS].split())}"
            for each in turns
        ]
        asked = {"role": "user", "content": "\n".join([_INSTRUCTION, "", *lines])}
        said = [terms(line) - _FRAME for line in lines]
        facts, metadata = {}, orjson.dumps(turns[0].metadata, option=orjson.OPT_SORT_KEYS).decode()
        for fact in re.findall(
            r"(?m)^\s*(?:[-*\u2022]|\d+\.) +(.*\S)", self.write([*_EXAMPLE, asked])
        ):
            sources = [x for x, words in zip(turns, said, strict=True) if words & terms(fact)]
            if sources and len(fact) <= _LONGEST_FACT and _is_grounded(fact, set().union(*said)):
                when = max(each.time for each in sources)
                entry = Entry(fact, turns[0].scope, metadata, when, "summary")
                facts[entry] = [each.id for each in sources]
        return facts


def _is_with(turn: Episode, first: Episode) -> bool:
    """Whether two turns are of one conversation on one day, and pass the same filters."""
    return (
        (turn.scope, turn.metadata) == (first.scope, first.metadata)
        and abs(turn.time - first.time) < CONVERSATION_GAP
        and date.fromtimestamp(turn.time) == date.fromtimestamp(first.time)
    )


def _is_grounded(fact: str, said: set[str]) -> bool:
    words = terms(fact) - _FRAME
    values = [x.text for x in split_words(fact) if x.is_capital or any(map(str.isdigit, x.text))]
    return terms(" ".join(values)) - _FRAME <= said and len(words & said) >= _GROUNDED * len(words)
