"""Evidence recall on LoCoMo, and the speed of a large memory."""

import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from sklearn.feature_extraction.text import CountVectorizer

from everlearn.core.errors import EverlearnError, explaining
from everlearn.memory.english.words import terms

_TUNING, _RECALLED, _UNANSWERABLE = 3, 10, 5


@dataclass(frozen=True)
class Conversation:
    turns: list[tuple[str, str, float]]
    """The speaker, the text and the time of each."""
    questions: list[tuple[str, set[int]]]
    """With the positions of their evidence."""


def read_conversations(folder: Path) -> list[Conversation]:
    path = folder / "locomo10.json"
    try:
        with explaining(f"read {path}"):
            return [
                _conversation(each) for each in orjson.loads(path.read_text(encoding="utf-8-sig"))
            ]
    except (ValueError, LookupError, TypeError) as error:
        raise EverlearnError(f"{path} is not in LoCoMo's format: {error!r}") from error


def _conversation(item: dict[str, Any]) -> Conversation:
    turns, positions = list[tuple[str, str, float]](), {}
    for name, session in item["conversation"].items():
        if isinstance(session, list):
            when = datetime.strptime(
                item["conversation"][f"{name}_date_time"], "%I:%M %p on %d %B, %Y"
            )
            for turn in session:
                positions[turn["dia_id"]] = len(turns)
                photo = f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else ""
                turns.append((turn["speaker"], turn["text"] + photo, when.timestamp()))
    questions = [
        (
            each["question"],
            {
                positions[name]
                for name in re.findall(r"D\d+:\d+", " ".join(each["evidence"]))
                if name in positions
            },
        )
        for each in item["qa"]
        if each["category"] != _UNANSWERABLE
    ]
    return Conversation(turns, [each for each in questions if each[1]])


def _bm25(texts: list[str], questions: list[str], k1: float = 1.2, b: float = 0.75) -> Any:
    """With our stems, synonyms and stop words, which make it stronger."""
    counter = CountVectorizer(
        analyzer=lambda text: [term for word in text.split() for term in terms(word)]
    )
    counts = counter.fit_transform(texts).toarray()
    holders, lengths = (counts > 0).sum(0), counts.sum(1, keepdims=True)
    rarity = np.log1p((len(texts) - holders + 0.5) / (holders + 0.5))
    weights = rarity * counts * (k1 + 1) / (counts + k1 * (1 - b + b * lengths / lengths.mean()))
    return counter.transform(questions) @ weights.T
