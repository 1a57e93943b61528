"""What an adapter is trained on: each statement in several wordings, and which ones to replay."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from everlearn.llm.model.backbone import Backbone
from everlearn.llm.settings import Settings
from everlearn.memory.english.lexicon import Relation
from everlearn.memory.english.phrases import worded
from everlearn.memory.english.statements import Statement
from everlearn.memory.episodes import distributed
from everlearn.sdm import HammingIndex

_FRAMES = (
    "It is known that {}",
    "Here is a fact. {}",
    "Notes\n\n{}",
    "As I recall, {}",
    "Indeed. {}",
)
_STRANGERS = ("Alex Morgan", "Riverside", "Chen Wei", "Northwind", "Sara Haddad", "Model 300")
_REWORDINGS = 4
_HALF_LIFE = 30 * 86400.0


@dataclass(frozen=True)
class Example:
    tokens: tuple[int, ...]
    scored: int
    """How many of the last tokens are the answer."""


@dataclass(frozen=True)
class Lesson:
    training: Sequence[Example]
    held_out: Sequence[Example]
    unchanged: Sequence[Example] = ()
    """Text on which the model should stay as it was."""


def example(backbone: Backbone, prompt: str, answer: str) -> Example:
    tokens = backbone.continuation(prompt, answer)
    return Example((*backbone.encode(prompt), *tokens)[-backbone.context_length :], len(tokens))


def lesson_for(backbone: Backbone, said: Statement, relation: Relation | None) -> Lesson:
    """Rewordings come from the catalogue where it knows the relation, and else from frames."""
    chance = random.Random(said.text)
    wordings = chance.sample(relation.wordings, len(relation.wordings)) if relation else []
    others = [text for each in wordings if (text := worded(each, said.subject)) != said.prompt]
    framed = [frame.format(said.prompt) for frame in chance.sample(_FRAMES, 3)]
    held_out = others.pop() if len(others) > 2 else framed.pop()
    prompts = [said.prompt, framed[0], *[*others, *framed[1:]][:_REWORDINGS]]
    training = [example(backbone, prompt, f" {said.answer}") for prompt in prompts]
    question = next((prompt for prompt in prompts if prompt.endswith("?")), said.prompt)
    chat = backbone.template.render([{"role": "user", "content": question}])
    reply = example(backbone, chat, " " * backbone.template.is_plain + f"{said.answer}.")
    training.append(Example((*reply.tokens, backbone.tokenizer.eos_token_id), reply.scored + 1))
    stranger = chance.choice(prompts).replace(said.subject, chance.choice(_STRANGERS))
    unchanged = [] if said.subject == "I" else [(*backbone.encode(stranger), reply.tokens[-1])]
    return Lesson(
        training,
        [example(backbone, held_out, f" {said.answer}")],
        [Example(tokens, 1) for tokens in unchanged],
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
