"""The words that a fact hangs on, such as its subject's name, in many settings."""

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from everlearn.llm.facts.ordinary import prose
from everlearn.llm.facts.wordings import NAMES, RESERVED
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import asking
from everlearn.llm.model.reader import Tokens

_PASSAGES, _NAMES = 10, 12
"""How many of each are put before a name, or before its last tokens."""
_LONG_LEAD = 96


@dataclass(frozen=True)
class Cue:
    """What one detector fires on: the last token of each wanted text, and of no unwanted one."""

    key: str
    """Cues with the same key share a detector."""
    wanted: list[Tokens]
    """One that is repeated counts for more."""
    unwanted: list[Tokens] = field(default_factory=list)
    name: Tokens = ()
    """Any text that ends with these tokens is a mention too."""


def _up_to(backbone: Backbone, text: Tokens, words: str) -> list[Tokens]:
    """The text as far as each mention of some words."""
    ending, found = re.compile(rf"(?i)(?<!\w){re.escape(words)}$"), []
    whole = backbone.decode(text)
    for stop in range(1, len(text) + 1):
        start = backbone.decode(text[:stop])
        if words and ending.search(start) and not whole[len(start) :][:1].isalnum():
            # A text's first token is where attention rests, and its state tells nothing.
            found.append(text[: max(stop, 2)])
    return [each for each in found if len(each) > 1]


def mentions(backbone: Backbone, texts: Iterable[Tokens], words: str) -> list[Tokens]:
    """The starts of some texts that end with the words."""
    starts = (each for text in texts for each in _up_to(backbone, text, words))
    preamble = asking(backbone, "")  # A chat template's own words come before every turn.
    return [each for each in starts if each != preamble[: len(each)]]


def in_other_settings(backbone: Backbone, name: Tokens) -> tuple[list[Tokens], list[Tokens]]:
    """A name after unrelated text, and then only its last tokens there and after other names."""
    # The same for every name, so that they are computed once.
    rng, others = random.Random(0), [each for each in NAMES if each not in RESERVED]
    lengths = [_LONG_LEAD, *(rng.randrange(3, 32) for _ in range(_PASSAGES - 1))]
    leads = [
        each[: min(n, len(each) // 2)] for each, n in zip(prose(backbone), lengths, strict=False)
    ]
    starts = [
        tuple(backbone.encode(f"{rng.choice(('Ask', 'Who is', 'And'))} {each}"))[:-1]
        for each in rng.sample(others, _NAMES)
    ]
    unwanted = [
        (*lead, *name[-kept:])
        for kept, chosen in ((1, leads + starts), (2, starts[::3]))
        for lead in chosen
        if kept < len(name) and (*lead, *name[-kept:])[-len(name) :] != name
    ]
    return [(*lead, *name) for lead in leads[::2]], unwanted
