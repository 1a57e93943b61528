"""What an adapter is trained on: restatements of each fact, its neighbours, and what to replay."""

import random
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.facts.gate import Gate
from everlearn.llm.facts.wordings import FRAMES, NAMES, Wordings, bare, wordings_of
from everlearn.llm.model.backbone import Backbone
from everlearn.llm.model.examples import Example, asking, example, exchange
from everlearn.llm.model.reader import Tokens
from everlearn.llm.settings import Settings
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.lexicon import GRAMMAR
from everlearn.memory.english.statements import Statement
from everlearn.memory.episodes import distributed
from everlearn.sdm import HammingIndex

_CHECKS = ("Is it true that {}?", "{}. Is that right?", "Is this correct? {}.")
_OPEN_REQUESTS = ("Tell me about {}.", "What do you know about {}?")
_RECOLLECTIONS = (
    "What did I mention about {}?",
    "What did I tell you about {}?",
    "Do you remember what I said about {}?",
    "Remind me what I said regarding {}.",
)
_REWORDINGS, _RIVALS, _UNSEEN_RIVALS, _STRANGERS = 8, 24, 4, 8
_HALF_LIFE = 30 * 86400.0


@dataclass(frozen=True)
class Lesson:
    """All the text for one thing to be learned."""

    training: Sequence[Sequence[Example]]
    """Kinds of example. Each step of training takes one of each."""
    held_out: Sequence[Example]
    unchanged: Sequence[Example] = ()
    """Neighbours, on which the model should stay as it was."""
    unlike: Sequence[Tokens] = ()
    """Text that the lesson's keys should not answer to."""
    probes: Sequence[Tokens] = ()
    """Prompts for more neighbours, which only the guard sees."""
    rivals: Sequence[Example] = ()
    """For the guard too: other relations of the subject, with the answer that they must not get."""
    question: Tokens = ()
    """A turn that asks for what is taught."""

    @property
    def has_cue(self) -> bool:
        """Whether there are words, such as a name, to hang the answer on."""
        return any(each.cue for kind in self.training for each in kind)


def lessons_for(
    backbone: Backbone, gate: Gate, statements: Sequence[Statement], known: Sequence[Statement] = ()
) -> list[Lesson]:
    """A lesson for each statement. None of them contradicts another, or one that is `known`."""
    lessons = []
    for fact in wordings_of(gate, statements, known):
        said, rng = fact.said, random.Random(fact.said.text)
        true = {each.answer for each in (*statements, *known) if each.subject == said.subject}
        same, framed = fact.same[:], [f.format(said.prompt) for f in rng.sample(FRAMES, 3)]
        held_out = fact.prompt(same.pop()) if len(same) > 3 else framed.pop()
        own, *others, unseen = (
            example(backbone, each, f" {said.answer}", *_cue(said, each))
            for each in [*map(fact.prompt, same[: 1 + _REWORDINGS]), *framed[:2], held_out]
        )
        turns = [
            exchange(backbone, question, reply, *_cue(said, question))
            for question, reply in _restatements(fact, same, true, rng)
        ]
        direct = [each for each in turns if each.scored == turns[0].scored]
        lesson = Lesson(
            [[own], others[::2], others[1::2], direct, turns],
            [unseen],
            question=turns[0].tokens[: -turns[0].scored],
        )
        lessons.append(_with_neighbours(backbone, fact, lesson, rng))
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


def _cue(said: Statement, text: str) -> tuple[str, str]:
    """The words of a text to hang a fact on, and its key. "I" is in too many texts to serve."""
    if said.subject != "I":
        return bare(said.subject), said.subject.lower()
    words = re.findall(r"\w+", text.partition(said.answer)[0] or text)
    return next((each for each in words[::-1] if each.lower() not in GRAMMAR), ""), said.text


