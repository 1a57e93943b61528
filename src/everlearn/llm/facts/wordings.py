"""Other ways to ask for a fact, and its neighbours: prompts much like it that ask for another."""

import functools
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import cycle

import numpy as np

from everlearn.llm.facts.book import phrase_of
from everlearn.llm.facts.gate import OPEN, Gate
from everlearn.llm.facts.relations import Reading, Vector
from everlearn.memory.english.lexicon import RELATIONS
from everlearn.memory.english.phrases import worded
from everlearn.memory.english.statements import Statement

NAMES = tuple(
    name
    for line in files(__package__).joinpath("names.txt").read_text(encoding="utf-8").splitlines()
    for name in line.split(" | ")
)
"""Model-written subjects of many kinds, famous and made up."""
RESERVED = frozenset(NAMES[::4])
"""Nothing is fitted to these, so that a guard can ask about them."""
FRAMES = (
    "It is known that {}",
    "Here is a fact. {}",
    "Notes\n\n{}",
    "As I recall, {}",
    "The rain had stopped by noon. {}",
    "See also the 2009 report. {}",
)
"""What may come before a prompt without changing what it asks."""
OPEN_REQUESTS = ("Tell me about {}.", "What do you know about {}?")
REQUESTS = (
    *("Hi", "Thank you!", "OK.", "Are you sure?", "Go on.", "What is 12 times 7?", "Who are you?"),
    *("Can you help me?", "Tell me a joke.", "I had a long day.", "How do I boil an egg?"),
    *("What should I read next?", "Write a poem about rain.", "Translate 'bread' into French."),
    *(f"Tell me about {name}." for name in NAMES[1::40]),
    *(f"Who or what is {name}?" for name in NAMES[2::40]),
)
"""Turns that ask for no one relation."""

_NEAR_RELATIONS, _SUITABLE = 12, 48


