"""Evidence recall on LoCoMo, beside plain searches and mem0."""

import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import orjson
from sklearn.feature_extraction.text import CountVectorizer

import everlearn
from benchmarks.memory.cached import CachedEncoder
from everlearn import Memory
from everlearn.core.errors import EverlearnError, explaining
from everlearn.memory.english.words import terms

TUNING, _RECALLED, _UNANSWERABLE = 3, 10, 5


@dataclass(frozen=True)
class Conversation:
    """Two people's sessions, and the answerable questions on them."""

    turns: list[tuple[str, str, float]]
    """The speaker, the text and the time of each."""
    questions: list[tuple[str, set[int]]]
    """With the positions of their evidence."""


def read_conversations(folder: Path) -> list[Conversation]:
    """Those of a folder's locomo10.json. The first `TUNING` are for tuning."""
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


def bm25(texts: list[str], questions: list[str], k1: float = 1.2, b: float = 0.75) -> Any:
    """With our stems, synonyms and stop words, which make it stronger."""
    counter = CountVectorizer(
        analyzer=lambda text: [term for word in text.split() for term in terms(word)]
    )
    counts = counter.fit_transform(texts).toarray()
    holders, lengths = (counts > 0).sum(0), counts.sum(1, keepdims=True)
    rarity = np.log1p((len(texts) - holders + 0.5) / (holders + 0.5))
    weights = rarity * counts * (k1 + 1) / (counts + k1 * (1 - b + b * lengths / lengths.mean()))
    return counter.transform(questions) @ weights.T


def records(conversation: Conversation) -> list[dict[str, Any]]:
    """A conversation as `remember_many` takes it."""
    return [{"speaker": by, "text": text, "time": when} for by, text, when in conversation.turns]


def split(folder: Path, validation: bool) -> list[Conversation]:
    conversations = read_conversations(folder)
    if not validation and len(conversations) <= TUNING:
        raise EverlearnError(f"the first {TUNING} conversations are for tuning, and no more follow")
    return conversations[:TUNING] if validation else conversations[TUNING:]


def _plain(conversation: Conversation) -> tuple[list[str], list[str]]:
    texts = [f"{by}: {text}" for by, text, _ in conversation.turns]
    return texts, [text for text, _ in conversation.questions]


def _row(method: str, found: list[list[int]], asked: list[Conversation]) -> dict[str, Any]:
    evidence = [wanted for each in asked for _, wanted in each.questions]
    shares = [len(x & set(row)) / len(x) for row, x in zip(found, evidence, strict=True)]
    return {"method": method, "questions": len(shares), "recall at 10": 100 * fmean(shares)}


def evidence(folder: Path, validation: bool) -> list[dict[str, Any]]:
    """The mean share of a question's evidence among ten turns."""
    encoder, conversations = CachedEncoder(), split(folder, validation)
    found: dict[str, list[list[int]]] = {"BM25": [], "float MiniLM": [], "everlearn": []}
    for each in conversations:
        texts, questions = _plain(each)
        cosines = encoder.encode(questions) @ encoder.encode(texts).T
        for name, table in (("BM25", bm25(texts, questions)), ("float MiniLM", cosines)):
            found[name] += np.argsort(-table)[:, :_RECALLED].tolist()
        with tempfile.TemporaryDirectory() as scratch, Memory(scratch, encoder=encoder) as memory:
            at = {episode.id: i for i, episode in enumerate(memory.remember_many(records(each)))}
            found["everlearn"] += [
                [at[x.id] for x in memory.recall(q, _RECALLED)] for q in questions
            ]
    return [_row(name, rows, conversations) for name, rows in found.items()]


def beside_mem0(folder: Path, validation: bool, python: str, count: int) -> list[dict[str, Any]]:
    """Recall, and CPU time with the embedding, on the first `count` conversations."""
    conversations = split(folder, validation)[:count]
    done = subprocess.run(
        [python, "-P", Path(__file__).with_name("mem0_script.py")],
        input=orjson.dumps(list(map(_plain, conversations))),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": str(Path(everlearn.__file__).parents[1])},
    )
    if done.returncode:
        raise EverlearnError(f"mem0 failed: {done.stderr.decode()[-300:]}")
    runs = {"mem0": orjson.loads(done.stdout), "everlearn": list(map(_timed, conversations))}
    turns, questions = (
        sum(map(len, each)) for each in zip(*map(_plain, conversations), strict=True)
    )
    return [
        _row(name, [row for each in results for row in each["found"]], conversations)
        | {
            "CPU ms to store": 1000 * sum(each["storing"] for each in results) / turns,
            "CPU ms to recall": 1000 * sum(each["recalling"] for each in results) / questions,
        }
        for name, results in runs.items()
    ]


def _timed(conversation: Conversation) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch, Memory(scratch) as memory:
        memory.load()
        start = time.process_time()
        at = {memory.remember(**each).id: i for i, each in enumerate(records(conversation))}
        stored = time.process_time()
        found = [[at[x.id] for x in memory.recall(q, _RECALLED)] for q, _ in conversation.questions]
        return {
            "found": found,
            "storing": stored - start,
            "recalling": time.process_time() - stored,
        }
