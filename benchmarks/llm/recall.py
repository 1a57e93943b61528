"""Evidence recall on LoCoMo, and the speed of a large memory."""

import re
import tempfile
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np
import orjson
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score

from benchmarks.llm.timing import timed
from everlearn.core.errors import EverlearnError, explaining
from everlearn.llm import Assistant, Settings
from everlearn.llm.memory import Memory
from everlearn.llm.settings import ENCODER, HEURISTICS
from everlearn.memory.english.turns import read_turn
from everlearn.memory.english.words import terms
from everlearn.sdm.sentences import SentenceEncoder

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


def evidence(folder: Path, validation: bool) -> list[dict[str, Any]]:
    conversations, encoder = read_conversations(folder), SentenceEncoder(ENCODER)
    if not validation and len(conversations) <= _TUNING:
        raise EverlearnError(
            f"the first {_TUNING} conversations are for tuning, and no more follow"
        )
    found, confidences = dict[str, list[float]](), list[float]()
    for each in conversations[:_TUNING] if validation else conversations[_TUNING:]:
        texts, questions = (
            [f"{who}: {text}" for who, text, _ in each.turns],
            [q for q, _ in each.questions],
        )
        scores = {
            "BM25": _bm25(texts, questions),
            "float MiniLM": encoder.encode(questions) @ encoder.encode(texts).T,
        }
        best = {name: np.argsort(-table)[:, :_RECALLED].tolist() for name, table in scores.items()}
        with tempfile.TemporaryDirectory() as scratch:
            with Assistant(scratch, lazy=True) as assistant:
                at = {
                    assistant.remember(text, speaker=who, time=when).id: i
                    for i, (who, text, when) in enumerate(each.turns)
                }
            for extra in (None, *HEURISTICS[1:3]):
                with Assistant(
                    scratch, settings=Settings(heuristics=("ease", extra or "ease")), lazy=True
                ) as assistant:
                    recalled = [assistant.recall(question, _RECALLED) for question in questions]
                best[f"with {extra}" if extra else "everlearn"] = [
                    [at[e.id] for e in row] for row in recalled
                ]
                confidences += [] if extra else [row[0].confidence or 0 for row in recalled]
        for name, rows in best.items():
            shares = (
                len(wanted & set(row)) / len(wanted)
                for row, (_, wanted) in zip(rows, each.questions, strict=True)
            )
            found.setdefault(name, []).extend(shares)
    hits = np.array(found["everlearn"]) > 0
    ease = {"everlearn": roc_auc_score(hits, confidences)} if 0 < hits.mean() < 1 else {}
    return [
        {
            "method": name,
            "questions": len(shares),
            "recall at 10": 100 * fmean(shares),
            "AUROC of ease": ease.get(name),
        }
        for name, shares in found.items()
    ]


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


def speed(folder: Path, episodes: int) -> list[dict[str, Any]]:
    """Filled with numbered copies of one conversation's turns, and timed on another's."""
    conversations = read_conversations(folder)
    first, last = conversations[0], conversations[-1]
    with tempfile.TemporaryDirectory() as scratch:
        memory, texts = (
            Memory(Path(scratch), Settings(), None, True),
            [text for _, text, _ in first.turns],
        )
        turns = zip(
            texts, memory.embed(texts), (read_turn(each).asserted for each in texts), strict=True
        )
        with memory.changing("default"):
            for number, (text, vector, said) in enumerate(islice(cycle(turns), episodes)):
                memory.store("default", f"{text} ({number})", vector, said)
        memory.database.close()
        with Assistant(scratch, lazy=True) as assistant:
            rows = [
                {
                    "call": "the first recall, which loads the index",
                    "ms": 1000 * timed(assistant.recall, "Hello"),
                }
            ]
            for call, given in (
                (assistant.remember, [t for _, t, _ in last.turns]),
                (assistant.recall, [q for q, _ in last.questions]),
            ):
                pairs = [(timed(memory.embed, [each]), timed(call, each)) for each in given[:300]]
                embedding, whole = map(median, zip(*pairs, strict=True))
                rows.append(
                    {
                        "call": call.__name__,
                        "ms": 1000 * whole,
                        "ms to embed": 1000 * embedding,
                        "ratio": whole / embedding,
                    }
                )
    return rows
