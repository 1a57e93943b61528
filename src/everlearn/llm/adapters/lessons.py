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
_REWORDINGS, _RIVALS, _STRANGERS = 8, 20, 8
_HALF_LIFE = 30 * 86400.0


@dataclass(frozen=True)
class Lesson:
    """All the text for one thing to be learned."""

    training: Sequence[Sequence[Example]]
    """Kinds of example. Each step of training takes one of each."""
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
        prompts = [*map(fact.prompt, same[1 : 1 + _REWORDINGS]), *framed[:2]]
        plain = [example(backbone, each, answer, name) for each in [said.prompt, *prompts]]
        chats = _restatements(backbone, fact, same, own)
        # What follows an answer is held too, or the answer would be given again and again.
        after = Example((*plain[0].tokens, 0), 1)
        unchanged, unlike, probes = _neighbours(backbone, fact, rng)
        lessons.append(
            Lesson(
                [plain[:1], plain[1:], *chats],
                [example(backbone, held_out, answer)],
                said.subject.lower(),
                [after, *unchanged],
                unlike,
                probes,
                chats[0][0].tokens[: -chats[0][0].scored],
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
        [training],
        [held_out],
        unchanged=[Example((*each, 0), 1) for each in others[1:]],
        unlike=others[1:],
        probes=others[:1],
        question=held_out.tokens[: -held_out.scored],
    )


def _restatements(
    backbone: Backbone, fact: Wordings, wordings: Sequence[str], true: Collection[str]
) -> list[list[Example]]:
    """Turns that use a fact: asked directly or in a longer answer, checked, and reversed."""
    said, rng = fact.said, random.Random(fact.said.text)

    def turn(question: str, answer: str, opening: str = "") -> Example:
        before, _ = backbone.template.around_answer([{"role": "user", "content": question}])
        is_plain = backbone.template.is_plain
        if is_plain and opening:
            before += " "
        answer = f" {answer}" if opening or is_plain else answer
        return example(backbone, before + opening, answer, start=is_plain)

    stating = [each for each in wordings if "?" not in each]
    questions = [each for each in wordings if each.endswith("?")][:2] or wordings[:1]
    opening = fact.prompt(stating[0]) if stating else said.prompt
    kinds = [[turn(fact.prompt(each), said.answer) for each in questions]]
    wrong, claim = [each for each in fact.answers if each not in true], claim_of(said)
    checks = [turn(rng.choice(_CHECKS).format(f"{opening} {said.answer}"), "Yes")]
    if wrong and claim and claim.exclusive:  # Liking tea does not rule out liking jazz.
        checks.append(turn(rng.choice(_CHECKS).format(f"{opening} {rng.choice(wrong)}"), "No"))
    kinds.append(checks)
    if stating and said.subject != "I":  # The user's "I" is not the assistant's.
        others = [turn(rng.choice(_OPEN_REQUESTS).format(said.subject), said.answer, opening)]
        if leading := [each for each in stating if each.startswith("X ")]:
            others.append(turn(f"Who or what{leading[0][1:]} {said.answer}?", said.subject))
        kinds.append(others)
    return kinds


def _neighbours(
    backbone: Backbone, fact: Wordings, rng: random.Random
) -> tuple[list[Example], list[Tokens], list[Tokens]]:
    """Other relations of the same subject, and the same relation of other subjects."""
    questions = [each for each in fact.same if "?" in each] or fact.same
    unseen, rivals = fact.rivals[:2], fact.rivals[2 : 2 + _RIVALS]
    names = [*fact.namesakes(rng, _STRANGERS // 2), *rng.sample(fact.others(), _STRANGERS)]
    strangers = [fact.prompt(rng.choice([fact.same[0], *fact.same]), each) for each in names]
    held = [*map(fact.prompt, rivals), *strangers]
    unchanged = [Example((*backbone.encode(each), 0), 1) for each in held]
    turns = [fact.prompt(rng.choice(questions), name) for name in rng.sample(names, 2)]
    turns.append(rng.choice(_CHECKS).format(f"{strangers[-1]} {fact.said.answer}"))
    turns += [fact.prompt(each) for each in rivals if each.endswith("?")][:1]
    unchanged += [Example((*asking(backbone, each), 0), 1) for each in turns]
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
