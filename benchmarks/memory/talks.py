"""Everyday conversations with corrections, stored among a thousand other memories."""

import re
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.memory.cached import CachedEncoder
from benchmarks.memory.locomo import TUNING, bm25, read_conversations
from everlearn import Memory
from everlearn.memory.briefing import HEADING
from everlearn.memory.messages import Message, with_briefing

_WEEK, _BASELINE_TURNS, _REPLY_TOKENS, _BATCH = 7 * 86400, 12, 20, 6
_BRIEF: Message = {"role": "system", "content": "Answer in one short sentence."}


@dataclass(frozen=True)
class Question:
    """A question, the turns that it needs, and what a right or a stale answer holds."""

    text: str
    needed: list[str]
    right: str
    stale: str

    def verdict(self, reply: str) -> str:
        """A reply is stale if it gives the old answer, and either before the new one or alone."""
        right, stale = _position(self.right, reply), _position(self.stale, reply)
        return "right" if right < stale else "stale" if stale < right else "wrong"


@dataclass(frozen=True)
class Talk:
    """Sessions of one user's turns, and questions on them."""

    sessions: list[list[str]]
    questions: list[Question]


def _position(alternatives: str, reply: str) -> float:
    found = (re.search(rf"(?i)(?<!\w){re.escape(x)}", reply) for x in alternatives.split("/") if x)
    return min((each.start() for each in found if each), default=float("inf"))


def read_talks(split: str) -> list[Talk]:
    """The conversations of `talks.toml` that are "tuning" or "held-out"."""
    talks = tomllib.loads(Path(__file__).with_name("talks.toml").read_text(encoding="utf-8"))
    return [_talk(each) for each in talks["talks"] if each["split"] == split]


def _talk(given: dict[str, str]) -> Talk:
    sessions = [
        [line.split(" ", 1) for line in session.strip().splitlines()]
        for session in given["turns"].split("---\n")
    ]
    questions = []
    for line in given["questions"].strip().splitlines():
        matter, text, right, stale = map(str.strip, line.split("|"))
        needed = [said for session in sessions for on, said in session if on == matter]
        questions.append(Question(text, needed, right, stale))
    return Talk([[said for _, said in session] for session in sessions], questions)


def other_memories(folder: Path, count: int) -> list[str]:
    """LoCoMo's tuning turns. Stored with no speaker, their "I" and "my" rival the user's own."""
    turns = (text for each in read_conversations(folder)[:TUNING] for _, text, _ in each.turns)
    return list(dict.fromkeys(turns))[:count]


@contextmanager
def stored(talk: Talk, others: Sequence[str], encoder: CachedEncoder) -> Iterator[Memory]:
    """A memory with a talk's sessions weeks apart, and the other memories before and after each."""
    blocks = [each.tolist() for each in np.array_split(np.array(others), len(talk.sessions) + 1)]
    runs = [run for pair in zip(blocks, [*talk.sessions, []], strict=True) for run in pair]
    start = time.time() - len(runs) * _WEEK
    with tempfile.TemporaryDirectory() as folder, Memory(folder, encoder=encoder) as memory:
        memory.remember_many(
            {"text": text, "time": start + week * _WEEK + 60 * at}
            for week, run in enumerate(runs)
            for at, text in enumerate(run)
        )
        yield memory


def briefings(
    split: str, others: Sequence[str], encoder: CachedEncoder
) -> Iterator[tuple[Question, dict[str, str]]]:
    """For each question, our briefing and those of two plain searches."""
    for talk in read_talks(split):
        asked = [each.text for each in talk.questions]
        texts = [*others, *(text for session in talk.sessions for text in session)]
        scores = {
            "BM25": bm25(texts, asked),
            "float MiniLM": encoder.encode(asked) @ encoder.encode(texts).T,
        }
        with stored(talk, others, encoder) as memory:
            for at, question in enumerate(talk.questions):
                best = {name: np.argsort(-x[at])[:_BASELINE_TURNS] for name, x in scores.items()}
                plain = {
                    name: "\n- ".join([HEADING, *(texts[each] for each in found)])
                    for name, found in best.items()
                }
                yield question, plain | {"everlearn": memory.briefing(question.text)}


def prompts(folder: Path, splits: list[str], others: int, model: str) -> list[dict[str, Any]]:
    """How often all that a question needs is in the prompt, and how long that is."""
    from transformers import AutoTokenizer

    tokenizer, encoder, rows = AutoTokenizer.from_pretrained(model), CachedEncoder(), []
    for split in splits:
        found = list(briefings(split, other_memories(folder, others), encoder))
        for name in found[0][1]:
            has = [all(text in made[name] for text in each.needed) for each, made in found]
            tokens = [len(tokenizer.encode(made[name])) for _, made in found]
            corrected = [hit for hit, (each, _) in zip(has, found, strict=True) if each.stale]
            rows.append(
                {
                    "talks": split,
                    "method": name,
                    "questions": len(has),
                    "in the prompt %": 100 * fmean(has),
                    "of corrected %": 100 * fmean(corrected),
                    "mean tokens": fmean(tokens),
                    "most tokens": max(tokens),
                }
            )
    return rows


def answers(folder: Path, splits: list[str], others: int, model: str) -> list[dict[str, Any]]:
    """How often a model that reads our briefing is right, and how often stale."""
    encoder, rows, reply = CachedEncoder(), [], Replier(model)
    for split in splits:
        found = list(briefings(split, other_memories(folder, others), encoder))
        replies = reply([(each.text, made["everlearn"]) for each, made in found])
        verdicts = [each.verdict(text) for (each, _), text in zip(found, replies, strict=True)]
        shares = {
            f"{x} %": 100 * verdicts.count(x) / len(found) for x in ("right", "stale", "wrong")
        }
        rows.append({"talks": split, "questions": len(found)} | shares)
    return rows


class Replier:
    """A chat model in bfloat16, replying greedily and briefly."""

    def __init__(self, model: str) -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self._tokenizer: Any = AutoTokenizer.from_pretrained(model, padding_side="left")
        self._model: Any = AutoModelForCausalLM.from_pretrained(model, dtype="bfloat16")

    def __call__(self, asked: list[tuple[str, str]]) -> list[str]:
        """The reply to each question and briefing. They are also logged, to be read."""
        replies, order = {}, sorted(asked, key=lambda each: len(each[1]))
        for start in range(0, len(order), _BATCH):
            batch = order[start : start + _BATCH]
            chats = [with_briefing([_BRIEF, {"role": "user", "content": q}], b) for q, b in batch]
            given = self._tokenizer.apply_chat_template(
                chats,
                add_generation_prompt=True,
                padding=True,
                return_tensors="pt",
                return_dict=True,
            )
            made = self._model.generate(**given, max_new_tokens=_REPLY_TOKENS, do_sample=False)
            for each, tokens in zip(batch, made[:, given["input_ids"].shape[1] :], strict=True):
                replies[each] = self._tokenizer.decode(tokens, skip_special_tokens=True)
                print(f"{each[0]} -> {replies[each]!r}", file=sys.stderr, flush=True)
        return [replies[each] for each in asked]
