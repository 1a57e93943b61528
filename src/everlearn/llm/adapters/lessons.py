"""What an adapter is trained on: restatements of each fact, its neighbours, and what to replay."""

import random
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.facts.gate import Gate
from everlearn.llm.facts.wordings import FRAMES, NAMES, Wordings, wordings_of
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import Example, asking, example, exchange
from everlearn.llm.model.reader import Tokens
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.sdm import HammingIndex

_CHECKS = ("Is it true that {}?", "{}. Is that right?", "Is this correct? {}.")
_OPEN_REQUESTS = ("Tell me about {}.", "What do you know about {}?")
_RECOLLECTIONS = (
    "What did I mention about {}?",
    "What did I tell you about {}?",
    "Do you remember what I said about {}?",
    "Remind me what I said regarding {}.",
)
_REWORDINGS, _RIVALS, _STRANGERS = 10, 32, 8
_HALF_LIFE = 30 * 86400.0


@dataclass(frozen=True)
class Lesson:
    """All the text for one thing to be learned."""

    training: Sequence[Example]
    held_out: Sequence[Example]
    subject: str = ""
    """Lessons on one subject share a key."""
    unchanged: Sequence[Example] = ()
    """Neighbours, on which the model should stay as it was."""
    unlike: Sequence[Tokens] = ()
    """Text that the lesson's keys should not answer to."""
    probes: Sequence[Tokens] = ()
    """Prompts for more neighbours, which only the guard sees."""
    question: Tokens = ()
    """A turn that asks for what is taught."""


def lessons_for(
    backbone: Backbone, gate: Gate, statements: Sequence[Statement], known: Sequence[Statement] = ()
) -> list[Lesson]:
    """A lesson for each statement. None of them contradicts another, or one that is `known`."""
    lessons = []
    for fact in wordings_of(gate, statements, known):
        said, rng = fact.said, random.Random(fact.said.text)
        name, answer = "" if said.subject == "I" else said.subject, f" {said.answer}"
        own = {each.answer for each in (*statements, *known) if each.subject == said.subject}
        same, framed = fact.same[:], [f.format(said.prompt) for f in rng.sample(FRAMES, 3)]
        held_out = fact.prompt(same.pop()) if len(same) > 3 else framed.pop()
        prompts = [said.prompt, *map(fact.prompt, same[: 1 + _REWORDINGS]), *framed[:2]]
        prompts.append(rng.choice(FRAMES).format(fact.prompt(rng.choice(same))))
        training = [example(backbone, each, answer, name) for each in prompts]
        restated = _restatements(fact, same, own, rng)
        training += [exchange(backbone, *each, name) for each in restated]
        lessons.append(
            Lesson(
                training,
                [example(backbone, held_out, answer)],
                said.subject.lower(),
                *_neighbours(backbone, fact, rng),
                asking(backbone, restated[0][0]),
            )
        )
    return lessons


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
        training,
        [held_out],
        unchanged=[Example((*each, 0), 1) for each in others[1:]],
        unlike=others[1:],
        probes=others[:1],
        question=held_out.tokens[: -held_out.scored],
    )


def _restatements(
    fact: Wordings, wordings: Sequence[str], true: Collection[str], rng: random.Random
) -> list[tuple[str, str]]:
    """Questions and replies that use a fact: directly, in a longer answer, checked and reversed."""
    said = fact.said
    stating = [each for each in wordings if "?" not in each]
    question = fact.prompt(next((each for each in wordings if "?" in each), wordings[0]))
    opening = fact.prompt(stating[0]) if stating else said.prompt
    sentence = f"{opening} {said.answer}"
    # The user's "I" is not the assistant's.
    is_quotable = bool(stating) and said.subject != "I"
    pairs = [(question, f"{sentence if is_quotable else said.answer}.")]
    check = rng.choice(_CHECKS)
    pairs.append((check.format(sentence), "Yes."))
    wrong, claim = [each for each in fact.answers if each not in true], claim_of(said)
    if wrong and claim and claim.exclusive:  # Liking tea does not rule out liking jazz.
        pairs.append((check.format(f"{opening} {rng.choice(wrong)}"), "No."))
    if is_quotable:
        pairs.append((rng.choice(_OPEN_REQUESTS).format(said.subject), f"{sentence}."))
    if leading := [each for each in stating if each.startswith("X ") and is_quotable]:
        pairs.append((f"Who or what{leading[0][1:]} {said.answer}?", f"{said.subject}."))
    return pairs


def _neighbours(
    backbone: Backbone, fact: Wordings, rng: random.Random
) -> tuple[list[Example], list[Tokens], list[Tokens]]:
    """Other relations of the same subject, and the same relation of other subjects."""
    questions = [each for each in fact.same if "?" in each] or fact.same
    unseen, rivals = fact.rivals[:2], fact.rivals[2 : 2 + _RIVALS]
    names = [*fact.namesakes(rng, _STRANGERS), *rng.sample(fact.others(), _STRANGERS // 2)]
    strangers = [fact.prompt(rng.choice([fact.same[0], *fact.same]), each) for each in names]
    held = [*map(fact.prompt, rivals), *strangers[:: 1 if fact.said.subject == "I" else 4]]
    unchanged = [example(backbone, each, f" {fact.said.answer}") for each in held]
    unchanged = [
        Example(each.tokens[: len(each.tokens) - each.scored + 1], 1) for each in unchanged
    ]
    reserved = rng.sample(fact.others(reserved=True), 3)
    probes = [fact.prompt(rng.choice(fact.same), each) for each in reserved[1:]]
    return (
        unchanged,
        [tuple(backbone.encode(each)) for each in strangers],
        [
            asking(backbone, fact.prompt(rng.choice(questions), reserved[0])),
            *(tuple(backbone.encode(each)) for each in [*probes, *map(fact.prompt, unseen[:1])]),
        ],
    )


def choose_replay(
    codes: NDArray[np.uint8], times: Sequence[float], count: int, chance: np.random.Generator
) -> list[int]:
    """Draw memories by novelty, the distance to the nearest other code, and by recency."""
    if len(codes) <= count:
        return list(range(len(codes)))
    index = HammingIndex(8 * codes.shape[1])
    index.add(codes)
    novelty = index.search(codes, 2)[0][:, 1] + 1.0
    ages = max(times) - np.array(times)
    weights = novelty * (1 + 0.5 ** (ages / _HALF_LIFE))
    return chance.choice(len(codes), count, replace=False, p=weights / weights.sum()).tolist()