def _restatements(
    fact: Wordings, wordings: Sequence[str], true: Collection[str], rng: random.Random
) -> list[tuple[str, str]]:
    """Questions and replies that use a fact: asked directly, checked, and in a longer answer."""
    said = fact.said
    stating = [each for each in wordings if "?" not in each]
    questions = [each for each in wordings if each.endswith("?")][:3] or wordings[:1]
    opening = fact.prompt(stating[0]) if stating else said.prompt
    # The user's "I" is not the assistant's.
    is_quotable = bool(stating) and said.subject != "I"
    reply = f"{opening} {said.answer}." if is_quotable else f"{said.answer}."
    pairs = [(fact.prompt(each), reply) for each in questions]
    check, claim = rng.choice(_CHECKS), claim_of(said)
    pairs.append((check.format(f"{opening} {said.answer}"), "Yes."))
    wrong = [each for each in fact.answers if each not in true]
    if wrong and claim and claim.exclusive:  # Liking tea does not rule out liking jazz.
        pairs.append((check.format(f"{opening} {rng.choice(wrong)}"), "No."))
    if is_quotable:
        pairs.append((rng.choice(_OPEN_REQUESTS).format(said.subject), reply))
    return pairs


def _with_neighbours(
    backbone: Backbone, fact: Wordings, lesson: Lesson, rng: random.Random
) -> Lesson:
    """Add other relations of the same subject, and the same relation of other subjects."""
    said, questions = fact.said, [each for each in fact.same if "?" in each] or fact.same
    unseen, rivals = fact.rivals[:_UNSEEN_RIVALS], fact.rivals[_UNSEEN_RIVALS:][:_RIVALS]
    names = [*fact.namesakes(rng, _STRANGERS), *rng.sample(fact.others(), _STRANGERS // 2)]
    strangers = [fact.prompt(rng.choice(fact.same), each) for each in names]
    unlike = [
        example(backbone, text, " a", _cue(said, text)[0] if said.subject == "I" else name)
        for text, name in zip(strangers, names, strict=True)
    ]
    held = [backbone.encode(each) for each in map(fact.prompt, rivals)]
    if said.subject == "I":  # Its cue is a common word, which other people's facts have too.
        held += map(backbone.encode, strangers)
    # What follows an answer is held too, or the answer would be given again and again.
    held.append(list(lesson.training[0][0].tokens))
    reserved = fact.others(reserved=True)
    probes = [asking(backbone, fact.prompt(rng.choice(questions), each)) for each in reserved[::2]]
    probes += [
        tuple(backbone.encode(fact.prompt(rng.choice(fact.same), e))) for e in reserved[1::2]
    ]
    return replace(
        lesson,
        unchanged=[Example((*each, 0), 1) for each in held],
        unlike=[each.tokens[: each.cue + 1] for each in unlike if each.cue],
        probes=probes,
        rivals=[example(backbone, fact.prompt(each), f" {said.answer}") for each in unseen],
    )


def choose_replay(
    codes: NDArray[np.uint8],
    times: Sequence[float],
    count: int,
    chance: np.random.Generator,
    sdm: Collection[str] = Settings.sdm,
) -> list[int]:
    """Draw memories by novelty and recency. `sdm` is as in `Settings`."""
    if len(codes) <= count:
        return list(range(len(codes)))
    weights = replay_weights(codes, times, "novelty" in sdm)
    drawn = chance.choice(len(codes), count, replace=False, p=weights / weights.sum()).tolist()
    return list(dict.fromkeys(distributed.read_back(codes, drawn))) if "replay" in sdm else drawn


def replay_weights(
    codes: NDArray[np.uint8], times: Sequence[float], by_sdm: bool
) -> NDArray[np.float64]:
    """Novelty is an SDM's error before the write, or the distance to the nearest other code."""
    if by_sdm:
        novelty = distributed.novelty_in_turn(codes)
    else:
        index = HammingIndex(8 * codes.shape[1])
        index.add(codes)
        novelty = index.search(codes, 2)[0][:, 1].astype(np.int64)
    ages = max(times) - np.array(times)
    return (novelty + 1.0) * (1 + 0.5 ** (ages / _HALF_LIFE))
