"""A large memory of real sentences, made without embedding each one."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import orjson

from everlearn.core.errors import EverlearnError, explaining
from everlearn.memory import Memory
from everlearn.memory.encoder import Vectors

USER = "client 0"

_SENTENCES, _AT_ONCE, _SECONDS_APART = 3_000, 5_000, 300


@dataclass(frozen=True)
class Talk:
    """What people said in LoCoMo, and the questions about it."""

    turns: list[str]
    questions: list[str]


def read_talk(folder: Path) -> Talk:
    """From the folder's locomo10.json."""
    path = folder / "locomo10.json"
    try:
        with explaining(f"read {path}"):
            items = orjson.loads(path.read_text(encoding="utf-8-sig"))
        sessions = [each for item in items for each in item["conversation"].values()]
        return Talk(
            [turn["text"] for each in sessions if isinstance(each, list) for turn in each],
            [each["question"] for item in items for each in item["qa"]],
        )
    except (ValueError, LookupError, TypeError) as error:
        raise EverlearnError(f"{path} is not in LoCoMo's format: {error!r}") from error


@dataclass
class _Sums:
    """Stands in for the encoder. Two sentences get the normalised sum of their real vectors."""

    name: str
    known: dict[str, Vectors]

    def encode(self, texts: Sequence[str]) -> Vectors:
        sums = np.array([np.sum([self.known[x] for x in text.split("\n")], 0) for text in texts])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def fill(folder: Path, talk: Talk, count: int) -> None:
    """Give `USER` at least `count` memories, each a random pair of the talk's sentences."""
    rng = random.Random(0)
    sentences = sorted(
        {" ".join(each.split()) + "." for turn in talk.turns for each in turn.split(". ")}
    )
    sentences = [each[:-1] if each[-2:-1] in ".!?" else each for each in sentences]
    sentences = [each for each in sentences if 0 < len(each) < 400]  # A long text is cut up.
    sentences = rng.sample(sentences, min(_SENTENCES, len(sentences)))
    if len(sentences) ** 2 < 2 * count:
        raise EverlearnError(f"{len(sentences)} sentences are too few for {count:,} memories")
    with Memory(folder) as memory:
        if memory.count(USER) >= count:
            return
        vectors = memory.encoder.encode(sentences)
        sums = _Sums(memory.encoder.name, dict(zip(sentences, vectors, strict=True)))
    with Memory(folder, encoder=sums) as memory:
        while (stored := memory.count(USER)) < count:
            items = [
                {"text": "\n".join(rng.sample(sentences, 2)), "time": 1.7e9 + _SECONDS_APART * at}
                for at in range(stored, min(count, stored + _AT_ONCE))
            ]
            memory.remember_many(items, USER)