@dataclass(frozen=True)
class Wordings:
    """A fact's surroundings. Each wording has an X where the subject goes."""

    said: Statement
    same: list[str]
    """Its own wording, and then the others that ask for it, in a random order."""
    rivals: list[str]
    """Wordings of relations that the subject has no fact for. Every other one is a near one."""
    rival_turns: list[tuple[str, str]]
    """For some of those relations, near ones mostly: a question, and how a reply would open."""
    strangers: list[str]
    """Subjects that have no facts, those that best suit the wording first."""
    answers: tuple[str, ...]
    """Other things that such a fact could say."""
    is_catalogued: bool
    """If not, its rewordings are only guesses."""

    def prompt(self, wording: str, subject: str | None = None) -> str:
        """A wording about the fact's subject, or about another."""
        if subject is None and wording == self.same[0]:
            return self.said.prompt
        text = worded(wording, subject or self.said.subject)
        return _capitalised(text) if subject else text

    def namesakes(self, rng: random.Random, count: int, reserved: bool = False) -> list[str]:
        """Other names that start or end as the subject does, the likeliest to be taken for it."""
        words = self.said.subject.split()
        if len(words) < 2:
            return []
        others = [each.split() for each in self.others(reserved)]
        mixed = (
            [*words[:-1], other[-1]] if at % 3 == 2 else [other[0], *words[1:]]
            for at, other in enumerate(rng.sample(others, min(count, len(others))))
        )
        return [" ".join(each) for each in mixed if each != words]

    def siblings(self, rng: random.Random, count: int) -> list[str]:
        """Its wordings about another thing of the subject's: the cat's name for the dog's."""
        owned = re.compile(r"(?<=\bX's )\w+")
        things = sorted({thing for each in self.rivals for thing in owned.findall(each)})
        things = [each for each in things if not any(each in wording for wording in self.same)]
        wordings = cycle(each for each in self.same if owned.search(each))
        chosen = rng.sample(things, min(count, len(things)))
        return [owned.sub(thing, each) for thing, each in zip(chosen, wordings, strict=False)]

    def others(self, reserved: bool = False) -> list[str]:
        """The names that best suit the wording."""
        names = [each for each in self.strangers if (each in RESERVED) == reserved]
        return names[: _SUITABLE // 3 if reserved else _SUITABLE]


def wordings_of(
    gate: Gate, statements: Sequence[Statement], known: Sequence[Statement] = ()
) -> list[Wordings]:
    """`known` is what else the user has stated, which no neighbour may ask for."""
    subjects = {each.subject.lower() for each in statements}
    fellows = list({*statements, *(each for each in known if each.subject.lower() in subjects)})
    fellows.sort(key=lambda each: each.text)
    phrases = list(map(phrase_of, fellows))
    texts = [(p.text, each.answer, each.prompt) for p, each in zip(phrases, fellows, strict=True)]
    vectors = gate.encoder.encode([text for three in texts for text in three])
    readings = {
        said: (gate.space.read_fact(phrase, relation, said.answer, answer), prompt)
        for said, phrase, (relation, answer, prompt) in zip(
            fellows, phrases, vectors.reshape(len(fellows), 3, -1), strict=True
        )
    }
    taken = {_folded(each.subject) for each in (*statements, *known)}
    found = []
    for said in statements:
        (reading, vector), rng = readings[said], random.Random(said.text)
        same = [each for each in _rewordings(gate, reading) if each != reading.phrase.text]
        about = [
            readings[each][0] for each in fellows if _folded(each.subject) == _folded(said.subject)
        ]
        ranked = np.argsort(-(_name_vectors(gate) @ vector))
        found.append(
            Wordings(
                said,
                [_own_wording(said, reading), *rng.sample(same, len(same))],
                *_rival_wordings(gate, reading, about, rng),
                [NAMES[at] for at in ranked if _folded(NAMES[at]) not in taken],
                gate.space.likeliest(reading)[0].answers,
                gate.space.nearest(reading) is not None,
            )
        )
    return found


def _own_wording(said: Statement, reading: Reading) -> str:
    wording, found = re.subn(rf"(?i)(?<!\w){re.escape(said.subject)}(?!\w)", "X", said.prompt)
    return wording if found and said.subject != "I" else reading.phrase.text


def _rewordings(gate: Gate, fact: Reading) -> list[str]:
    """All wordings of the relation if the catalogue has it, or else those that open its gate."""
    if relation := gate.space.nearest(fact):
        return list(relation.wordings)
    opening = (
        wording
        for relation in gate.space.likeliest(fact)[:2]
        for wording in relation.wordings
        if gate.judge(fact, gate.space.read_known(wording))[0] >= OPEN
    )
    return list(dict.fromkeys(opening))


def _rival_wordings(
    gate: Gate, fact: Reading, about: Sequence[Reading], rng: random.Random
) -> tuple[list[str], list[tuple[str, str]]]:
    unstated = [{each.name for each in gate.space.rivals(other)} for other in about]
    rivals = [each for each in gate.space.rivals(fact) if all(each.name in u for u in unstated)]
    near, far = (
        [wording for relation in part for wording in relation.wordings]
        for part in (rivals[:_NEAR_RELATIONS], rivals[_NEAR_RELATIONS:] or rivals)
    )
    pairs = zip(rng.sample(near, len(near)), rng.sample(far, len(far)), strict=False)
    wordings, turns = list(dict.fromkeys(wording for pair in pairs for wording in pair)), []
    for relation in [*rivals[:_NEAR_RELATIONS], *rivals[_NEAR_RELATIONS::16]]:
        asking, stating = ([e for e in relation.wordings if ("?" in e) == k] for k in (True, False))
        if asking and stating:
            turns.append((random.Random(fact.phrase.text).choice(asking), stating[0]))
    return wordings, turns


def bare(name: str) -> str:
    """A name without closing punctuation, which a tokenizer joins to whatever follows."""
    return re.sub(r"(?<=\w)\W+$", "", name)


def _folded(name: str) -> str:
    return name.lower().removeprefix("the ")


@functools.lru_cache(maxsize=2)
def _name_vectors(gate: Gate) -> Vector:
    return gate.encoder.encode(list(NAMES))


def catalogue_prompts(each_name: int) -> list[str]:
    """Known relations, asked of names that no fact is about."""
    rng = random.Random(0)
    wordings = sorted({wording for relation in RELATIONS for wording in relation.wordings})
    return [
        _capitalised(worded(wording, name))
        for name in NAMES
        if name not in RESERVED
        for wording in rng.sample(wordings, each_name)
    ]


def _capitalised(text: str) -> str:
    return text[0].upper() + text[1:]
