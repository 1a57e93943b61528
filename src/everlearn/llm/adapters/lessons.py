"""What an adapter is trained on: restatements of each fact, its neighbours, and what to replay."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.adapters.top_blocks import Example, Tokens
from everlearn.llm.facts.gate import Gate
from everlearn.llm.facts.wordings import NAMES, Wordings, wordings_of
from everlearn.llm.model.backbone import Backbone
from everlearn.memory.english.claims import claim_of
from everlearn.memory.english.statements import Statement
from everlearn.sdm import HammingIndex

_FRAMES = (
    "It is known that {}",
    "Here is a fact. {}",
    "Notes\n\n{}",
    "As I recall, {}",
    "The rain had stopped by noon. {}",
    "See also the 2009 report. {}",
)
_CHECKS = ("Is it true that {}?", "{}. Is that right?", "Is this correct? {}.")
_OPEN_REQUESTS = ("Tell me about {}.", "What do you know about {}?")
_REWORDINGS = 6
_NEIGHBOURS, _FEWEST_NEIGHBOURS = 20, 400
"""For each fact, and in all: a few facts need as firm a hold as many do."""
_SUITABLE = 50
"""How many of the names that best suit a wording are drawn from."""
_RESERVED = frozenset(NAMES[::4])
"""Never trained on, so that the guard can ask about them."""
_HALF_LIFE = 30 * 86400.0


@dataclass(frozen=True)
class Lesson:
    """All the text for one thing to be learned."""

    training: Sequence[Example]
    held_out: Sequence[Example]
    unchanged: Sequence[Example] = ()
    """Text on which the model should stay as it was."""
    asked: Sequence[Tokens] = ()
    """Prompts whose replies should stay as they were."""
    probes: Sequence[Tokens] = ()
    """More of those, which only the guard sees."""
    question: Tokens = ()
    """A turn that asks for what is taught."""


def example(backbone: Backbone, prompt: str, answer: str, start: bool = True) -> Example:
    """A text and its continuation. A chat template brings its own `start` token."""
    tokens = backbone.continuation(prompt, answer)
    whole = (*backbone.encode(prompt, start=start), *tokens)[-backbone.context_length :]
    return Example(whole, min(len(tokens), len(whole) - 1))


def asking(backbone: Backbone, question: str) -> Tokens:
    """A user's turn, up to where the answer starts."""
    before, _ = backbone.template.around_answer([{"role": "user", "content": question}])
    return tuple(backbone.encode(before, start=backbone.template.is_plain))


def exchange(backbone: Backbone, question: str, reply: str) -> Example:
    """A user's turn, and a whole reply with the token that ends it."""
    template = backbone.template
    before, after = template.around_answer([{"role": "user", "content": question}])
    said = example(backbone, before, f" {reply}" if template.is_plain else reply, template.is_plain)
    closing = [token for token in backbone.encode(after, start=False)[:2] if token in backbone.ends]
    end = closing[0] if closing else backbone.tokenizer.eos_token_id
    return Example((*said.tokens, end)[-backbone.context_length :], said.scored + 1)


def lessons_for(
    backbone: Backbone, gate: Gate, statements: Sequence[Statement], known: Sequence[Statement] = ()
) -> list[Lesson]:
    """A lesson for each statement. None of them contradicts another, or one that is `known`."""
    count, lessons = max(_NEIGHBOURS, _FEWEST_NEIGHBOURS // len(statements)), []
    for fact in wordings_of(gate, statements, known):
        said, rng = fact.said, random.Random(fact.said.text)
        own = {each.answer for each in (*statements, *known) if each.subject == said.subject}
        same, framed = fact.same[:], [f.format(said.prompt) for f in rng.sample(_FRAMES, 2)]
        held_out = fact.prompt(same.pop()) if len(same) > 3 else framed.pop()
        prompts = [*map(fact.prompt, same[: 1 + _REWORDINGS]), *framed]
        prompts.append(rng.choice(_FRAMES).format(fact.prompt(rng.choice(same))))
        training = [example(backbone, each, f" {said.answer}") for each in prompts]
        training.append(example(backbone, said.prompt, f" {said.answer}."))
        restated = _restatements(fact, same, own, rng)
        training += [exchange(backbone, *each) for each in restated]
        lessons.append(
            Lesson(
                training,
                [example(backbone, held_out, f" {said.answer}")],
                *_neighbours(backbone, fact, count, rng),
                asking(backbone, restated[0][0]),
            )
        )
    return lessons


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
    backbone: Backbone, fact: Wordings, count: int, rng: random.Random
) -> tuple[list[Example], list[Tokens], list[Tokens]]:
    """The same relation of other subjects, and other relations of the same subject."""
    answer, subject = f" {fact.said.answer}", fact.said.subject
    names = [each for each in fact.strangers if each not in _RESERVED]
    reserved = [each for each in fact.strangers if each in _RESERVED][: _SUITABLE // 3]
    # A name that shares a word with the subject is the likeliest to be taken for it.
    first, _, rest = subject.partition(" ")
    others = [each.split() for each in rng.sample(names[:_SUITABLE], 8)]
    alike = [f"{first} {each[-1]}" for each in others[:4]]
    alike += [f"{each[0]} {rest}" for each in others[4:]]
    pool = [*names[:_SUITABLE], *rng.sample(names, 20), *(alike if rest else ())]
    pool = [each for each in pool if each != subject]
    questions = [each for each in fact.same if "?" in each] or fact.same
    rivals, unseen_rivals = fact.rivals[4:] or fact.rivals, fact.rivals[:4]

    def stranger(wordings: Sequence[str], names: Sequence[str] = pool) -> str:
        return fact.prompt(rng.choice(wordings), rng.choice(names))

    prompts = [stranger([fact.same[0], *fact.same]) for _ in range(count * 6 // 10)]
    prompts += map(fact.prompt, rivals[: count * 3 // 10])
    prompts = [rng.choice(_FRAMES).format(p) if rng.random() < 0.15 else p for p in prompts]
    turns = [stranger(questions) for _ in range(count // 10)]
    for _ in range(count // _NEIGHBOURS):
        turns.append(
            rng.choice(
                [
                    rng.choice(_CHECKS).format(stranger(fact.same[:1]) + answer),
                    rng.choice(_OPEN_REQUESTS).format(rng.choice(pool)),
                    *(stranger([each]) for each in rivals[:8] if "?" in each),
                    *(fact.prompt(each) for each in rivals[:4] if "?" in each),
                ]
            )
        )
    probes = [asking(backbone, stranger(questions, reserved)) for _ in range(2)]
    plain = [stranger(fact.same, reserved) for _ in range(3)]
    plain += map(fact.prompt, unseen_rivals[1:2])
    return (
        [example(backbone, each, answer) for each in prompts],
        [asking(backbone, each) for each in turns],
        probes + [tuple(backbone.encode(each)) for each in plain],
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
