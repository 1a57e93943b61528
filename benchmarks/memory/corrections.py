"""Reworded corrections, among later turns that look like them and correct nothing."""

import random
import re
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from everlearn import Memory

_DAY = 86400
_TOLD_AS_A_CHANGE = re.compile(r'(?="([^"]+)"[^"\n]* changed\.[^"\n]*"([^"]+)")')


def links(splits: list[str]) -> list[dict[str, Any]]:
    """How often a briefing tells a correction as one, leaves it out, or makes one up."""
    given = tomllib.loads(Path(__file__).with_name("corrections.toml").read_text(encoding="utf-8"))
    return [
        {"split": split} | _counts([line.split(" | ") for line in given[split].splitlines()])
        for split in splits
    ]


def _counts(rows: list[list[str]]) -> dict[str, int]:
    earlier, later = [row[1] for row in rows], [text for row in rows for text in row[2:]]
    random.Random(0).shuffle(later)
    start = time.time() - 4 * len(rows) * _DAY
    with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
        memory.remember_many(
            {"text": text, "time": start + at * _DAY} for at, text in enumerate(earlier + later)
        )
        briefings = [memory.briefing(row[0]) for row in rows]
    true, linked, stale, false = {(row[1], row[2]) for row in rows}, 0, 0, 0
    for (_, old, new, _), briefing in zip(rows, briefings, strict=True):
        told = set(_TOLD_AS_A_CHANGE.findall(briefing))
        linked += int((old, new) in told)
        stale += int(old in briefing and new not in briefing)
        false += len(told - true)
    return {"questions": len(rows), "told as a change": linked, "left out": stale, "false": false}
