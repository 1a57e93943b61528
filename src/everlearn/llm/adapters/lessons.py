"""What an adapter is trained on, and the lesson that an episode makes."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from everlearn.llm.adapters.cues import Cue
from everlearn.llm.facts.wordings import NAMES
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import Example, asking, exchange
from everlearn.llm.model.reader import Tokens

_RECOLLECTIONS = (
    "What did I mention about {}?",
    "What did I tell you about {}?",
    "Do you remember what I said about {}?",
    "Remind me what I said regarding {}.",
)


@dataclass(frozen=True)
class Lesson:
    """All the text for one thing to be learned."""

    training: Sequence[Sequence[Example]]
    """Kinds of example. Each step of training takes one of each. The first is the lesson itself."""
    held_out: Sequence[Example]
    cues: Sequence[Cue] = ()
    """Words, such as a name, to hang the answer on."""
    neighbours: Sequence[Tokens] = ()
    """Prompts that the model should go on from as it did."""
    unchanged: Sequence[Example] = ()
    """Whole texts on which it should stay as it was."""
    openings: Sequence[Tokens] = ()
    """Starts of longer texts. What the model is sure of in those, it should stay sure of."""
    probes: Sequence[Tokens] = ()
    """Prompts about other subjects, which only the guard sees."""
    rivals: Sequence[Example] = ()
    """For the guard too: other relations of the subject, with the answer that they must not get."""
    question: Tokens = ()
    """A turn that asks for what is taught."""
    weights: Sequence[float] = (3.0, 2.0, 1.0, 2.5, 1.0)
    """For each kind. A fact's are its own words, two of rewordings, chat, and other uses."""


def episode_lesson(backbone: Backbone, sentence: str) -> Lesson:
    """To give back a sentence when asked about its two longest words."""
    words, rng = re.findall(r"\w+", sentence), random.Random(sentence)
    longest = sorted(words, key=len)[-2:]
    topic = " and ".join(dict.fromkeys(word for word in words if word in longest))
    held_out, *training = (
        exchange(backbone, each.format(topic), f'You said: "{sentence}"') for each in _RECOLLECTIONS
    )
    others = [asking(backbone, rng.choice(_RECOLLECTIONS).format(n)) for n in rng.sample(NAMES, 6)]
    return Lesson(
        [training], [held_out], neighbours=others[1:], probes=others[:1], question=held_out.prompt
    )
